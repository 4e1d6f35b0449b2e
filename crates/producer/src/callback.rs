//! The thread that runs the user's failure callback.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use kurier_cluster::{Error, ErrorKind};

use crate::DeliveryError;
use crate::accumulator::{CompletedBatch, CompletionHook, RecordAccumulator};

pub(crate) type FailureCallback = Arc<dyn Fn(&DeliveryError) + Send + Sync>;

thread_local! {
    /// The address of the accumulator whose callbacks this thread runs.
    static SERVING: Cell<usize> = const { Cell::new(0) };
}

/// The queue needs no bound of its own: a batch keeps its share of the budget until it is dropped.
pub(crate) fn start(
    callback: FailureCallback,
    accumulator: &RecordAccumulator,
) -> Result<CompletionHook, Error> {
    let (sender, batches) = mpsc::channel::<CompletedBatch>();
    let serving = std::ptr::from_ref(accumulator).addr();
    let run = move || {
        SERVING.set(serving);
        for batch in batches {
            for error in (0..batch.len()).filter_map(|index| batch.outcome(index).err()) {
                if catch_unwind(AssertUnwindSafe(|| callback(&error))).is_err() {
                    tracing::error!("the failure callback panicked");
                }
            }
        }
    };
    std::thread::Builder::new()
        .name("kurier-callback".to_owned())
        .spawn(run)
        .map_err(|error| {
            Error::new(
                ErrorKind::System,
                format!("cannot start the callback thread: {error}"),
            )
        })?;
    Ok(CompletionHook {
        successes: false,
        deliver: Box::new(move |batch| drop(sender.send(batch))),
    })
}

/// Refuses to wait, inside a callback, for anything that the callback itself holds up.
pub(crate) fn check_may_wait(accumulator: &RecordAccumulator, what: &str) -> Result<(), Error> {
    if SERVING.get() != std::ptr::from_ref(accumulator).addr() {
        return Ok(());
    }
    let message = format!("a failure callback cannot wait {what}: that waits for the callback");
    Err(Error::new(ErrorKind::WouldDeadlock, message))
}
