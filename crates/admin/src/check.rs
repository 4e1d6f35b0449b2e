//! Trying each stage of reaching a cluster, once, and saying how each went.

use std::sync::Arc;

use kurier_cluster::io::{Probe, probe};
use kurier_cluster::state::{MetadataQuery, MetadataSnapshot, TopicInfo};
use kurier_cluster::{Address, ClientConfig, Error, ErrorKind, Stage};
use kurier_protocol::messages::ProduceRequest;
use kurier_protocol::{ErrorCode, check_topic_name};

use crate::pending::Pending;

/// Bits of a topic's authorized operations.
const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;

/// What a check demands of a topic's ACLs.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum TopicAccess {
    /// The principal must be allowed to write.
    Write,
    /// The principal must be allowed to read or to write.
    ReadOrWrite,
}

/// One thing that was tried.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Step {
    pub stage: Stage,
    /// An address or a topic.
    pub subject: String,
    /// What was found.
    pub result: Result<String, Error>,
    /// False if a failure here leaves the client usable, as that of a second bootstrap server does.
    pub required: bool,
}

impl Step {
    /// An error's own stage takes the place of `stage`.
    fn new(stage: Stage, subject: impl ToString, result: Result<String, Error>) -> Self {
        Self {
            stage: result
                .as_ref()
                .err()
                .and_then(Error::stage)
                .unwrap_or(stage),
            subject: subject.to_string(),
            result,
            required: true,
        }
    }
}

pub(crate) async fn run(
    config: Arc<ClientConfig>,
    topic: Option<(String, TopicAccess)>,
    ask: impl Fn(MetadataQuery) -> Pending<MetadataSnapshot>,
) -> Vec<Step> {
    let mut steps = Vec::new();
    let Some(reached) = probe_all(&config, &config.bootstrap, &mut steps).await else {
        return steps;
    };
    for step in &mut steps {
        step.required = false;
    }

    let metadata = match ask(MetadataQuery::brokers()).await {
        Ok(metadata) => metadata,
        Err(error) => {
            steps.push(Step::new(Stage::Metadata, reached, Err(error)));
            return steps;
        }
    };
    let listed = format!("brokers listed: {}", metadata.brokers.len());
    steps.push(Step::new(Stage::Metadata, &metadata.origin, Ok(listed)));
    let brokers: Vec<_> = metadata
        .brokers
        .into_iter()
        .map(|broker| broker.address)
        .collect();
    probe_all(&config, &brokers, &mut steps).await;

    if let Some((name, access)) = topic {
        let subject = format!("topic {name:?}");
        if let Err(why) = check_topic_name(&name) {
            let error = Error::new(ErrorKind::InvalidTopic, why);
            steps.push(Step::new(Stage::Metadata, subject, Err(error)));
            return steps;
        }
        let query = MetadataQuery {
            authorized_operations: true,
            ..MetadataQuery::topics([&*name])
        };
        let found = ask(query).await.and_then(|metadata| {
            let topic = metadata.described_topic(&name);
            check_topic(topic.map_err(|code| refused(&name, access, code))?, access)
        });
        steps.push(Step::new(Stage::Metadata, subject, found));
    }
    steps
}

/// Returns the first address that passed. All are tried at once, so that silent addresses cost one
/// timeout between them.
async fn probe_all(
    config: &Arc<ClientConfig>,
    addresses: &[Address],
    steps: &mut Vec<Step>,
) -> Option<Address> {
    let start = |address: &Address| tokio::spawn(probe(config.clone(), address.clone()));
    let probes: Vec<_> = addresses.iter().map(start).collect();
    let mut reached = None;
    for (address, probing) in addresses.iter().zip(probes) {
        // Probing runs the user's resolver.
        let Probe { mut passed, result } = probing.await.unwrap_or_else(|_| Probe {
            passed: Vec::new(),
            result: Err(address.unreachable(Stage::Dns, "connecting panicked")),
        });
        let failure = match result.map(|versions| versions.highest::<ProduceRequest>()) {
            Ok(Ok(_)) => None,
            Ok(Err(too_old)) => {
                passed.retain(|stage| !matches!(stage, Stage::ApiVersions | Stage::Sasl));
                Some(address.blame(too_old.into()).at(Stage::ApiVersions))
            }
            Err(error) => Some(error),
        };
        for stage in passed {
            steps.push(Step::new(stage, address, Ok(String::new())));
        }
        match failure {
            Some(error) => steps.push(Step::new(Stage::Tcp, address, Err(error))),
            None => reached = reached.or(Some(address)),
        }
    }
    reached.cloned()
}

fn check_topic(topic: &TopicInfo, access: TopicAccess) -> Result<String, Error> {
    // A broker that does not say is taken to allow both.
    let allowed = topic.authorized_operations.unwrap_or(READ | WRITE);
    let limit = match (allowed & READ != 0, allowed & WRITE != 0) {
        (true, true) => "",
        (false, true) => "; this principal may write to it, and not read it",
        (true, false) if access == TopicAccess::ReadOrWrite => {
            "; this principal may read it, and not write to it"
        }
        _ => {
            return Err(refused(
                &topic.name,
                access,
                ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            ));
        }
    };
    if let Some(leaderless) = topic.partitions.iter().find(|each| each.leader.is_none()) {
        let advice = format!(
            "partition {} has no leader, so check that its replicas are running",
            leaderless.partition
        );
        return Err(refused(&topic.name, access, ErrorCode::LEADER_NOT_AVAILABLE).advising(advice));
    }
    Ok(format!(
        "partitions with a leader: {}{limit}",
        topic.partitions.len()
    ))
}

fn refused(topic: &str, access: TopicAccess, code: ErrorCode) -> Error {
    let verb = match access {
        TopicAccess::Write => "write to",
        TopicAccess::ReadOrWrite => "read or write",
    };
    Error::rejected(format_args!("cannot {verb} topic {topic:?}"), code, None).at(Stage::Metadata)
}
