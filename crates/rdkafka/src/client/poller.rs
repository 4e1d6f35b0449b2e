//! A thread that runs a client's callbacks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle};

use futures_channel::oneshot;

use crate::error::{KafkaError, KafkaResult};

/// A future that ends when the thread is to stop.
pub(crate) type StopSignal = oneshot::Receiver<()>;

/// Dropping it stops the thread, and waits for it to end.
pub(crate) struct Poller {
    /// Dropping this fires the [`StopSignal`].
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Poller {
    /// `serve` runs callbacks until the signal fires. If a callback panics, it is called again.
    pub(crate) fn start(serve: impl Fn(&mut StopSignal) + Send + 'static) -> KafkaResult<Self> {
        let (stop, mut signal) = oneshot::channel();
        let run = move || {
            while catch_unwind(AssertUnwindSafe(|| serve(&mut signal))).is_err() {
                crate::logging::error!("a callback panicked; later ones still run");
            }
        };
        let thread = thread::Builder::new()
            .name("kurier-poll".to_owned())
            .spawn(run)
            .map_err(|why| KafkaError::ClientCreation(format!("cannot start a thread: {why}")))?;
        Ok(Self {
            stop: Some(stop),
            thread: Some(thread),
        })
    }

    /// Makes the drop stop the thread without waiting for it.
    pub(crate) fn detach(&mut self) {
        self.thread = None;
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        drop(self.stop.take());
        // A callback may be what drops the last handle, and a thread cannot wait for itself.
        if let Some(thread) = self.thread.take()
            && thread.thread().id() != thread::current().id()
        {
            let _ = thread.join();
        }
    }
}
