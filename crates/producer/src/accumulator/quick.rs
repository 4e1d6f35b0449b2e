//! The way that nearly every record takes: into an open batch that has room for it.
//!
//! This path changes nothing unless it can finish. [`super::route`] takes the records that it
//! declines.

use std::sync::atomic::Ordering::Relaxed;

use kurier_protocol::Record;

use super::append::Accepted;
use super::batch::{Incoming, OpenBatch};
use super::keyless::Caller;
use super::partition::Batches;
use super::{
    Command, Destination, PartitionBuffer, RecordAccumulator, TopicBuffer, TransactionNumber,
};
use crate::cache::prefetch_whole;
use crate::keys::{KeyRules, KeyWatch, Sample};
use crate::partitioner::KeylessStrategy;

/// With up to this many partitions, their partition buffers stay in the cache.
const NARROW: u32 = 64;

/// Where a record is bound.
#[derive(Clone, Copy)]
pub(super) struct Route<'t> {
    pub(super) target: &'t PartitionBuffer,
    /// How many partitions the record could have gone to.
    partitions: u32,
    reason: Reason,
}

#[derive(Clone, Copy)]
enum Reason {
    /// The record's own partition, or its key's.
    Given,
    Sticky(Caller),
    /// Round-robin, at this turn.
    Turn(u32),
}

impl Route<'_> {
    #[inline(always)]
    pub(super) fn prefetch(&self) {
        if self.partitions > NARROW {
            prefetch_whole(self.target);
        }
    }
}

impl RecordAccumulator {
    /// Prefetches for a record whose turn is soon. Its key is hashed twice, which costs less than
    /// the wait.
    #[inline(always)]
    pub(super) fn prefetch_partition(&self, topic: &TopicBuffer, record: &Record<'_>) {
        let partitions = topic.partition_count();
        if partitions > NARROW
            && let Some(partition) = self
                .config
                .key_hash
                .partition(record.key_bytes(), partitions)
        {
            prefetch_whole(topic.partition_buffer(partition));
        }
    }

    /// `None` if choosing would change anything, or if this sender must not pass others.
    #[inline(always)]
    pub(super) fn quick_route<'t>(
        &self,
        topic: &'t TopicBuffer,
        record: &Record<'_>,
        now_millis: i64,
    ) -> Option<Route<'t>> {
        let config = &self.config;
        let must_wait =
            !self.budget.wait_queue.lets_pass() | (topic.staging.held.load(Relaxed) > 0);
        let is_invalid = record.timestamp_millis().is_some_and(i64::is_negative)
            || config.doubts_partition_of(record);
        if must_wait | config.partitioner.is_some() | is_invalid {
            return None;
        }
        let mut partitions = topic.partition_count();
        if let Some(rules) = &topic.key_rules {
            partitions = rules.count.unchanged(config, partitions)?;
        }
        let chosen = match record.explicit_partition() {
            None if !config.ignore_keys => {
                config.key_hash.partition(record.key_bytes(), partitions)
            }
            explicit => explicit,
        };
        let (partition, reason) = match (chosen, config.keyless) {
            (Some(partition), _) => (partition, Reason::Given),
            (None, KeylessStrategy::RoundRobin) => {
                let turn = topic.keyless.turn();
                let partition = turn.checked_rem(partitions)?;
                topic.partition_buffer(partition).leader()?;
                (partition, Reason::Turn(turn))
            }
            (None, _) => {
                let caller = Caller::current();
                let stripe = topic.keyless.stripe(caller);
                let partition = stripe.partition(config, partitions, now_millis)?;
                (partition, Reason::Sticky(caller))
            }
        };
        (partition < partitions).then(|| Route {
            target: topic.partition_buffer(partition),
            partitions,
            reason,
        })
    }

    /// `state` is that of the route's partition buffer.
    #[inline(always)]
    pub(super) fn quick_push<T>(
        &self,
        to: Destination<'_>,
        route: Route<'_>,
        state: &mut Batches,
        incoming: &Incoming<'_, '_>,
        accepted: &mut impl Accepted<T>,
    ) -> Option<T> {
        let topic = to.topic;
        let open = state.open.as_mut()?;
        open.prefetch_room();
        if !self.is_easy(route.target, open, incoming, to.transaction) {
            return None;
        }
        if let Reason::Turn(turn) = route.reason
            && !topic.keyless.take_turn(turn)
        {
            return None;
        }
        if !self.budget.take_record() {
            return None;
        }
        // The receipt is made first, so that the cache misses for the cell and for the buffer
        // overlap.
        let made = accepted(route.target.partition, &open.info.cell, open.count());
        let before = open.len();
        open.push(incoming);
        // The CPU foresees the writes to only a few dozen buffers, so this asks for the next record's room.
        open.prefetch_room();
        if let Reason::Sticky(caller) = route.reason {
            state.sticky_bytes = state.sticky_bytes.saturating_add(open.len() - before);
            state.last_caller = caller.id;
        }
        if let Some(rules) = &topic.key_rules {
            let record = incoming.record.record();
            self.sample_key(
                topic,
                rules,
                record,
                route.target.partition,
                route.partitions,
            );
        }
        Some(made)
    }

    /// Draws whether to count a record that has gone to `partition`, if hot keys are tracked.
    #[inline(always)]
    pub(super) fn sample_key(
        &self,
        topic: &TopicBuffer,
        rules: &KeyRules,
        record: &Record<'_>,
        partition: u32,
        partitions: u32,
    ) {
        if let Some(watch) = &rules.watch
            && let Some(key) = record.key_bytes()
            && let Some(weight) = watch.draw()
        {
            self.count_sample(
                topic.index,
                watch,
                Sample {
                    key,
                    partition,
                    partitions,
                    weight,
                },
            );
        }
    }

    #[inline(never)]
    fn count_sample(&self, topic: u32, watch: &KeyWatch, sample: Sample<'_>) {
        let partition = sample.partition;
        if watch.count(sample, self.clock.now()) {
            // The core writes the warning, because this thread holds a partition's lock, and a log
            // may lead to Kafka.
            self.inbox.command(Command::Skewed { topic, partition });
        }
    }

    /// Whether the record is admitted, surely needs no more memory, leaves the batch open, and
    /// passes no sender who waits.
    #[inline(always)]
    pub(super) fn is_easy(
        &self,
        target: &PartitionBuffer,
        open: &OpenBatch,
        incoming: &Incoming<'_, '_>,
        transaction: TransactionNumber,
    ) -> bool {
        (open.len() + incoming.record.longest_len() < open.easy_until)
            & (open.count() + 1 < self.config.batch_records)
            & (target.held.load(Relaxed) == 0)
            & self.gate.admits(transaction)
    }
}
