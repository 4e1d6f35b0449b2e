//! Settings, under librdkafka's keys and with its defaults.

mod consuming;
mod native;
mod property;
mod resolve;
mod table;

use kurier_cluster::config::Providers;
use std::collections::BTreeMap;
use std::fmt;

pub use native::NativeClientConfig;

use crate::context::ClientContext;
use crate::error::{KafkaError, KafkaResult};
pub use crate::logging::RDKafkaLogLevel;

const HIDDEN: &str = "[sanitized for safety]";

/// Programs copy settings through `config_map`, so it masks no more than rdkafka's does.
const MASKED_IN_MAP: [&str; 5] = [
    "sasl.oauthbearer.client.secret",
    "sasl.password",
    "ssl.key.password",
    "ssl.keystore.password",
    "ssl.truststore.password",
];

/// Whether a key's value may be a secret. This errs on the safe side, and so covers mistyped keys.
fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let signs = [
        "pas",
        "pwd",
        "secret",
        "key.pem",
        "keystore.key",
        "jaas",
        "oauthbearer.config",
        "user.info",
    ];
    signs.iter().any(|sign| key.contains(sign))
}

/// Keys and values for a client. They are checked when it is created.
#[derive(Clone)]
pub struct ClientConfig {
    settings: BTreeMap<String, String>,
    /// The least grave level that reaches [`ClientContext::log`].
    pub log_level: RDKafkaLogLevel,
}

impl ClientConfig {
    /// No settings, and the level of the program's logger.
    pub fn new() -> Self {
        Self {
            settings: BTreeMap::new(),
            log_level: crate::logging::level_in_use(),
        }
    }

    /// Sets a key.
    pub fn set<K: Into<String>, V: Into<String>>(&mut self, key: K, value: V) -> &mut Self {
        self.settings.insert(key.into(), value.into());
        self
    }

    /// What a key has been set to.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    /// Unsets a key.
    pub fn remove(&mut self, key: &str) -> &mut Self {
        self.settings.remove(key);
        self
    }

    /// Every setting, with passwords masked.
    pub fn config_map(&self) -> BTreeMap<&str, &str> {
        self.masking(|key| MASKED_IN_MAP.contains(&key))
    }

    /// Sets [`ClientConfig::log_level`].
    pub fn set_log_level(&mut self, log_level: RDKafkaLogLevel) -> &mut Self {
        self.log_level = log_level;
        self
    }

    /// Checks each key and value by itself.
    pub fn create_native_config(&self) -> KafkaResult<NativeClientConfig> {
        let mut native = NativeClientConfig::default();
        let mut providers = Providers::default();
        let settings = self.settings.iter();
        let (of_providers, others): (Vec<_>, Vec<_>) =
            settings.partition(|(key, _)| Providers::is_key(key));
        for (key, value) in of_providers {
            providers
                .set(key, value)
                .map_err(KafkaError::ClientCreation)?;
        }
        for (key, value) in others {
            let failed = |why| KafkaError::ClientCreation(format!("{key}: {why}"));
            match providers.replace(value).map_err(failed)? {
                // The usual error repeats the value, which may now be a secret.
                Some(provided) => native.set(key, provided.trim()).map_err(|_| {
                    failed("the key, or the value that its provider gave, is not valid".to_owned())
                })?,
                None => native.set(key, value)?,
            }
        }
        Ok(native)
    }

    /// Creates a producer, a consumer or an admin client. It does not wait for the network.
    pub fn create<T: FromClientConfig>(&self) -> KafkaResult<T> {
        T::from_config(self)
    }

    /// The same, with callbacks of your own.
    pub fn create_with_context<C, T>(&self, context: C) -> KafkaResult<T>
    where
        C: ClientContext,
        T: FromClientConfigAndContext<C>,
    {
        T::from_config_and_context(self, context)
    }

    fn masking(&self, is_masked: impl Fn(&str) -> bool) -> BTreeMap<&str, &str> {
        let pairs = self.settings.iter();
        pairs
            .map(|(key, value)| (&**key, if is_masked(key) { HIDDEN } else { &**value }))
            .collect()
    }
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl Extend<(String, String)> for ClientConfig {
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, settings: I) {
        self.settings.extend(settings);
    }
}

impl FromIterator<(String, String)> for ClientConfig {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(settings: I) -> Self {
        Self {
            settings: settings.into_iter().collect(),
            ..Self::new()
        }
    }
}

impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = self.masking(|_| false);
        shown.retain(|key, _| !is_secret(key));
        f.debug_struct("ClientConfig")
            .field("log_level", &self.log_level)
            .field("conf_map", &shown)
            .finish()
    }
}

/// What [`ClientConfig::create`] can make.
pub trait FromClientConfig: Sized {
    /// Creates the client.
    fn from_config(config: &ClientConfig) -> KafkaResult<Self>;
}

/// What [`ClientConfig::create_with_context`] can make.
pub trait FromClientConfigAndContext<C: ClientContext>: Sized {
    /// Creates the client.
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self>;
}
