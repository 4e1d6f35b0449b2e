//! A producer's polling thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::engine::Engine;
use crate::client::{Client, ClientContext, Poller};
use crate::error::KafkaResult;

/// rdkafka's thread takes up to this long to stop, and what is queued goes on being sent meanwhile.
/// Programs that never flush have come to depend on that.
const LAST_CHANCE: Duration = Duration::from_millis(100);

/// Drop it before the engine.
pub(super) struct Threaded<C: ClientContext> {
    client: Arc<Client<C>>,
    _poller: Poller,
}

impl<C: ClientContext + 'static> Threaded<C> {
    pub(super) fn start(engine: &Engine<C>) -> KafkaResult<Self> {
        Ok(Self {
            client: engine.client.clone(),
            _poller: Poller::start(engine.client.clone())?,
        })
    }
}

impl<C: ClientContext> Drop for Threaded<C> {
    fn drop(&mut self) {
        let since = Instant::now();
        while self.client.producer.buffered_records() > 0 && since.elapsed() < LAST_CHANCE {
            std::thread::sleep(LAST_CHANCE / 50);
        }
    }
}
