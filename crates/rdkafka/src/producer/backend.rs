//! kurier's producer, as the backend of a [`Client`](crate::client::Client).

use std::sync::OnceLock;

use crate::client::Backend;
use crate::error::RDKafkaErrorCode;
use crate::translate;

pub(super) struct ProducerBackend {
    pub(super) producer: kurier::Producer,
    /// The first query starts this client, from the brokers that the producer knows by then.
    client: OnceLock<kurier::Client>,
}

impl ProducerBackend {
    pub(super) fn new(producer: kurier::Producer) -> Self {
        Self {
            producer,
            client: OnceLock::new(),
        }
    }

    /// Whether the settings allow of a fatal error.
    pub(super) fn can_fail_fatally(&self) -> bool {
        let config = self.producer.config();
        config.transactional_id.is_some() || config.stop_on_failure
    }
}

impl Backend for ProducerBackend {
    fn client(&self) -> Result<&kurier::Client, kurier::Error> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = self.producer.client()?;
        Ok(self.client.get_or_init(|| client))
    }

    fn config(&self) -> &kurier_cluster::ClientConfig {
        &self.producer.config().client
    }

    fn fatal_error(&self) -> Option<(RDKafkaErrorCode, String)> {
        if let Some(error) = self.producer.fatal_error() {
            return Some((translate::transaction_code(&error), error.to_string()));
        }
        if !self.producer.config().stop_on_failure {
            return None;
        }
        let cause = self.producer.first_failure()?;
        Some((RDKafkaErrorCode::GaplessGuarantee, cause.to_string()))
    }
}
