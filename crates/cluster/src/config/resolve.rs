//! The rules that every client's settings must meet.

use std::time::Duration;

use super::ClientConfig;
use crate::types::{Error, ErrorKind};

/// How many of an application's keys the warning about them lists.
const MOST_KEYS_NAMED: usize = 20;

impl ClientConfig {
    /// Makes the settings ready for a client to start with. It warns of ignored keys, checks the
    /// shared rules, reads the TLS files, and starts fetching tokens.
    pub fn resolve(&mut self) -> Result<(), Error> {
        self.warn_of_ignored_keys();
        let refuse = |why: &str| Err(Error::new(ErrorKind::Config, why));
        if self.client_id.len() > i16::MAX as usize {
            return refuse(&format!("client.id is longer than {} bytes", i16::MAX));
        }
        if self.request_timeout < Duration::from_millis(1) {
            return refuse("request.timeout.ms must be at least 1");
        }
        self.security.prepare(self.setup_timeout.base)
    }

    fn warn_of_ignored_keys(&self) {
        for (key, why) in &self.given.ignored {
            tracing::warn!("{key} is ignored. {why}");
        }
        for alias in self.given.providers.forgotten() {
            tracing::warn!(
                "${{{alias}:…}} is left as it stands, since config.providers does not list {alias}"
            );
        }
        let keys = &self.given.application_keys;
        if keys.is_empty() {
            return;
        }
        let mut list = keys[..keys.len().min(MOST_KEYS_NAMED)].join(", ");
        if keys.len() > MOST_KEYS_NAMED {
            list += &format!(" and {} more", keys.len() - MOST_KEYS_NAMED);
        }
        tracing::warn!(
            "these keys of the properties file are not Kafka's, and are ignored: {list}"
        );
    }

    /// Fails if there is no bootstrap server. This is apart from [`ClientConfig::resolve`] because
    /// rdkafka's API lets a client start with none.
    pub fn require_bootstrap(&self) -> Result<(), Error> {
        if self.bootstrap.is_empty() {
            let why = "bootstrap.servers is empty; give at least one host:port";
            return Err(Error::new(ErrorKind::Config, why));
        }
        Ok(())
    }
}
