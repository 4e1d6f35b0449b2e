//! Mail for the core, and the rule for when it is worth a wake-up.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use kurier_cluster::Time;
use kurier_protocol::Compressor;

use super::{BatchId, PartitionId, QueueSnapshot};
use crate::config::Config;
use crate::sync::{Mutex, MutexGuard};

/// Waking the I/O task costs as much as a hundred records. So while batches are filling fast it
/// looks in this often by itself, and is woken sooner only for [`WAKE_BYTES`] of them.
const NAP: Duration = Duration::from_millis(1);
const WAKE_BYTES: usize = 256 << 10;

pub(crate) enum Command {
    Close {
        deadline: Time,
    },
    Purge {
        in_flight: bool,
        done: mpsc::Sender<()>,
    },
    QueueSnapshot(mpsc::Sender<QueueSnapshot>),
    Compressed(Compressed),
    /// A topic's staged records have been placed.
    Placed {
        topic: u32,
    },
    /// A partition takes too much of a topic's keyed records.
    Skewed {
        topic: u32,
        partition: u32,
    },
}

/// The result of a compression job.
pub(crate) struct Compressed {
    pub(crate) compressor: Option<Compressor>,
    pub(crate) batches: Vec<CompressedBatch>,
}

pub(crate) struct CompressedBatch {
    pub(crate) partition: PartitionId,
    pub(crate) id: BatchId,
    /// `None` if the batch did not shrink, and goes out as it is.
    pub(crate) body: Option<Bytes>,
}

#[derive(Default)]
pub(crate) struct Mail {
    /// Partitions in which a batch has opened or filled.
    pub(crate) partitions: Vec<PartitionId>,
    pub(crate) commands: Vec<Command>,
    /// Topics whose metadata a sender doubts.
    pub(crate) refresh: BTreeSet<u32>,
    /// Batches opened up to this time are not to linger.
    pub(crate) hurry: Option<Time>,
    /// The size of the batches that have filled.
    pub(crate) full_bytes: usize,
}

pub(crate) struct Inbox {
    state: Mutex<State>,
    /// The nap is never longer than linger, which is the delay that the user has agreed to.
    pub(crate) nap: Duration,
    wake_bytes: usize,
}

struct State {
    mail: Mail,
    /// When the mail must be read by.
    due: Time,
    /// Present while the task sleeps.
    waker: Option<Waker>,
    asleep_until: Time,
    /// Whether a batch has opened since the last hurry.
    lingering: bool,
}

impl Inbox {
    pub(super) fn new(config: &Config) -> Self {
        let state = State {
            mail: Mail::default(),
            due: Time::NEVER,
            waker: None,
            asleep_until: Time::ZERO,
            lingering: false,
        };
        Self {
            state: Mutex::new(state),
            nap: NAP.min(config.linger),
            wake_bytes: WAKE_BYTES.min(config.buffer_memory / 8),
        }
    }

    /// A batch has opened. This is called under the partition's lock, so that a flush that follows
    /// any append to the batch finds the notice. The caller wakes the waker after that lock.
    #[must_use]
    pub(super) fn opened(&self, partition: Option<PartitionId>, due: Time) -> Option<Waker> {
        let mut state = self.state.lock();
        state.lingering = true;
        state.mail.partitions.extend(partition);
        state.read_by(due)
    }

    #[must_use]
    pub(super) fn filled(
        &self,
        partition: Option<PartitionId>,
        bytes: usize,
        now: Time,
    ) -> Option<Waker> {
        let mut state = self.state.lock();
        state.mail.partitions.extend(partition);
        state.mail.full_bytes += bytes;
        let enough = state.mail.full_bytes >= self.wake_bytes;
        state.read_by(if enough { Time::ZERO } else { now + self.nap })
    }

    /// Makes every open batch ready.
    pub(crate) fn hurry(&self, now: Time) {
        let mut state = self.state.lock();
        if state.lingering {
            state.lingering = false;
            state.mail.hurry = state.mail.hurry.max(Some(now));
            wake_by(state, Time::ZERO);
        }
    }

    pub(crate) fn command(&self, command: Command) {
        let mut state = self.state.lock();
        state.mail.commands.push(command);
        wake_by(state, Time::ZERO);
    }

    pub(crate) fn refresh(&self, topic: u32) {
        let mut state = self.state.lock();
        state.mail.refresh.insert(topic);
        wake_by(state, Time::ZERO);
    }

    pub(crate) fn wake(&self) {
        self.wake_by(Time::ZERO);
    }

    pub(super) fn wake_by(&self, due: Time) {
        wake_by(self.state.lock(), due);
    }

    /// Swaps the mail for `empty`, whose lists are then reused.
    pub(crate) fn collect(&self, empty: &mut Mail) {
        let mut state = self.state.lock();
        std::mem::swap(&mut state.mail, empty);
        state.due = Time::NEVER;
        state.asleep_until = Time::ZERO;
    }

    /// Returns when the task must run again: at `deadline`, or sooner for mail already here.
    pub(crate) fn sleep(&self, deadline: Time, waker: &Waker) -> Time {
        let mut state = self.state.lock();
        state.waker = Some(waker.clone());
        state.asleep_until = deadline.min(state.due);
        state.asleep_until
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.wake_by(Time::ZERO);
    }
}

impl State {
    /// Returns the waker if the I/O task would otherwise sleep past `due`.
    fn read_by(&mut self, due: Time) -> Option<Waker> {
        self.due = self.due.min(due);
        if due >= self.asleep_until {
            return None;
        }
        self.waker.take()
    }
}

fn wake_by(mut state: MutexGuard<'_, State>, due: Time) {
    let waker = state.read_by(due);
    drop(state);
    if let Some(waker) = waker {
        waker.wake();
    }
}
