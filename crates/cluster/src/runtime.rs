//! A thread for I/O, and waiting for a future on a thread that has no executor.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::types::{Error, ErrorKind};

/// A thread that runs a Tokio runtime until this value is dropped. The drop does not wait.
#[derive(Debug)]
pub struct IoThread {
    handle: Handle,
    _stop: oneshot::Sender<Infallible>,
}

impl IoThread {
    /// Starts the thread.
    pub fn start(name: &str) -> Result<Self, Error> {
        let (_stop, stopped) = oneshot::channel();
        let (started, starting) = std::sync::mpsc::sync_channel(1);
        let mut builder = Builder::new_current_thread();
        builder.enable_all().thread_name(format!("{name}-job"));
        // The runtime is made on its own thread: one that failed to move there would be dropped
        // on the caller's, which panics inside async code.
        let run = move || match builder.build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(stopped);
                // A name look-up cannot be cancelled, so do not wait for one.
                runtime.shutdown_background();
            }
            Err(error) => drop(started.send(Err(error))),
        };
        let spawned = thread::Builder::new().name(name.to_owned()).spawn(run);
        match spawned.and_then(|_| starting.recv().map_err(std::io::Error::other)?) {
            Ok(handle) => Ok(Self { handle, _stop }),
            Err(error) => Err(Error::new(
                ErrorKind::System,
                format!("cannot start the I/O thread: {error}"),
            )),
        }
    }

    /// The thread's runtime.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `future` on this thread.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let Ok(output) = block_on_with_checks(future, || Ok::<_, Infallible>(None));
    output
}

/// Runs `future` on this thread. Before each sleep, `check` may give up or limit the sleep.
pub fn block_on_with_checks<F: Future, E>(
    future: F,
    mut check: impl FnMut() -> Result<Option<Duration>, E>,
) -> Result<F::Output, E> {
    // Inside a Tokio task its budget would run out, and only the blocked task can renew it.
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    // Most calls finish at once, and then need no waker to be allocated.
    if let Poll::Ready(output) = future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
    {
        return Ok(output);
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(output);
        }
        check()?.map_or_else(thread::park, thread::park_timeout);
    }
}
