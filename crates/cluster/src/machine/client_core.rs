//! What the driver, and the simulator in its place, need of a client.

use std::fmt;
use std::task::Waker;

use super::{Action, ConnectionId, Input};
use crate::types::Time;

/// A client's decisions, with no I/O. Each implementation owns a [`Cluster`](super::Cluster).
///
/// A core can be dropped before it has finished, when it panics or no thread can be had. Its `Drop`
/// must then tell every caller who waits for it.
pub trait ClientCore: Send + 'static {
    /// Takes what happened on a socket. [`ClientCore::run`] acts on it.
    fn handle(&mut self, id: ConnectionId, input: Input, now: Time);

    /// Does all that can be done at `now`.
    fn run(&mut self, now: Time);

    /// The next thing for the sockets to do.
    fn next_action(&mut self) -> Option<Action>;

    /// The next piece of work to run off the I/O task.
    fn next_job(&mut self) -> Option<Job> {
        None
    }

    /// When to run again if no input comes. `waker` is woken if a caller needs the core sooner.
    fn sleep(&self, now: Time, waker: &Waker) -> Time;

    /// The core is leaving its caller's runtime for a thread of its own.
    fn leave_runtime(&mut self) {}

    /// Whether the client has ended, so that there is nothing more to run.
    fn is_finished(&self) -> bool;
}

/// Work that could stall the I/O task. It hands its result back to its core by itself.
pub struct Job(Box<dyn FnOnce() + Send>);

impl Job {
    /// Wraps the work.
    pub fn new(work: impl FnOnce() + Send + 'static) -> Self {
        Self(Box::new(work))
    }

    /// Does the work, on any thread.
    pub fn run(self) {
        (self.0)();
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}
