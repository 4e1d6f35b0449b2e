//! What the I/O task leaves for the `log`, `error` and token callbacks.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Wake;
use std::time::Instant;

use futures_channel::oneshot;
use kurier_consumer::manual::ManualConsumer;

use crate::error::RDKafkaErrorCode;
use crate::logging::RDKafkaLogLevel;
use crate::sync::lock;

/// Bounds the memory of a client that nobody polls. Later notices are dropped.
const MAX_NOTICES: usize = 1000;

pub(crate) enum Notice {
    /// A level, librdkafka's name for the facility, and the line.
    Log(RDKafkaLogLevel, &'static str, String),
    Error(RDKafkaErrorCode, String),
    TokenWanted(oneshot::Sender<Result<kurier::Token, String>>),
}

/// The queue of notices, on which polling threads sleep. As a waker, it ends their sleep.
#[derive(Default)]
pub(crate) struct Notices {
    state: Mutex<State>,
    woken: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Notice>,
    wakes: WakeCount,
    sleepers: usize,
    /// A consumer's pollers wait on its queue, and not here.
    consumer: Option<ManualConsumer>,
}

/// How often the queue has been woken. A thread notes this before it looks for work, so that it
/// cannot sleep through what arrives meanwhile.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(super) struct WakeCount(u64);

impl Notices {
    pub(super) fn push(&self, notice: Notice) {
        let mut state = lock(&self.state);
        if state.queue.len() < MAX_NOTICES {
            state.queue.push_back(notice);
        }
        let consumer = state.consumer.clone();
        self.wake_sleepers(state);
        if let Some(consumer) = consumer {
            consumer.nudge();
        }
    }

    /// Has each notice nudge this consumer. It refers to the queue, so `None` must follow in the end.
    pub(crate) fn set_consumer(&self, consumer: Option<ManualConsumer>) {
        lock(&self.state).consumer = consumer;
    }

    pub(super) fn pop_token_request(&self) -> Option<Notice> {
        let queue = &mut lock(&self.state).queue;
        let index = queue
            .iter()
            .position(|notice| matches!(notice, Notice::TokenWanted(_)))?;
        queue.remove(index)
    }

    pub(crate) fn pop(&self) -> Option<Notice> {
        lock(&self.state).queue.pop_front()
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.state).queue.len()
    }

    pub(super) fn wake_count(&self) -> WakeCount {
        lock(&self.state).wakes
    }

    /// Sleeps until the deadline or the next wake, unless there has been one since `seen`.
    pub(super) fn sleep(&self, seen: WakeCount, deadline: Instant) {
        let mut state = lock(&self.state);
        if state.wakes != seen {
            return;
        }
        state.sleepers += 1;
        let timeout = deadline.duration_since(Instant::now());
        let (mut state, _) = self
            .woken
            .wait_timeout(state, timeout)
            .unwrap_or_else(PoisonError::into_inner);
        state.sleepers -= 1;
    }

    fn wake_sleepers(&self, mut state: MutexGuard<'_, State>) {
        state.wakes.0 += 1;
        let has_sleepers = state.sleepers > 0;
        drop(state);
        // A signal is a system call, even with nobody to hear it.
        if has_sleepers {
            self.woken.notify_all();
        }
    }
}

impl Wake for Notices {
    fn wake(self: Arc<Self>) {
        self.wake_sleepers(lock(&self.state));
    }
}
