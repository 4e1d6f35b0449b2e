//! One flag for each record that is handed out, which marking it done sets.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// The offsets of a set's records.
#[derive(Debug)]
enum Offsets {
    /// They follow one another from this one.
    From(i64),
    Listed(Box<[i64]>),
}

/// Which records of one set are done. It outlives the records' bytes, so that a commit which is
/// held back costs next to no memory.
#[derive(Debug)]
pub(crate) struct DoneFlags {
    /// A byte for each record, since setting a bit would take a locked instruction.
    is_done: Box<[AtomicBool]>,
    offsets: Offsets,
    /// The leader epoch of the records' batches.
    pub(super) epoch: Option<i32>,
    /// How many records, from the first, the caller has been given. The others do not count.
    handed_out: AtomicUsize,
    /// Every record before this index has been seen to be done, and need not be looked at again.
    seen_done: AtomicUsize,
    /// Whether every message is gone, so that what is not done never will be.
    is_abandoned: AtomicBool,
}

impl DoneFlags {
    /// `offsets` must rise.
    pub(crate) fn new(
        offsets: impl ExactSizeIterator<Item = i64> + DoubleEndedIterator + Clone,
        epoch: Option<i32>,
    ) -> Self {
        let count = offsets.len();
        let first = offsets.clone().next().unwrap_or(0);
        let last = offsets.clone().next_back().unwrap_or(-1);
        let offsets = if last.abs_diff(first) + 1 == count as u64 {
            Offsets::From(first)
        } else {
            Offsets::Listed(offsets.collect())
        };
        Self {
            is_done: (0..count).map(|_| AtomicBool::new(false)).collect(),
            offsets,
            epoch,
            handed_out: AtomicUsize::new(0),
            seen_done: AtomicUsize::new(0),
            is_abandoned: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn mark_one(&self, index: usize) {
        // `Release` makes the caller's work visible to whoever commits it.
        self.is_done[index].store(true, Release);
    }

    pub(crate) fn mark(&self, indexes: Range<usize>) {
        for flag in &self.is_done[indexes] {
            flag.store(true, Release);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.is_done.len()
    }

    /// It is called under the buffer's lock, as is everything that reads the count.
    #[inline]
    pub(crate) fn set_handed_out(&self, count: usize) {
        self.handed_out.store(count, Relaxed);
    }

    /// The last message has been dropped.
    pub(crate) fn release(&self) {
        self.is_abandoned.store(true, Release);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Acquire)
    }

    pub(super) fn first_undone(&self) -> Option<i64> {
        self.undone().next()
    }

    /// The offsets of the records that were handed out and are not done, in order.
    pub(super) fn undone(&self) -> impl Iterator<Item = i64> {
        let handed_out = self.handed_out.load(Relaxed);
        let seen_done = self.seen_done.load(Relaxed);
        let unseen = self.is_done[seen_done..handed_out].iter();
        let from = seen_done + unseen.take_while(|flag| flag.load(Acquire)).count();
        self.seen_done.store(from, Relaxed);
        (from..handed_out)
            .filter(|&index| !self.is_done[index].load(Acquire))
            .map(|index| match &self.offsets {
                Offsets::From(first) => first + index as i64,
                Offsets::Listed(offsets) => offsets[index],
            })
    }
}
