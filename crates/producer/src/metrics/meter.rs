//! The counters behind a [`Metrics`] snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::LinkBoard;
use kurier_cluster::{BrokerId, Distribution};

use super::{BrokerMetrics, Metrics, RecordMetrics};
use crate::config::Config;
use crate::outcome::Fate;
use crate::sync::Mutex;

/// A batch that is going into a request.
pub(crate) struct Attempt {
    pub(crate) records: u64,
    /// The batch's size before compression, and after.
    pub(crate) plain_len: usize,
    pub(crate) wire_len: usize,
    pub(crate) is_retry: bool,
    /// The time since the batch's first record.
    pub(crate) waited: Duration,
}

/// What has become of the batches for one broker.
#[derive(Clone, Debug, Default)]
pub(super) struct BrokerBatches {
    pub(super) errors: u64,
    pub(super) retries: u64,
    pub(super) records_in_flight: u64,
    pub(super) queue_micros: Distribution,
}

/// One topic's counters.
#[derive(Default)]
pub(crate) struct TopicMeter(Mutex<RecordMetrics>);

impl TopicMeter {
    #[inline(never)]
    pub(crate) fn note_written(&self, records: u32) {
        self.0.lock().written += u64::from(records);
    }

    #[inline(never)]
    pub(crate) fn note_failed(&self, records: u32, fate: Fate) {
        let mut counts = self.0.lock();
        match fate {
            Fate::NotWritten => counts.not_written += u64::from(records),
            Fate::MaybeWritten => counts.maybe_written += u64::from(records),
        }
    }

    pub(crate) fn note_refused(&self) {
        self.0.lock().refused += 1;
    }

    pub(crate) fn read(&self) -> RecordMetrics {
        self.0.lock().clone()
    }
}

/// The producer's counters, apart from those of the topics in use.
#[derive(Default)]
pub(crate) struct Meter {
    pub(crate) links: LinkBoard,
    /// The sum of the topics that are no longer in use.
    pub(crate) retired: TopicMeter,
    brokers: Mutex<BTreeMap<BrokerId, BrokerBatches>>,
}

impl Meter {
    #[inline(never)]
    pub(crate) fn note_sent(&self, topic: &TopicMeter, broker: BrokerId, attempt: &Attempt) {
        let mut brokers = self.brokers.lock();
        let broker = brokers.entry(broker).or_default();
        let mut topic = topic.0.lock();
        broker.records_in_flight += attempt.records;
        if attempt.is_retry {
            broker.retries += 1;
            topic.retries += 1;
            return;
        }
        let waited_micros = attempt.waited.as_micros() as u64;
        topic.plain_bytes += attempt.plain_len as u64;
        topic.batch_bytes.add(attempt.wire_len as u64);
        topic.batch_records.add(attempt.records);
        topic.queue_micros.add(waited_micros);
        broker.queue_micros.add(waited_micros);
    }

    /// A request has ended, and `errors` of its batches were not acknowledged.
    #[inline(never)]
    pub(crate) fn note_answered(&self, broker: BrokerId, records: u64, errors: u64) {
        if let Some(broker) = self.brokers.lock().get_mut(&broker) {
            broker.records_in_flight = broker.records_in_flight.saturating_sub(records);
            broker.errors += errors;
        }
    }

    pub(crate) fn retire(&self, topic: &TopicMeter) {
        self.retired.0.lock().add(&topic.0.lock());
    }

    /// `retired` and `topics` must have been read so that each topic is in exactly one of them.
    pub(crate) fn snapshot(
        &self,
        config: &Config,
        buffered_bytes: usize,
        retired: RecordMetrics,
        mut topics: BTreeMap<Arc<str>, RecordMetrics>,
    ) -> Metrics {
        let mut total = retired;
        total.batch_size = config.batch_size;
        for topic in topics.values_mut() {
            topic.batch_size = config.batch_size;
            total.add(topic);
        }
        let mut brokers = Vec::new();
        for (id, link) in self.links.by_broker() {
            let batches = id.and_then(|id| self.brokers.lock().get(&id).cloned());
            brokers.push(BrokerMetrics {
                id: id.map(|id| id.0),
                link,
                batches: batches.unwrap_or_default(),
            });
        }
        Metrics {
            buffered_bytes,
            buffer_memory: config.buffer_memory,
            total,
            topics,
            brokers,
        }
    }
}

impl RecordMetrics {
    fn add(&mut self, other: &Self) {
        self.written += other.written;
        self.not_written += other.not_written;
        self.maybe_written += other.maybe_written;
        self.refused += other.refused;
        self.retries += other.retries;
        self.plain_bytes += other.plain_bytes;
        self.batch_bytes.merge(&other.batch_bytes);
        self.batch_records.merge(&other.batch_records);
        self.queue_micros.merge(&other.queue_micros);
    }
}
