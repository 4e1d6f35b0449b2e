//! What the I/O task leaves for whoever polls.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Wake;
use std::time::Instant;

use futures_channel::oneshot;
use kurier_producer::internal::CompletedBatch;

use crate::config::RDKafkaLogLevel;
use crate::error::RDKafkaErrorCode;
use crate::sync::lock;

/// For a client that nobody polls. Batches need no bound here: they hold their share of the queue.
const MAX_NOTICES: usize = 1000;

pub(crate) enum Event {
    Batch(Box<CompletedBatch>),
    Notice(Notice),
}

pub(crate) enum Notice {
    Log(RDKafkaLogLevel, &'static str, String),
    Error(RDKafkaErrorCode, String),
    TokenWanted(oneshot::Sender<Result<kurier::Token, String>>),
}

/// As a waker, it ends every [`Events::wait`].
#[derive(Default)]
pub(crate) struct Events {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Event>,
    notices: usize,
    changes: u64,
    sleepers: usize,
}

impl Events {
    pub(super) fn add_batch(&self, batch: CompletedBatch) {
        self.change(|state| state.queue.push_back(Event::Batch(Box::new(batch))));
    }

    pub(super) fn add_notice(&self, notice: Notice) {
        self.change(|state| {
            if state.notices < MAX_NOTICES {
                state.notices += 1;
                state.queue.push_back(Event::Notice(notice));
            }
        });
    }

    /// How many events wait, and a mark for [`Events::wait`].
    pub(crate) fn backlog(&self) -> (usize, u64) {
        let state = lock(&self.state);
        (state.queue.len(), state.changes)
    }

    pub(super) fn next(&self) -> Option<Event> {
        let mut state = lock(&self.state);
        let event = state.queue.pop_front()?;
        state.notices -= usize::from(matches!(event, Event::Notice(_)));
        Some(event)
    }

    /// Sleeps until the deadline, unless something has happened since the mark.
    pub(super) fn wait(&self, mark: u64, deadline: Instant) {
        let mut state = lock(&self.state);
        if state.changes == mark {
            state.sleepers += 1;
            let left = deadline.duration_since(Instant::now());
            let woken = self.changed.wait_timeout(state, left);
            woken.unwrap_or_else(PoisonError::into_inner).0.sleepers -= 1;
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        state.changes += 1;
        let is_awaited = state.sleepers > 0;
        drop(state);
        // A signal is a system call, even with nobody to hear it.
        if is_awaited {
            self.changed.notify_all();
        }
    }
}

impl Wake for Events {
    fn wake(self: Arc<Self>) {
        self.change(|_| {});
    }
}
