//! Counting.

use std::collections::BTreeMap;
use std::time::Duration;

use kurier_cluster::machine::LinkBoard;
use kurier_cluster::{BrokerId, Distribution};

use super::{BrokerMetrics, Metrics, RecordMetrics};
use crate::Fate;
use crate::accumulator::{RecordAccumulator, SealedBatch, TopicBuffer};
use crate::sync::Mutex;

#[derive(Clone, Debug, Default)]
pub(super) struct BrokerBatches {
    pub(super) errors: u64,
    pub(super) retries: u64,
    pub(super) records_in_flight: u64,
    pub(super) queue_micros: Distribution,
}

pub(crate) type TopicMeter = Mutex<RecordMetrics>;

#[derive(Default)]
pub(crate) struct Meter {
    pub(crate) links: LinkBoard,
    brokers: Mutex<BTreeMap<i32, BrokerBatches>>,
    /// What topics that are no longer in use had come to.
    retired: Mutex<RecordMetrics>,
}

impl Meter {
    /// `waited` is `None` if it has been sent before.
    #[inline(never)]
    pub(crate) fn sent(
        &self,
        topic: &TopicBuffer,
        broker: i32,
        batch: &SealedBatch,
        waited: Option<Duration>,
    ) {
        let (records, mut brokers) = (u64::from(batch.info.header.count), self.brokers.lock());
        let (broker, mut topic) = (brokers.entry(broker).or_default(), topic.meter.lock());
        broker.records_in_flight += records;
        let Some(waited) = waited else {
            (broker.retries, topic.retries) = (broker.retries + 1, topic.retries + 1);
            return;
        };
        let size = |body: usize| (kurier_protocol::BATCH_HEADER_LEN + body) as u64;
        topic.plain_bytes += size(batch.info.plain_len);
        topic.batch_bytes.add(size(batch.body.len()));
        topic.batch_records.add(records);
        topic.queue_micros.add(waited.as_micros() as u64);
        broker.queue_micros.add(waited.as_micros() as u64);
    }

    /// A request has ended, with this many of its batches not acknowledged.
    #[inline(never)]
    pub(crate) fn landed(&self, broker: i32, records: u64, errors: u64) {
        if let Some(broker) = self.brokers.lock().get_mut(&broker) {
            broker.records_in_flight = broker.records_in_flight.saturating_sub(records);
            broker.errors += errors;
        }
    }

    /// `None` is written.
    #[inline(never)]
    pub(crate) fn settled(topic: &TopicBuffer, records: u32, fate: Option<Fate>) {
        let RecordMetrics {
            written,
            not_written,
            maybe_written,
            ..
        } = &mut *topic.meter.lock();
        *match fate {
            None => written,
            Some(Fate::NotWritten) => not_written,
            Some(Fate::MaybeWritten) => maybe_written,
        } += u64::from(records);
    }

    pub(crate) fn retire(&self, topic: &TopicBuffer) {
        self.retired.lock().add(&topic.meter.lock());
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

impl RecordAccumulator {
    pub(crate) fn metrics(&self) -> Metrics {
        let (meter, batch_size) = (&self.meter, self.config.batch_size);
        let copy = |meter: &TopicMeter| RecordMetrics {
            batch_size,
            ..meter.lock().clone()
        };
        // Read under the registry's lock, so that a topic that retires is counted exactly once.
        let (mut total, live) = self.topics.all_with(|| copy(&meter.retired));
        let topics: BTreeMap<_, _> = live
            .iter()
            .map(|t| (t.name.clone(), copy(&t.meter)))
            .collect();
        topics.values().for_each(|topic| total.add(topic));
        let broker = |(id, link): (Option<BrokerId>, _)| {
            let id = id.map(|id| id.0);
            let batches = id.and_then(|id| meter.brokers.lock().get(&id).cloned());
            BrokerMetrics {
                id,
                link,
                batches: batches.unwrap_or_default(),
            }
        };
        Metrics {
            buffered_bytes: self.budget.used(),
            buffer_memory: self.config.buffer_memory,
            total,
            topics,
            brokers: meter.links.by_broker().into_iter().map(broker).collect(),
        }
    }
}
