//! Counts unfinished batches for flush and close.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};

use super::{Inbox, TransactionNumber};
use crate::sync::Mutex;

pub(crate) struct IncompleteBatches {
    state: Mutex<State>,
    inbox: Arc<Inbox>,
    /// The records of sealed batches that have no outcome yet.
    sealed_records: AtomicU64,
}

/// Each flush ends a generation, and waits for that one and all before it.
type Generation = u64;

#[derive(Default)]
struct State {
    current: Generation,
    /// Unfinished batches, by the generation of their oldest record.
    unfinished: BTreeMap<Generation, usize>,
    /// How many of those have their outcome, and wait only for callbacks.
    awaiting_callbacks: usize,
    flushes: BTreeMap<Generation, Waker>,
    closes: BTreeMap<Generation, Waker>,
    closed: bool,
    /// Whose records may open a batch. It is `None` between transactions.
    admitted: Option<TransactionNumber>,
    finished: bool,
}

/// One unfinished batch's entry in [`IncompleteBatches`].
pub(super) struct Lease {
    incomplete: Arc<IncompleteBatches>,
    pub(super) generation: Generation,
    /// What this batch has added to [`IncompleteBatches::sealed_records`].
    sealed_records: u32,
    awaits_callbacks: bool,
}

impl IncompleteBatches {
    pub(super) fn new(inbox: Arc<Inbox>, admitted: Option<TransactionNumber>) -> Self {
        let state = State {
            admitted,
            ..State::default()
        };
        Self {
            state: Mutex::new(state),
            sealed_records: AtomicU64::new(0),
            inbox,
        }
    }

    /// `None` unless the sender is admitted. So a record is either refused, or in a batch that a
    /// close or a commit waits for.
    pub(super) fn lease(self: &Arc<Self>, transaction: TransactionNumber) -> Option<Lease> {
        let mut state = self.state.lock();
        if state.closed || state.admitted != Some(transaction) {
            return None;
        }
        let generation = state.current;
        *state.unfinished.entry(generation).or_default() += 1;
        Some(Lease {
            incomplete: self.clone(),
            generation,
            sealed_records: 0,
            awaits_callbacks: false,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().unfinished.is_empty()
    }

    /// Whether every batch has its outcome. Some may still wait for callbacks.
    pub(super) fn all_have_outcomes(&self) -> bool {
        let state = self.state.lock();
        state.unfinished.values().sum::<usize>() == state.awaiting_callbacks
    }

    pub(crate) fn awaiting_callbacks(&self) -> usize {
        self.state.lock().awaiting_callbacks
    }

    pub(crate) fn sealed_records(&self) -> u64 {
        self.sealed_records.load(Relaxed)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.state.lock().finished
    }

    pub(super) fn close(&self) {
        self.state.lock().closed = true;
    }

    pub(super) fn admit(&self, transaction: Option<TransactionNumber>) {
        self.state.lock().admitted = transaction;
    }

    pub(super) fn finish(&self) {
        let mut state = self.state.lock();
        state.finished = true;
        let flushes = std::mem::take(&mut state.flushes);
        let closes = std::mem::take(&mut state.closes);
        drop(state);
        for waker in flushes.into_values().chain(closes.into_values()) {
            waker.wake();
        }
    }

    /// Waits for the batches that exist now.
    pub(crate) fn flushed(&self) -> impl Future<Output = ()> {
        let wait = Wait::new(self);
        poll_fn(move |cx| {
            // This captures the whole `Wait`, so that it is dropped with the future.
            let wait = &wait;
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
            // This captures the whole `Wait`, so that it is dropped with the future.
            let wait = &wait;
            let mut state = wait.incomplete.state.lock();
            if state.finished {
                return Poll::Ready(());
            }
            state.closes.insert(wait.generation, cx.waker().clone());
            Poll::Pending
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

/// A flush or a close that is under way. If it is given up, its drop removes its waker.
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
        // The wakers are dropped after the lock is released, because that can run the user's code.
        let _flush = state.flushes.remove(&self.generation);
        let _close = state.closes.remove(&self.generation);
        drop(state);
    }
}

impl Lease {
    pub(super) fn note_sealed(&mut self, records: u32) {
        self.sealed_records = records;
        self.incomplete
            .sealed_records
            .fetch_add(records.into(), Relaxed);
    }

    /// The batch has its outcome, and is being handed to callbacks.
    pub(super) fn note_awaiting_callbacks(&mut self) {
        self.uncount_records();
        self.awaits_callbacks = true;
        self.incomplete.state.lock().awaiting_callbacks += 1;
    }

    fn uncount_records(&mut self) {
        let records = std::mem::take(&mut self.sealed_records);
        self.incomplete
            .sealed_records
            .fetch_sub(records.into(), Relaxed);
    }
}

/// The clone is for a batch that takes over some of this batch's records.
impl Clone for Lease {
    fn clone(&self) -> Self {
        let mut state = self.incomplete.state.lock();
        *state.unfinished.entry(self.generation).or_default() += 1;
        Self {
            incomplete: self.incomplete.clone(),
            generation: self.generation,
            sealed_records: 0,
            awaits_callbacks: false,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.uncount_records();
        let mut state = self.incomplete.state.lock();
        state.awaiting_callbacks -= usize::from(self.awaits_callbacks);
        if let Some(left) = state.unfinished.get_mut(&self.generation)
            && *left > 1
        {
            *left -= 1;
            return;
        }
        state.unfinished.remove(&self.generation);
        let oldest = state.oldest();
        let later = state.flushes.split_off(&oldest);
        let done = std::mem::replace(&mut state.flushes, later);
        let drained = (state.closed || state.admitted.is_none()) && state.unfinished.is_empty();
        drop(state);
        for waker in done.into_values() {
            waker.wake();
        }
        if drained {
            self.incomplete.inbox.wake();
        }
    }
}
