//! The Metadata request, and brokers whose view of the cluster lags.

use std::collections::BTreeMap;

use kurier_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kurier_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};
use kurier_protocol::{ErrorCode, Uuid, wire_topic_name};

use super::{Answer, Call, Model, Topic, TopicConfig};
use crate::Error;

const REPLICAS: usize = 3;

/// A partition's leader and its epoch.
type Leader = (Option<i32>, i32);

/// Each topic's id and leaders, at some moment.
#[derive(Clone, Debug)]
pub(super) struct View(BTreeMap<String, (Uuid, Vec<Leader>)>);

/// The brokers that hold a partition: the one at index `first`, and those after it.
pub(super) fn replicas(first: usize, brokers: usize) -> impl Iterator<Item = i32> {
    (0..brokers.min(REPLICAS)).map(move |n| ((first + n) % brokers + 1) as i32)
}

fn outline(topic: &Topic) -> (Uuid, Vec<Leader>) {
    (
        topic.id,
        topic
            .partitions
            .iter()
            .map(|p| (p.leader, p.leader_epoch))
            .collect(),
    )
}

impl Model {
    /// Makes a broker go on describing the topics as they are now, or lets it catch up.
    pub fn freeze_metadata(&mut self, broker: i32, frozen: bool) -> Result<(), Error> {
        let topics = self
            .topics
            .iter()
            .map(|(name, topic)| (name.clone(), outline(topic)));
        self.broker(broker)?.frozen = frozen.then(|| View(topics.collect()));
        Ok(())
    }

    /// Whether [`Model::freeze_metadata`] holds this broker back.
    pub fn has_frozen_metadata(&self, broker: i32) -> bool {
        let broker = self.brokers.get(&broker);
        broker.is_some_and(|broker| broker.frozen.is_some())
    }

    fn topic_seen_by(&self, broker: i32, name: &str) -> Option<(Uuid, Vec<Leader>)> {
        match &self.brokers.get(&broker)?.frozen {
            Some(view) => view.0.get(name).cloned(),
            None => self.topics.get(name).map(outline),
        }
    }

    pub(super) fn leader_seen_by(&self, broker: i32, topic: &str, index: i32) -> Option<Leader> {
        match &self.brokers.get(&broker)?.frozen {
            Some(view) => view.0.get(topic)?.1.get(index as usize).copied(),
            None => (self.topics.get(topic)?.partitions.get(index as usize))
                .map(|partition| (partition.leader, partition.leader_epoch)),
        }
    }

    pub(super) fn metadata(&mut self, call: Call, request: MetadataRequest) -> Option<Answer> {
        let mut names: Vec<String> = match &request.topics {
            None => self.topics.keys().cloned().collect(),
            Some(asked) => asked
                .iter()
                .filter_map(|t| Some(t.name.as_ref()?.to_string()))
                .collect(),
        };
        names.sort_unstable();
        names.dedup();
        let describe = |name: &String| {
            let topic = MetadataResponseTopic::default().with_name(Some(wire_topic_name(name)));
            match self.describe(call, name, request.allow_auto_topic_creation) {
                Ok((id, partitions)) => topic.with_topic_id(id).with_partitions(partitions),
                Err(code) => topic.with_error_code(code.number()),
            }
        };
        let topics = names.iter().map(describe).collect();
        let listed = self.brokers.iter().filter(|(_, broker)| broker.listed);
        let brokers = listed.map(|(&id, broker)| {
            MetadataResponseBroker::default()
                .with_node_id(id.into())
                .with_host(broker.host.clone().into())
                .with_port(broker.port.into())
                .with_rack(broker.rack.clone().map(Into::into))
        });
        let response = MetadataResponse::default()
            .with_throttle_time_ms(call.throttle_millis)
            .with_brokers(brokers.collect())
            .with_cluster_id(Some("kurier-mock".into()))
            .with_controller_id(call.broker.into())
            .with_topics(topics);
        call.reply::<MetadataRequest>(&response)
    }

    fn describe(
        &mut self,
        call: Call,
        name: &str,
        create: bool,
    ) -> Result<(Uuid, Vec<MetadataResponsePartition>), ErrorCode> {
        self.scripted(call, Some(name), None)?;
        self.topic_errors
            .get(name)
            .map_or(Ok(()), |&code| Err(code))?;
        let Some((id, leaders)) = self.topic_seen_by(call.broker, name) else {
            // As in Kafka, the answer that creates a topic does not yet show it.
            if create && self.auto_create_partitions > 0 && !self.topics.contains_key(name) {
                (self.create_topic(name, self.auto_create_partitions, TopicConfig::default()))
                    .map_err(|(code, _)| code)?;
                if self.creates_at_once {
                    return self.describe(call, name, false);
                }
            }
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        };
        let count = self.brokers.len();
        let partition = |(index, (leader, epoch)): (usize, Leader)| {
            let first = leader.map_or(index, |id| id as usize - 1);
            let replicas: Vec<_> = replicas(first, count).map(BrokerId).collect();
            let code = leader.map_or(ErrorCode::LEADER_NOT_AVAILABLE, |_| ErrorCode::NONE);
            MetadataResponsePartition::default()
                .with_error_code(code.number())
                .with_partition_index(index as i32)
                .with_leader_id(leader.unwrap_or(-1).into())
                .with_leader_epoch(epoch)
                .with_isr_nodes(replicas.clone())
                .with_replica_nodes(replicas)
        };
        Ok((id, leaders.into_iter().enumerate().map(partition).collect()))
    }
}
