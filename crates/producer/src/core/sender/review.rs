//! Taking batches from the accumulator, and reviewing a partition after anything has touched it.
//!
//! A review ends what is overdue, and puts the partition where it will next be needed: under its
//! leader, on a timer, or waiting for metadata. An idle partition is in no list, and costs nothing.

use std::sync::atomic::Ordering::Relaxed;

use kurier_cluster::Time;
use kurier_protocol::Compression;

use super::Sender;
use crate::accumulator::{PartitionId, STAGING};
use crate::config::Config;
use crate::core::partition_queue::{Next, Phase};

/// Which batches to take from a partition's buffer.
#[derive(Clone, Copy)]
pub(super) enum Take {
    Full,
    /// The full batches or, if there are none, the open one.
    FullOrOpen,
}

/// When a batch that is still open is sealed, although its broker has no room. A batch's deadline
/// runs from its first record, so in an outage this keeps later records from losing more than an
/// eighth of their time.
fn stale_at(config: &Config, open_created_at: Option<Time>) -> Time {
    let open_for = config.linger.saturating_add(config.delivery_timeout / 8);
    open_created_at.map_or(Time::NEVER, |created_at| created_at + open_for)
}

/// When the oldest batch times out.
fn expires_at(config: &Config, oldest: Option<Time>) -> Time {
    oldest.map_or(Time::NEVER, |created_at| {
        created_at + config.delivery_timeout
    })
}

impl Sender {
    /// A batch has opened or filled in each of these partitions.
    pub(in crate::core) fn notice_batches(&mut self, partitions: &[PartitionId], now: Time) {
        for (at, &partition) in partitions.iter().enumerate() {
            self.topics
                .look_ahead(|turns| partitions.get(at + turns).copied());
            self.use_topic(partition.topic, now);
            if partition.number != STAGING {
                self.topics.ensure_queue(partition, self.batches_taken);
                self.take_batches(partition, Take::Full);
            }
            self.review(partition, now);
        }
    }

    /// Seals batches in the partition's buffer, and moves them to its queue.
    pub(super) fn take_batches(&mut self, partition: PartitionId, take: Take) {
        let Some((queue, topic)) = self.topics.queue_and_topic(partition) else {
            return;
        };
        let phase = match self.accumulator.config.compression {
            Compression::None => Phase::Ready,
            _ => Phase::Compressing,
        };
        let mut batches = topic.partition_buffer(partition.number).lock();
        let mut next = match take {
            Take::Full => batches.pop_full(),
            Take::FullOrOpen => batches.pop_oldest(),
        };
        while let Some(batch) = next {
            self.batches_taken += 1;
            let id = queue.push(batch, phase);
            if phase == Phase::Compressing {
                self.compressions.add(partition, id);
            }
            next = batches.pop_full();
        }
        queue.open_created_at = batches.open_created_at();
        batches.mark_seen();
    }

    pub(super) fn review(&mut self, partition: PartitionId, now: Time) {
        if partition.number == STAGING {
            return self.review_staging(partition, now);
        }
        self.end_overdue(partition, now);
        if let Some((queue, mut env)) = self.queue_in_env(partition, now) {
            queue.tidy(&mut env);
            let buffer = env.topic.partition_buffer(partition.number);
            buffer.queued.store(queue.queued() as u32, Relaxed);
        }
        self.schedule(partition, now);
    }

    /// Reviews every partition of a topic that has a batch, and then the topic's staged records.
    pub(super) fn review_topic(&mut self, topic: u32, now: Time) {
        for partition in self.topics.busy_partitions(topic) {
            self.review(partition, now);
        }
        self.review_staging(
            PartitionId {
                topic,
                number: STAGING,
            },
            now,
        );
    }

    /// Lets the partitions that wait for a producer id, or for their transaction, ask again.
    pub(super) fn unpark(&mut self, now: Time) {
        for partition in std::mem::take(&mut self.parked) {
            if let Some(queue) = self.topics.queue(partition) {
                queue.is_parked = false;
            }
            self.review(partition, now);
        }
    }

    fn end_overdue(&mut self, partition: PartitionId, now: Time) {
        let Some(queue) = self.topics.queue(partition) else {
            return;
        };
        let config = &self.accumulator.config;
        let is_stale = stale_at(config, queue.open_created_at) <= now;
        let has_expired = expires_at(config, queue.oldest()) <= now;
        if is_stale {
            self.take_batches(partition, Take::FullOrOpen);
        }
        if has_expired {
            self.expire(partition, now);
        }
    }

    fn schedule(&mut self, partition: PartitionId, now: Time) {
        let Some(queue) = self.topics.queue(partition) else {
            return;
        };
        let config = &self.accumulator.config;
        let oldest = queue.oldest();
        let mut review_at = expires_at(config, oldest).min(stale_at(config, queue.open_created_at));
        match queue.next(config.max_in_flight, now) {
            Next::Queued(_) => self.ready.add(partition, queue, Time::ZERO),
            Next::Open(created_at) => {
                let due = self.ready.linger_end(created_at, config.linger_timer());
                self.ready.add(partition, queue, due);
            }
            Next::BackingOff(until) => review_at = review_at.min(until),
            Next::Nothing => {
                if oldest.is_some() && queue.leader().is_none() {
                    self.want_metadata_for_records(partition.topic);
                }
            }
        }
        self.topics.set_timer(partition, review_at);
    }

    /// Reviews the records that wait for their topic's metadata.
    fn review_staging(&mut self, staging: PartitionId, now: Time) {
        let Some(topic) = self.topics.get(staging.topic) else {
            return;
        };
        let topic = topic.buffer.clone();
        let oldest = topic.staging.lock().oldest();
        if expires_at(&self.accumulator.config, oldest) <= now {
            self.expire_staged(staging.topic, now);
        }

        let config = &self.accumulator.config;
        let mut batches = topic.staging.lock();
        batches.mark_seen();
        if stale_at(config, batches.open_created_at()) <= now {
            batches.close_open();
        }
        let oldest = batches.oldest();
        let review_at = expires_at(config, oldest).min(stale_at(config, batches.open_created_at()));
        drop(batches);
        if oldest.is_some() {
            self.want_metadata_for_records(staging.topic);
            self.topics.set_timer(staging, review_at);
        }
    }
}
