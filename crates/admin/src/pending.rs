use std::pin::Pin;
use std::task::{Context, Poll};

use kurier_cluster::io::block_on;
use kurier_cluster::{Error, ErrorKind};
use tokio::sync::oneshot;

/// The result of a call that has already started: await it, or [`wait`](Pending::wait). Dropping it
/// does not cancel the call.
#[derive(Debug)]
#[must_use = "the call can fail"]
pub struct Pending<T>(oneshot::Receiver<Result<T, Error>>);

impl<T> Pending<T> {
    pub(crate) fn channel() -> (oneshot::Sender<Result<T, Error>>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(receiver))
    }

    /// A call that failed before it started.
    #[doc(hidden)]
    pub fn failed(error: Error) -> Self {
        let (sender, pending) = Self::channel();
        let _ = sender.send(Err(error));
        pending
    }

    /// Blocks until the result is there.
    pub fn wait(self) -> Result<T, Error> {
        block_on(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let stopped = || Error::new(ErrorKind::Closed, "the call has no result left to give");
        if self.0.is_terminated() {
            return Poll::Ready(Err(stopped()));
        }
        let received = Pin::new(&mut self.0).poll(cx);
        received.map(|result| result.unwrap_or_else(|_| Err(stopped())))
    }
}
