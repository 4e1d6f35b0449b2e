//! Settings that have been checked against librdkafka's table.

use std::collections::BTreeMap;

use super::property::Property;
use super::{HIDDEN, is_secret};
use crate::error::{KafkaError, KafkaResult, refuse_nul};
use crate::types::RDKafkaConfRes::{RD_KAFKA_CONF_INVALID, RD_KAFKA_CONF_UNKNOWN};

/// Settings that have each been checked, and the defaults of the rest.
#[derive(Default)]
pub struct NativeClientConfig {
    /// The keys that were set, each under its name and not an alias.
    pub(super) given: BTreeMap<&'static str, String>,
}

impl NativeClientConfig {
    /// A key's value, or its default.
    pub fn get(&self, key: &str) -> KafkaResult<String> {
        refuse_nul(key)?;
        let unknown = || {
            let why = "Unknown configuration name".to_owned();
            KafkaError::ClientConfig(RD_KAFKA_CONF_UNKNOWN, why, key.to_owned(), String::new())
        };
        let property = Property::find(key).ok_or_else(unknown)?;
        if let Some(value) = self.given(property.name()) {
            return Ok(value.to_owned());
        }
        if property.name() == "enable.idempotence" && !self.allows_idempotence() {
            return Ok("false".to_owned());
        }
        Ok(property.default.to_owned())
    }

    /// Whether the other settings let a producer be idempotent. A high `max.in.flight` does, since it
    /// is only an upper limit.
    pub(super) fn allows_idempotence(&self) -> bool {
        self.value::<i32>("acks") == -1 && self.value::<u32>("retries") > 0
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> KafkaResult<()> {
        refuse_nul(key)?;
        refuse_nul(value)?;
        let refuse = |how, why| {
            let shown = if is_secret(key) { HIDDEN } else { value };
            KafkaError::ClientConfig(how, why, key.to_owned(), shown.to_owned())
        };
        let unknown = || {
            refuse(
                RD_KAFKA_CONF_UNKNOWN,
                format!("No such configuration property: \"{key}\""),
            )
        };
        let property = Property::find(key).ok_or_else(unknown)?;
        let plain = property
            .read(value)
            .map_err(|why| refuse(RD_KAFKA_CONF_INVALID, why))?;
        if let Some(plain) = plain {
            self.given.insert(property.name(), plain);
        }
        Ok(())
    }

    /// A key's value or its default. The key must be in the table, and its values must parse as `T`.
    pub(crate) fn value<T: std::str::FromStr + Default>(&self, key: &str) -> T {
        self.get(key)
            .ok()
            .and_then(|text| text.parse().ok())
            .unwrap_or_default()
    }

    /// A key's value, if it was set. `name` must not be an alias.
    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        self.given.get(name).map(String::as_str)
    }
}
