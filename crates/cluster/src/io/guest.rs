//! A driver on the caller's runtime, which moves to a thread of its own when that runtime ends.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, TryLockError};
use std::task::{Context, Poll};

use tokio::runtime::Handle;
use tokio::time::Sleep;

use super::driver::{Driver, new_timer};
use crate::machine::ClientCore;
use crate::runtime::IoThread;

/// A handle to a [`Driver`] that runs as a task of the caller's runtime.
#[derive(Debug)]
pub struct GuestDriver<C> {
    /// `None` once the driver has finished or moved. The task holds the lock while it is polled.
    driver: Arc<Mutex<Option<Driver<C>>>>,
    thread_name: &'static str,
}

/// What the task owns. A runtime that shuts down drops its tasks, and this then moves the driver.
struct Task<C: ClientCore>(GuestDriver<C>);

impl<C: ClientCore> GuestDriver<C> {
    /// Starts `driver` on `runtime`. If it has to move, its thread gets this name.
    pub fn spawn(driver: Driver<C>, runtime: &Handle, thread_name: &'static str) -> Self {
        let driver = Arc::new(Mutex::new(Some(driver)));
        let task = Task(Self {
            driver: driver.clone(),
            thread_name,
        });
        runtime.spawn(async move {
            let mut timer = pin!(new_timer());
            poll_fn(|cx| task.poll(cx, timer.as_mut())).await;
        });
        Self {
            driver,
            thread_name,
        }
    }

    /// Moves the driver to a thread of its own, with its connections and its requests in flight.
    /// It does nothing while the runtime is polling the driver, so call it again later.
    pub fn move_to_own_thread(&self) {
        let driver = match self.driver.try_lock() {
            Ok(mut place) => place.take(),
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Poisoned(poisoned)) => {
                // The core has panicked and cannot go on. Dropping it tells its callers.
                drop(poisoned.into_inner().take());
                None
            }
        };
        let Some(driver) = driver else { return };
        match IoThread::start(self.thread_name) {
            Ok(thread) => driver.move_to(Arc::new(thread)),
            Err(error) => tracing::error!(%error, "the client stops with its runtime"),
        }
    }
}

impl<C: ClientCore> Task<C> {
    fn poll(&self, cx: &mut Context<'_>, timer: Pin<&mut Sleep>) -> Poll<()> {
        let Ok(mut place) = self.0.driver.lock() else {
            return Poll::Ready(());
        };
        if let Some(driver) = &mut *place {
            std::task::ready!(driver.poll(cx, timer));
        }
        *place = None;
        Poll::Ready(())
    }
}

impl<C: ClientCore> Drop for Task<C> {
    fn drop(&mut self) {
        self.0.move_to_own_thread();
    }
}
