//! The callers' side of the buffer.

use std::sync::Arc;
use std::task::{Context, Poll};

use kurier_cluster::{Error, TopicPartition};

use super::partition::{Demand, Seek, Taker};
use super::{BufferId, FetchBuffer, Locked, State};
use crate::notice::Notice;
use crate::records::{Batch, PartitionBatch, Unpacker};
use crate::report::CommitReport;

/// Where a call takes records from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    /// Each partition in turn.
    Any,
    /// The partition whose stream is asking.
    Stream(BufferId),
}

type Taken<T> = Poll<Result<Option<T>, Error>>;

impl FetchBuffer {
    /// Up to `most` consecutive records of one partition, or `None` at the end. Only a reader is
    /// ever given a batch with no records, to show it a position.
    #[inline]
    pub(crate) fn poll_take(
        &self,
        source: Source,
        most: usize,
        cx: &mut Context<'_>,
    ) -> Taken<Batch> {
        let mut state = self.lock();
        state.polls += 1;
        loop {
            let buffer = match source {
                Source::Any => state.poll_any(cx),
                Source::Stream(buffer) => self.poll_stream(&mut state, buffer, cx),
            };
            let Some(buffer) = std::task::ready!(buffer)? else {
                return Poll::Ready(Ok(None));
            };
            if let Some(batch) = state.take(buffer, most) {
                return Poll::Ready(Ok(Some(batch)));
            }
            if !self.memory.has_room_to_unpack(cx.waker()) {
                return state.wait(source, cx);
            }
            state = self.unpack(state, buffer)?;
        }
    }

    /// Unpacks the partition's next set, with the lock released meanwhile.
    #[inline(never)]
    pub(super) fn unpack<'a>(
        &'a self,
        mut state: Locked<'a>,
        buffer: BufferId,
    ) -> Result<Locked<'a>, Error> {
        state.unlist(buffer);
        let Some(partition) = state.get_mut(buffer) else {
            return Ok(state);
        };
        let Some(mut fetched) = partition.queue.pop_front() else {
            return Ok(state);
        };
        partition.is_unpacking = true;
        let mut unpacker = Unpacker {
            origin: partition.origin.clone(),
            done_already: partition.progress.inherited.clone(),
            memory: &self.memory,
            tracks_done: self.tracks_done,
            decompressor: partition.decompressor,
        };
        drop(state);
        let unpacked = unpacker.unpack(&mut fetched);
        let rest = (!fetched.batches.is_empty()).then_some(fetched);

        let mut state = self.lock();
        let shows_positions = state.shows_positions;
        // The partition may have been sought or given up meanwhile.
        let partition = state
            .get_mut(buffer)
            .filter(|found| Arc::ptr_eq(&found.origin, &unpacker.origin));
        let Some(partition) = partition else {
            return Ok(state);
        };
        let was_full = partition.demand() == Demand::Soon;
        partition.is_unpacking = false;
        partition.decompressor = unpacker.decompressor;
        if partition.is_revoked {
            return Ok(state);
        }
        if let Some(rest) = rest {
            partition.queue.push_front(rest);
        }
        let outcome = unpacked.map(|set| partition.begin_set(set, shows_positions));
        partition.is_broken = outcome.is_err();
        let is_halted = partition.is_halted();
        if is_halted || was_full && partition.demand() == Demand::Wanted {
            state.has_partition_changes |= is_halted;
            self.core.wake();
        }
        state.announce(buffer);
        outcome.map(|()| state)
    }

    fn poll_stream(
        &self,
        state: &mut State,
        buffer: BufferId,
        cx: &mut Context<'_>,
    ) -> Taken<BufferId> {
        let Some(partition) = state.get_mut(buffer).filter(|found| !found.is_revoked) else {
            return Poll::Ready(Ok(None));
        };
        partition.stream_polls += 1;
        if std::mem::take(&mut partition.is_neglected) {
            self.core.wake();
        }
        if partition.can_deliver() {
            return Poll::Ready(Ok(Some(buffer)));
        }
        state.wait(Source::Stream(buffer), cx)
    }

    /// The next partition whose stream the caller does not have, or `None` at the end.
    pub(crate) fn poll_claim_stream(
        &self,
        cx: &mut Context<'_>,
    ) -> Taken<(BufferId, TopicPartition)> {
        let mut state = self.lock();
        if let Some(error) = state.errors.pop_front() {
            return Poll::Ready(Err(error));
        }
        while let Some(buffer) = state.unclaimed.pop_front() {
            if let Some(partition) = state.get_mut(buffer).filter(|found| !found.is_revoked) {
                partition.taker = Taker::Stream;
                return Poll::Ready(Ok(Some((buffer, partition.id().clone()))));
            }
        }
        // A member that has no partition can be asked for nothing else.
        if state.all().next().is_none() {
            state.polls += 1;
        }
        state.wait(Source::Any, cx)
    }

    pub(crate) fn poll_revoked(&self, buffer: BufferId, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.lock();
        let Some(partition) = state.get_mut(buffer).filter(|found| !found.is_revoked) else {
            return Poll::Ready(());
        };
        partition.stream_waiters.add(cx.waker());
        Poll::Pending
    }

    /// A stream has been dropped. If its partition is still owned, a new stream is offered.
    pub(crate) fn release_stream(&self, buffer: BufferId) {
        let mut state = self.lock();
        if let Some(partition) = state.get_mut(buffer) {
            partition.taker = Taker::UnclaimedStream;
            partition.is_neglected = true;
            state.has_partition_changes = true;
            state.offer_stream(buffer);
        }
        drop(state);
        self.core.wake();
    }

    /// From its return, no record from the old position is handed out.
    pub(crate) fn seek(&self, state: &mut State, buffer: BufferId, seek: Seek) {
        if let Some(partition) = state.get_mut(buffer).filter(|found| !found.is_revoked) {
            partition.restart();
            partition.seek = Some(seek);
            state.has_partition_changes = true;
            self.core.wake();
        }
    }

    pub(crate) fn set_paused(&self, state: &mut State, buffer: BufferId, is_paused: bool) {
        if let Some(partition) = state.get_mut(buffer) {
            partition.is_paused = is_paused;
            // Nobody polls a paused partition, and its taker may now wait to be told of records.
            partition.is_neglected = false;
            state.has_partition_changes = true;
            state.announce(buffer);
            self.core.wake();
        }
    }

    pub(crate) fn set_held_back(&self, state: &mut State, buffer: BufferId, is_held_back: bool) {
        let Some(partition) = state.get_mut(buffer) else {
            return;
        };
        if std::mem::replace(&mut partition.is_held_back, is_held_back) == is_held_back {
            return;
        }
        partition.stream_polls += 1;
        partition.is_neglected = false;
        if is_held_back {
            state.held_back += 1;
        } else {
            state.held_back -= 1;
            state.announce(buffer);
            state.waiters.move_to(&mut state.to_wake);
        }
        self.core.wake();
    }

    /// The next batch as it was fetched, or `None` at the end.
    pub(crate) fn poll_packed(&self, cx: &mut Context<'_>) -> Taken<PartitionBatch> {
        let mut state = self.lock();
        loop {
            let Some(buffer) = std::task::ready!(state.poll_any(cx))? else {
                return Poll::Ready(Ok(None));
            };
            let Some(partition) = state.get_mut(buffer) else {
                continue;
            };
            match partition
                .queue
                .front_mut()
                .and_then(|fetched| fetched.batches.pop_front())
            {
                Some(batch) => return Poll::Ready(Ok(Some(batch))),
                None => drop(partition.queue.pop_front()),
            }
        }
    }

    /// How the core has ended.
    pub(crate) fn poll_outcome(&self, cx: &mut Context<'_>) -> Poll<Result<CommitReport, Error>> {
        let mut state = self.lock();
        if let Some(outcome) = &state.outcome {
            return Poll::Ready(outcome.clone());
        }
        state.waiters.add(cx.waker());
        Poll::Pending
    }

    pub(crate) fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.lock().notices).into()
    }
}

impl State {
    /// The partition whose turn it is.
    #[inline]
    fn poll_any(&mut self, cx: &mut Context<'_>) -> Taken<BufferId> {
        if let Some(error) = self.errors.pop_front() {
            return Poll::Ready(Err(error));
        }
        while let Some(&buffer) = self.ready.front() {
            if self
                .get(buffer)
                .is_some_and(|partition| partition.can_deliver())
            {
                return Poll::Ready(Ok(Some(buffer)));
            }
            self.unlist(buffer);
        }
        self.wait(Source::Any, cx)
    }

    /// Gives the ending if there is one, and otherwise has the caller woken by the next change.
    fn wait<T>(&mut self, source: Source, cx: &mut Context<'_>) -> Taken<T> {
        if let Some(ending) = &self.ending
            && (ending.is_err() || self.held_back == 0)
        {
            return Poll::Ready(ending.clone().map(|()| None));
        }
        match source {
            Source::Any => self.waiters.add(cx.waker()),
            Source::Stream(buffer) => {
                if let Some(partition) = self.get_mut(buffer) {
                    partition.stream_waiters.add(cx.waker());
                }
            }
        }
        Poll::Pending
    }

    /// Hands out records of the partition's current set. When that is used up, its turn is over.
    #[inline]
    pub(super) fn take(&mut self, buffer: BufferId, most: usize) -> Option<Batch> {
        let partition = self.get_mut(buffer)?;
        let batch = partition.take(most)?;
        if partition.current.is_none() {
            self.unlist(buffer);
            self.announce(buffer);
        }
        self.metrics.records += batch.len() as u64;
        Some(batch)
    }

    /// Takes the partition off the front of the list, if it is there.
    pub(super) fn unlist(&mut self, buffer: BufferId) {
        if self.ready.front() != Some(&buffer) {
            return;
        }
        self.ready.pop_front();
        if let Some(partition) = self.get_mut(buffer) {
            partition.is_listed = false;
        }
    }
}
