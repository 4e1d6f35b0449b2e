use std::collections::BTreeMap;

use super::property::Property;
use super::{HIDDEN, is_secret};
use crate::error::{KafkaError, KafkaResult, refuse_nul};
use crate::types::RDKafkaConfRes::{RD_KAFKA_CONF_INVALID, RD_KAFKA_CONF_UNKNOWN};

/// Settings that have each been checked, and the defaults of the rest.
#[derive(Default)]
pub struct NativeClientConfig {
    /// By each key's first name.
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
        Ok(self
            .given
            .get(property.name())
            .map_or(property.default, String::as_str)
            .to_owned())
    }

    pub(super) fn set(&mut self, key: &str, value: &str) -> KafkaResult<()> {
        refuse_nul(key).and(refuse_nul(value))?;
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
        self.given
            .extend(plain.map(|plain| (property.name(), plain)));
        Ok(())
    }

    /// For a key of the table whose values all parse as `T`.
    pub(crate) fn value<T: std::str::FromStr + Default>(&self, key: &str) -> T {
        self.get(key)
            .ok()
            .and_then(|text| text.parse().ok())
            .unwrap_or_default()
    }

    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        self.given.get(name).map(String::as_str)
    }
}
