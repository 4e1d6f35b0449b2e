//! Choosing a record's partition, in every case that the quick path declines.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use kurier_cluster::state::MAX_PARTITIONS;
use kurier_cluster::{Error, ErrorKind};
use kurier_protocol::{BATCH_HEADER_LEN, Record};

use super::append::{Accepted, Append, Origin, Refusal};
use super::keyless::Caller;
use super::locks::{Locked, Locks};
use super::{PartitionBuffer, STAGING};
use crate::keys::KeyRules;
use crate::partitioner::{KeylessStrategy, Partitioner, TopicView};

/// How far past twice the known count a partition may be and still wait for a refresh.
const UNCONFIRMED_PARTITIONS: u32 = 1024;

impl<'a> Append<'a, '_, '_> {
    /// Appends to the staging buffer, or to a partition once they are known.
    #[inline]
    pub(super) fn run<T, const N: usize>(
        &self,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        let heads_a_queue = matches!(self.origin, Origin::Waiter(Some(_)));
        if self.topic.staging.held.load(Relaxed) > 0 && !heads_a_queue {
            return Err(Refusal::Partition(STAGING));
        }
        let mut partitions = self.topic.partition_count();
        if partitions == 0 {
            let locked = locks.get(&self.topic.staging);
            partitions = self.topic.partition_count();
            if partitions == 0 {
                return self.push_slowly(&self.topic.staging, locked, false, accepted);
            }
        }
        self.route(partitions, locks, accepted)
    }

    #[inline]
    pub(super) fn route<T, const N: usize>(
        &self,
        partitions: u32,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        match &self.topic.key_rules {
            None => self.route_over(partitions, locks, accepted),
            Some(rules) => self.route_by_rules(rules, partitions, locks, accepted),
        }
    }

    #[inline(never)]
    fn route_by_rules<T, const N: usize>(
        &self,
        rules: &KeyRules,
        partitions: u32,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        let record = self.incoming.record.record();
        let partitions = rules
            .count
            .for_record(
                &self.accumulator.config,
                &self.topic.name,
                record,
                partitions,
            )
            .map_err(Refusal::Invalid)?;
        let mut went_to = 0;
        let result = self.route_over(partitions, locks, &mut |partition, cell: &_, index| {
            went_to = partition;
            accepted(partition, cell, index)
        })?;
        self.accumulator
            .sample_key(self.topic, rules, record, went_to, partitions);
        Ok(result)
    }

    #[inline]
    fn route_over<T, const N: usize>(
        &self,
        partitions: u32,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        let config = &self.accumulator.config;
        let record = self.incoming.record.record();
        let chosen = match (
            record.explicit_partition(),
            self.origin,
            &config.partitioner,
        ) {
            (Some(partition), ..) if partition < partitions => Some(partition),
            (Some(partition), ..) => Some(self.unconfirmed(partition, partitions)?),
            (None, Origin::Waiter(Some(held_at)), _) if held_at < partitions => Some(held_at),
            (None, _, Some(partitioner)) => {
                locks.release();
                self.ask_partitioner(&**partitioner, record, partitions)
                    .map_err(Refusal::Invalid)?
            }
            (None, _, None) => None,
        };
        let hashed = || {
            if config.ignore_keys {
                return None;
            }
            config.key_hash.partition(record.key_bytes(), partitions)
        };
        if let Some(partition) = chosen.or_else(hashed) {
            return self.to_partition(partition, locks, accepted);
        }
        let appended = match config.keyless {
            KeylessStrategy::RoundRobin => {
                let partition = self.accumulator.next_in_rotation(self.topic, partitions);
                self.to_partition(partition, locks, accepted)
            }
            _ => self.to_sticky(partitions, locks, accepted),
        };
        match appended {
            Err(Refusal::Partition(_)) => self.to_any_with_room(partitions, locks, accepted),
            other => other,
        }
    }

    /// The topic may just have grown, so the record waits for a refresh before it fails.
    #[cold]
    fn unconfirmed(&self, partition: u32, partitions: u32) -> Result<u32, Refusal> {
        let plausible = partition < (2 * partitions + UNCONFIRMED_PARTITIONS).min(MAX_PARTITIONS);
        if plausible && !self.accumulator.config.trusts_metadata {
            return Ok(partition);
        }
        self.accumulator.inbox.refresh(self.topic.index);
        Err(Refusal::Invalid(no_such_partition(
            &self.topic.name,
            partition,
            partitions,
        )))
    }

    fn ask_partitioner(
        &self,
        partitioner: &dyn Partitioner,
        record: &Record<'_>,
        partitions: u32,
    ) -> Result<Option<u32>, Error> {
        let key_hash = self.accumulator.config.key_hash;
        let view = TopicView {
            name: &self.topic.name,
            leaders: self.topic,
            partitions,
            key_hash,
        };
        let failed = |message| Err(Error::new(ErrorKind::Partitioner, message));
        match catch_unwind(AssertUnwindSafe(|| partitioner.partition(record, &view))) {
            Ok(Some(partition)) if partition >= partitions => failed(format!(
                "the custom partitioner chose partition {partition}, and topic {:?} has {partitions}",
                self.topic.name
            )),
            Ok(chosen) => Ok(chosen),
            Err(_) => failed("the custom partitioner panicked".to_owned()),
        }
    }

    #[inline]
    fn to_partition<T, const N: usize>(
        &self,
        partition: u32,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        let target = self.topic.partition_buffer(partition);
        let locked = locks.get(target);
        match &mut locked.state.open {
            Some(open) if self.is_easy(target, open) => {
                let index = open.push(self.incoming);
                Ok(accepted(partition, &open.info.cell, index))
            }
            _ => self.push_slowly(target, locked, false, accepted),
        }
    }

    #[inline]
    fn to_sticky<T, const N: usize>(
        &self,
        partitions: u32,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        let config = &self.accumulator.config;
        let caller = Caller::current();
        let stripe = self.topic.keyless.stripe(caller);
        let pick = |avoid| {
            let partition = self
                .accumulator
                .pick_partition(self.topic, partitions, avoid);
            stripe.set(partition, self.now_millis);
            partition
        };
        let current = stripe.partition(config, partitions, self.now_millis);
        let mut just_picked = current.is_none();
        let mut partition = current.unwrap_or_else(|| pick(None));
        loop {
            let target = self.topic.partition_buffer(partition);
            let mut locked = locks.get(target);
            // The I/O task takes this lock too, and a lone sender must not mistake it for another
            // sender.
            if locked.contended && locked.state.last_caller != caller.id {
                caller.step_aside();
            }
            locked.state.last_caller = caller.id;
            if let Some(open) = &mut locked.state.open
                && self.is_easy(target, open)
            {
                let before = open.len();
                let index = open.push(self.incoming);
                let growth = open.len() - before;
                locked.state.sticky_bytes = locked.state.sticky_bytes.saturating_add(growth);
                return Ok(accepted(partition, &open.info.cell, index));
            }

            let growth = match &locked.state.open {
                Some(open) if self.fits(target, open) => open.len_with(self.incoming) - open.len(),
                _ if !just_picked && self.turn_is_over(target, locked.state.sticky_bytes) => {
                    self.close_open(target, &mut locked);
                    let taken = std::mem::take(&mut locked.state.sticky_bytes);
                    self.accumulator
                        .charge_for_turn(self.topic, partition, taken);
                    let is_classic = config.keyless == KeylessStrategy::ClassicSticky;
                    partition = pick(is_classic.then_some(partition));
                    just_picked = true;
                    caller.rejoin();
                    continue;
                }
                _ => BATCH_HEADER_LEN + self.incoming.record.encoded_len(0, 0),
            };
            let state = &mut *locked.state;
            let pushed = self.push_slowly(target, Locked { state, ..locked }, true, accepted)?;
            state.sticky_bytes = state.sticky_bytes.saturating_add(growth);
            return Ok(pushed);
        }
    }

    /// This is asked only where a new batch would open, so that a switch never cuts a batch short.
    fn turn_is_over(&self, target: &PartitionBuffer, sticky_bytes: usize) -> bool {
        target.leader().is_none()
            || match self.accumulator.config.keyless {
                KeylessStrategy::ClassicSticky => true,
                KeylessStrategy::TimedSticky => false,
                _ => sticky_bytes >= self.accumulator.config.sticky_window,
            }
    }

    /// A keyless record can go anywhere, so it waits for a cap only if every leader is at its own.
    #[cold]
    fn to_any_with_room<T, const N: usize>(
        &self,
        partitions: u32,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        let len = self.incoming.record.encoded_len(0, 0);
        let partition = self
            .accumulator
            .partition_with_room(self.topic, partitions, len);
        let partition = partition.ok_or(Refusal::Partition(STAGING))?;
        self.topic
            .keyless
            .stripe(Caller::current())
            .set(partition, self.now_millis);
        self.to_partition(partition, locks, accepted)
            .map_err(|refusal| match refusal {
                Refusal::Partition(_) => Refusal::Partition(STAGING),
                other => other,
            })
    }
}

pub(crate) fn no_such_partition(topic: &str, partition: u32, partitions: u32) -> Error {
    let message = format!(
        "partition {partition} does not exist: topic {topic:?} has {partitions}, numbered from 0"
    );
    Error::new(ErrorKind::UnknownPartition, message)
}
