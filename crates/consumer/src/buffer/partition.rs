//! One partition's records on their way to the caller, and what has become of those handed out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Release};

use kurier_cluster::TopicPartition;
use kurier_protocol::Decompressor;
use kurier_protocol::offset_fetch::StoredOffset;

use crate::memory::Waiters;
use crate::position::{LogPosition, Position};
use crate::progress::{CommitPoint, Progress};
use crate::records::{Batch, Fetched, Message, Origin, RecordSet};
use crate::report::{PartitionLag, Undone};

/// Who takes a partition's records.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Taker {
    /// The calls that serve all partitions in turn.
    Shared,
    /// A stream of the partition's own, which the caller does not have at the moment.
    UnclaimedStream,
    Stream,
}

/// Whether a partition should be fetched.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Demand {
    Wanted,
    /// Its stream has records waiting, and will want more once it has taken them.
    Soon,
    Unwanted,
}

/// What a manual consumer keeps in place of the records that are done.
#[derive(Debug, Default)]
pub(crate) struct ManualOffsets {
    /// The offset after the last record or marker that was handed over since the last seek.
    pub(crate) position: Option<i64>,
    /// What the next commit is to store.
    pub(crate) stored: Option<StoredOffset>,
    /// How many records and bytes have been fetched.
    pub(crate) fetched_records: u64,
    pub(crate) fetched_bytes: u64,
}

/// Where the caller has told a partition to go on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Seek {
    To(Position),
    /// Wherever the group's offset is now.
    Stored,
}

#[derive(Debug)]
pub(crate) struct PartitionBuffer {
    pub(crate) origin: Arc<Origin>,
    pub(super) queue: VecDeque<Fetched>,
    /// The rest of the set that is being handed out.
    pub(super) current: Option<Batch>,
    /// Whether a caller has taken the queue's first entry out, and is unpacking it.
    pub(super) is_unpacking: bool,
    pub(super) decompressor: Decompressor,
    /// The position after all that has left the queue. `None` until the start has been found.
    pub(super) unpacked_to: Option<LogPosition>,
    pub(crate) progress: Progress,

    pub(crate) taker: Taker,
    /// Whether the partition is in the list of those with records for [`Taker::Shared`].
    pub(super) is_listed: bool,
    /// The stream's task, if it waits.
    pub(super) stream_waiters: Waiters,
    /// How often the stream has been asked for records.
    pub(crate) stream_polls: u64,
    /// Whether the stream has not been asked since it was made, or since it lost its records.
    pub(crate) is_neglected: bool,

    pub(crate) is_paused: bool,
    /// Whether a reader's caller has enough of the partition's records for now. Unlike a pause, that
    /// is likely to end soon, so what was fetched is kept unless it lasts.
    pub(crate) is_held_back: bool,
    /// Whether delivery has stopped because the partition is being given up.
    pub(super) is_revoked: bool,
    /// Whether delivery has stopped at a batch that cannot be read.
    pub(super) is_broken: bool,
    /// A seek that the core has yet to take up. Until it has, what it fetches is discarded.
    pub(crate) seek: Option<Seek>,
    /// Whether the user has been told of a message that was dropped.
    pub(crate) has_reported_drop: bool,
    /// Whether messages are dropped on purpose, so that the user need not be told.
    expects_drops: bool,
    pub(crate) committed: Option<i64>,
    pub(crate) end_offset: Option<i64>,
    pub(crate) manual: ManualOffsets,
}

fn new_origin(id: TopicPartition, ownership: u64) -> Arc<Origin> {
    let is_current = AtomicBool::new(true);
    Arc::new(Origin {
        id,
        ownership,
        is_current,
    })
}

impl PartitionBuffer {
    pub(super) fn new(id: TopicPartition, ownership: u64, taker: Taker) -> Self {
        Self {
            origin: new_origin(id, ownership),
            queue: VecDeque::new(),
            current: None,
            is_unpacking: false,
            decompressor: Decompressor::default(),
            unpacked_to: None,
            progress: Progress::default(),
            taker,
            is_listed: false,
            stream_waiters: Waiters::default(),
            stream_polls: 0,
            is_neglected: taker != Taker::Shared,
            is_paused: false,
            is_held_back: false,
            is_revoked: false,
            is_broken: false,
            seek: None,
            has_reported_drop: false,
            expects_drops: false,
            committed: None,
            end_offset: None,
            manual: ManualOffsets::default(),
        }
    }

    pub(crate) fn id(&self) -> &TopicPartition {
        &self.origin.id
    }

    /// Whether nothing is delivered until the caller resumes or seeks.
    #[inline]
    pub(crate) fn is_halted(&self) -> bool {
        self.is_paused || self.is_broken
    }

    #[inline]
    fn is_stopped(&self) -> bool {
        self.is_halted() || self.is_held_back || self.is_revoked
    }

    #[inline]
    pub(super) fn can_deliver(&self) -> bool {
        !self.is_stopped() && !self.is_unpacking && self.has_records()
    }

    #[inline]
    pub(crate) fn has_records(&self) -> bool {
        self.current.is_some() || !self.queue.is_empty()
    }

    /// Whether the caller still has the partition's stream, or a message that may yet be done.
    pub(crate) fn is_in_use(&self) -> bool {
        self.taker == Taker::Stream || self.progress.has_work_in_hand()
    }

    pub(crate) fn demand(&self) -> Demand {
        if self.is_stopped() || self.is_neglected || self.seek.is_some() {
            Demand::Unwanted
        } else if self.taker != Taker::Shared
            && self
                .queue
                .iter()
                .filter(|fetched| !fetched.batches.is_empty())
                .count()
                + usize::from(self.is_unpacking)
                > 1
        {
            Demand::Soon
        } else {
            Demand::Wanted
        }
    }

    /// The position of the next record to be handed out.
    pub(crate) fn position(&self) -> Option<LogPosition> {
        match &self.current {
            Some(rest) => Some(rest.set.position_of(rest.indexes.start)),
            None => self.unpacked_to,
        }
    }

    /// Takes note of where the partition starts, unless that is known.
    pub(crate) fn start_at(&mut self, position: LogPosition) {
        if self.seek.is_none() {
            self.unpacked_to.get_or_insert(position);
        }
    }

    pub(crate) fn commit_point(&self) -> Option<CommitPoint> {
        Some(self.progress.commit_point(self.position()?))
    }

    pub(crate) fn first_undone(&self) -> Option<Undone> {
        let record = self.progress.first_undone()?;
        Some(Undone {
            id: self.id().clone(),
            offset: record.position.offset,
            was_dropped: record.was_dropped,
        })
    }

    /// Every record before this position is done.
    pub(crate) fn done_before(&self) -> Option<LogPosition> {
        let undone = self.progress.first_undone();
        undone.map(|record| record.position).or(self.position())
    }

    pub(super) fn lag(&self) -> PartitionLag {
        PartitionLag {
            id: self.id().clone(),
            position: self.position().map(|position| position.offset),
            done_before: self.done_before().map(|position| position.offset),
            committed: self.committed,
            end: self.end_offset,
            is_paused: self.is_paused,
        }
    }

    /// With `shows_positions`, an entry with no records still goes to the caller.
    pub(super) fn push(&mut self, fetched: Fetched, shows_positions: bool) {
        if self.seek.is_some() || self.is_revoked {
            return;
        }
        match self.queue.back_mut() {
            Some(last) if fetched.batches.is_empty() => last.end = fetched.end,
            None if fetched.batches.is_empty()
                && !shows_positions
                && !self.is_unpacking
                && self.current.is_none() =>
            {
                self.unpacked_to = Some(fetched.end);
            }
            _ => self.queue.push_back(fetched),
        }
    }

    /// [`PartitionBuffer::push`] for a manual consumer, whose caller passes markers and ends one
    /// call after the records before them.
    pub(super) fn push_apart(&mut self, mut fetched: Fetched) {
        if self.seek.is_some() || self.is_revoked {
            return;
        }
        let (records, bytes) = fetched.records_and_bytes();
        self.manual.fetched_records += records;
        self.manual.fetched_bytes += bytes;
        let follows_position = self
            .queue
            .back()
            .is_some_and(|last| last.batches.is_empty());
        if fetched.batches.is_empty() && follows_position {
            self.queue.pop_back();
        }
        let markers = fetched.split_off_markers();
        self.queue.push_back(fetched);
        self.queue.extend(markers);
    }

    /// The records and the bytes that wait for the caller.
    pub(crate) fn waiting(&self) -> (u64, u64) {
        let mut records = 0;
        let mut bytes = 0;
        if let Some(rest) = &self.current {
            records += rest.len() as u64;
            bytes += (rest.memory() * rest.len() / rest.set.spans.len().max(1)) as u64;
        }
        for (more_records, more_bytes) in self.queue.iter().map(Fetched::records_and_bytes) {
            records += more_records;
            bytes += more_bytes;
        }
        (records, bytes)
    }

    /// Starts handing out a set that has just been unpacked.
    pub(super) fn begin_set(&mut self, set: RecordSet, shows_positions: bool) {
        self.unpacked_to = Some(set.end);
        if set.spans.is_empty() && !shows_positions {
            return;
        }
        if let Some(flags) = &set.flags {
            self.progress.track(flags.clone());
        }
        self.current = Some(Batch {
            indexes: 0..set.spans.len(),
            set: Arc::new(set),
        });
    }

    /// Hands out up to `most` records of the current set.
    #[inline]
    pub(super) fn take(&mut self, most: usize) -> Option<Batch> {
        let rest = self.current.as_mut()?;
        let taken = if most < rest.indexes.len() {
            let start = rest.indexes.start;
            rest.indexes.start += most;
            Batch {
                set: rest.set.clone(),
                indexes: start..rest.indexes.start,
            }
        } else {
            self.current.take()?
        };
        if let Some(flags) = &taken.set.flags {
            flags.set_handed_out(taken.indexes.end);
        }
        Some(taken)
    }

    /// The next unpacked record, unless it is the last of them, whose taking has more to do.
    #[inline]
    pub(super) fn take_unless_last(&mut self) -> Option<Message> {
        let rest = self.current.as_mut().filter(|rest| rest.len() > 1)?;
        let message = rest.pop_message()?;
        if let Some(flags) = &rest.set.flags {
            flags.set_handed_out(rest.indexes.start);
        }
        Some(message)
    }

    /// Lets go of the records that have not been handed out. Returns the position from which they
    /// can be fetched again, or `None` if nothing was let go.
    pub(crate) fn evict(&mut self) -> Option<LogPosition> {
        if self.is_unpacking || !self.has_records() {
            return None;
        }
        self.unpacked_to = Some(self.position()?);
        self.current = None;
        self.queue.clear();
        self.unpacked_to
    }

    /// Stops delivery for good. Messages that were handed out can still be marked done.
    pub(super) fn revoke(&mut self) {
        self.is_revoked = true;
        self.unpacked_to = self.position();
        self.current = None;
        self.queue.clear();
    }

    /// Forgets every record and all progress, for a start at another position.
    pub(crate) fn restart(&mut self) {
        self.origin.is_current.store(false, Release);
        self.origin = new_origin(self.id().clone(), self.origin.ownership);
        self.queue.clear();
        self.current = None;
        self.is_unpacking = false;
        self.unpacked_to = None;
        self.progress = Progress::default();
        self.manual.position = None;
        self.is_broken = false;
        self.has_reported_drop = self.expects_drops;
    }

    pub(super) fn expect_drops(&mut self) {
        self.expects_drops = true;
        self.has_reported_drop = true;
    }
}

impl Drop for PartitionBuffer {
    fn drop(&mut self) {
        self.origin.is_current.store(false, Release);
    }
}
