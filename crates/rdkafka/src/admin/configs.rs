//! Reading and replacing configs.

use std::collections::HashMap;

use kurier::Pending;

use super::{AdminClient, AdminOptions, item_result};
use crate::context::ClientContext;
use crate::error::{KafkaResult, RDKafkaErrorCode as Code, refuse_nul};

/// One resource's config, or why the broker refused to give it.
pub type ConfigResourceResult = Result<ConfigResource, Code>;

/// A resource, with the error if its change was refused.
pub type AlterConfigsResult = Result<OwnedResourceSpecifier, (OwnedResourceSpecifier, Code)>;

impl<C: ClientContext> AdminClient<C> {
    /// Gives every key of each resource's config.
    pub fn describe_configs<'a, I>(
        &self,
        configs: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<ConfigResourceResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a ResourceSpecifier<'a>>,
    {
        let start = |resource: &ResourceSpecifier<'_>| {
            let call = self
                .native_client(opts)?
                .describe_config(resource.to_native()?);
            Ok((resource.to_owned_specifier(), call))
        };
        let started: KafkaResult<Vec<_>> = configs.into_iter().map(start).collect();
        async move {
            let mut results = Vec::new();
            for (specifier, call) in started? {
                results.push(item_result(call.await)?.map(|entries| ConfigResource {
                    specifier,
                    entries: entries.into_iter().map(ConfigEntry::new).collect(),
                }));
            }
            Ok(results)
        }
    }

    /// Replaces each resource's whole config. A key that is not given goes back to its default.
    pub fn alter_configs<'a, I>(
        &self,
        configs: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<AlterConfigsResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a AlterConfig<'a>>,
    {
        let started = self.start_altering(configs.into_iter().collect(), opts);
        async move {
            let mut results = Vec::new();
            for (specifier, call) in started? {
                results.push(match item_result(call.await)? {
                    Ok(()) => Ok(specifier),
                    Err(code) => Err((specifier, code)),
                });
            }
            Ok(results)
        }
    }

    /// Nothing is sent unless every argument is good.
    fn start_altering(
        &self,
        configs: Vec<&AlterConfig<'_>>,
        opts: &AdminOptions,
    ) -> KafkaResult<Vec<(OwnedResourceSpecifier, Pending<()>)>> {
        let resources = configs.iter().map(|config| config.specifier.to_native());
        let resources = resources.collect::<KafkaResult<Vec<_>>>()?;
        let client = self.native_client(opts)?;
        let mut calls = Vec::new();
        for (config, resource) in configs.into_iter().zip(resources) {
            let entries = config
                .entries
                .iter()
                .map(|(&key, &value)| (key.to_owned(), value.to_owned()));
            let call = client.replace_config(resource, entries.collect(), opts.validate_only);
            calls.push((config.specifier.to_owned_specifier(), call));
        }
        Ok(calls)
    }
}

/// Something that has a config.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ResourceSpecifier<'a> {
    /// The topic with this name.
    Topic(&'a str),
    /// The group with this id.
    Group(&'a str),
    /// The broker with this id.
    Broker(i32),
}

impl ResourceSpecifier<'_> {
    fn to_native(self) -> KafkaResult<kurier_admin::ConfigResource> {
        use kurier_admin::ConfigResource as Native;
        match self {
            Self::Topic(name) => refuse_nul(name).map(|()| Native::Topic(name.to_owned())),
            Self::Group(id) => refuse_nul(id).map(|()| Native::Group(id.to_owned())),
            Self::Broker(id) => Ok(Native::Broker(id)),
        }
    }

    fn to_owned_specifier(self) -> OwnedResourceSpecifier {
        match self {
            Self::Topic(name) => OwnedResourceSpecifier::Topic(name.to_owned()),
            Self::Group(id) => OwnedResourceSpecifier::Group(id.to_owned()),
            Self::Broker(id) => OwnedResourceSpecifier::Broker(id),
        }
    }
}

/// A [`ResourceSpecifier`] that owns its name.
#[derive(Debug, Eq, PartialEq)]
pub enum OwnedResourceSpecifier {
    /// The topic with this name.
    Topic(String),
    /// The group with this id.
    Group(String),
    /// The broker with this id.
    Broker(i32),
}

/// Where a key's value comes from.
#[derive(Debug, Eq, PartialEq)]
pub enum ConfigSource {
    /// The broker does not say, or names a source that has no variant here.
    Unknown,
    /// It was set for the topic.
    DynamicTopic,
    /// It was set for the broker while that ran.
    DynamicBroker,
    /// It was set for all brokers while they ran.
    DynamicDefaultBroker,
    /// It is in the broker's file.
    StaticBroker,
    /// Nobody has set it.
    Default,
}

/// One key of a config.
#[derive(Debug, Eq, PartialEq)]
pub struct ConfigEntry {
    /// The key.
    pub name: String,
    /// Its value. A broker gives none for a sensitive key.
    pub value: Option<String>,
    /// Where that comes from.
    pub source: ConfigSource,
    /// Whether it cannot be changed while the broker runs.
    pub is_read_only: bool,
    /// Whether nobody has set it.
    pub is_default: bool,
    /// Whether it is a secret.
    pub is_sensitive: bool,
}

impl ConfigEntry {
    fn new(entry: kurier_admin::ConfigEntry) -> Self {
        use kurier_admin::ConfigSource as Native;
        let source = match entry.source {
            Native::Topic => ConfigSource::DynamicTopic,
            Native::Broker => ConfigSource::DynamicBroker,
            Native::Cluster => ConfigSource::DynamicDefaultBroker,
            Native::BrokerFile => ConfigSource::StaticBroker,
            Native::Default => ConfigSource::Default,
            _ => ConfigSource::Unknown,
        };
        Self {
            name: entry.name,
            value: entry.value,
            is_default: source == ConfigSource::Default,
            source,
            is_read_only: entry.is_read_only,
            is_sensitive: entry.is_sensitive,
        }
    }
}

/// One resource's config.
#[derive(Debug)]
pub struct ConfigResource {
    /// The resource.
    pub specifier: OwnedResourceSpecifier,
    /// Its keys.
    pub entries: Vec<ConfigEntry>,
}

impl ConfigResource {
    /// Its keys, by name.
    pub fn entry_map(&self) -> HashMap<&str, &ConfigEntry> {
        HashMap::from_iter(
            self.entries
                .iter()
                .map(|entry| (entry.name.as_str(), entry)),
        )
    }

    /// One key.
    pub fn get(&self, name: &str) -> Option<&ConfigEntry> {
        self.entries.iter().find(|entry| entry.name == name)
    }
}

/// The config that a resource is to have.
pub struct AlterConfig<'a> {
    /// The resource.
    pub specifier: ResourceSpecifier<'a>,
    /// The keys and their values.
    pub entries: HashMap<&'a str, &'a str>,
}

impl<'a> AlterConfig<'a> {
    /// A config with no key set.
    pub fn new(specifier: ResourceSpecifier<'_>) -> AlterConfig<'_> {
        let entries = HashMap::new();
        AlterConfig { specifier, entries }
    }

    /// Sets a key.
    pub fn set(mut self, key: &'a str, value: &'a str) -> Self {
        self.entries.insert(key, value);
        self
    }
}
