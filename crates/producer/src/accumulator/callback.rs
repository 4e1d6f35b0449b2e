//! The thread that runs the user's failure callback.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use kurier_cluster::{Error, ErrorKind};

use super::{CompletedBatch, CompletionHook, RecordAccumulator};
use crate::outcome::DeliveryError;

pub(crate) type FailureCallback = Arc<dyn Fn(&DeliveryError) + Send + Sync>;

thread_local! {
    /// The address of the accumulator whose callbacks this thread runs.
    static SERVING: Cell<usize> = const { Cell::new(0) };
}

impl RecordAccumulator {
    /// Starts a thread that calls `callback` for each failed record.
    pub(crate) fn start_callbacks(&self, callback: FailureCallback) -> Result<(), Error> {
        // The channel needs no bound, because a batch keeps its share of the budget until it is
        // dropped.
        let (sender, batches) = mpsc::channel();
        let address = std::ptr::from_ref(self).addr();
        let thread = std::thread::Builder::new().name("kurier-callback".to_owned());
        let spawned = thread.spawn(move || {
            SERVING.set(address);
            for batch in batches {
                call_for_each_failure(&callback, &batch);
            }
        });
        if let Err(error) = spawned {
            let message = format!("cannot start the callback thread: {error}");
            return Err(Error::new(ErrorKind::System, message));
        }
        self.set_hook(CompletionHook {
            wants_successes: false,
            deliver: Box::new(move |batch| drop(sender.send(batch))),
        });
        Ok(())
    }

    /// Refuses to wait, inside a callback, for anything that the callback itself holds up.
    pub(crate) fn check_may_wait(&self, what: &str) -> Result<(), Error> {
        if SERVING.get() != std::ptr::from_ref(self).addr() {
            return Ok(());
        }
        let message = format!("a failure callback cannot wait {what}: that waits for the callback");
        Err(Error::new(ErrorKind::WouldDeadlock, message))
    }
}

fn call_for_each_failure(callback: &FailureCallback, batch: &CompletedBatch) {
    for index in 0..batch.len() {
        if let Err(error) = batch.outcome(index)
            && catch_unwind(AssertUnwindSafe(|| callback(&error))).is_err()
        {
            tracing::error!("the failure callback panicked");
        }
    }
}
