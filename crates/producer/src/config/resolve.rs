//! The rules between settings.

use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::{Error, ErrorKind};
use kurier_keys::KeyHash;
use kurier_protocol::check_topic_name;

use super::{Acks, Config, Dialect, IDEMPOTENT_WINDOW};

/// Leaves room, under a frame's 32-bit length, for a request's envelope.
const MAX_REQUEST_SIZE: usize = 1 << 30;
const MIN_BUFFER_MEMORY: usize = 1024;

impl Config {
    /// Checks the settings against each other, and settles those that depend on others.
    pub(crate) fn resolve(mut self) -> Result<Self, Error> {
        for (key, why) in &self.ignored {
            tracing::warn!("{key} is ignored. {why}");
        }
        // A clone of the builder may be for another cluster.
        self.client.learned = Arc::default();
        if self.dialect == Dialect::Librdkafka {
            self.take_librdkafka_defaults()?;
        }
        let obstacle = match (self.acks, self.retries) {
            (Acks::None | Acks::Leader, _) => Some("acks=all"),
            (_, 0) => Some("retries above 0"),
            _ => None,
        };
        let transactional = self.transactional_id.as_ref().map(|_| "transactional.id");
        if let Some(key) = transactional.or(self.stop_on_failure.then_some("stop.on.failure=true"))
        {
            let needed = obstacle.or((self.idempotence == Some(false)).then_some("idempotence"));
            if let Some(needed) = needed {
                return Err(Error::new(
                    ErrorKind::Config,
                    format!("{key} needs {needed}"),
                ));
            }
            self.idempotence = Some(true);
        }
        if let (None, Some(needed)) = (self.idempotence, obstacle) {
            tracing::info!("idempotence is off: it needs {needed}");
            self.idempotence = Some(false);
        }
        if !self.delivery_timeout_is_set {
            let least = self.linger.saturating_add(self.client.request_timeout);
            self.delivery_timeout = match transactional {
                Some(_) => self.delivery_timeout.min(self.transaction_timeout),
                None => self.delivery_timeout.max(least),
            };
        }
        // Half the buffer leaves room for a batch to grow beside its old memory.
        self.batch_size = self
            .batch_size
            .min(self.max_request_size)
            .min(self.buffer_memory / 2);

        let idempotent = self.idempotence != Some(false);
        let problem = if self.client.bootstrap.is_empty() && !self.waits_for_cluster {
            "bootstrap.servers is empty; give at least one host:port".to_owned()
        } else if self.client.client_id.len() > i16::MAX as usize {
            format!("client.id is longer than {} bytes", i16::MAX)
        } else if self
            .transactional_id
            .as_ref()
            .is_some_and(|id| id.len() > i16::MAX as usize)
        {
            format!("transactional.id is longer than {} bytes", i16::MAX)
        } else if transactional.is_some() && self.stop_on_failure {
            "a failed record already ends its transaction; remove stop.on.failure".to_owned()
        } else if self.client.request_timeout < Duration::from_millis(1) {
            "request.timeout.ms must be at least 1".to_owned()
        } else if let (true, Some(needed)) = (idempotent, obstacle) {
            format!("enable.idempotence=true needs {needed}")
        } else if idempotent && self.max_in_flight > IDEMPOTENT_WINDOW {
            format!(
                "max.in.flight.requests.per.connection is {}, and idempotence allows at most \
                 {IDEMPOTENT_WINDOW}; lower it, or set enable.idempotence=false",
                self.max_in_flight
            )
        } else if self.delivery_timeout <= self.linger && self.delivery_timeout != Duration::MAX {
            format!(
                "delivery.timeout.ms ({:?}) must be longer than linger.ms ({:?})",
                self.delivery_timeout, self.linger
            )
        } else if !(1..=MAX_REQUEST_SIZE).contains(&self.max_request_size) {
            format!("max.request.size must be from 1 to {MAX_REQUEST_SIZE}")
        } else if self.buffer_memory < MIN_BUFFER_MEMORY {
            format!("buffer.memory must be at least {MIN_BUFFER_MEMORY} bytes")
        } else if let Some(why) = self.pinned_partitions.iter().find_map(pin_problem) {
            format!("partitioner.pinned.partitions: {why}")
        } else if !self.compression.is_available() {
            format!(
                "compression.type={0} needs kurier's `{0}` Cargo feature",
                self.compression
            )
        } else {
            return self.client.secure().map(|()| self);
        };
        Err(Error::new(ErrorKind::Config, problem))
    }

    fn take_librdkafka_defaults(&mut self) -> Result<(), Error> {
        if !self.key_hash_is_set && self.has_java_file {
            let message = "files of the Java client and of librdkafka are both loaded, and the two put \
                           keys on different partitions; set partitioner.key.hash to murmur2 or crc32";
            return Err(Error::new(ErrorKind::Config, message));
        } else if !self.key_hash_is_set {
            self.key_hash = KeyHash::Crc32;
        }
        // Its files can allow more, as idempotence is off there unless it is asked for.
        if self.idempotence.is_none() && self.transactional_id.is_none() {
            self.max_in_flight = self.max_in_flight.min(IDEMPOTENT_WINDOW);
        }
        Ok(())
    }
}

fn pin_problem((topic, &count): (&String, &u32)) -> Option<String> {
    let none = (count == 0).then(|| format!("topic {topic:?} needs at least 1 partition"));
    check_topic_name(topic).err().or(none)
}
