//! An engine with a thread that runs its callbacks.

use std::sync::Arc;

use super::dropping::is_in_async_code;
use super::engine::Engine;
use crate::client::Poller;
use crate::context::ClientContext;
use crate::error::KafkaResult;
use crate::util::Timeout;

/// When this is dropped, the thread drains the engine and ends.
pub(super) struct Threaded<C: ClientContext> {
    poller: Poller,
    pub(super) engine: Arc<Engine<C>>,
}

impl<C: ClientContext + 'static> Threaded<C> {
    pub(super) fn start(engine: Engine<C>) -> KafkaResult<Self> {
        let engine = Arc::new(engine);
        let polled = engine.clone();
        let poller = Poller::start(move |stop| {
            polled.serve_until(Timeout::Never.deadline(), stop);
            polled.drain();
        })?;
        Ok(Self { poller, engine })
    }
}

impl<C: ClientContext> Drop for Threaded<C> {
    fn drop(&mut self) {
        self.engine.producer().note_drop();
        // In rdkafka every delivery callback has run when the drop returns. That stays so wherever
        // the wait holds up no other task.
        let has_only_futures =
            self.engine.in_flight_count() > 0 && !self.engine.has_delivery_callback();
        // With an empty queue, the thread may still be in another callback, such as one for a token.
        if is_in_async_code() || has_only_futures {
            self.engine.note_detached();
            self.poller.detach();
        }
    }
}
