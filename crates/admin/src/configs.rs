//! Reading and changing the configs of topics, brokers and groups.

use std::fmt;

use kurier_cluster::machine::Peer;
use kurier_cluster::{BrokerId, Error, ErrorKind, Stage};
use kurier_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kurier_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kurier_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    incremental_alter_configs_request,
};
use kurier_protocol::{ErrorCode, StrBytes};

use crate::core::Requester;

/// Something that has a config.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ConfigResource {
    /// The topic with this name.
    Topic(String),
    /// The broker with this id.
    Broker(i32),
    /// The group with this id. Groups have configs from Kafka 4.0.
    Group(String),
}

/// One key of a config.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// The key.
    pub name: String,
    /// The value in force. A broker gives none for a sensitive key.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: ConfigSource,
    /// Whether it cannot be changed while the broker runs.
    pub is_read_only: bool,
    /// Whether it is a secret.
    pub is_sensitive: bool,
}

/// Where a config's value was set.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ConfigSource {
    /// On the topic.
    Topic,
    /// On the running broker.
    Broker,
    /// For all the running brokers.
    Cluster,
    /// In the broker's file.
    BrokerFile,
    /// Nowhere, so it is Kafka's default.
    Default,
    /// On the group.
    Group,
    /// Somewhere that kurier has no name for.
    Other,
}

impl ConfigSource {
    fn from_wire(number: i8) -> Self {
        match number {
            1 => Self::Topic,
            2 => Self::Broker,
            3 => Self::Cluster,
            4 => Self::BrokerFile,
            5 => Self::Default,
            8 => Self::Group,
            _ => Self::Other,
        }
    }
}

/// A change to one key of a config, which leaves the other keys alone.
#[derive(Clone)]
pub struct ConfigChange(incremental_alter_configs_request::AlterableConfig);

impl ConfigChange {
    /// Gives the key this value.
    pub fn set(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self::new(0, key.into(), Some(value.into()))
    }

    /// Takes the key back to its default.
    pub fn unset(key: impl Into<String>) -> Self {
        Self::new(1, key.into(), None)
    }

    /// Adds items to a key that holds a list.
    pub fn append(key: impl Into<String>, items: impl Into<String>) -> Self {
        Self::new(2, key.into(), Some(items.into()))
    }

    /// Removes items from a key that holds a list.
    pub fn subtract(key: impl Into<String>, items: impl Into<String>) -> Self {
        Self::new(3, key.into(), Some(items.into()))
    }

    fn new(operation: i8, key: String, value: Option<String>) -> Self {
        let change = incremental_alter_configs_request::AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(key.into())
            .with_value(value.map(Into::into));
        Self(change)
    }
}

/// Hides the value, which may be a broker's password.
impl fmt::Debug for ConfigChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigChange")
            .field("key", &self.0.name)
            .finish_non_exhaustive()
    }
}

impl ConfigResource {
    fn wire_type(&self) -> i8 {
        match self {
            Self::Topic(_) => 2,
            Self::Broker(_) => 4,
            Self::Group(_) => 32,
        }
    }

    fn wire_name(&self) -> StrBytes {
        match self {
            Self::Topic(name) | Self::Group(name) => name.clone().into(),
            Self::Broker(id) => id.to_string().into(),
        }
    }

    fn check(&self, verb: &str, code: i16, words: Option<&str>) -> Result<(), Error> {
        match ErrorCode::new(code) {
            ErrorCode::NONE => Ok(()),
            code => Err(Error::rejected(
                format_args!("cannot {verb} the config of {self}"),
                code,
                words,
            )
            .at(Stage::Admin)),
        }
    }

    /// Only a broker itself knows its config.
    fn peer(&self) -> Peer {
        match self {
            Self::Broker(id) => Peer::Broker(BrokerId(*id)),
            Self::Topic(_) | Self::Group(_) => Peer::AnyBroker,
        }
    }
}

impl fmt::Display for ConfigResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::Group(name) => write!(f, "group {name:?}"),
        }
    }
}

pub(crate) async fn describe(
    mut requester: Requester,
    resource: ConfigResource,
) -> Result<Vec<ConfigEntry>, Error> {
    let entry = DescribeConfigsResource::default()
        .with_resource_type(resource.wire_type())
        .with_resource_name(resource.wire_name())
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![entry]);
    let result = requester
        .ask_until_answered(resource.peer(), request)
        .await?
        .results
        .pop()
        .ok_or_else(omitted)?;
    resource.check(
        "describe",
        result.error_code,
        result.error_message.as_deref(),
    )?;
    let entries = result.configs.into_iter().map(|each| ConfigEntry {
        name: each.name.to_string(),
        value: each.value.as_deref().map(str::to_owned),
        source: ConfigSource::from_wire(each.config_source),
        is_read_only: each.read_only,
        is_sensitive: each.is_sensitive,
    });
    Ok(entries.collect())
}

/// Every key that is not given goes back to its default.
pub(crate) async fn replace(
    mut requester: Requester,
    resource: ConfigResource,
    entries: Vec<(String, String)>,
    dry_run: bool,
) -> Result<(), Error> {
    let configs = entries.into_iter().map(|(key, value)| {
        AlterableConfig::default()
            .with_name(key.into())
            .with_value(Some(value.into()))
    });
    let entry = AlterConfigsResource::default()
        .with_resource_type(resource.wire_type())
        .with_resource_name(resource.wire_name())
        .with_configs(configs.collect());
    let request = AlterConfigsRequest::default()
        .with_resources(vec![entry])
        .with_validate_only(dry_run);
    let result = requester
        .ask_until_answered(resource.peer(), request)
        .await?
        .responses
        .pop()
        .ok_or_else(omitted)?;
    resource.check("change", result.error_code, result.error_message.as_deref())
}

/// It never falls back to AlterConfigs, which would reset every key that is not named.
pub(crate) async fn alter(
    mut requester: Requester,
    resource: ConfigResource,
    changes: Vec<ConfigChange>,
) -> Result<(), Error> {
    let entry = incremental_alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(resource.wire_type())
        .with_resource_name(resource.wire_name())
        .with_configs(changes.into_iter().map(|change| change.0).collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![entry]);
    // Kafka adds an item to a list only once, so each change can be repeated.
    let mut response = requester
        .ask_until_answered(resource.peer(), request)
        .await?;
    let result = response.responses.pop().ok_or_else(omitted)?;
    resource.check("change", result.error_code, result.error_message.as_deref())
}

fn omitted() -> Error {
    Error::new(ErrorKind::Protocol, "the response omits the resource").at(Stage::Admin)
}
