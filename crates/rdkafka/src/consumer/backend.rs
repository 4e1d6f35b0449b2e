//! kurier's consumer, as the backend of a [`Client`](crate::client::Client).

use std::sync::{Arc, OnceLock};

use kurier_consumer::manual::ManualConsumer;

use crate::client::Backend;
use crate::error::RDKafkaErrorCode;

pub(super) struct ConsumerBackend {
    consumer: ManualConsumer,
    /// The first query starts this client, from the brokers that the consumer knows by then.
    client: OnceLock<kurier::Client>,
    pub(super) fatal_error: OnceLock<(RDKafkaErrorCode, String)>,
}

impl ConsumerBackend {
    pub(super) fn new(consumer: ManualConsumer) -> Self {
        Self {
            consumer,
            client: OnceLock::new(),
            fatal_error: OnceLock::new(),
        }
    }
}

impl Backend for ConsumerBackend {
    fn client(&self) -> Result<&kurier::Client, kurier::Error> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let mut config = self.config().clone();
        // The consumer's own connections show the cluster's health.
        config.stay_connected = false;
        config.on_failure = None;
        let client = kurier::Client::start(Arc::new(config), self.consumer.known_brokers())?;
        Ok(self.client.get_or_init(|| client))
    }

    fn config(&self) -> &kurier_cluster::ClientConfig {
        &self.consumer.config().client
    }

    fn fatal_error(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.fatal_error.get().cloned()
    }
}
