//! What becomes of a producer's records when it is dropped.
//!
//! They go on being sent, and callbacks go on running, until every record has been reported. If
//! that happens on another thread and the process ends first, kurier's exit hook waits for them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use kurier_producer::internal::{ORPHAN_TIMEOUT, STALL_TIMEOUT};

use super::engine::Engine;
use crate::context::ClientContext;
use crate::logging::{error, warn};

/// How often a drain looks for progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// Whether a drop that waited might hold up other tasks.
pub(super) fn is_in_async_code() -> bool {
    tokio::runtime::Handle::try_current().is_ok()
}

impl<C: ClientContext> Engine<C> {
    /// Closes the producer, and runs callbacks until every record has been reported. Once there has
    /// been no progress for too long, the rest fail as if they had been purged.
    pub(super) fn drain(&self) {
        self.is_draining.store(true, Relaxed);
        // The program can no longer send a failed record again, so from now on each one is lost.
        self.producer().count_failures_as_losses();
        self.producer().close_on_drop();
        if self.flush_until_stalled(self.patience()) {
            return;
        }
        self.producer().start_closing(Duration::ZERO);
        if !self.flush_until_stalled(STALL_TIMEOUT) {
            warn!("the producer's I/O task is blocked, so some records get no delivery report");
        }
    }

    /// Says that the drop will not wait for the drain.
    pub(super) fn note_detached(&self) {
        self.is_detached.store(true, Relaxed);
    }

    /// How long a drain goes on without progress. If nobody waits for it, the records get their
    /// whole delivery timeout, so that an election in a running service loses none.
    fn patience(&self) -> Duration {
        if !self.is_detached.load(Relaxed) {
            return STALL_TIMEOUT;
        }
        let delivery_timeout = self.producer().config().delivery_timeout;
        delivery_timeout
            .checked_add(STALL_TIMEOUT)
            .unwrap_or(ORPHAN_TIMEOUT)
    }

    /// Returns whether every record has been reported.
    fn flush_until_stalled(&self, patience: Duration) -> bool {
        let measure_progress = || (self.producer().progress(), self.in_flight_count());
        let mut progress = measure_progress();
        let mut progressed_at = Instant::now();
        while progressed_at.elapsed() < patience {
            // The thread may be unwinding already, and a second panic would abort the process.
            match catch_unwind(AssertUnwindSafe(|| self.flush(PROGRESS_INTERVAL.into()))) {
                Ok(Ok(())) => return true,
                Ok(Err(_timed_out)) => {}
                Err(_panic) => error!("a callback panicked; later ones still run"),
            }
            let latest = measure_progress();
            if latest != progress {
                progress = latest;
                progressed_at = Instant::now();
            }
        }
        false
    }
}

impl<C: ClientContext + 'static> Engine<C> {
    /// [`Engine::drain`] on a new thread, or on this one if none can be started.
    pub(super) fn drain_in_background(self: &Arc<Self>) {
        let engine = self.clone();
        let thread = thread::Builder::new().name("kurier-drain".to_owned());
        let drain = move || {
            engine.note_detached();
            engine.drain();
        };
        if thread.spawn(drain).is_err() {
            self.drain();
        }
    }
}
