//! The one limit in bytes, and waking those who wait for it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has the core run again. Any thread can ask.
#[derive(Debug, Default)]
pub(crate) struct CoreWaker(Mutex<CoreSleep>);

#[derive(Debug, Default)]
struct CoreSleep {
    is_wanted: bool,
    waker: Option<Waker>,
}

impl CoreWaker {
    pub(crate) fn wake(&self) {
        let mut sleep = lock(&self.0);
        sleep.is_wanted = true;
        let waker = sleep.waker.take();
        drop(sleep);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// The core is starting a run, which serves everyone who has asked so far.
    pub(crate) fn start_run(&self) {
        *lock(&self.0) = CoreSleep::default();
    }

    /// Returns whether the core has been asked for since its run started.
    pub(crate) fn sleep(&self, waker: &Waker) -> bool {
        let mut sleep = lock(&self.0);
        sleep.waker = Some(waker.clone());
        sleep.is_wanted
    }
}

/// The tasks that wait for one thing.
#[derive(Debug, Default)]
pub(crate) struct Waiters(Vec<Waker>);

impl Waiters {
    pub(crate) fn add(&mut self, waker: &Waker) {
        if !self.0.iter().any(|known| known.will_wake(waker)) {
            self.0.push(waker.clone());
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Moves every waiter to `others`, to be woken once a lock has been released.
    pub(crate) fn move_to(&mut self, others: &mut Self) {
        others.0.append(&mut self.0);
    }

    pub(crate) fn wake(self) {
        for waker in self.0 {
            waker.wake();
        }
    }
}

#[derive(Debug, Default)]
struct Usage {
    /// Responses that have not been unpacked in full, and room for those on their way.
    fetched: usize,
    /// Records that are being handed out, or that the caller still holds.
    unpacked: usize,
    /// How many times unpacked records have been let go.
    releases: u64,
    /// The core wants to run when `fetched` has fallen to this.
    core_awaits: Option<usize>,
    /// Callers who wait for room to unpack.
    receivers: Waiters,
}

#[derive(Debug)]
pub(crate) struct Memory {
    fetched_limit: usize,
    unpacked_limit: usize,
    usage: Mutex<Usage>,
    core: Arc<CoreWaker>,
}

impl Memory {
    pub(crate) fn new(fetched_limit: usize, unpacked_limit: usize, core: Arc<CoreWaker>) -> Self {
        Self {
            fetched_limit,
            unpacked_limit,
            usage: Mutex::default(),
            core,
        }
    }

    pub(crate) fn unpacked_limit(&self) -> usize {
        self.unpacked_limit
    }

    pub(crate) fn used(&self) -> usize {
        let usage = lock(&self.usage);
        usage.fetched + usage.unpacked
    }

    pub(crate) fn has_more_unpacked_than_fetchable(&self) -> bool {
        lock(&self.usage).unpacked > self.fetched_limit
    }

    /// Whether a Fetch of this size fits. If not, the core is woken when it does.
    pub(crate) fn has_room_to_fetch(&self, bytes: usize) -> bool {
        let level = self.fetched_limit.saturating_sub(bytes);
        let mut usage = lock(&self.usage);
        let has_room = usage.fetched <= level;
        if !has_room {
            usage.core_awaits = Some(level);
        }
        has_room
    }

    /// Whether more records may be unpacked. If not, `waker` is woken when they may.
    pub(crate) fn has_room_to_unpack(&self, waker: &Waker) -> bool {
        let mut usage = lock(&self.usage);
        if usage.unpacked < self.unpacked_limit {
            return true;
        }
        let is_first = usage.receivers.is_empty();
        usage.receivers.add(waker);
        drop(usage);
        if is_first {
            // The core times the wait.
            self.core.wake();
        }
        false
    }

    /// If a caller waits for room to unpack, a number that changes whenever records are let go.
    pub(crate) fn blocked_at_release(&self) -> Option<u64> {
        let usage = lock(&self.usage);
        (!usage.receivers.is_empty()).then_some(usage.releases)
    }

    /// Forgets the callers who wait. Those who still do are woken, and ask again.
    pub(crate) fn wake_receivers(&self) {
        let receivers = std::mem::take(&mut lock(&self.usage).receivers);
        receivers.wake();
    }

    pub(crate) fn charge(self: &Arc<Self>, pool: Pool, bytes: usize) -> Charge {
        let mut usage = lock(&self.usage);
        match pool {
            Pool::Fetched => usage.fetched += bytes,
            Pool::Unpacked => usage.unpacked += bytes,
        }
        Charge {
            memory: self.clone(),
            pool,
            bytes,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Pool {
    Fetched,
    Unpacked,
}

/// Bytes that count against the limit until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    memory: Arc<Memory>,
    pool: Pool,
    bytes: usize,
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut usage = lock(&self.memory.usage);
        match self.pool {
            Pool::Fetched => {
                usage.fetched -= self.bytes;
                if usage
                    .core_awaits
                    .is_some_and(|level| usage.fetched <= level)
                {
                    usage.core_awaits = None;
                    drop(usage);
                    self.memory.core.wake();
                }
            }
            Pool::Unpacked => {
                usage.unpacked -= self.bytes;
                usage.releases += 1;
                if usage.unpacked < self.memory.unpacked_limit {
                    let receivers = std::mem::take(&mut usage.receivers);
                    drop(usage);
                    receivers.wake();
                }
            }
        }
    }
}
