//! Adding a record to a partition's batch when that takes more than a copy: opening, growing or
//! filling the batch, and telling the core.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kurier_cluster::Error;

use super::batch::{BatchInfo, Incoming, OpenBatch};
use super::budget::{Buffer, Need, Shortage};
use super::locks::Locked;
use super::{
    Account, PartitionBuffer, PartitionId, RecordAccumulator, STAGING, TopicBuffer,
    TransactionNumber,
};
use crate::outcome::OutcomeCell;

/// Staged records share batches of at least this size, whatever `batch.size` is.
const MIN_STAGED_BODY: usize = 16 << 10;
/// Why a record was not appended.
pub(super) enum Refusal {
    /// The budget is spent, or others are waiting for it.
    Budget,
    /// This partition's cap is reached, or others are waiting for it.
    Partition(u32),
    /// Waiting would not help.
    Invalid(Error),
}

/// On whose behalf a record is appended.
#[derive(Clone, Copy)]
pub(super) enum Origin<'m> {
    /// A sender that has not waited, and must not pass any that have.
    Newcomer,
    /// The head of the main queue, or of the given partition's queue.
    Waiter(Option<u32>),
    /// The staged batch that accepted the record. Nothing may refuse the record for want of room.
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

/// Is told where a record went: its partition, its batch's cell and its index there.
pub(crate) trait Accepted<T>: FnMut(u32, &Arc<OutcomeCell>, u32) -> T {}

impl<T, F: FnMut(u32, &Arc<OutcomeCell>, u32) -> T> Accepted<T> for F {}

impl Append<'_, '_, '_> {
    #[inline]
    pub(super) fn is_easy(&self, target: &PartitionBuffer, open: &OpenBatch) -> bool {
        self.accumulator
            .is_easy(target, open, self.incoming, self.transaction)
            && !matches!(self.origin, Origin::Staged(_))
    }

    fn body_limit(&self, target: &PartitionBuffer) -> usize {
        let floor = if target.partition == STAGING {
            MIN_STAGED_BODY
        } else {
            0
        };
        self.topic.body_limit().max(floor)
    }

    pub(super) fn fits(&self, target: &PartitionBuffer, open: &OpenBatch) -> bool {
        open.len_with(self.incoming) <= self.body_limit(target)
    }

    /// The work that is done once a batch: opening, growing, filling, and telling the core.
    #[inline(never)]
    pub(super) fn push_slowly<T>(
        &self,
        target: &PartitionBuffer,
        mut locked: Locked<'_>,
        sticky: bool,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        self.check_may_append(target)?;
        let is_full = locked
            .state
            .open
            .as_ref()
            .is_some_and(|open| !self.fits(target, open));
        if is_full {
            self.close_open(target, &mut locked);
        }
        let open = match &mut locked.state.open {
            Some(open) => {
                self.grow(target, open)?;
                open
            }
            None => {
                let batch = self.open(target, &mut locked, is_full || sticky)?;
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
        let result = accepted(target.partition, &open.info.cell, index);
        let limit = self.body_limit(target);
        open.easy_until = limit.min(open.buffer.capacity + 1);
        if open.len() >= limit || open.count() >= self.accumulator.config.batch_records {
            self.close_open(target, &mut locked);
        }
        Ok(result)
    }

    fn check_may_append(&self, target: &PartitionBuffer) -> Result<(), Refusal> {
        let accumulator = self.accumulator;
        let is_staged = matches!(self.origin, Origin::Staged(_));
        if !is_staged && !accumulator.gate.admits(self.transaction) {
            return Err(Refusal::Invalid(accumulator.gate_error(self.transaction)));
        }
        // A stop leaves no batch open, so the quick path never needs to ask.
        if accumulator.config.stop_on_failure {
            self.topic
                .stops
                .check(target.partition)
                .map_err(Refusal::Invalid)?;
        }
        if accumulator.config.trusts_metadata
            && !is_staged
            && let Some(error) = self.topic.ruled_out.lock().clone()
        {
            accumulator.inbox.refresh(self.topic.index);
            return Err(Refusal::Invalid(error));
        }
        let may_pass_waiters = match self.origin {
            Origin::Newcomer => false,
            Origin::Waiter(held_at) => held_at == Some(target.partition),
            Origin::Staged(_) => true,
        };
        if target.held.load(Relaxed) > 0 && !may_pass_waiters {
            return Err(Refusal::Partition(target.partition));
        }
        Ok(())
    }

    pub(super) fn close_open(&self, target: &PartitionBuffer, locked: &mut Locked<'_>) {
        if let Some(len) = locked.state.close_open() {
            let notice = self.notice(target, locked);
            let now = self.accumulator.clock.now();
            locked.wake_later(self.accumulator.inbox.filled(notice, len, now));
        }
    }

    /// The partition's id, unless the inbox names it already.
    fn notice(&self, target: &PartitionBuffer, locked: &mut Locked<'_>) -> Option<PartitionId> {
        if locked.state.noticed {
            return None;
        }
        locked.state.noticed = true;
        Some(self.topic.partition_id(target.partition))
    }

    /// `busy` says that the batch is likely to be as large as the one before it.
    fn open(
        &self,
        target: &PartitionBuffer,
        locked: &mut Locked<'_>,
        busy: bool,
    ) -> Result<OpenBatch, Refusal> {
        let accumulator = self.accumulator;
        let len = self.incoming.record.encoded_len(0, 0);
        // The guess is half as much again as the last batch, because growing a buffer costs a copy.
        let guess = (locked.state.last_len / 2)
            .saturating_mul(3)
            .min(self.body_limit(target));
        let need = if busy {
            Need::Normal
        } else {
            Need::Speculative
        };
        let buffer = self.reserve(target, len, guess, need)?;
        let (lease, created_at) = if let Origin::Staged(staged) = self.origin {
            (staged.lease.clone(), staged.created_at)
        } else if let Some(lease) = accumulator.incomplete.lease(self.transaction) {
            (lease, accumulator.clock.now())
        } else {
            return Err(Refusal::Invalid(accumulator.gate_error(self.transaction)));
        };
        target.queued.fetch_add(1, Relaxed);
        // Without a leader there is a request to make first, and that should not wait for linger.
        let due = match target.leader() {
            Some(_) => created_at + accumulator.config.linger_timer(),
            None => created_at,
        };
        let notice = self.notice(target, locked);
        locked.wake_later(accumulator.inbox.opened(notice, due));
        let cell = OutcomeCell::new(accumulator.deadlock_detector.clone());
        Ok(OpenBatch::new(
            buffer,
            cell,
            lease,
            created_at,
            self.incoming.timestamp,
        ))
    }

    fn grow(&self, target: &PartitionBuffer, open: &mut OpenBatch) -> Result<(), Refusal> {
        let len = open.len_with(self.incoming);
        if len > open.buffer.capacity {
            let doubled = (2 * open.buffer.capacity).min(self.body_limit(target));
            open.buffer
                .grow_into(self.reserve(target, len, doubled, Need::Normal)?);
        }
        Ok(())
    }

    /// A buffer of `hoped` bytes if that can be had, and of `len` otherwise.
    fn reserve(
        &self,
        target: &PartitionBuffer,
        len: usize,
        hoped: usize,
        hope: Need,
    ) -> Result<Buffer, Refusal> {
        let budget = &self.accumulator.budget;
        let account = match target.partition {
            STAGING => Account::Staging(self.topic.index),
            _ => Account::Broker(target.leader()),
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
                Shortage::Account => Refusal::Partition(target.partition),
            })
    }
}
