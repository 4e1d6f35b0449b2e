//! Fetched records on their way from the core to callers, under one limit in bytes.
//!
//! The core pushes each partition's batches as they were fetched. A caller that comes for records
//! unpacks a few batches on its own thread, outside the lock, and the partitions take turns.

mod manual;
mod partition;
mod state;
mod taking;

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use kurier_cluster::machine::LinkBoard;

pub use manual::Polled;
pub(crate) use manual::{CommitOrder, ManualCommand, ManualState, Report};
pub(crate) use partition::{Demand, PartitionBuffer, Seek, Taker};
pub(crate) use state::{BufferId, Command, CommitWaiter, State};
pub(crate) use taking::Source;

use crate::config::ConsumerConfig;
use crate::memory::{CoreWaker, Memory, lock};

#[derive(Debug)]
pub(crate) struct FetchBuffer {
    state: Mutex<State>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) core: Arc<CoreWaker>,
    /// The counts of the core's connections.
    pub(crate) links: LinkBoard,
    /// Whether messages are marked done. A reader's are not.
    tracks_done: bool,
}

impl FetchBuffer {
    pub(crate) fn for_consumer(config: &ConsumerConfig) -> Self {
        if config.manual.is_some() {
            return Self::new(config, usize::MAX, false);
        }
        let unpacked_limit = config.buffer_memory - config.fetched_memory();
        Self::new(config, unpacked_limit, true)
    }

    /// A reader's caller may keep as many messages as it likes.
    pub(crate) fn for_reader(config: &ConsumerConfig) -> Self {
        Self::new(config, usize::MAX, false)
    }

    fn new(config: &ConsumerConfig, unpacked_limit: usize, tracks_done: bool) -> Self {
        let core = Arc::new(CoreWaker::default());
        let mut state = State::default();
        state.shows_positions = !tracks_done;
        state.manual = config
            .manual
            .map(|settings| Box::new(ManualState::new(settings, config.auto_commit)));
        Self {
            state: Mutex::new(state),
            memory: Arc::new(Memory::new(
                config.fetched_memory(),
                unpacked_limit,
                core.clone(),
            )),
            core,
            links: LinkBoard::default(),
            tracks_done,
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_> {
        Locked(Some(lock(&self.state)))
    }

    /// Delivery stops here and now, and the core does the rest.
    pub(crate) fn start_closing(&self, timeout: Duration) {
        self.lock().stop_delivery(Ok(()));
        self.command(Command::Close(timeout));
    }

    /// A command that comes after the core has ended is dropped.
    pub(crate) fn command(&self, command: Command) {
        let mut state = self.lock();
        if state.outcome.is_none() {
            state.commands.push(command);
        }
        drop(state);
        self.core.wake();
    }
}

/// The locked state. Waking and logging wait until the lock has been released, because a task that
/// is woken takes the lock next, and a logger is the user's code.
pub(crate) struct Locked<'a>(Option<MutexGuard<'a, State>>);

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.0.as_ref().expect("only `drop` takes the guard")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("only `drop` takes the guard")
    }
}

impl Locked<'_> {
    #[inline(never)]
    fn release_and_wake(&mut self) {
        let waiters = std::mem::take(&mut self.to_wake);
        let notices = std::mem::take(&mut self.to_log);
        self.0 = None;
        for notice in notices {
            notice.log();
        }
        waiters.wake();
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.to_wake.is_empty() || !self.to_log.is_empty() {
            self.release_and_wake();
        }
    }
}
