use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::{Ack, DeliveryError, Failure};
use crate::blocking::DeadlockDetector;
use crate::sync::Mutex;

/// Where a batch was stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Written {
    pub(crate) partition: u32,
    pub(crate) base_offset: Option<i64>,
    pub(crate) log_append_time: Option<i64>,
}

impl Written {
    #[inline]
    pub(crate) fn ack(&self, index: u32) -> Ack {
        Ack {
            partition: self.partition,
            offset: self
                .base_offset
                .and_then(|base| base.checked_add(index.into())),
            log_append_time: self.log_append_time,
        }
    }
}

pub(crate) enum Outcome {
    Written(Written),
    Failed(Arc<Failure>),
    /// The records moved to other batches: they were split, or placed once metadata came.
    Forwarded(Forwarding),
}

/// A record's batch, and its index there.
pub(crate) struct Place<'a> {
    pub(crate) cell: &'a Arc<OutcomeCell>,
    pub(crate) index: u32,
}

/// What [`OutcomeCell::look_up`] finds for a record.
pub(crate) enum Found<'a> {
    Outcome(Result<Ack, DeliveryError>),
    Waiting(Place<'a>),
}

impl Found<'_> {
    #[inline]
    pub(crate) fn outcome(self) -> Option<Result<Ack, DeliveryError>> {
        match self {
            Self::Outcome(outcome) => Some(outcome),
            Self::Waiting(_) => None,
        }
    }
}

/// One batch's outcome, shared by its receipts. It holds no record bytes unless the batch failed.
pub(crate) struct OutcomeCell {
    outcome: OnceLock<Outcome>,
    wakers: Mutex<Vec<Waker>>,
    pub(crate) deadlock_detector: Option<Arc<DeadlockDetector>>,
}

// Each receipt writes its cell's reference count, which lies just before the cell. At this size,
// the counts of two partitions' cells are never in one cache line.
const _: () = assert!(size_of::<OutcomeCell>() >= crate::cache::LINE);

impl OutcomeCell {
    pub(crate) fn new(deadlock_detector: Option<Arc<DeadlockDetector>>) -> Arc<Self> {
        Arc::new(Self {
            outcome: OnceLock::new(),
            wakers: Mutex::default(),
            deadlock_detector,
        })
    }

    pub(crate) fn resolve(&self, outcome: Outcome) {
        let first = self.outcome.set(outcome).is_ok();
        debug_assert!(first, "a batch has exactly one outcome");
        let wakers = std::mem::take(&mut *self.wakers.lock());
        for waker in wakers {
            waker.wake();
        }
    }

    pub(crate) fn is_written(&self) -> bool {
        matches!(self.outcome.get(), Some(Outcome::Written(_)))
    }

    /// Follows a record through any batches that it has moved to.
    #[inline]
    pub(crate) fn look_up(self: &Arc<Self>, index: u32) -> Found<'_> {
        let mut place = Place { cell: self, index };
        loop {
            match place.cell.outcome.get() {
                None => return Found::Waiting(place),
                Some(Outcome::Written(written)) => {
                    return Found::Outcome(Ok(written.ack(place.index)));
                }
                Some(Outcome::Failed(failure)) => {
                    return Found::Outcome(Err(DeliveryError {
                        failure: failure.clone(),
                        index: place.index,
                    }));
                }
                Some(Outcome::Forwarded(forwarding)) => place = forwarding.follow(place.index),
            }
        }
    }

    /// Returns false if the cell is already resolved. `waker_index` remembers the receipt's place
    /// among the wakers, so that polling it again does not add another.
    pub(crate) fn register(&self, waker_index: &mut Option<u32>, waker: &Waker) -> bool {
        let mut wakers = self.wakers.lock();
        if self.outcome.get().is_some() {
            return false;
        }
        match waker_index.and_then(|index| wakers.get_mut(index as usize)) {
            Some(registered) => registered.clone_from(waker),
            None => {
                *waker_index = Some(wakers.len() as u32);
                wakers.push(waker.clone());
            }
        }
        true
    }
}

/// Where each record of a batch went, as runs of neighbours that stayed together.
#[derive(Default)]
pub(crate) struct Forwarding {
    runs: Vec<Run>,
    records: u32,
}

struct Run {
    /// The index of the run's first record in the old batch, and in the new one.
    from: u32,
    to: u32,
    cell: Arc<OutcomeCell>,
}

impl Forwarding {
    /// Says where the next record went.
    pub(crate) fn push(&mut self, cell: &Arc<OutcomeCell>, index: u32) {
        let continues =
            |run: &Run| Arc::ptr_eq(&run.cell, cell) && run.to + (self.records - run.from) == index;
        if !self.runs.last().is_some_and(continues) {
            self.runs.push(Run {
                from: self.records,
                to: index,
                cell: cell.clone(),
            });
        }
        self.records += 1;
    }

    fn follow(&self, index: u32) -> Place<'_> {
        // Every record was pushed, so the first run starts at 0.
        let run = &self.runs[self.runs.partition_point(|run| run.from <= index) - 1];
        Place {
            cell: &run.cell,
            index: run.to + (index - run.from),
        }
    }
}
