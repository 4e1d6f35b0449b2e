//! Fetched records on their way from the core to the caller.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use kurier_cluster::Error;

use crate::message::PartitionBatch;
use crate::position::Checkpoint;

/// What one Fetch response brought for one partition.
#[derive(Debug)]
pub(crate) struct Fetched {
    pub(crate) batches: Vec<PartitionBatch>,
    /// Where the partition stands after these batches. It can lie past the last record, since
    /// transaction markers and aborted records have offsets too.
    pub(crate) position: Checkpoint,
}

impl Fetched {
    /// What it counts for against the limit.
    fn size(&self) -> usize {
        let batches = self.batches.iter().map(PartitionBatch::size);
        size_of::<Self>() + batches.sum::<usize>()
    }
}

#[derive(Debug, Default)]
struct State {
    queue: VecDeque<Fetched>,
    bytes: usize,
    /// How reading has ended. The caller hears of it after the queue's last entry.
    ending: Option<Result<(), Error>>,
    /// Whether the caller has gone.
    is_abandoned: bool,
    /// The core wants to run when `bytes` has fallen to this.
    core_wakes_at_bytes: Option<usize>,
    core: Option<Waker>,
    caller: Option<Waker>,
}

/// A queue that the core fills and one caller empties. The core keeps it under its limit.
#[derive(Debug, Default)]
pub(crate) struct FetchBuffer(Mutex<State>);

/// The core's side.
impl FetchBuffer {
    pub(crate) fn bytes(&self) -> usize {
        self.lock().bytes
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.lock().is_abandoned
    }

    pub(crate) fn push(&self, fetched: Vec<Fetched>) {
        if fetched.is_empty() {
            return;
        }
        let bytes: usize = fetched.iter().map(Fetched::size).sum();
        self.change_and_wake(|state| {
            state.bytes += bytes;
            state.queue.extend(fetched);
            state.caller.take()
        });
    }

    /// Says that nothing more will come. Of two endings, the first stands.
    pub(crate) fn finish(&self, ending: Result<(), Error>) {
        self.change_and_wake(|state| {
            state.ending.get_or_insert(ending);
            state.caller.take()
        });
    }

    /// Has the core woken when the caller goes, or when no more than `bytes` are left. Returns
    /// whether that is so already.
    pub(crate) fn wake_core_at(&self, bytes: Option<usize>, waker: &Waker) -> bool {
        let mut state = self.lock();
        state.core_wakes_at_bytes = bytes;
        state.core = Some(waker.clone());
        state.core_should_run()
    }
}

/// The caller's side.
impl FetchBuffer {
    /// The next entry, or `None` at the end. An error is given again by every later call.
    pub(crate) fn poll_next(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Fetched>, Error>> {
        let mut next = Poll::Pending;
        self.change_and_wake(|state| {
            match (state.queue.pop_front(), &state.ending) {
                (Some(fetched), _) => {
                    state.bytes -= fetched.size();
                    next = Poll::Ready(Ok(Some(fetched)));
                }
                (None, Some(ending)) => next = Poll::Ready(ending.clone().map(|()| None)),
                (None, None) => state.caller = Some(cx.waker().clone()),
            }
            if state.core_should_run() {
                state.core.take()
            } else {
                None
            }
        });
        next
    }

    /// Drops what is queued, and lets the core finish.
    pub(crate) fn abandon(&self) {
        self.change_and_wake(|state| {
            state.is_abandoned = true;
            state.queue.clear();
            state.bytes = 0;
            state.core.take()
        });
    }
}

impl FetchBuffer {
    /// The waker is called after the lock is released, because the task that it wakes takes the lock.
    fn change_and_wake(&self, change: impl FnOnce(&mut State) -> Option<Waker>) {
        let waker = change(&mut self.lock());
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn core_should_run(&self) -> bool {
        self.is_abandoned || self.core_wakes_at_bytes.is_some_and(|at| self.bytes <= at)
    }
}
