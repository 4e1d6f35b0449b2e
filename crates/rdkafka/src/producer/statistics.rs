//! Filling the statistics in from kurier's metrics.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kurier::{BrokerMetrics, Metrics, Producer, RecordMetrics};
use kurier_producer::internal::{IdentitySnapshot, PartitionSnapshot, Phase, QueueSnapshot};
use kurier_protocol::BATCH_HEADER_LEN;

use crate::config::NativeClientConfig;
use crate::reporting::{self, Heading, window};
use crate::sentinels::PARTITION_UA;
use crate::statistics::{
    Broker, ExactlyOnceSemantics, Partition, Statistics, Topic, TopicPartition,
};

/// The I/O task answers within milliseconds, unless it has died.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Gatherer {
    heading: Heading,
    max_records: u64,
    max_bytes: u64,
    identity: IdentityHistory,
    interval: Duration,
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
        let started = Instant::now();
        Some(Self {
            heading: Heading::new(settings, "producer"),
            max_records: settings.value("queue.buffering.max.messages"),
            max_bytes: settings.value::<u64>("queue.buffering.max.kbytes") * 1024,
            identity: IdentityHistory {
                last: IdentitySnapshot::default(),
                id_since: started,
                transaction_since: started,
                ids_seen: 0,
            },
            interval,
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
        let total = metrics.total();
        let batch_headers = total.batch_records().count() * BATCH_HEADER_LEN as u64;
        // Every topic has an entry for its records that have no partition yet.
        let topics_with_metadata = queues
            .partitions
            .values()
            .filter(|entries| entries.len() > 1);
        Some(Statistics {
            replyq: waiting_events as i64,
            msg_cnt: producer.buffered_records() as u64,
            msg_size: metrics.buffered_bytes() as u64,
            msg_max: self.max_records,
            msg_size_max: self.max_bytes,
            eos: queues
                .identity
                .map(|identity| self.identity.report(identity, now)),
            txmsgs: total.batch_records().sum() as i64,
            txmsg_bytes: total.uncompressed_bytes().saturating_sub(batch_headers) as i64,
            metadata_cache_cnt: topics_with_metadata.count() as i64,
            topics: topics(&metrics, previous.as_ref(), &queues),
            ..self.heading.statistics(brokers)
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

fn brokers(metrics: &Metrics, previous: Option<&Metrics>, queues: &QueueSnapshot) -> Vec<Broker> {
    let previous = previous.map(Metrics::brokers).unwrap_or_default();
    let mut brokers = Vec::new();
    for now in metrics.brokers() {
        // A broker's counts start again if it leaves the cluster and comes back.
        let before = previous
            .iter()
            .find(|old| old.id() == now.id() && old.requests() <= now.requests());
        brokers.push(broker(now, before, queues));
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
    let id = now.id();
    let unwritten = id
        .and_then(|id| queues.unwritten_records.get(&id))
        .copied()
        .unwrap_or(0);
    Broker {
        outbuf_msg_cnt: unwritten as i64,
        waitresp_msg_cnt: now.records_in_flight().saturating_sub(unwritten) as i64,
        txretries: now.retries(),
        rxerrs: now.batch_errors(),
        int_latency: Some(window(now, before, BrokerMetrics::queue_micros)),
        toppars: id
            .map(|id| partitions_led_by(id, queues))
            .unwrap_or_default(),
        ..reporting::broker(id, now.link(), before.map(BrokerMetrics::link))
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

/// librdkafka's name for the state.
fn transaction_state(phase: Option<Phase>) -> &'static str {
    match phase {
        None | Some(Phase::Uninitialized) => "Init",
        Some(Phase::Initializing) => "WaitPID",
        Some(Phase::Ready) => "Ready",
        Some(Phase::Open) => "InTransaction",
        Some(Phase::Committing) => "CommittingTransaction",
        Some(Phase::AbortableError) => "AbortableError",
        Some(Phase::Aborting) => "AbortingTransaction",
        Some(Phase::FatalError) => "FatalError",
    }
}

/// The producer's identity at the last report, and when each part was first reported as it is.
struct IdentityHistory {
    last: IdentitySnapshot,
    id_since: Instant,
    transaction_since: Instant,
    ids_seen: i64,
}

impl IdentityHistory {
    fn report(&mut self, identity: IdentitySnapshot, now: Instant) -> ExactlyOnceSemantics {
        if identity.id_and_epoch != self.last.id_and_epoch {
            self.id_since = now;
            self.ids_seen += i64::from(identity.id_and_epoch.is_some());
        }
        if identity.transaction != self.last.transaction {
            self.transaction_since = now;
        }
        self.last = identity;
        let (producer_id, epoch) = identity.id_and_epoch.unwrap_or((-1, -1));
        let state = if producer_id < 0 {
            "RequestPID"
        } else {
            "Assigned"
        };
        ExactlyOnceSemantics {
            idemp_state: state.to_owned(),
            idemp_stateage: (now - self.id_since).as_millis() as i64,
            txn_state: transaction_state(identity.transaction).to_owned(),
            txn_stateage: (now - self.transaction_since).as_millis() as i64,
            txn_may_enq: identity
                .transaction
                .is_none_or(|phase| phase == Phase::Open),
            producer_id,
            producer_epoch: epoch.into(),
            epoch_cnt: self.ids_seen,
        }
    }
}
