//! The rules between the producer's settings.

use std::time::Duration;

use kurier_cluster::config::Dialect;
use kurier_cluster::{ClientConfig, Error, ErrorKind};
use kurier_protocol::check_topic_name;

use super::{Acks, Config, IDEMPOTENT_WINDOW};

/// This leaves room for a request's envelope under a frame's 32-bit length.
const MAX_REQUEST_SIZE: usize = 1 << 30;
const MIN_BUFFER_MEMORY: usize = 1024;
/// Event Hubs closes a connection on a request of over 1,046,528 bytes, which is under Kafka's default.
/// This leaves room for the request's own fields.
const EVENT_HUBS_REQUEST_SIZE: usize = 1_000_000;

impl Config {
    /// Checks the settings against each other, and settles those that depend on others.
    pub(crate) fn resolve(mut self) -> Result<Self, Error> {
        self.apply_producer_rules()
            .map_err(|why| Error::new(ErrorKind::Config, why))?;
        self.client = self.resolve_client()?;
        Ok(self)
    }

    /// The shared settings, checked by the shared rules alone.
    pub(crate) fn resolve_client(&self) -> Result<ClientConfig, Error> {
        let mut client = self.client.clone();
        if !self.waits_for_cluster {
            client.require_bootstrap()?;
        }
        client.resolve()?;
        Ok(client)
    }

    fn apply_producer_rules(&mut self) -> Result<(), String> {
        self.settle_key_hash()?;
        self.settle_idempotence()?;
        self.check_max_in_flight()?;
        self.settle_delivery_timeout()?;
        self.settle_sizes()?;
        self.check_transactional_id()?;
        self.check_pinned_partitions()?;
        if !self.compression.is_available() {
            let codec = self.compression;
            return Err(format!(
                "compression.type={codec} needs kurier's `{codec}` Cargo feature"
            ));
        }
        Ok(())
    }

    /// What idempotence needs that the other settings do not give.
    fn missing_for_idempotence(&self) -> Option<&'static str> {
        if self.acks != Acks::All {
            Some("acks=all")
        } else if self.retries == 0 {
            Some("retries above 0")
        } else {
            None
        }
    }

    /// The setting that cannot work without idempotence, if one is set.
    fn needs_idempotence(&self) -> Option<&'static str> {
        if self.transactional_id.is_some() {
            Some("transactional.id")
        } else if self.stop_on_failure {
            Some("stop.on.failure=true")
        } else if self.idempotence == Some(true) {
            Some("enable.idempotence=true")
        } else {
            None
        }
    }

    fn settle_idempotence(&mut self) -> Result<(), String> {
        // librdkafka's files can allow more requests in flight, because idempotence is off there
        // unless it is asked for.
        let is_unasked = self.idempotence.is_none() && self.transactional_id.is_none();
        if is_unasked && self.client.given.dialect == Dialect::Librdkafka {
            self.max_in_flight = self.max_in_flight.min(IDEMPOTENT_WINDOW);
        }

        let missing = self.missing_for_idempotence();
        if let Some(key) = self.needs_idempotence() {
            if let Some(missing) = missing {
                return Err(format!("{key} needs {missing}"));
            }
            if self.idempotence == Some(false) {
                return Err(format!("{key} needs idempotence"));
            }
            self.idempotence = Some(true);
        } else if let Some(missing) = missing
            && self.idempotence.is_none()
        {
            tracing::info!("idempotence is off: it needs {missing}");
            self.idempotence = Some(false);
        }
        Ok(())
    }

    fn check_max_in_flight(&self) -> Result<(), String> {
        if self.idempotence != Some(false) && self.max_in_flight > IDEMPOTENT_WINDOW {
            return Err(format!(
                "max.in.flight.requests.per.connection is {}, and idempotence allows at most \
                 {IDEMPOTENT_WINDOW}; lower it, or set enable.idempotence=false",
                self.max_in_flight
            ));
        }
        Ok(())
    }

    fn settle_delivery_timeout(&mut self) -> Result<(), String> {
        if !self.delivery_timeout_is_set {
            self.delivery_timeout = if self.transactional_id.is_some() {
                self.delivery_timeout.min(self.transaction_timeout)
            } else {
                let one_attempt = self.linger.saturating_add(self.client.request_timeout);
                self.delivery_timeout.max(one_attempt)
            };
        }
        if self.delivery_timeout <= self.linger && self.delivery_timeout != Duration::MAX {
            return Err(format!(
                "delivery.timeout.ms ({:?}) must be longer than linger.ms ({:?})",
                self.delivery_timeout, self.linger
            ));
        }
        Ok(())
    }

    fn settle_sizes(&mut self) -> Result<(), String> {
        if !(1..=MAX_REQUEST_SIZE).contains(&self.max_request_size) {
            return Err(format!(
                "max.request.size must be from 1 to {MAX_REQUEST_SIZE}"
            ));
        }
        if self.buffer_memory < MIN_BUFFER_MEMORY {
            return Err(format!(
                "buffer.memory must be at least {MIN_BUFFER_MEMORY} bytes"
            ));
        }
        if self.client.is_event_hubs() && self.max_request_size == Self::default().max_request_size
        {
            self.max_request_size = EVENT_HUBS_REQUEST_SIZE;
        }
        // A batch that grows holds its old memory and its new at once, so it gets half the buffer.
        let largest_batch = self.max_request_size.min(self.buffer_memory / 2);
        self.batch_size = self.batch_size.min(largest_batch);
        Ok(())
    }

    fn check_transactional_id(&self) -> Result<(), String> {
        let Some(id) = &self.transactional_id else {
            return Ok(());
        };
        if id.len() > i16::MAX as usize {
            return Err(format!(
                "transactional.id is longer than {} bytes",
                i16::MAX
            ));
        }
        if self.stop_on_failure {
            let why = "a failed record already ends its transaction; remove stop.on.failure";
            return Err(why.to_owned());
        }
        Ok(())
    }

    fn check_pinned_partitions(&self) -> Result<(), String> {
        const KEY: &str = "partitioner.pinned.partitions";
        for (topic, &count) in &self.pinned_partitions {
            check_topic_name(topic).map_err(|why| format!("{KEY}: {why}"))?;
            if count == 0 {
                return Err(format!("{KEY}: topic {topic:?} needs at least 1 partition"));
            }
        }
        Ok(())
    }
}
