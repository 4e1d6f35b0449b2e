//! The record path in full: pick a partition, take its lock, and open, grow or fill its batch.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kurier_cluster::state::MAX_PARTITIONS;
use kurier_cluster::{Error, ErrorKind};
use kurier_protocol::{BATCH_HEADER_LEN, Record};

use super::batch::{BatchInfo, Incoming, OpenBatch};
use super::budget::{Need, Shortage};
use super::keyless::Caller;
use super::locks::{Locked, Locks};
use super::{Account, PartitionBuffer, RecordAccumulator, STAGING, TopicBuffer, TransactionNumber};
use crate::keys::KeyRules;
use crate::outcome::OutcomeCell;
use crate::{KeylessStrategy, Partitioner, TopicView};

/// Staged records share batches of at least this size, whatever `batch.size` is.
const MIN_STAGED_BODY: usize = 16 << 10;
/// How far past twice the known count a partition may be and still wait for a refresh.
const UNCONFIRMED_PARTITIONS: u32 = 1024;

/// Why a record was not appended.
pub(super) enum Refusal {
    /// The budget is spent, or others are waiting for it.
    Budget,
    /// This slot's cap is reached, or others are waiting for it.
    Partition(u32),
    /// Waiting would not help.
    Invalid(Error),
}

/// On whose behalf a record is appended.
#[derive(Clone, Copy)]
pub(super) enum Origin<'m> {
    /// A sender that has not waited, and must not pass any that have.
    Newcomer,
    /// The head of the main line, or of this partition's.
    Waiter(Option<u32>),
    /// The staged batch that accepted the record. Nothing may refuse it for want of room.
    Staged(&'m BatchInfo),
}

/// One attempt to append one record.
pub(super) struct Append<'a, 'r, 'b> {
    pub(super) accumulator: &'a RecordAccumulator,
    pub(super) topic: &'a TopicBuffer,
    pub(super) incoming: &'r Incoming<'r, 'b>,
    pub(super) origin: Origin<'r>,
    pub(super) transaction: TransactionNumber,
    /// The wall clock, if the keyless strategy needs it.
    pub(super) now_millis: i64,
}

/// Told where a record went: its partition, its batch's cell and its index there.
pub(crate) trait Accepted<T>: FnMut(u32, &Arc<OutcomeCell>, u32) -> T {}

impl<T, F: FnMut(u32, &Arc<OutcomeCell>, u32) -> T> Accepted<T> for F {}

impl<'a> Append<'a, '_, '_> {
    /// Appends to the staging slot, or to a partition once they are known.
    #[inline]
    pub(super) fn run<T, const N: usize>(
        &self,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        let heads_a_line = matches!(self.origin, Origin::Waiter(Some(_)));
        if self.topic.staging.held.load(Relaxed) > 0 && !heads_a_line {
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
        rules.note(
            (self.accumulator, self.topic.index),
            record,
            (went_to, partitions),
        );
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
                self.ask(&**partitioner, record, partitions)
                    .map_err(Refusal::Invalid)?
            }
            (None, _, None) => None,
        };
        let hashed = || match config.ignore_keys {
            true => None,
            false => config.key_hash.partition(record.key_bytes(), partitions),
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

    fn ask(
        &self,
        partitioner: &dyn Partitioner,
        record: &Record<'_>,
        partitions: u32,
    ) -> Result<Option<u32>, Error> {
        let key_hash = self.accumulator.config.key_hash;
        let view = TopicView {
            topic: self.topic,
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
        let slot = self.topic.slot(partition);
        let locked = locks.get(slot);
        match &mut locked.state.open {
            Some(open) if self.is_easy(slot, open) => {
                let index = open.push(self.incoming);
                Ok(accepted(partition, &open.info.cell, index))
            }
            _ => self.push_slowly(slot, locked, false, accepted),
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
            stripe.set(
                self.accumulator
                    .pick_partition(self.topic, partitions, avoid),
                self.now_millis,
            )
        };
        let mut current = stripe.partition(config, partitions, self.now_millis);
        let mut just_picked = false;
        loop {
            just_picked |= current.is_none();
            let slot = self.topic.slot(current.unwrap_or_else(|| pick(None)));
            let mut locked = locks.get(slot);
            // The I/O task takes this lock too, and a lone sender must not mistake it for company.
            if std::mem::replace(&mut locked.state.last_caller, caller.id) != caller.id
                && locked.contended
            {
                caller.step_aside();
            }
            if let Some(open) = locked
                .state
                .open
                .as_mut()
                .filter(|open| self.is_easy(slot, open))
            {
                let before = open.len();
                let index = open.push(self.incoming);
                locked.state.sticky_bytes = locked
                    .state
                    .sticky_bytes
                    .saturating_add(open.len() - before);
                return Ok(accepted(slot.partition, &open.info.cell, index));
            }

            let continues = locked
                .state
                .open
                .as_ref()
                .filter(|open| self.fits(slot, open));
            let growth = continues.map(|open| open.len_with(self.incoming) - open.len());
            if growth.is_none()
                && !just_picked
                && self.turn_is_over(slot, locked.state.sticky_bytes)
            {
                self.close_open(slot, &mut locked);
                let taken = std::mem::take(&mut locked.state.sticky_bytes);
                self.accumulator
                    .charge_for_turn(self.topic, slot.partition, taken);
                let classic = config.keyless == KeylessStrategy::ClassicSticky;
                (current, just_picked) = (Some(pick(classic.then_some(slot.partition))), true);
                caller.rejoin();
                continue;
            }
            let growth =
                growth.unwrap_or(BATCH_HEADER_LEN + self.incoming.record.encoded_len(0, 0));
            let state = &mut *locked.state;
            let pushed = self.push_slowly(slot, Locked { state, ..locked }, true, accepted)?;
            state.sticky_bytes = state.sticky_bytes.saturating_add(growth);
            return Ok(pushed);
        }
    }

    /// Asked only where a new batch would open, so that a switch never cuts a batch short.
    fn turn_is_over(&self, slot: &PartitionBuffer, sticky_bytes: usize) -> bool {
        slot.leader().is_none()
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

    #[inline]
    fn is_easy(&self, slot: &PartitionBuffer, open: &OpenBatch) -> bool {
        self.accumulator
            .is_easy(slot, open, self.incoming, self.transaction)
            && !matches!(self.origin, Origin::Staged(_))
    }

    fn body_limit(&self, slot: &PartitionBuffer) -> usize {
        let floor = if slot.partition == STAGING {
            MIN_STAGED_BODY
        } else {
            0
        };
        self.topic.body_limit().max(floor)
    }

    fn fits(&self, slot: &PartitionBuffer, open: &OpenBatch) -> bool {
        open.len_with(self.incoming) <= self.body_limit(slot)
    }

    /// The work that is done once a batch: opening, growing, filling, and telling the core.
    #[inline(never)]
    fn push_slowly<T>(
        &self,
        slot: &PartitionBuffer,
        mut locked: Locked<'_>,
        sticky: bool,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        if !matches!(self.origin, Origin::Staged(_))
            && !self.accumulator.gate.admits(self.transaction)
        {
            return Err(Refusal::Invalid(
                self.accumulator.gate_error(self.transaction),
            ));
        }
        // A stop leaves no batch open, so the easy path never needs to ask.
        if self.accumulator.config.stop_on_failure {
            self.topic
                .stops
                .check(slot.partition)
                .map_err(Refusal::Invalid)?;
        }
        if self.accumulator.config.trusts_metadata
            && !matches!(self.origin, Origin::Staged(_))
            && let Some(error) = self.topic.ruled_out.lock().clone()
        {
            self.accumulator.inbox.refresh(self.topic.index);
            return Err(Refusal::Invalid(error));
        }
        let may_pass = match self.origin {
            Origin::Newcomer => false,
            Origin::Waiter(held_at) => held_at == Some(slot.partition),
            Origin::Staged(_) => true,
        };
        if slot.held.load(Relaxed) > 0 && !may_pass {
            return Err(Refusal::Partition(slot.partition));
        }
        let rolled = locked
            .state
            .open
            .as_ref()
            .is_some_and(|open| !self.fits(slot, open));
        if rolled {
            self.close_open(slot, &mut locked);
        }
        let open = match &mut locked.state.open {
            Some(open) => self.grow(slot, open).map(|()| open)?,
            None => {
                let batch = self.open(slot, &mut locked, rolled || sticky)?;
                locked.state.open.insert(batch)
            }
        };
        if let Origin::Staged(staged) = self.origin {
            // The batch must not outlast the deadline, or escape the flush, of its oldest record.
            open.info.created_at = open.info.created_at.min(staged.created_at);
            if staged.lease.generation < open.info.lease.generation {
                open.info.lease = staged.lease.clone();
            }
        }

        let index = open.push(self.incoming);
        let result = accepted(slot.partition, &open.info.cell, index);
        let limit = self.body_limit(slot);
        open.easy_until = limit.min(open.buffer.capacity + 1);
        if open.len() >= limit || open.count() >= self.accumulator.config.batch_records {
            self.close_open(slot, &mut locked);
        }
        Ok(result)
    }

    fn close_open(&self, slot: &PartitionBuffer, locked: &mut Locked<'_>) {
        if let Some(len) = locked.state.close_open() {
            let (notice, now) = (self.notice(slot, locked), self.accumulator.clock.now());
            let waker = self.accumulator.inbox.filled(notice, len, now);
            *locked.wake = waker.or(locked.wake.take());
        }
    }

    fn notice(
        &self,
        slot: &PartitionBuffer,
        locked: &mut Locked<'_>,
    ) -> Option<super::PartitionId> {
        (!std::mem::replace(&mut locked.state.noticed, true))
            .then(|| self.topic.key(slot.partition))
    }

    /// `busy` says that the batch is likely to be as large as the one before it.
    fn open(
        &self,
        slot: &PartitionBuffer,
        locked: &mut Locked<'_>,
        busy: bool,
    ) -> Result<OpenBatch, Refusal> {
        let RecordAccumulator {
            config,
            clock,
            incomplete,
            inbox,
            deadlock_detector,
            ..
        } = self.accumulator;
        let len = self.incoming.record.encoded_len(0, 0);
        // Half as much again, as growing a buffer costs a copy.
        let guess = (locked.state.last_len / 2)
            .saturating_mul(3)
            .min(self.body_limit(slot));
        let need = if busy {
            Need::Normal
        } else {
            Need::Speculative
        };
        let buffer = self.reserve(slot, len, guess, need)?;
        let (lease, created_at) = match self.origin {
            Origin::Staged(staged) => (staged.lease.clone(), staged.created_at),
            _ => (
                incomplete.lease(self.transaction).ok_or_else(|| {
                    Refusal::Invalid(self.accumulator.gate_error(self.transaction))
                })?,
                clock.now(),
            ),
        };
        slot.queued.fetch_add(1, Relaxed);
        // Without a leader there is a request to make first, and that should not wait for linger.
        let due = if slot.leader().is_some() {
            created_at + config.linger
        } else {
            created_at
        };
        let waker = inbox.opened(self.notice(slot, locked), due);
        *locked.wake = waker.or(locked.wake.take());
        Ok(OpenBatch::new(
            buffer,
            OutcomeCell::new(deadlock_detector.clone()),
            lease,
            created_at,
            self.incoming.timestamp,
        ))
    }

    fn grow(&self, slot: &PartitionBuffer, open: &mut OpenBatch) -> Result<(), Refusal> {
        let len = open.len_with(self.incoming);
        if len > open.buffer.capacity {
            let doubled = (2 * open.buffer.capacity).min(self.body_limit(slot));
            open.buffer
                .grow_into(self.reserve(slot, len, doubled, Need::Normal)?);
        }
        Ok(())
    }

    /// A buffer of `hoped` bytes if that can be had, and of `len` otherwise.
    fn reserve(
        &self,
        slot: &PartitionBuffer,
        len: usize,
        hoped: usize,
        hope: Need,
    ) -> Result<super::budget::Buffer, Refusal> {
        let budget = &self.accumulator.budget;
        let account = match slot.partition {
            STAGING => Account::Staging(self.topic.index),
            _ => Account::Broker(slot.leader()),
        };
        if hoped > len
            && let Ok(buffer) = budget.take(hoped, account, hope)
        {
            return Ok(buffer);
        }
        let need = if let Origin::Staged(_) = self.origin {
            Need::Forced
        } else {
            Need::Normal
        };
        budget
            .take(len, account, need)
            .map_err(|shortage| match shortage {
                Shortage::Budget => Refusal::Budget,
                Shortage::Account => Refusal::Partition(slot.partition),
            })
    }
}

pub(crate) fn no_such_partition(topic: &str, partition: u32, partitions: u32) -> Error {
    let message = format!(
        "partition {partition} does not exist: topic {topic:?} has {partitions}, numbered from 0"
    );
    Error::new(ErrorKind::UnknownPartition, message)
}
