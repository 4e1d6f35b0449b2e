//! Reading and replacing the configs of topics, brokers and groups.

use std::fmt;

use kurier_cluster::machine::Peer;
use kurier_cluster::state::MetadataQuery;
use kurier_cluster::{BrokerId, Error, ErrorKind, Stage};
use kurier_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kurier_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kurier_protocol::messages::{AlterConfigsRequest, DescribeConfigsRequest};
use kurier_protocol::{Api, ErrorCode, StrBytes};

use crate::core::Requester;

/// Something that has a config.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names are the protocol's")]
pub enum ConfigResource {
    Topic(String),
    Broker(i32),
    Group(String),
}

/// One key of a config.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names are the protocol's")]
pub struct ConfigEntry {
    pub name: String,
    /// A broker gives none for a sensitive key.
    pub value: Option<String>,
    /// Where the value comes from, as the protocol numbers it.
    pub source: i8,
    pub is_read_only: bool,
    pub is_sensitive: bool,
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

    /// Only a broker itself knows its config. Both requests can be repeated without harm.
    async fn ask<A: Api<Response: Send> + Clone + Send + 'static>(
        &self,
        mut requester: Requester,
        request: A,
    ) -> Result<A::Response, Error> {
        let peer = match self {
            Self::Broker(id) => Peer::Broker(BrokerId(*id)),
            Self::Topic(_) | Self::Group(_) => Peer::AnyBroker,
        };
        loop {
            requester.metadata(&MetadataQuery::brokers()).await?;
            let request = request.clone();
            match requester.ask(peer, |_| request).await {
                Err(error) if Requester::may_pass(&error) => requester.back_off(error).await?,
                result => return result,
            }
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
    requester: Requester,
    resource: ConfigResource,
) -> Result<Vec<ConfigEntry>, Error> {
    let entry = DescribeConfigsResource::default()
        .with_resource_type(resource.wire_type())
        .with_resource_name(resource.wire_name())
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![entry]);
    let result = resource
        .ask(requester, request)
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
        source: each.config_source,
        is_read_only: each.read_only,
        is_sensitive: each.is_sensitive,
    });
    Ok(entries.collect())
}

/// Every key that is not given goes back to its default.
pub(crate) async fn replace(
    requester: Requester,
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
    let result = resource
        .ask(requester, request)
        .await?
        .responses
        .pop()
        .ok_or_else(omitted)?;
    resource.check("change", result.error_code, result.error_message.as_deref())
}

fn omitted() -> Error {
    Error::new(ErrorKind::Protocol, "the response omits the resource").at(Stage::Admin)
}
