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

/// One batch's outcome, shared by its receipts. It holds no record bytes unless the batch failed.
pub(crate) struct OutcomeCell {
    outcome: OnceLock<Outcome>,
    wakers: Mutex<Vec<Waker>>,
    pub(crate) deadlock_detector: Option<Arc<DeadlockDetector>>,
}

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
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn is_written(&self) -> bool {
        matches!(self.outcome.get(), Some(Outcome::Written(_)))
    }

    /// The outcome of a record, or the cell that it still waits on and its index there.
    #[inline]
    pub(crate) fn look_up(
        self: &Arc<Self>,
        mut index: u32,
    ) -> Result<Result<Ack, DeliveryError>, (&Arc<Self>, u32)> {
        let mut cell = self;
        loop {
            match cell.outcome.get() {
                None => return Err((cell, index)),
                Some(Outcome::Written(written)) => return Ok(Ok(written.ack(index))),
                Some(Outcome::Failed(failure)) => {
                    return Ok(Err(DeliveryError {
                        failure: failure.clone(),
                        index,
                    }));
                }
                Some(Outcome::Forwarded(forwarding)) => (cell, index) = forwarding.follow(index),
            }
        }
    }

    /// Returns false if the cell is already resolved. `seat` lets one receipt, polled again and
    /// again, keep to one entry.
    pub(crate) fn register(&self, seat: &mut Option<u32>, waker: &Waker) -> bool {
        let mut wakers = self.wakers.lock();
        if self.outcome.get().is_some() {
            return false;
        }
        match seat.and_then(|seat| wakers.get_mut(seat as usize)) {
            Some(registered) => registered.clone_from(waker),
            None => {
                *seat = Some(wakers.len() as u32);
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

    fn follow(&self, index: u32) -> (&Arc<OutcomeCell>, u32) {
        // Every record was pushed, so the first run starts at 0.
        let run = &self.runs[self.runs.partition_point(|run| run.from <= index) - 1];
        (&run.cell, run.to + (index - run.from))
    }
}
