//! The requests that change topics. They go to the controller, which old clusters insist on.

use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::Peer;
use kurier_cluster::state::{MAX_PARTITIONS, MetadataQuery};
use kurier_cluster::{Error, ErrorKind, Stage, wire_millis};
use kurier_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kurier_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kurier_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
};
use kurier_protocol::{Api, ErrorCode, StrBytes, wire_topic_name};

use crate::core::Requester;
use crate::description::{self, TopicDescription};

/// The first version in which the broker can choose the partition and replica counts.
const BROKER_DEFAULTS_SINCE: i16 = 4;
/// What a request gives for a count that the broker is to choose.
const BROKER_DEFAULT: i16 = -1;
/// How often metadata is asked whether a change shows yet.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long to wait for a change, already made, to show in metadata.
const PROPAGATION: Duration = Duration::from_secs(10);

/// A topic to create. What is not set is the broker's default.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    name: String,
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
        Self {
            name: name.into(),
            partitions: None,
            replication_factor: None,
            configs: Vec::new(),
            placement: Placement::default(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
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

pub(crate) async fn describe(
    requester: &mut Requester,
    name: &str,
) -> Result<TopicDescription, Error> {
    let metadata = requester.metadata(&MetadataQuery::topics([name])).await?;
    description::describe(&metadata, name).map(TopicDescription::new)
}

pub(crate) async fn create(mut requester: Requester, topic: NewTopic) -> Result<(), Error> {
    let partitions = topic.partitions.map(partition_count).transpose()?;
    let replicas = topic
        .replication_factor
        .map(|count| i16::try_from(count).unwrap_or(i16::MAX));
    let configs = topic.configs.into_iter().map(|(key, value)| {
        CreatableTopicConfig::default()
            .with_name(key.into())
            .with_value(Some(value.into()))
    });
    let assignments = (0..)
        .zip(topic.placement.brokers())
        .map(|(partition, brokers)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(partition)
                .with_broker_ids(brokers)
        });
    let entry = CreatableTopic::default()
        .with_name(wire_topic_name(&topic.name))
        .with_num_partitions(partitions.unwrap_or(BROKER_DEFAULT.into()))
        .with_replication_factor(replicas.unwrap_or(BROKER_DEFAULT))
        .with_assignments(assignments.collect())
        .with_configs(configs.collect());
    let request = CreateTopicsRequest::default()
        .with_validate_only(topic.placement.dry_run)
        .with_topics(vec![entry])
        .with_timeout_ms(broker_timeout_ms(&requester));
    change(&mut requester, &topic.name, request).await?;
    if !topic.placement.dry_run {
        await_leaders(
            &mut requester,
            &topic.name,
            partitions.unwrap_or(1) as usize,
        )
        .await;
    }
    Ok(())
}

pub(crate) async fn grow(
    mut requester: Requester,
    name: Arc<str>,
    partitions: u32,
    placement: Placement,
) -> Result<(), Error> {
    let assign = |brokers| CreatePartitionsAssignment::default().with_broker_ids(brokers);
    let assignments: Vec<_> = placement.brokers().map(assign).collect();
    let entry = CreatePartitionsTopic::default()
        .with_name(wire_topic_name(&name))
        .with_count(partition_count(partitions)?)
        .with_assignments((!assignments.is_empty()).then_some(assignments));
    let request = CreatePartitionsRequest::default()
        .with_validate_only(placement.dry_run)
        .with_topics(vec![entry])
        .with_timeout_ms(broker_timeout_ms(&requester));
    change(&mut requester, &name, request).await?;
    if !placement.dry_run {
        await_leaders(&mut requester, &name, partitions as usize).await;
    }
    Ok(())
}

pub(crate) async fn delete(mut requester: Requester, name: Arc<str>) -> Result<(), Error> {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![wire_topic_name(&name)])
        .with_timeout_ms(broker_timeout_ms(&requester));
    change(&mut requester, &name, request).await?;
    await_description(&mut requester, &name, |found| found.is_err()).await;
    Ok(())
}

/// The broker's time limit is under the client's own, so that the broker's reason arrives first.
fn broker_timeout_ms(requester: &Requester) -> i32 {
    wire_millis(requester.config.request_timeout / 5 * 4)
}

/// A request that changes one topic.
trait TopicChange: Api<Response: Send> + Clone + Send + 'static {
    const VERB: &str;

    /// The topic's error code and the broker's words, if the response has an entry for the topic.
    fn outcome(response: Self::Response) -> Option<(i16, Option<StrBytes>)>;

    /// Fills in what a broker of this version cannot choose by itself.
    fn adapt(self, _version: i16, _broker_count: usize) -> Self {
        self
    }
}

impl TopicChange for CreateTopicsRequest {
    const VERB: &str = "create";

    fn outcome(mut response: Self::Response) -> Option<(i16, Option<StrBytes>)> {
        let topic = response.topics.pop()?;
        Some((topic.error_code, topic.error_message))
    }

    fn adapt(mut self, version: i16, broker_count: usize) -> Self {
        if version >= BROKER_DEFAULTS_SINCE {
            return self;
        }
        for topic in self
            .topics
            .iter_mut()
            .filter(|topic| topic.assignments.is_empty())
        {
            if topic.num_partitions == i32::from(BROKER_DEFAULT) {
                topic.num_partitions = 1;
            }
            if topic.replication_factor == BROKER_DEFAULT {
                topic.replication_factor = broker_count.min(3) as i16;
            }
        }
        self
    }
}

impl TopicChange for CreatePartitionsRequest {
    const VERB: &str = "grow";

    fn outcome(mut response: Self::Response) -> Option<(i16, Option<StrBytes>)> {
        let topic = response.results.pop()?;
        Some((topic.error_code, topic.error_message))
    }
}

impl TopicChange for DeleteTopicsRequest {
    const VERB: &str = "delete";

    fn outcome(mut response: Self::Response) -> Option<(i16, Option<StrBytes>)> {
        let topic = response.responses.pop()?;
        Some((topic.error_code, topic.error_message))
    }
}

/// Sends the request until the controller has dealt with it. A request that may have arrived is
/// never repeated, since its second answer would mislead.
async fn change<A: TopicChange>(
    requester: &mut Requester,
    name: &str,
    request: A,
) -> Result<(), Error> {
    loop {
        let metadata = requester.metadata(&MetadataQuery::brokers()).await?;
        let broker_count = metadata.brokers.len();
        let build = || {
            let request = request.clone();
            move |version| request.adapt(version, broker_count)
        };
        let mut peer = metadata
            .controller
            .map_or(Peer::AnyBroker, Peer::Controller);
        let mut reply = requester.send(peer, build()).await;
        // The controller may be out of reach. Under KRaft, any broker forwards the request.
        if peer != Peer::AnyBroker && reply.as_ref().is_err_and(|lost| !lost.was_sent) {
            peer = Peer::AnyBroker;
            reply = requester.send(peer, build()).await;
        }
        let response = match reply {
            Ok(answer) => answer.response,
            Err(lost) if lost.was_sent => {
                let advice =
                    format_args!("the request to {} the topic may have taken effect", A::VERB);
                return Err(lost.error.advising(advice).at(Stage::Admin));
            }
            Err(lost) if Requester::may_pass(&lost.error) => {
                requester.back_off(lost.error).await?;
                continue;
            }
            Err(lost) => return Err(lost.error),
        };
        let Some((code, words)) = A::outcome(response) else {
            let error = Error::new(ErrorKind::Protocol, "the response omits the topic");
            return Err(error.at(Stage::Admin).on_broker(peer.broker()));
        };
        let code = ErrorCode::new(code);
        if code == ErrorCode::NONE {
            return Ok(());
        }
        let what = format!("cannot {} topic {name:?}", A::VERB);
        let error = Error::rejected(what, code, words.as_deref())
            .at(Stage::Admin)
            .on_broker(peer.broker());
        match code {
            // Neither has changed anything, so the request can be repeated.
            ErrorCode::NOT_CONTROLLER | ErrorCode::THROTTLING_QUOTA_EXCEEDED => {
                requester.back_off(error).await?
            }
            _ => return Err(error),
        }
    }
}

/// Waits until the topic has at least this many partitions, and each has a leader.
async fn await_leaders(requester: &mut Requester, name: &str, count: usize) {
    let is_settled = |found: &Result<TopicDescription, Error>| match found {
        Ok(topic) => {
            let partitions = topic.partitions();
            partitions.len() >= count && partitions.iter().all(|each| each.leader().is_some())
        }
        Err(error) => !error.code().is_some_and(ErrorCode::is_retriable),
    };
    await_description(requester, name, is_settled).await;
}

/// Waits for a change to show in metadata, so that the caller's next call sees it. The change
/// stands even if the wait runs out.
async fn await_description(
    requester: &mut Requester,
    name: &str,
    is_settled: impl Fn(&Result<TopicDescription, Error>) -> bool,
) {
    requester.end_within(PROPAGATION);
    while !is_settled(&describe(requester, name).await) && requester.sleep(POLL_INTERVAL).await {}
}

fn partition_count(count: u32) -> Result<i32, Error> {
    if (1..=MAX_PARTITIONS).contains(&count) {
        return Ok(count as i32);
    }
    let message = format!("a topic has from 1 to {MAX_PARTITIONS} partitions, not {count}");
    Err(Error::new(ErrorKind::Config, message))
}
