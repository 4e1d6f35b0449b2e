//! One bit for each record that is handed out, which marking it done sets.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

const WORD_BITS: usize = u64::BITS as usize;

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
    words: Box<[AtomicU64]>,
    offsets: Offsets,
    /// The leader epoch of the records' batches.
    pub(super) epoch: Option<i32>,
    /// How many records, from the first, the caller has been given. The others do not count.
    handed_out: AtomicUsize,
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
            words: (0..count.div_ceil(WORD_BITS))
                .map(|_| AtomicU64::new(0))
                .collect(),
            offsets,
            epoch,
            handed_out: AtomicUsize::new(0),
            is_abandoned: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn mark_one(&self, index: usize) {
        // `Release` makes the caller's work visible to whoever commits it.
        self.words[index / WORD_BITS].fetch_or(1 << (index % WORD_BITS), Release);
    }

    pub(crate) fn mark(&self, indexes: Range<usize>) {
        let mut index = indexes.start;
        while index < indexes.end {
            let shift = index % WORD_BITS;
            let count = (WORD_BITS - shift).min(indexes.end - index);
            let bits = u64::MAX >> (WORD_BITS - count) << shift;
            self.words[index / WORD_BITS].fetch_or(bits, Release);
            index += count;
        }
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
        let indexes = self.words.iter().enumerate().flat_map(|(number, word)| {
            let mut undone = !word.load(Acquire);
            std::iter::from_fn(move || {
                let bit = undone.trailing_zeros() as usize;
                undone &= undone.checked_sub(1)?;
                Some(number * WORD_BITS + bit)
            })
        });
        indexes
            .take_while(move |&index| index < handed_out)
            .map(|index| match &self.offsets {
                Offsets::From(first) => first + index as i64,
                Offsets::Listed(offsets) => offsets[index],
            })
    }
}
