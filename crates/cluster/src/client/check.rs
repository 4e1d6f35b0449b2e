//! Trying each stage of reaching a cluster, once, and saying how each went.

use std::sync::Arc;

use kurier_protocol::messages::{MetadataRequest, ProduceRequest};
use kurier_protocol::{ErrorCode, check_topic_name};

use super::{BrokerDescription, TopicDescription};
use crate::config::ClientConfig;
use crate::io::{Session, dial};
use crate::state::metadata_request;
use crate::types::{Address, Error, ErrorKind, Stage};

/// The first Metadata version that can say what a principal may do with a topic.
const OPERATIONS_SINCE: i16 = 8;
const WRITE: i32 = 1 << 4;
const OPERATIONS_UNKNOWN: i32 = i32::MIN;

/// One thing that was tried.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Step {
    pub stage: Stage,
    /// An address or a topic.
    pub subject: String,
    /// What was found.
    pub result: Result<String, Error>,
    /// False for a bootstrap server that another can stand in for.
    pub required: bool,
}

impl Step {
    fn new(stage: Stage, subject: impl ToString, result: Result<String, Error>) -> Self {
        let stage = result
            .as_ref()
            .err()
            .and_then(Error::stage)
            .unwrap_or(stage);
        Self {
            stage,
            subject: subject.to_string(),
            result,
            required: true,
        }
    }
}

pub(super) async fn run(config: Arc<ClientConfig>, topic: Option<String>) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut sessions = dial_all(&config, config.bootstrap.clone(), &mut steps).await;
    let Some(session) = sessions.first_mut() else {
        return steps;
    };
    steps.iter_mut().for_each(|step| step.required = false);

    let brokers = session
        .metadata(&[])
        .await
        .map(|metadata| BrokerDescription::list(&metadata));
    let found = brokers.clone().and_then(|brokers| match brokers.len() {
        0 => Err(Error::new(
            ErrorKind::Protocol,
            "its metadata lists no usable broker",
        )),
        count => Ok(format!("brokers listed: {count}")),
    });
    steps.push(Step::new(Stage::Metadata, &session.address, found));
    let Ok(brokers) = brokers else { return steps };
    dial_all(
        &config,
        brokers.into_iter().map(|broker| broker.address).collect(),
        &mut steps,
    )
    .await;
    if let Some(name) = topic {
        let found = try_topic(session, &name).await;
        steps.push(Step::new(
            Stage::Metadata,
            format_args!("topic {name:?}"),
            found,
        ));
    }
    steps
}

/// All at once, so that silent addresses cost one timeout between them.
async fn dial_all(
    config: &Arc<ClientConfig>,
    addresses: Vec<Address>,
    steps: &mut Vec<Step>,
) -> Vec<Session> {
    let start = |address: &Address| {
        tokio::spawn(dial(
            config.clone(),
            address.clone(),
            config.setup_timeout.base,
        ))
    };
    let (dials, mut sessions) = (addresses.iter().map(start).collect::<Vec<_>>(), Vec::new());
    for (address, dialing) in addresses.iter().zip(dials) {
        let panicked = |_| Err(address.unreachable(Stage::Dns, "connecting panicked"));
        let dialed = dialing.await.unwrap_or_else(panicked).and_then(|session| {
            let blame = |error| address.blame(Error::from(error)).at(Stage::ApiVersions);
            session
                .versions
                .highest::<ProduceRequest>()
                .map_err(blame)
                .map(|_| session)
        });
        let failure = dialed.as_ref().err();
        let passed = config
            .stages()
            .take_while(|&s| failure.is_none_or(|e| e.stage() != Some(s)));
        steps.extend(passed.map(|stage| Step::new(stage, address, Ok(String::new()))));
        steps.extend(failure.map(|error| Step::new(Stage::Tcp, address, Err(error.clone()))));
        sessions.extend(dialed);
    }
    sessions
}

async fn try_topic(session: &mut Session, name: &str) -> Result<String, Error> {
    check_topic_name(name).map_err(|why| Error::new(ErrorKind::InvalidTopic, why))?;
    let version = session.versions.highest::<MetadataRequest>()?;
    let request = metadata_request([name], false, version)
        .with_include_topic_authorized_operations(version >= OPERATIONS_SINCE);
    let response = session.call(&request).await?;
    let refused = |code| {
        Error::rejected(format_args!("cannot write to topic {name:?}"), code, None)
            .at(Stage::Metadata)
    };
    let topic = response
        .topics
        .first()
        .ok_or_else(|| refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))?;
    let operations = topic.topic_authorized_operations;
    if topic.error_code != 0 {
        return Err(refused(ErrorCode::new(topic.error_code)));
    } else if operations != OPERATIONS_UNKNOWN && operations & WRITE == 0 {
        return Err(refused(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    }
    let topic = TopicDescription::new(name, topic);
    match topic
        .partitions()
        .iter()
        .find(|partition| partition.leader().is_none())
    {
        Some(partition) => Err(
            refused(ErrorCode::LEADER_NOT_AVAILABLE).advising(format_args!(
                "partition {} has no leader, so check that its replicas are running",
                partition.partition()
            )),
        ),
        None => Ok(format!(
            "partitions with a leader: {}",
            topic.partitions().len()
        )),
    }
}
