//! A thread that runs a client's callbacks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use futures_channel::oneshot;

use super::{Client, ClientContext};
use crate::error::{KafkaError, KafkaResult};
use crate::util::Timeout;

/// Dropping it ends the thread, once the callbacks under way have returned.
pub(crate) struct Poller(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Poller {
    pub(crate) fn start<C: ClientContext + 'static>(client: Arc<Client<C>>) -> KafkaResult<Self> {
        let (stop, mut stopped) = oneshot::channel();
        let run = move || {
            let mut serve = || client.serve_until(Timeout::Never.deadline(), &mut stopped);
            while catch_unwind(AssertUnwindSafe(&mut serve)).is_err() {
                crate::logging::error!("a callback panicked; later ones still run");
            }
        };
        let spawned = thread::Builder::new()
            .name("kurier-poll".to_owned())
            .spawn(run);
        let failed = |why| KafkaError::ClientCreation(format!("cannot start a thread: {why}"));
        Ok(Self(Some((stop, spawned.map_err(failed)?))))
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.0.take() else {
            return;
        };
        drop(stop);
        // A callback may be what drops the last handle.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}
