//! The requests that change topics. They go to the controller, which old clusters insist on.

use std::sync::Arc;
use std::time::Duration;

use kurier_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kurier_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kurier_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataResponse,
};
use kurier_protocol::{Api, ErrorCode, StrBytes, wire_topic_name};
use tokio::time::{Instant, sleep};

use super::TopicDescription;
use crate::config::ClientConfig;
use crate::io::{Session, dial};
use crate::state::MAX_PARTITIONS;
use crate::types::{Address, Error, ErrorKind, Stage, wire_millis};

/// The first version in which the broker can choose the partition and replica counts.
const BROKER_DEFAULTS_SINCE: i16 = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long to wait for a change, already made, to show in metadata.
const PROPAGATION: Duration = Duration::from_secs(10);

/// A topic to create. What is not set is the broker's default.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    pub(super) name: String,
    partitions: Option<u32>,
    replication_factor: Option<u16>,
    configs: Vec<(String, String)>,
    placement: Placement,
}

/// What a change of partitions can ask for besides their number.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// The brokers of each new partition. Empty leaves the choice to the cluster.
    pub replicas: Vec<Vec<i32>>,
    /// Only asks whether the change would succeed.
    pub dry_run: bool,
}

impl Placement {
    fn brokers(&self) -> impl Iterator<Item = Vec<BrokerId>> {
        self.replicas
            .iter()
            .map(|ids| ids.iter().copied().map(BrokerId).collect())
    }
}

impl NewTopic {
    /// A topic with this name.
    pub fn new(name: impl Into<String>) -> Self {
        let (partitions, replication_factor, configs, placement) = Default::default();
        Self {
            name: name.into(),
            partitions,
            replication_factor,
            configs,
            placement,
        }
    }

    #[doc(hidden)]
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Sets the number of partitions.
    pub fn partitions(self, partitions: u32) -> Self {
        Self {
            partitions: Some(partitions),
            ..self
        }
    }

    /// Sets the number of brokers that hold each partition.
    pub fn replication_factor(self, replicas: u16) -> Self {
        Self {
            replication_factor: Some(replicas),
            ..self
        }
    }

    /// Adds a topic setting, such as `cleanup.policy`.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.push((key.into(), value.into()));
        self
    }
}

/// A topic's error code and the broker's words, if the response has an entry for it.
type Verdict = Option<(i16, Option<StrBytes>)>;

/// One call about one topic.
pub(super) struct Admin {
    pub(super) config: Arc<ClientConfig>,
    pub(super) entry: Session,
    pub(super) topic: String,
}

impl Admin {
    pub(super) async fn create(mut self, topic: NewTopic) -> Result<(), Error> {
        let (mut default_partitions, mut default_replicas) = (-1, -1);
        let version = self.entry.versions.highest::<CreateTopicsRequest>()?;
        if version < BROKER_DEFAULTS_SINCE && topic.placement.replicas.is_empty() {
            default_partitions = 1;
            default_replicas = self.metadata().await?.brokers.len().min(3) as i16;
        }
        let replicas = topic
            .replication_factor
            .map(|n| i16::try_from(n).unwrap_or(i16::MAX));
        let configs = topic.configs.into_iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(key.into())
                .with_value(Some(value.into()))
        });
        let assignments = (0..)
            .zip(topic.placement.brokers())
            .map(|(partition, brokers)| {
                (CreatableReplicaAssignment::default().with_partition_index(partition))
                    .with_broker_ids(brokers)
            });
        let entry = CreatableTopic::default()
            .with_assignments(assignments.collect())
            .with_name(wire_topic_name(&self.topic))
            .with_num_partitions(
                topic
                    .partitions
                    .map_or(Ok(default_partitions), partition_count)?,
            )
            .with_replication_factor(replicas.unwrap_or(default_replicas))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_validate_only(topic.placement.dry_run)
            .with_topics(vec![entry])
            .with_timeout_ms(self.timeout_ms());
        self.change("create", &request, |mut response| {
            response
                .topics
                .pop()
                .map(|topic| (topic.error_code, topic.error_message))
        })
        .await?;
        if !topic.placement.dry_run {
            self.await_partitions(Some(1)).await;
        }
        Ok(())
    }

    pub(super) async fn grow(mut self, partitions: u32, placement: Placement) -> Result<(), Error> {
        let assign = |brokers| CreatePartitionsAssignment::default().with_broker_ids(brokers);
        let assignments: Vec<_> = placement.brokers().map(assign).collect();
        let entry = CreatePartitionsTopic::default()
            .with_name(wire_topic_name(&self.topic))
            .with_count(partition_count(partitions)?)
            .with_assignments(Some(assignments).filter(|all| !all.is_empty()));
        let request = CreatePartitionsRequest::default()
            .with_validate_only(placement.dry_run)
            .with_topics(vec![entry])
            .with_timeout_ms(self.timeout_ms());
        self.change("grow", &request, |mut response| {
            response
                .results
                .pop()
                .map(|topic| (topic.error_code, topic.error_message))
        })
        .await?;
        if !placement.dry_run {
            self.await_partitions(Some(partitions as usize)).await;
        }
        Ok(())
    }

    pub(super) async fn delete(mut self) -> Result<(), Error> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![wire_topic_name(&self.topic)])
            .with_timeout_ms(self.timeout_ms());
        self.change("delete", &request, |mut response| {
            response
                .responses
                .pop()
                .map(|topic| (topic.error_code, topic.error_message))
        })
        .await?;
        self.await_partitions(None).await;
        Ok(())
    }

    pub(super) async fn describe(mut self) -> Result<TopicDescription, Error> {
        self.description().await
    }

    async fn description(&mut self) -> Result<TopicDescription, Error> {
        let response = self.metadata().await?;
        TopicDescription::read(&self.topic, &response)
    }

    async fn metadata(&mut self) -> Result<MetadataResponse, Error> {
        self.entry.metadata(&[&self.topic]).await
    }

    /// Under the client's own timeout, so that the broker's reason arrives first.
    fn timeout_ms(&self) -> i32 {
        wire_millis(self.config.request_timeout / 5 * 4)
    }

    async fn change<A: Api + Sync>(
        &mut self,
        verb: &str,
        request: &A,
        verdict: fn(A::Response) -> Verdict,
    ) -> Result<(), Error> {
        let (started, mut random) = (Instant::now(), fastrand::Rng::new());
        let mut failures = 0;
        loop {
            let mut controller = self.dial_controller().await?;
            let session = controller.as_mut().unwrap_or(&mut self.entry);
            let response = session
                .call(request)
                .await
                .map_err(|error| error.at(Stage::Admin))?;
            let (code, words) = verdict(response).ok_or_else(|| {
                session.address.blame(Error::new(
                    ErrorKind::Protocol,
                    "the response omits the topic",
                ))
            })?;
            match ErrorCode::new(code) {
                ErrorCode::NONE => return Ok(()),
                // Neither has changed anything, so the request can be repeated.
                ErrorCode::NOT_CONTROLLER | ErrorCode::THROTTLING_QUOTA_EXCEEDED
                    if started.elapsed() < self.config.request_timeout => {}
                code => {
                    let what = format_args!("cannot {verb} topic {:?}", self.topic);
                    let error = Error::rejected(what, code, words.as_deref());
                    return Err(error.at(Stage::Admin).on_broker(session.address.broker));
                }
            }
            failures += 1;
            sleep(self.config.retry_backoff.after(failures, &mut random)).await;
        }
    }

    /// `None` leaves the request to the bootstrap server, which in a KRaft cluster forwards it.
    async fn dial_controller(&mut self) -> Result<Option<Session>, Error> {
        let metadata = self.metadata().await?;
        let controller = metadata
            .brokers
            .iter()
            .find(|b| b.node_id == metadata.controller_id);
        let Some(address) =
            controller.and_then(|b| Address::advertised(*b.node_id, &b.host, b.port))
        else {
            return Ok(None);
        };
        Ok(
            dial(self.config.clone(), address, self.config.setup_timeout.base)
                .await
                .ok(),
        )
    }

    /// Waits for at least this many partitions with leaders, or for the topic to be gone, so that
    /// the caller's next call sees the change. The change stands even if the wait runs out.
    async fn await_partitions(&mut self, wanted: Option<usize>) {
        let started = Instant::now();
        while started.elapsed() < PROPAGATION {
            let pending = match (self.description().await, wanted) {
                (Ok(topic), Some(wanted)) => {
                    let partitions = topic.partitions();
                    partitions.len() < wanted || partitions.iter().any(|p| p.leader().is_none())
                }
                (Ok(_), None) => true,
                (Err(error), _) => {
                    wanted.is_some() && error.code().is_some_and(ErrorCode::is_retriable)
                }
            };
            if !pending {
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn partition_count(count: u32) -> Result<i32, Error> {
    if (1..=MAX_PARTITIONS).contains(&count) {
        return Ok(count as i32);
    }
    let message = format!("a topic has from 1 to {MAX_PARTITIONS} partitions, not {count}");
    Err(Error::new(ErrorKind::Config, message))
}
