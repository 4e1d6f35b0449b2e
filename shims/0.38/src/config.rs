//! Up to rdkafka 0.38, [`ClientConfig::config_map`] lends a `HashMap`. The 0.37 shim has this file too.

use std::collections::HashMap;
use std::fmt;
use std::ops::{Deref, DerefMut};

use kurier_rdkafka::config as newer;
pub use newer::{NativeClientConfig, RDKafkaLogLevel};

use crate::client::ClientContext;
use crate::error::KafkaResult;

/// A client's settings. Its other methods are those of [`newer::ClientConfig`].
#[derive(Clone, Default)]
pub struct ClientConfig {
    config: newer::ClientConfig,
    /// The same settings, in the type that is lent.
    map: HashMap<String, String>,
}

impl ClientConfig {
    /// Settings that are all at their defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The settings that have been given.
    pub fn config_map(&self) -> &HashMap<String, String> {
        &self.map
    }

    /// Gives a key a value.
    pub fn set<K: Into<String>, V: Into<String>>(&mut self, key: K, value: V) -> &mut Self {
        let (key, value) = (key.into(), value.into());
        self.config.set(&key, &value);
        self.map.insert(key, value);
        self
    }

    /// Returns a key to its default.
    pub fn remove<'a>(&'a mut self, key: &str) -> &'a mut Self {
        self.config.remove(key);
        self.map.remove(key);
        self
    }

    /// Sets the least severe level that reaches the `log` callback.
    pub fn set_log_level(&mut self, log_level: RDKafkaLogLevel) -> &mut Self {
        self.config.set_log_level(log_level);
        self
    }

    /// Makes a client with the default callbacks.
    pub fn create<T: FromClientConfig>(&self) -> KafkaResult<T> {
        T::from_config(self)
    }

    /// Makes a client with callbacks of your own.
    pub fn create_with_context<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
    ) -> KafkaResult<T> {
        T::from_config_and_context(self, context)
    }
}

impl Deref for ClientConfig {
    type Target = newer::ClientConfig;

    fn deref(&self) -> &Self::Target {
        &self.config
    }
}

/// This is for the `log_level` field.
impl DerefMut for ClientConfig {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.config
    }
}

/// It leaves secrets out, which the map would not.
impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config.fmt(f)
    }
}

impl Extend<(String, String)> for ClientConfig {
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, settings: I) {
        for (key, value) in settings {
            self.set(key, value);
        }
    }
}

impl FromIterator<(String, String)> for ClientConfig {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(settings: I) -> Self {
        let mut config = Self::new();
        config.extend(settings);
        config
    }
}

/// What [`ClientConfig::create`] can make.
pub trait FromClientConfig: Sized {
    /// Makes it.
    fn from_config(config: &ClientConfig) -> KafkaResult<Self>;
}

impl<T: newer::FromClientConfig> FromClientConfig for T {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.config.create()
    }
}

/// What [`ClientConfig::create_with_context`] can make.
pub trait FromClientConfigAndContext<C: ClientContext>: Sized {
    /// Makes it.
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self>;
}

impl<C: ClientContext, T: newer::FromClientConfigAndContext<C>> FromClientConfigAndContext<C>
    for T
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        config.config.create_with_context(context)
    }
}
