//! The callback that says when a queue has gone from empty to not empty.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use kurier_cluster::TopicPartition;
use kurier_consumer::manual::ManualConsumer;

use crate::logging::error;

/// Dropping it ends the calls.
pub(super) struct NonemptyCallback(Arc<Watcher>);

/// It waits on the queue as a task would, and looks at the queue whenever it is woken.
struct Watcher {
    consumer: ManualConsumer,
    queue: Option<TopicPartition>,
    callback: Box<dyn Fn() + Send + Sync>,
    /// Whether the queue has been seen empty since the last call.
    is_armed: AtomicBool,
}

impl NonemptyCallback {
    pub(super) fn new(
        consumer: &ManualConsumer,
        queue: Option<TopicPartition>,
        callback: Box<dyn Fn() + Send + Sync>,
    ) -> Self {
        let watcher = Arc::new(Watcher {
            consumer: consumer.clone(),
            queue,
            callback,
            is_armed: AtomicBool::new(true),
        });
        watcher.wake_by_ref();
        Self(watcher)
    }

    /// A caller that has been given something goes on polling, so it needs no call for what is left.
    /// One that has been given nothing does, for anything that has come since.
    pub(super) fn note_poll(&self, has_taken: bool) {
        if has_taken && self.0.has_content() {
            return;
        }
        self.0.is_armed.store(true, SeqCst);
        self.0.wake_by_ref();
    }
}

impl Drop for NonemptyCallback {
    fn drop(&mut self) {
        self.0.is_armed.store(false, SeqCst);
    }
}

impl Watcher {
    /// If not, the watcher is woken by the next change.
    fn has_content(self: &Arc<Self>) -> bool {
        let waker = Waker::from(self.clone());
        let mut context = Context::from_waker(&waker);
        self.consumer
            .poll_nonempty(self.queue.as_ref(), &mut context)
            .is_ready()
    }
}

impl Wake for Watcher {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let is_due =
            self.is_armed.load(SeqCst) && self.has_content() && self.is_armed.swap(false, SeqCst);
        if is_due && catch_unwind(AssertUnwindSafe(&self.callback)).is_err() {
            error!("the callback for a queue that is not empty panicked");
        }
    }
}
