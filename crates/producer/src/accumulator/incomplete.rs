//! Counts unfinished batches for flush and close, and failed records for their reports.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use kurier_cluster::Error;

use super::Inbox;
use crate::sync::Mutex;
use crate::{Fate, FlushError};

pub(crate) struct IncompleteBatches {
    state: Mutex<State>,
    inbox: Arc<Inbox>,
    /// Before any failure.
    origin: Arc<Mark>,
}

/// Each flush ends a generation, and waits for that one and all before it.
type Generation = u64;

#[derive(Default)]
struct State {
    current: Generation,
    /// Unfinished batches, by the generation of their oldest record.
    unfinished: BTreeMap<Generation, usize>,
    flushes: BTreeMap<Generation, Waker>,
    closes: BTreeMap<Generation, Waker>,
    closed: bool,
    /// No transaction is open.
    paused: bool,
    finished: bool,
    latest: Arc<Mark>,
}

/// A point in the history of failures. The first failure after it is written into it, so a handle
/// that keeps a mark can report what it has missed without any list being kept.
#[derive(Default)]
struct Mark {
    not_written: u64,
    maybe_written: u64,
    next_cause: OnceLock<Error>,
}

/// The failures that one handle has reported so far.
pub(crate) struct FailureCursor(Mutex<Arc<Mark>>);

impl Clone for FailureCursor {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }
}

/// One unfinished batch's entry in the incomplete.
pub(super) struct Lease {
    incomplete: Arc<IncompleteBatches>,
    pub(super) generation: Generation,
}

impl IncompleteBatches {
    pub(super) fn new(inbox: Arc<Inbox>, paused: bool) -> Self {
        let state = State {
            paused,
            ..State::default()
        };
        Self {
            origin: state.latest.clone(),
            state: Mutex::new(state),
            inbox,
        }
    }

    /// `None` while closed or paused. So a record is either refused, or in a batch that a close or a
    /// commit waits for.
    pub(super) fn lease(self: &Arc<Self>) -> Option<Lease> {
        let mut state = self.state.lock();
        let generation = Some(state.current).filter(|_| !state.closed && !state.paused)?;
        *state.unfinished.entry(generation).or_default() += 1;
        Some(Lease {
            incomplete: self.clone(),
            generation,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().unfinished.is_empty()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.state.lock().finished
    }

    pub(super) fn close(&self) {
        self.state.lock().closed = true;
    }

    pub(super) fn set_paused(&self, paused: bool) {
        self.state.lock().paused = paused;
    }

    pub(super) fn finish(&self) {
        let mut state = self.state.lock();
        state.finished = true;
        let waiting = [
            std::mem::take(&mut state.flushes),
            std::mem::take(&mut state.closes),
        ];
        drop(state);
        waiting
            .into_iter()
            .flat_map(BTreeMap::into_values)
            .for_each(Waker::wake);
    }

    /// Waits for the batches that exist now.
    pub(crate) fn flushed(&self) -> impl Future<Output = ()> {
        let wait = Wait::new(self);
        poll_fn(move |cx| {
            let wait = &wait; // All of it is captured, so that its drop comes with the future's.
            let mut state = wait.incomplete.state.lock();
            if state.finished || state.oldest() > wait.generation {
                return Poll::Ready(());
            }
            state.flushes.insert(wait.generation, cx.waker().clone());
            Poll::Pending
        })
    }

    /// Waits for the core to stop.
    pub(crate) fn finished(&self) -> impl Future<Output = ()> {
        let wait = Wait::new(self);
        poll_fn(move |cx| {
            let wait = &wait; // All of it is captured, so that its drop comes with the future's.
            let mut state = wait.incomplete.state.lock();
            if state.finished {
                return Poll::Ready(());
            }
            state.closes.insert(wait.generation, cx.waker().clone());
            Poll::Pending
        })
    }

    pub(super) fn count_failure(&self, fate: Fate, records: u32, cause: &Error) {
        let mut state = self.state.lock();
        let Mark {
            mut not_written,
            mut maybe_written,
            ref next_cause,
        } = *state.latest;
        next_cause.get_or_init(|| cause.clone());
        match fate {
            Fate::NotWritten => not_written += u64::from(records),
            Fate::MaybeWritten => maybe_written += u64::from(records),
        }
        state.latest = Arc::new(Mark {
            not_written,
            maybe_written,
            next_cause: OnceLock::new(),
        });
    }

    pub(crate) fn first_failure(&self) -> Option<Error> {
        self.origin.next_cause.get().cloned()
    }

    pub(crate) fn cursor(&self) -> FailureCursor {
        FailureCursor(Mutex::new(self.state.lock().latest.clone()))
    }

    pub(crate) fn origin(&self) -> FailureCursor {
        FailureCursor(Mutex::new(self.origin.clone()))
    }

    /// The failures since `cursor`, which moves past them.
    pub(crate) fn report(&self, cursor: &FailureCursor) -> Result<(), FlushError> {
        let mut mark = cursor.0.lock();
        let state = self.state.lock();
        let seen = std::mem::replace(&mut *mark, state.latest.clone());
        seen.next_cause.get().map_or(Ok(()), |cause| {
            Err(FlushError {
                not_written: mark.not_written - seen.not_written,
                maybe_written: mark.maybe_written - seen.maybe_written,
                cause: cause.clone(),
            })
        })
    }
}

impl State {
    fn oldest(&self) -> Generation {
        self.unfinished
            .first_key_value()
            .map_or(Generation::MAX, |(&generation, _)| generation)
    }
}

/// A flush or close under way. One that is given up leaves nothing behind.
struct Wait<'a> {
    incomplete: &'a IncompleteBatches,
    generation: Generation,
}

impl<'a> Wait<'a> {
    fn new(incomplete: &'a IncompleteBatches) -> Self {
        let mut state = incomplete.state.lock();
        state.current += 1;
        Self {
            incomplete,
            generation: state.current - 1,
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut state = self.incomplete.state.lock();
        let _wakers = (
            state.flushes.remove(&self.generation),
            state.closes.remove(&self.generation),
        );
        drop(state);
    }
}

/// For a batch that takes over some of this one's records.
impl Clone for Lease {
    fn clone(&self) -> Self {
        *self
            .incomplete
            .state
            .lock()
            .unfinished
            .entry(self.generation)
            .or_default() += 1;
        Self {
            incomplete: self.incomplete.clone(),
            generation: self.generation,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.incomplete.state.lock();
        let left = state
            .unfinished
            .entry(self.generation)
            .and_modify(|left| *left -= 1)
            .or_default();
        if *left > 0 {
            return;
        }
        state.unfinished.remove(&self.generation);
        let oldest = state.oldest();
        let later = state.flushes.split_off(&oldest);
        let done = std::mem::replace(&mut state.flushes, later);
        let drained = (state.closed || state.paused) && state.unfinished.is_empty();
        drop(state);
        done.into_values().for_each(Waker::wake);
        if drained {
            self.incomplete.inbox.wake();
        }
    }
}
