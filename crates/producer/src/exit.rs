//! Delivering what is still queued when the process exits.
//!
//! Every producer is listed here when it is built. One exit hook closes them all, and waits for as
//! long as their records keep moving. A drop never has to wait, and it makes no difference whether
//! the producer was dropped at all.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{process, thread};

use kurier_cluster::io::GuestDriver;
use kurier_cluster::{Error, ErrorKind, Time};

use crate::accumulator::RecordAccumulator;
use crate::core::Core;
use crate::outcome::{Fate, LossReport};

/// How long the exit waits for a producer that makes no progress.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the exit waits for the callbacks of one batch.
const CALLBACK_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a core that has been told to give up gets to fail its records and run their callbacks.
const GIVE_UP_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(4);

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    producers: Vec::new(),
    has_hook: false,
    is_exiting: false,
});
/// The process whose producers are listed. A forked child has the list and none of the threads.
static OWNER: AtomicU32 = AtomicU32::new(0);

struct Registry {
    producers: Vec<Listed>,
    has_hook: bool,
    is_exiting: bool,
}

struct Listed {
    accumulator: Weak<RecordAccumulator>,
    /// Present if the producer's I/O runs on the caller's runtime.
    guest: Option<GuestDriver<Core>>,
    losses: LossReport,
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the process wait for this producer's records before it exits.
pub(crate) fn register(
    accumulator: &Arc<RecordAccumulator>,
    guest: Option<GuestDriver<Core>>,
) -> Result<(), Error> {
    let mut registry = registry();
    if registry.is_exiting {
        let message = "the process is exiting, so a new producer could not deliver its records";
        return Err(Error::new(ErrorKind::Closed, message));
    }
    if !registry.has_hook {
        kurier_exit::at_exit(on_exit).map_err(|error| {
            let message = format!("cannot register the exit hook: {error}");
            Error::new(ErrorKind::System, message)
        })?;
        registry.has_hook = true;
    }
    if OWNER.swap(process::id(), SeqCst) != process::id() {
        // These are the parent's, and dropping them would touch its connections.
        std::mem::forget(std::mem::take(&mut registry.producers));
    }
    registry
        .producers
        .retain(|listed| listed.losses.is_pending());
    let has_listener = accumulator.has_hook() || accumulator.transactions.is_some();
    registry.producers.push(Listed {
        accumulator: Arc::downgrade(accumulator),
        guest,
        losses: accumulator.failures.report_losses(has_listener),
    });
    Ok(())
}

extern "C" fn on_exit() {
    if OWNER.load(SeqCst) == process::id() {
        kurier_exit::run_on_new_thread(close_all);
    }
}

/// Closes the producers side by side, so that the timeouts do not add up.
fn close_all() {
    let mut registry = registry();
    registry.is_exiting = true;
    let producers = std::mem::take(&mut registry.producers);
    drop(registry);

    let mut closing: Vec<_> = producers.into_iter().filter_map(Closing::start).collect();
    loop {
        for ended in closing.extract_if(.., Closing::has_ended) {
            ended.report();
        }
        if closing.is_empty() {
            return;
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// A producer that the exit is waiting for.
struct Closing {
    accumulator: Arc<RecordAccumulator>,
    guest: Option<GuestDriver<Core>>,
    losses: LossReport,
    was_in_transaction: bool,
    stage: Stage,
    /// A count that changes when the stage makes progress, and when it last did.
    progress: u64,
    progressed_at: Instant,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Stage {
    Sending,
    /// Every record has its outcome.
    RunningCallbacks,
    GivingUp,
}

impl Closing {
    /// `None` if there is nothing to wait for.
    fn start(listed: Listed) -> Option<Self> {
        let Some(accumulator) = listed.accumulator.upgrade() else {
            listed.losses.print();
            return None;
        };
        listed.losses.begin_exit();
        Some(Self {
            // This also refuses new records, so a busy sender cannot keep the process alive.
            was_in_transaction: accumulator.close(Time::NEVER),
            accumulator,
            guest: listed.guest,
            losses: listed.losses,
            stage: Stage::Sending,
            progress: 0,
            progressed_at: Instant::now(),
        })
    }

    /// Takes the next step, if one is due, and returns whether the wait is over.
    fn has_ended(&mut self) -> bool {
        if self.accumulator.incomplete.is_finished() {
            return true;
        }
        // The thread that exits may be the one that runs the caller's runtime.
        if let Some(guest) = &self.guest {
            guest.move_to_own_thread();
        }
        match self.stage {
            Stage::Sending => {
                // Only a core that runs can tell that a broker is throttling it.
                self.accumulator.inbox.wake();
                if self.accumulator.has_sent_everything() {
                    self.enter(Stage::RunningCallbacks);
                } else if self.stalled_for(self.accumulator.progress()) >= STALL_TIMEOUT {
                    self.accumulator.close(Time::ZERO);
                    self.enter(Stage::GivingUp);
                }
                false
            }
            Stage::RunningCallbacks => {
                let batches = self.accumulator.incomplete.awaiting_callbacks();
                self.stalled_for(batches as u64) >= CALLBACK_TIMEOUT
            }
            Stage::GivingUp => self.progressed_at.elapsed() >= GIVE_UP_TIMEOUT,
        }
    }

    fn enter(&mut self, stage: Stage) {
        self.stage = stage;
        self.progressed_at = Instant::now();
    }

    /// How long `progress` has had its present value.
    fn stalled_for(&mut self, progress: u64) -> Duration {
        if progress != self.progress {
            self.progress = progress;
            self.progressed_at = Instant::now();
        }
        self.progressed_at.elapsed()
    }

    fn report(self) {
        if self.stage == Stage::GivingUp {
            // These remain only if the core cannot run, as when its own thread called `exit`.
            let cause = Error::new(ErrorKind::Closed, "the producer's I/O task is blocked");
            let unsealed = self.accumulator.unsealed_records();
            let sealed = self.accumulator.incomplete.sealed_records();
            self.losses.add(Fate::NotWritten, unsealed, &cause);
            self.losses.add(Fate::MaybeWritten, sealed, &cause);
            self.losses.explain(format_args!(
                "the process exited after {STALL_TIMEOUT:?} without progress"
            ));
        }
        self.losses.print();
        if self.was_in_transaction
            && let Some(error) = self.accumulator.uncommitted_transaction()
        {
            kurier_exit::write_to_stderr(&format!("kurier: at exit, {error}"));
        }
    }
}
