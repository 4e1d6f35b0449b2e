//! Blocking calls, and noticing the ones that could never return.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use kurier_cluster::io::block_on_with_checks;
use kurier_cluster::{Error, ErrorKind};
use tokio::runtime::{self, Handle, RuntimeFlavor};

use crate::sync::{AtomicBool, AtomicU64, Mutex};

const PROBE_INTERVAL: Duration = Duration::from_millis(400);
/// Probes are counted one by one, so that a pause of the whole process is not taken for a deadlock.
const UNANSWERED_PROBES: u32 = 4;

/// Detects a blocking call that stops the runtime which the producer's I/O task needs.
///
/// Tokio cannot say whether a thread is a worker, which must not block, or one of its blocking
/// pool, which may. So a blocked caller that is in doubt wakes the I/O task, and sees if it runs.
pub(crate) struct DeadlockDetector {
    runtime: runtime::Id,
    is_single_threaded: bool,
    io_task: Waker,
    /// False once the I/O task has moved to a thread of its own.
    is_on: AtomicBool,
    /// How often the I/O task has run.
    runs: AtomicU64,
    /// The thread that last ran the I/O task, on a single-threaded runtime.
    thread: Mutex<Option<ThreadId>>,
}

/// What a blocked caller has seen since the I/O task last ran.
struct Silence {
    runs: u64,
    probed_at: Instant,
    probes: u32,
}

impl DeadlockDetector {
    pub(crate) fn new(runtime: &Handle, io_task: Waker) -> Self {
        Self {
            runtime: runtime.id(),
            is_single_threaded: runtime.runtime_flavor() == RuntimeFlavor::CurrentThread,
            io_task,
            is_on: AtomicBool::new(true),
            runs: AtomicU64::new(0),
            thread: Mutex::default(),
        }
    }

    /// The I/O task is running, on this thread.
    pub(crate) fn note_run(&self) {
        self.runs.fetch_add(1, Relaxed);
        if self.is_single_threaded {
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
        let is_in_runtime = || Handle::try_current().is_ok_and(|here| here.id() == self.runtime);
        self.is_on.load(Relaxed) && (self.is_single_threaded || is_in_runtime())
    }

    /// Wakes the I/O task if a probe is due, and fails if too many have gone unanswered.
    fn probe(&self, silence: &mut Option<Silence>) -> Result<(), Error> {
        self.check_thread()?;
        let runs = self.runs.load(Relaxed);
        let now = Instant::now();
        let silence = match silence {
            Some(silence) if silence.runs == runs => silence,
            _ => silence.insert(Silence {
                runs,
                probed_at: now,
                probes: 0,
            }),
        };
        if now - silence.probed_at >= PROBE_INTERVAL {
            silence.probed_at = now;
            silence.probes += 1;
            self.io_task.wake_by_ref();
        }
        if silence.probes > UNANSWERED_PROBES {
            return Err(deadlock_error());
        }
        Ok(())
    }
}

/// Runs `future` on this thread. There is a `detector` if I/O runs on the caller's runtime.
pub(crate) fn block_on<F: Future>(
    detector: Option<&DeadlockDetector>,
    future: F,
) -> Result<F::Output, Error> {
    let mut silence = None;
    block_on_with_checks(future, || match detector {
        Some(detector) if detector.may_be_blocked_by_this_thread() => {
            detector.probe(&mut silence)?;
            Ok(Some(PROBE_INTERVAL))
        }
        _ => Ok(None),
    })
}

fn deadlock_error() -> Error {
    let message = "the producer's runtime cannot run while this thread blocks; use the async call, \
                   or build the producer without .runtime()";
    Error::new(ErrorKind::WouldDeadlock, message)
}
