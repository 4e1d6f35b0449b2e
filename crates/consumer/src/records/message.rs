//! What a caller is handed: one record, or several of one partition.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use kurier_protocol::{Record, RecordSpan};

use super::set::RecordSet;
use crate::position::{Checkpoint, LogPosition};

/// A record that was read, and where from.
///
/// It is cheap to clone and to send to another task. It shares its bytes with the records around
/// it, which stay in memory until all of their messages have been dropped.
#[derive(Clone)]
pub struct Message {
    set: Arc<RecordSet>,
    index: usize,
}

impl Message {
    /// The topic that holds the record.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.set.origin.id.topic
    }

    /// The partition that holds the record.
    #[inline]
    pub fn partition(&self) -> u32 {
        self.set.origin.id.partition
    }

    /// The record's offset in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.span().offset
    }

    /// The key, value, headers and time, ready to be sent on.
    #[inline]
    pub fn record(&self) -> Record<'_> {
        self.span().record(&self.set.bytes)
    }

    /// The key, or `None` if it is null.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.span().key(&self.set.bytes)
    }

    /// The value, or `None` if it is null.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.span().value(&self.set.bytes)
    }

    /// Says that the work on this record is finished, so that a commit may cover it.
    ///
    /// Call it from any task, in any order. If a [`Consumer`](crate::Consumer)'s message and all
    /// its clones are dropped without it, the partition's next owner reads the record again. For a
    /// [`Reader`](crate::Reader)'s message it does nothing.
    #[inline]
    pub fn done(&self) {
        if let Some(flags) = &self.set.flags {
            flags.mark_one(self.index);
        }
    }

    /// Whether [`Message::done`] still counts. It no longer does once the partition has been given
    /// up, lost or sought, and the record may then be in another's hands.
    pub fn is_current(&self) -> bool {
        self.set.origin.is_current.load(Acquire)
    }

    #[inline]
    fn span(&self) -> &RecordSpan {
        &self.set.spans[self.index]
    }
}

#[doc(hidden)]
impl Message {
    /// Whether the broker set the record's time, and not its producer.
    pub fn has_append_time(&self) -> bool {
        self.span().has_append_time
    }

    /// The leader epoch of the record's batch.
    #[inline]
    pub fn leader_epoch(&self) -> Option<i32> {
        self.set.epoch
    }

    /// A checkpoint at this record's offset, or just after it.
    pub fn checkpoint_at(&self, offset: i64) -> Checkpoint {
        let epoch = self.set.epoch;
        self.set.checkpoint(LogPosition { offset, epoch })
    }

    /// A copy that holds its own bytes and no others, and their number. Marking it done does nothing.
    pub fn detached(&self) -> (Self, usize) {
        let set = self.set.copy_of(self.index);
        let size = set.bytes.len().max(1);
        let copy = Self {
            set: Arc::new(set),
            index: 0,
        };
        (copy, size)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .field("record", &self.record())
            .finish()
    }
}

/// Consecutive records of one partition. There is at least one.
#[derive(Clone)]
pub struct Batch {
    pub(crate) set: Arc<RecordSet>,
    pub(crate) indexes: Range<usize>,
}

#[allow(clippy::len_without_is_empty, reason = "a batch is never empty")]
impl Batch {
    /// The topic that holds the records.
    pub fn topic(&self) -> &str {
        &self.set.origin.id.topic
    }

    /// The partition that holds the records.
    pub fn partition(&self) -> u32 {
        self.set.origin.id.partition
    }

    /// How many records there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.indexes.len()
    }

    /// Each record with its offset, in order. The records borrow the batch's bytes.
    #[inline]
    pub fn records(
        &self,
    ) -> impl ExactSizeIterator<Item = (i64, Record<'_>)> + DoubleEndedIterator {
        let bytes = &self.set.bytes[..];
        let spans = self.set.spans[self.indexes.clone()].iter();
        spans.map(move |span| (span.offset, span.record(bytes)))
    }

    /// Each record as a message of its own, which can be marked done by itself.
    pub fn messages(&self) -> impl ExactSizeIterator<Item = Message> + use<> {
        let set = self.set.clone();
        self.indexes.clone().map(move |index| Message {
            set: set.clone(),
            index,
        })
    }

    /// The offset from which a reader goes on after these records. It can lie past the last
    /// record's, since transaction markers and aborted records have offsets too.
    pub fn next_offset(&self) -> i64 {
        self.next_position().offset
    }

    /// Marks every record done, as [`Message::done`] does.
    pub fn done(&self) {
        if let Some(flags) = &self.set.flags {
            flags.mark(self.indexes.clone());
        }
    }

    /// As [`Message::is_current`].
    pub fn is_current(&self) -> bool {
        self.set.origin.is_current.load(Acquire)
    }

    /// The leader epoch to commit with [`Batch::next_offset`].
    #[doc(hidden)]
    pub fn next_epoch(&self) -> Option<i32> {
        self.next_position().epoch
    }

    /// The bytes that stay in memory while any of the batch's messages is held.
    #[doc(hidden)]
    pub fn memory(&self) -> usize {
        self.set.bytes.capacity() + self.set.spans.capacity() * size_of::<RecordSpan>()
    }

    /// Keeps the first `len` records, of which there must be one, and returns any that are left.
    #[doc(hidden)]
    pub fn split_off(&mut self, len: usize) -> Option<Self> {
        let rest = self.indexes.start + len..self.indexes.end;
        if rest.is_empty() {
            return None;
        }
        self.indexes.end = rest.start;
        Some(Self {
            set: self.set.clone(),
            indexes: rest,
        })
    }

    pub(crate) fn first_offset(&self) -> i64 {
        self.set.position_of(self.indexes.start).offset
    }

    pub(crate) fn next_position(&self) -> LogPosition {
        self.set.position_of(self.indexes.end)
    }

    /// The first record, of a batch that has one.
    #[inline]
    pub(crate) fn into_message(self) -> Message {
        Message {
            set: self.set,
            index: self.indexes.start,
        }
    }

    /// Takes the first record out, if there is one.
    #[inline]
    pub(crate) fn pop_message(&mut self) -> Option<Message> {
        let index = self.indexes.next()?;
        let set = self.set.clone();
        Some(Message { set, index })
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("first_offset", &self.first_offset())
            .field("len", &self.len())
            .finish()
    }
}
