//! Filling the statistics in from kurier's metrics.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kurier::{BrokerMetrics, Distribution, Metrics, Producer, RecordMetrics};
use kurier_producer::internal::{PartitionSnapshot, QueueSnapshot};
use kurier_protocol::BATCH_HEADER_LEN;

use crate::config::NativeClientConfig;
use crate::metadata::broker_name;
use crate::sentinels::PARTITION_UA;
use crate::statistics::{Broker, Partition, Statistics, Topic, TopicPartition, Window};
use crate::util::current_time_millis;

/// The I/O task answers within milliseconds, unless it has died.
const SURVEY_PATIENCE: Duration = Duration::from_secs(1);

static CLIENTS: AtomicU32 = AtomicU32::new(1);

pub(crate) struct Gatherer {
    /// The fields that never change.
    fixed: Statistics,
    interval: Duration,
    started: Instant,
    due: Instant,
    /// Where the windows begin.
    last: Option<Metrics>,
}

impl Gatherer {
    /// `None` if no statistics are wanted.
    pub(crate) fn new(settings: &NativeClientConfig) -> Option<Self> {
        let interval = Duration::from_millis(settings.value("statistics.interval.ms"));
        let (client_id, started) = (settings.value::<String>("client.id"), Instant::now());
        let fixed = Statistics {
            name: format!("{client_id}#producer-{}", CLIENTS.fetch_add(1, Relaxed)),
            client_id,
            client_type: "producer".to_owned(),
            msg_max: settings.value("queue.buffering.max.messages"),
            msg_size_max: settings.value::<u64>("queue.buffering.max.kbytes") * 1024,
            ..Statistics::default()
        };
        (!interval.is_zero()).then(|| Self {
            fixed,
            interval,
            started,
            due: started + interval,
            last: None,
        })
    }

    /// Also returns when the next are due. Intervals in which nobody polled are skipped.
    pub(crate) fn gather_if_due(
        &mut self,
        producer: &Producer,
        events: usize,
    ) -> (Option<Statistics>, Instant) {
        let now = Instant::now();
        if now < self.due {
            return (None, self.due);
        }
        self.due = Some(self.due + self.interval)
            .filter(|&due| due > now)
            .unwrap_or(now + self.interval);
        let queues = producer
            .queue_snapshot()
            .recv_timeout(SURVEY_PATIENCE)
            .unwrap_or_default();
        let metrics = producer.metrics();
        let last = self.last.replace(metrics.clone());

        let earlier: HashMap<_, _> = last.iter().flat_map(Metrics::topics).collect();
        let topics = metrics.topics().map(|(name, now)| {
            (
                name.to_owned(),
                topic(name, now, earlier.get(name).copied(), &queues),
            )
        });
        let brokers: Vec<_> = (metrics.brokers().iter())
            .map(|now| {
                let before = last
                    .iter()
                    .flat_map(Metrics::brokers)
                    .find(|old| old.id() == now.id());
                broker(
                    now,
                    before.filter(|old| old.requests() <= now.requests()),
                    &queues,
                )
            })
            .collect();
        let sum = |count: fn(&Broker) -> u64| brokers.iter().map(count).sum::<u64>() as i64;
        let (total, age) = (metrics.total(), (now - self.started).as_micros() as i64);
        let framing = total.batch_records().count() * BATCH_HEADER_LEN as u64;
        let statistics = Statistics {
            ts: age,
            time: current_time_millis() / 1000,
            age,
            replyq: events as i64,
            msg_cnt: producer.buffered_records() as u64,
            msg_size: metrics.buffered_bytes() as u64,
            tx: sum(|broker| broker.tx),
            tx_bytes: sum(|broker| broker.txbytes),
            rx: sum(|broker| broker.rx),
            rx_bytes: sum(|broker| broker.rxbytes),
            txmsgs: total.batch_records().sum() as i64,
            txmsg_bytes: total.uncompressed_bytes().saturating_sub(framing) as i64,
            metadata_cache_cnt: queues
                .partitions
                .values()
                .filter(|all| all.len() > 1)
                .count() as i64,
            topics: topics.collect(),
            brokers: brokers
                .into_iter()
                .map(|broker| (broker.name.clone(), broker))
                .collect(),
            ..self.fixed.clone()
        };
        (Some(statistics), self.due)
    }
}

fn broker(now: &BrokerMetrics, before: Option<&BrokerMetrics>, queues: &QueueSnapshot) -> Broker {
    let (link, id) = (now.link(), now.id());
    let unwritten = id
        .and_then(|id| queues.unwritten_records.get(&id))
        .copied()
        .unwrap_or(0);
    let everything = queues
        .partitions
        .iter()
        .flat_map(|(topic, all)| all.iter().map(move |one| (topic, one)));
    let led = everything
        .filter(|(_, one)| id.is_some() && one.leader == id)
        .filter_map(|(topic, one)| {
            let (topic, partition) = (topic.to_string(), one.partition? as i32);
            Some((
                format!("{topic}-{partition}"),
                TopicPartition { topic, partition },
            ))
        });
    let state = match (link.connected, link.connecting) {
        (true, _) => "UP",
        (_, true) => "CONNECT",
        _ => "DOWN",
    };
    Broker {
        name: broker_name(now.address(), id),
        nodeid: id.unwrap_or(-1),
        nodename: now.address().to_owned(),
        source: if id.is_some() {
            "learned"
        } else {
            "configured"
        }
        .to_owned(),
        state: state.to_owned(),
        outbuf_cnt: link.unwritten as i64,
        outbuf_msg_cnt: unwritten as i64,
        waitresp_cnt: link.in_flight.saturating_sub(link.unwritten) as i64,
        waitresp_msg_cnt: now.records_in_flight().saturating_sub(unwritten) as i64,
        tx: now.requests(),
        txbytes: now.bytes_sent(),
        txerrs: link.lost,
        txretries: now.retries(),
        req_timeouts: now.request_timeouts(),
        rx: now.round_trip_micros().count(),
        rxbytes: now.bytes_received(),
        rxerrs: now.batch_errors(),
        connects: Some(now.connects() as i64),
        disconnects: Some(link.disconnects as i64),
        int_latency: Some(window(now, before, BrokerMetrics::queue_micros)),
        outbuf_latency: Some(window(now, before, |of| &of.link().write_micros)),
        rtt: Some(window(now, before, BrokerMetrics::round_trip_micros)),
        throttle: Some(window(now, before, |of| &of.link().throttle_millis)),
        toppars: led.collect(),
        txidle: -1,
        rxidle: -1,
        ..Broker::default()
    }
}

fn topic(
    name: &str,
    now: &RecordMetrics,
    before: Option<&RecordMetrics>,
    queues: &QueueSnapshot,
) -> Topic {
    let partitions = queues
        .partitions
        .get(name)
        .into_iter()
        .flatten()
        .map(partition);
    Topic {
        topic: name.to_owned(),
        batchsize: window(now, before, RecordMetrics::batch_bytes),
        batchcnt: window(now, before, RecordMetrics::batch_records),
        partitions: partitions
            .map(|partition| (partition.partition, partition))
            .collect(),
        ..Topic::default()
    }
}

fn partition(found: &PartitionSnapshot) -> Partition {
    let PartitionSnapshot {
        partition,
        leader,
        gathering,
        waiting,
        in_flight,
        sent,
    } = *found;
    Partition {
        partition: partition.map_or(PARTITION_UA, |partition| partition as i32),
        broker: leader.unwrap_or(-1),
        leader: leader.unwrap_or(-1),
        msgq_cnt: gathering.records as i64,
        msgq_bytes: gathering.bytes,
        xmit_msgq_cnt: waiting.records as i64,
        xmit_msgq_bytes: waiting.bytes,
        txmsgs: sent.records,
        txbytes: sent.bytes,
        msgs: sent.records + waiting.records + gathering.records,
        msgs_inflight: in_flight.records as i64,
        consumer_lag: -1,
        consumer_lag_stored: -1,
        ..Partition::default()
    }
}

fn window<T>(now: &T, before: Option<&T>, pick: fn(&T) -> &Distribution) -> Window {
    let recent = before.map_or_else(|| pick(now).clone(), |before| pick(now).since(pick(before)));
    let [min, p50, p75, p90, p95, p99, p99_99, max] =
        [0.0, 50.0, 75.0, 90.0, 95.0, 99.0, 99.99, 100.0]
            .map(|percent| recent.percentile(percent) as i64);
    Window {
        min,
        max,
        avg: recent.mean() as i64,
        sum: recent.sum() as i64,
        cnt: recent.count() as i64,
        stddev: recent.standard_deviation() as i64,
        hdrsize: recent.footprint() as i64,
        p50,
        p75,
        p90,
        p95,
        p99,
        p99_99,
        outofrange: 0,
    }
}
