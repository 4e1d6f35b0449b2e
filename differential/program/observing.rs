//! What dashboards, probes and logs are fed.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::Mutex;

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::*;
use rdkafka::statistics::{Broker, Partition, Statistics, Window};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::*;

static TARGETS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

struct Targets;

impl log::Log for Targets {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        if record.args().to_string().starts_with("librdkafka: FAIL") {
            TARGETS
                .lock()
                .unwrap()
                .insert(format!("{} {}", record.level(), record.target()));
        }
    }

    fn flush(&self) {}
}

pub fn watch_the_log() {
    log::set_logger(&Targets).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
}

/// The first statistics that begin after this call.
fn fresh(recorder: &Recorder) -> Statistics {
    let had = recorder.heard(|heard| heard.statistics.len());
    assert!(eventually(|| recorder
        .heard(|heard| heard.statistics.len())
        > had + 1));
    recorder
        .heard(|heard| heard.statistics.last().cloned())
        .unwrap()
}

fn is_up(statistics: &Statistics) -> bool {
    statistics
        .brokers
        .values()
        .any(|broker| broker.state == "UP")
}

pub fn statistics() {
    let (topic, often) = (topic(2, &[]), ("statistics.interval.ms", "100"));
    let (producer, recorder) = recorded::<ThreadedProducer<_>>(&[often, ("linger.ms", "3000")]);
    see("13 idle and up", eventually(|| is_up(&fresh(&recorder))));
    let idle = fresh(&recorder);
    see(
        "13 limits and names",
        (
            idle.msg_max,
            idle.msg_size_max,
            &idle.client_id,
            &idle.client_type,
        ),
    );

    (0..100).for_each(|_| {
        producer
            .send(record(&topic, "0123456789").partition(1))
            .unwrap()
    });
    let queued = fresh(&recorder);
    see(
        "13 while records linger",
        (queued.msg_cnt, queued.msg_size >= 1000),
    );
    see("13 sizes in bytes", queued.msg_size);

    producer.flush(PATIENCE).unwrap();
    let sent = fresh(&recorder);
    let partition = &sent.topics[&topic].partitions[&1];
    see(
        "13 totals",
        (
            sent.msg_cnt,
            sent.msg_size,
            sent.txmsgs,
            sent.txmsg_bytes >= 1000,
            sent.tx_bytes > 1000,
        ),
    );
    see(
        "13 requests",
        (
            sent.tx > 0,
            sent.rx > 0,
            sent.rx_bytes > 0,
            sent.rxmsgs,
            sent.rxmsg_bytes,
        ),
    );
    see(
        "13 a partition",
        (
            partition.leader,
            partition.txmsgs,
            partition.msgs,
            partition.msgs_inflight,
        ),
    );
    let leader = sent
        .brokers
        .values()
        .find(|broker| broker.nodeid == partition.leader)
        .unwrap();
    let Broker {
        name,
        nodename,
        state,
        txerrs,
        txretries,
        req_timeouts,
        rxerrs,
        ..
    } = leader;
    see(
        "13 a broker",
        (
            name,
            nodename,
            state,
            txerrs,
            txretries,
            req_timeouts,
            rxerrs,
        ),
    );
    see(
        "13 its queues",
        (
            leader.outbuf_cnt,
            leader.outbuf_msg_cnt,
            leader.waitresp_msg_cnt,
            leader.toppars.len(),
        ),
    );
    see(
        "13 its traffic",
        (
            leader.tx > 0,
            leader.txbytes > 1000,
            leader.connects,
            leader.disconnects,
        ),
    );
    see(
        "13 requests by kind",
        leader.req.get("Produce").is_some_and(|&count| count > 0),
    );

    let all = recorder.heard(|heard| heard.statistics.clone());
    let of_topic = || all.iter().filter_map(|each| each.topics.get(&topic));
    see(
        "13 batches",
        (
            of_topic().map(|t| t.batchcnt.sum).sum::<i64>(),
            of_topic().any(|t| t.batchsize.avg > 1000),
        ),
    );
    let any = |pick: fn(&Broker) -> &Option<Window>, least: i64| {
        let mut windows = all
            .iter()
            .flat_map(|each| each.brokers.values())
            .flat_map(pick);
        windows.any(|w| {
            w.cnt > 0 && w.avg >= least && w.p99 >= least && w.min <= w.max && w.hdrsize > 0
        })
    };
    see(
        "13 latencies",
        (any(|b| &b.rtt, 50), any(|b| &b.outbuf_latency, 0)),
    );
    let mut shape = Statistics::default();
    shape.brokers.insert(
        "b".into(),
        Broker {
            rtt: Some(Window::default()),
            ..Broker::default()
        },
    );
    shape
        .topics
        .entry("t".into())
        .or_default()
        .partitions
        .entry(0)
        .or_default();
    (shape.cgrp, shape.eos) = (Some(Default::default()), Some(Default::default()));
    see(
        "13 every field",
        serde_json::to_value(shape).unwrap().to_string(),
    );

    let cluster = MockCluster::new(1).unwrap();
    let (producer, recorder) = recorded::<ThreadedProducer<_>>(&[
        often,
        ("bootstrap.servers", &cluster.bootstrap_servers()),
    ]);
    cluster.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS],
    );
    producer.send(record("t", "x")).unwrap();
    producer.flush(PATIENCE).unwrap();
    cluster.broker_round_trip_time(1, millis(2000)).unwrap();
    producer.send(record("t", "x")).unwrap();
    see(
        "13 awaiting an answer",
        eventually(|| {
            fresh(&recorder)
                .brokers
                .values()
                .any(|b| b.waitresp_msg_cnt == 1)
        }),
    );
    cluster.broker_down(1).unwrap();
    let went_down = eventually(|| !is_up(&fresh(&recorder)));
    producer.send(record("t", "x")).unwrap();
    let waits =
        |p: &Partition| p.msgq_cnt + p.xmit_msgq_cnt > 0 && p.msgq_bytes + p.xmit_msgq_bytes > 0;
    see(
        "13 queued for a partition",
        eventually(|| fresh(&recorder).topics["t"].partitions.values().any(waits)),
    );
    cluster.broker_round_trip_time(1, millis(0)).unwrap();
    cluster.broker_up(1).unwrap();
    see(
        "13 down and up again",
        (went_down, eventually(|| is_up(&fresh(&recorder)))),
    );
}

pub fn errors() {
    let (producer, recorder) = base(&[NOWHERE]);
    producer.poll(millis(2500));
    see("14 nobody listens", recorder.errors());

    let cluster = MockCluster::new(3).unwrap();
    let (producer, recorder) = warmed(&[("bootstrap.servers", &cluster.bootstrap_servers())], "t");
    cluster.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT],
    );
    send(&producer, record("t", "x"));
    producer.flush(PATIENCE).unwrap();
    let grave = recorder.heard(|heard| heard.logs.iter().filter(|(level, _)| *level <= 3).count());
    see(
        "14 a reconnection",
        (recorder.outcomes(), recorder.errors(), grave),
    );
}

pub fn texts() {
    for raw in (-200..134).filter_map(|number| RDKafkaRespErr::try_from(number).ok()) {
        let code = RDKafkaErrorCode::from(raw);
        see(
            &format!("16 code {}", raw as i32),
            format_args!("{raw:?} {} {code}", code as i32),
        );
    }
    use KafkaError::*;
    let (code, words) = (RDKafkaErrorCode::QueueFull, || "words".to_owned());
    let with_codes = [
        AdminOp,
        ConsumerCommit,
        ConsumerQueueClose,
        Flush,
        Global,
        GroupListFetch,
        MessageConsumption,
        MessageConsumptionFatal,
        MessageProduction,
        MetadataFetch,
        OffsetFetch,
        Rebalance,
        SetPartitionOffset,
        StoreOffset,
        MockCluster,
    ];
    let with_words = [
        AdminOpCreation,
        ClientCreation,
        PauseResume,
        Seek,
        Subscription,
    ];
    let nul = std::ffi::CString::new("\0").unwrap_err().into();
    let setting = ClientConfig(
        rdkafka::types::RDKafkaConfRes::RD_KAFKA_CONF_OK,
        words(),
        words(),
        words(),
    );
    let others = [Canceled, NoMessageReceived, PartitionEOF(3), nul, setting];
    let all = with_codes
        .map(|make| make(code))
        .into_iter()
        .chain(with_words.map(|make| make(words())));
    for (index, error) in all.chain(others).enumerate() {
        let told = (
            error.to_string(),
            &error,
            error.rdkafka_error_code(),
            error.source().map(|e| e.to_string()),
        );
        see(&format!("16 error {index}"), told);
    }

    config(&[NOWHERE])
        .create::<BaseProducer>()
        .unwrap()
        .poll(millis(500));
    see("16 the log's target", TARGETS.lock().unwrap());
    see(
        "16 the version's number",
        rdkafka::util::get_rdkafka_version().0,
    );
    see(
        "16 the version's text",
        rdkafka::util::get_rdkafka_version().1,
    );
}
