//! Stories that are too rare to be left to the seeds.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use kurier::{Acks, Builder, Checkpoint, ErrorCode, Position, Reader, Record};
use kurier_consumer::internal::{ConsumerConfig, Read};
use kurier_mock::model::TopicConfig;
use kurier_mock::{RequestKind, Verdict};

use crate::net::{ClientId, ClusterPlan, Net, Observation, Program, Release, TopicPlan, kind_of};

/// Keeps a copy of the last Produce request.
#[derive(Default)]
struct Wiretap(Bytes);

impl Program for Wiretap {
    fn poll(&mut self, _: &mut Net) -> Result<()> {
        Ok(())
    }

    fn call(&mut self, _: ClientId, _: &mut Net) -> Result<()> {
        Ok(())
    }

    fn observe(&mut self, observation: Observation<'_>) {
        if let Observation::RequestLeft { request } = observation
            && kind_of(request) == Some(RequestKind::Produce)
        {
            self.0 = request.clone();
        }
    }
}

fn healthy_cluster() -> Net {
    let topic = TopicPlan {
        partitions: 1,
        config: TopicConfig::default(),
    };
    let plan = ClusterPlan {
        brokers: 1,
        release: Release::V4,
        topics: vec![topic; 2],
        auto_create: false,
        first_epoch: 0,
        has_kip_890: true,
        followers_lag: false,
        login_lifetime: None,
        storm: Duration::ZERO,
        cluster_faults: Vec::new(),
        request_faults: Vec::new(),
        request_odds: 1,
        has_late_requests: true,
    };
    Net::new(plan, fastrand::Rng::with_seed(0))
}

/// If the producer forgot the idle topic, its next record would go under the new producer id, which
/// does not fence off the late request under the old one.
#[test]
fn a_late_request_cannot_land_after_later_records_of_a_topic_that_was_idle() -> Result<()> {
    let mut net = healthy_cluster();
    let (producer, core) = Builder::new(net.plan.bootstrap())
        .set("metadata.max.idle.ms", "1")
        .set("delivery.timeout.ms", "500")
        .set("request.timeout.ms", "100")
        .build_parts(net.clock(), 0)?;
    net.add_client(core);
    // Sends one record, lets the producer fall idle, and gives the last request that carried it.
    let mut send = |topic: &str, value: &str, verdicts: Vec<Verdict>| -> Result<Bytes> {
        net.brokers
            .model
            .verdicts
            .insert(RequestKind::Produce, verdicts.into());
        let _receipt = producer.topic(topic)?.try_send(Record::new(value))?;
        let mut wiretap = Wiretap::default();
        net.run_until(&mut wiretap, Duration::from_secs(5), |_, _| false)?;
        Ok(wiretap.0)
    };
    let late_request = send("a", "late", vec![Verdict::HangUp; 1000])?;
    let revocation = Verdict::Refuse(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
    send("b", "takes a new producer id", vec![revocation])?;
    send("a", "later", Vec::new())?;

    let model = &mut net.brokers.model;
    assert_eq!(model.requests(RequestKind::InitProducerId), 2);
    let requests_before = model.requests(RequestKind::Produce);
    model.handle(1, &late_request, 15_000, false);
    assert_eq!(model.requests(RequestKind::Produce), requests_before + 1);
    let mut values = Vec::new();
    let log = &model.partition("a", 0)?.log;
    log.for_each_record(|_, record| values.extend(record.value_bytes().map(<[u8]>::to_vec)));
    assert_eq!(values, [b"later"]);
    Ok(())
}

/// Everything that the reader gives within a few seconds.
fn read_for_a_while(reader: &mut Reader, net: &mut Net) -> Result<Vec<Read>> {
    net.run_until(&mut Wiretap::default(), Duration::from_secs(5), |_, _| {
        false
    })?;
    let mut reads = Vec::new();
    while let Poll::Ready(read) = reader.poll_read(&mut Context::from_waker(Waker::noop())) {
        let Some(read) = read? else { break };
        reads.push(read);
    }
    Ok(reads)
}

#[test]
fn a_truncation_to_below_a_start_at_the_end_skips_nothing_in_silence() -> Result<()> {
    let mut net = healthy_cluster();
    net.brokers.model.followers_lag = true;
    let settings = Builder::new(net.plan.bootstrap()).acks(Acks::Leader);
    let (producer, core) = settings.build_parts(net.clock(), 0)?;
    net.add_client(core);
    let write = |records: usize, net: &mut Net| -> Result<bool> {
        for _ in 0..records {
            let _receipt = producer.topic("a")?.try_send(Record::new("v"))?;
        }
        net.run_until(&mut Wiretap::default(), Duration::from_secs(5), |_, _| {
            false
        })
    };
    let config = ConsumerConfig::for_reader(&producer.config().client);
    let open = |checkpoints: &[Checkpoint], net: &mut Net| {
        let (reader, core) =
            Reader::build_parts(config.clone(), "a", Position::End, checkpoints, 0);
        net.add_client(core);
        reader
    };

    write(2, &mut net)?;
    let mut reader = open(&[], &mut net);
    let [Read::Position(start)] = read_for_a_while(&mut reader, &mut net)?[..] else {
        bail!("the reader did not give its start alone");
    };
    assert_eq!(start.next_offset(), 2);
    drop(reader);

    let partition = net.brokers.model.partition("a", 0)?;
    partition.elect(Some(1));
    assert!(partition.log.lose_unreplicated());
    write(3, &mut net)?;
    let mut resumed = open(&[start], &mut net);
    let error = read_for_a_while(&mut resumed, &mut net).unwrap_err();
    assert!(
        error.to_string().contains("cut back to offset 0"),
        "{error}"
    );
    Ok(())
}
