//! Blocking calls, and noticing the ones that could never return.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use kurier_cluster::io::block_on_with_checks;
use kurier_cluster::{Error, ErrorKind};
use tokio::runtime::{self, Handle, RuntimeFlavor};

use crate::accumulator::Inbox;
use crate::sync::{AtomicBool, AtomicU64, Mutex};

const PROBE_INTERVAL: Duration = Duration::from_millis(400);
/// Counted one by one, so that a pause of the whole process is not taken for a deadlock.
const UNANSWERED_PROBES: u32 = 4;

/// Shows whether an I/O task on the caller's runtime is being run.
///
/// Tokio cannot say whether a thread is a worker, which must not block, or one of its blocking
/// pool, which may. So a blocked caller that is in doubt wakes the task and sees if it stirs.
pub(crate) struct DeadlockDetector {
    runtime: runtime::Id,
    single_threaded: bool,
    inbox: Arc<Inbox>,
    /// False once the I/O task has moved to a thread of its own.
    is_on: AtomicBool,
    beats: AtomicU64,
    /// The thread that last ran the task, on a single-threaded runtime.
    thread: Mutex<Option<ThreadId>>,
}

impl DeadlockDetector {
    pub(crate) fn new(runtime: &Handle, inbox: Arc<Inbox>) -> Self {
        Self {
            runtime: runtime.id(),
            single_threaded: runtime.runtime_flavor() == RuntimeFlavor::CurrentThread,
            inbox,
            is_on: AtomicBool::new(true),
            beats: AtomicU64::new(0),
            thread: Mutex::default(),
        }
    }

    pub(crate) fn beat(&self) {
        self.beats.fetch_add(1, Relaxed);
        if self.single_threaded {
            *self.thread.lock() = Some(thread::current().id());
        }
    }

    pub(crate) fn switch_off(&self) {
        self.is_on.store(false, Relaxed);
    }

    /// Fails if this thread is known to be the only one that can run the I/O task.
    pub(crate) fn check_thread(&self) -> Result<(), Error> {
        if self.is_on.load(Relaxed) && *self.thread.lock() == Some(thread::current().id()) {
            return Err(deadlock_error());
        }
        Ok(())
    }

    fn may_be_blocked_by_this_thread(&self) -> bool {
        if !self.is_on.load(Relaxed) {
            return false;
        }
        self.single_threaded || Handle::try_current().is_ok_and(|here| here.id() == self.runtime)
    }
}

struct Watch {
    beats: u64,
    since: Instant,
    probes: u32,
}

/// Runs `future` on this thread. `deadlock_detector` is present if I/O runs on the caller's runtime.
pub(crate) fn block_on<F: Future>(
    deadlock_detector: Option<&DeadlockDetector>,
    future: F,
) -> Result<F::Output, Error> {
    let mut watch: Option<Watch> = None;
    block_on_with_checks(future, || {
        let Some(deadlock_detector) = deadlock_detector
            .filter(|deadlock_detector| deadlock_detector.may_be_blocked_by_this_thread())
        else {
            return Ok(None);
        };
        let (beats, now) = (deadlock_detector.beats.load(Relaxed), Instant::now());
        watch.take_if(|watch| watch.beats != beats);
        let watch = watch.get_or_insert(Watch {
            beats,
            since: now,
            probes: 0,
        });
        if now - watch.since >= PROBE_INTERVAL {
            (watch.since, watch.probes) = (now, watch.probes + 1);
            deadlock_detector.inbox.wake();
        }
        deadlock_detector.check_thread()?;
        if watch.probes > UNANSWERED_PROBES {
            return Err(deadlock_error());
        }
        Ok(Some(PROBE_INTERVAL))
    })
}

fn deadlock_error() -> Error {
    let message = "the producer's runtime cannot run while this thread blocks; use the async call, \
                   or build the producer without .runtime()";
    Error::new(ErrorKind::WouldDeadlock, message)
}
