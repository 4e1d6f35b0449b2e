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
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(1);

/// The number in the next client's name.
static NEXT_CLIENT_NUMBER: AtomicU32 = AtomicU32::new(1);

pub(super) struct Gatherer {
    /// The fields that never change.
    fixed: Statistics,
    interval: Duration,
    started: Instant,
    due: Instant,
    /// The metrics of the last report, from which the windows are measured.
    previous: Option<Metrics>,
}

impl Gatherer {
    /// `None` if no statistics are wanted.
    pub(super) fn new(settings: &NativeClientConfig) -> Option<Self> {
        let interval = Duration::from_millis(settings.value("statistics.interval.ms"));
        if interval.is_zero() {
            return None;
        }
        let client_id: String = settings.value("client.id");
        let started = Instant::now();
        let fixed = Statistics {
            name: format!(
                "{client_id}#producer-{}",
                NEXT_CLIENT_NUMBER.fetch_add(1, Relaxed)
            ),
            client_id,
            client_type: "producer".to_owned(),
            msg_max: settings.value("queue.buffering.max.messages"),
            msg_size_max: settings.value::<u64>("queue.buffering.max.kbytes") * 1024,
            ..Statistics::default()
        };
        Some(Self {
            fixed,
            interval,
            started,
            due: started + interval,
            previous: None,
        })
    }

    pub(super) fn due(&self) -> Instant {
        self.due
    }

    /// Intervals in which nobody polled are skipped.
    pub(super) fn gather_if_due(
        &mut self,
        producer: &Producer,
        waiting_events: usize,
    ) -> Option<Statistics> {
        let now = Instant::now();
        if now < self.due {
            return None;
        }
        self.due += self.interval;
        if self.due <= now {
            self.due = now + self.interval;
        }
        let queues = producer
            .queue_snapshot()
            .recv_timeout(SNAPSHOT_TIMEOUT)
            .unwrap_or_default();
        let metrics = producer.metrics();
        let previous = self.previous.replace(metrics.clone());

        let brokers = brokers(&metrics, previous.as_ref(), &queues);
        let sum = |count: fn(&Broker) -> u64| brokers.values().map(count).sum::<u64>() as i64;
        let total = metrics.total();
        let age = (now - self.started).as_micros() as i64;
        let batch_headers = total.batch_records().count() * BATCH_HEADER_LEN as u64;
        // Every topic has an entry for its records that have no partition yet.
        let topics_with_metadata = queues
            .partitions
            .values()
            .filter(|entries| entries.len() > 1);
        Some(Statistics {
            ts: age,
            time: current_time_millis() / 1000,
            age,
            replyq: waiting_events as i64,
            msg_cnt: producer.buffered_records() as u64,
            msg_size: metrics.buffered_bytes() as u64,
            tx: sum(|broker| broker.tx),
            tx_bytes: sum(|broker| broker.txbytes),
            rx: sum(|broker| broker.rx),
            rx_bytes: sum(|broker| broker.rxbytes),
            txmsgs: total.batch_records().sum() as i64,
            txmsg_bytes: total.uncompressed_bytes().saturating_sub(batch_headers) as i64,
            metadata_cache_cnt: topics_with_metadata.count() as i64,
            topics: topics(&metrics, previous.as_ref(), &queues),
            brokers,
            ..self.fixed.clone()
        })
    }
}

fn topics(
    metrics: &Metrics,
    previous: Option<&Metrics>,
    queues: &QueueSnapshot,
) -> HashMap<String, Topic> {
    let previous: HashMap<_, _> = previous.into_iter().flat_map(Metrics::topics).collect();
    let mut topics = HashMap::new();
    for (name, now) in metrics.topics() {
        let before = previous.get(name).copied();
        topics.insert(name.to_owned(), topic(name, now, before, queues));
    }
    topics
}

fn brokers(
    metrics: &Metrics,
    previous: Option<&Metrics>,
    queues: &QueueSnapshot,
) -> HashMap<String, Broker> {
    let previous = previous.map(Metrics::brokers).unwrap_or_default();
    let mut brokers = HashMap::new();
    for now in metrics.brokers() {
        // A broker's counts start again if it leaves the cluster and comes back.
        let before = previous
            .iter()
            .find(|old| old.id() == now.id() && old.requests() <= now.requests());
        let broker = broker(now, before, queues);
        brokers.insert(broker.name.clone(), broker);
    }
    brokers
}

fn partitions_led_by(broker: i32, queues: &QueueSnapshot) -> HashMap<String, TopicPartition> {
    let mut led = HashMap::new();
    for (topic, entries) in &queues.partitions {
        for entry in entries {
            if entry.leader == Some(broker)
                && let Some(partition) = entry.partition
            {
                let found = TopicPartition {
                    topic: topic.to_string(),
                    partition: partition as i32,
                };
                led.insert(format!("{topic}-{partition}"), found);
            }
        }
    }
    led
}

fn broker(now: &BrokerMetrics, before: Option<&BrokerMetrics>, queues: &QueueSnapshot) -> Broker {
    let link = now.link();
    let id = now.id();
    let unwritten = id
        .and_then(|id| queues.unwritten_records.get(&id))
        .copied()
        .unwrap_or(0);
    let state = if link.connected {
        "UP"
    } else if link.connecting {
        "CONNECT"
    } else {
        "DOWN"
    };
    let source = if id.is_some() {
        "learned"
    } else {
        "configured"
    };
    Broker {
        name: broker_name(now.address(), id),
        nodeid: id.unwrap_or(-1),
        nodename: now.address().to_owned(),
        source: source.to_owned(),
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
        toppars: id
            .map(|id| partitions_led_by(id, queues))
            .unwrap_or_default(),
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

/// What one distribution has gained since the last report.
fn window<T>(now: &T, before: Option<&T>, pick: fn(&T) -> &Distribution) -> Window {
    let recent = before.map_or_else(|| pick(now).clone(), |before| pick(now).since(pick(before)));
    let percentile = |percent| recent.percentile(percent) as i64;
    Window {
        min: percentile(0.0),
        max: percentile(100.0),
        avg: recent.mean() as i64,
        sum: recent.sum() as i64,
        cnt: recent.count() as i64,
        stddev: recent.standard_deviation() as i64,
        hdrsize: recent.footprint() as i64,
        p50: percentile(50.0),
        p75: percentile(75.0),
        p90: percentile(90.0),
        p95: percentile(95.0),
        p99: percentile(99.0),
        p99_99: percentile(99.99),
        outofrange: 0,
    }
}
