//! An engine with a thread that runs its callbacks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::engine::Engine;
use crate::client::Poller;
use crate::context::ClientContext;
use crate::error::KafkaResult;
use crate::util::Timeout;

/// rdkafka's thread takes up to this long to stop, and what is queued goes on being sent meanwhile.
/// Programs that never flush have come to depend on that.
const LAST_CHANCE: Duration = Duration::from_millis(100);

pub(super) struct Threaded<C: ClientContext> {
    _poller: Poller,
    pub(super) engine: Arc<Engine<C>>,
}

impl<C: ClientContext + 'static> Threaded<C> {
    pub(super) fn start(engine: Engine<C>) -> KafkaResult<Self> {
        let engine = Arc::new(engine);
        let polled = engine.clone();
        let poller = Poller::start(move |stop| {
            polled.serve_until(Timeout::Never.deadline(), stop);
        })?;
        Ok(Self {
            _poller: poller,
            engine,
        })
    }
}

impl<C: ClientContext> Drop for Threaded<C> {
    fn drop(&mut self) {
        let since = Instant::now();
        while self.engine.in_flight_count() > 0 && since.elapsed() < LAST_CHANCE {
            std::thread::sleep(LAST_CHANCE / 50);
        }
    }
}
