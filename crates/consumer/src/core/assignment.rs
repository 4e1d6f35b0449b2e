//! The partitions that are being read, and what metadata says of their topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use kurier_cluster::state::{Metadata, TopicMetadata};
use kurier_cluster::{Time, TopicPartition};
use kurier_protocol::{ErrorCode, Uuid};

use super::partition::PartitionState;
use crate::config::ConsumerConfig;

/// One broker's metadata can be behind. That a topic or a partition is missing, or that a topic has
/// another id, is believed after this many answers in a row, from brokers taken in turn.
pub(super) const CONTRARY_ANSWERS_BELIEVED: u32 = 3;

/// What an answer says of a topic's id.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum TopicIdentity {
    Same,
    /// The answer gives another id, and may be wrong.
    Doubtful,
    /// The topic has another id, and no position depended on the old one yet.
    Replaced,
    /// The topic was deleted and made again, so the positions in it mean nothing.
    Recreated,
}

#[derive(Debug, Default)]
pub(super) struct AssignedTopic {
    /// The id of the topic that the positions belong to.
    pub(super) id: Option<Uuid>,
    /// Whether some position would be wrong in another topic of the same name.
    pub(super) is_bound_to_id: bool,
    /// Answers in a row that gave another id.
    contrary_answers: u32,
    pub(super) partitions: BTreeMap<u32, PartitionState>,
}

impl AssignedTopic {
    /// The topic's entry in the cache, unless that describes another topic of the same name.
    pub(super) fn metadata<'a>(
        &self,
        name: &str,
        cache: &'a Metadata,
    ) -> Option<&'a TopicMetadata> {
        cache.topic(name).filter(|found| !self.is_another(found))
    }

    fn is_another(&self, found: &TopicMetadata) -> bool {
        found
            .id()
            .zip(self.id)
            .is_some_and(|(found, known)| found != known)
    }

    /// Takes the answer's id, unless the result is [`TopicIdentity::Doubtful`].
    pub(super) fn take_identity(&mut self, found: &TopicMetadata) -> TopicIdentity {
        let identity = if !self.is_another(found) {
            TopicIdentity::Same
        } else if !self.is_bound_to_id {
            TopicIdentity::Replaced
        } else if self.contrary_answers + 1 < CONTRARY_ANSWERS_BELIEVED {
            self.contrary_answers += 1;
            return TopicIdentity::Doubtful;
        } else {
            TopicIdentity::Recreated
        };
        self.contrary_answers = 0;
        self.id = found.id().or(self.id);
        self.is_bound_to_id &= identity == TopicIdentity::Same;
        identity
    }

    /// Returns whether any partition that is still to be read has no leader.
    pub(super) fn note_leaderless(
        &mut self,
        found: &TopicMetadata,
        config: &ConsumerConfig,
        now: Time,
    ) -> bool {
        let mut any = false;
        for (&partition, state) in &mut self.partitions {
            if found.leader(partition).broker.is_none() && !state.is_finished() {
                let code = if partition < found.partition_count() {
                    ErrorCode::LEADER_NOT_AVAILABLE
                } else {
                    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                };
                state.note_stall(state.error(code), config, now);
                any = true;
            }
        }
        any
    }
}

#[derive(Debug, Default)]
pub(super) struct Assignment {
    pub(super) topics: BTreeMap<Arc<str>, AssignedTopic>,
}

impl Assignment {
    pub(super) fn insert(&mut self, state: PartitionState) {
        let topic = self.topics.entry(state.id.topic.clone()).or_default();
        topic.partitions.insert(state.id.partition, state);
    }

    pub(super) fn remove(&mut self, id: &TopicPartition) {
        if let Some(topic) = self.topics.get_mut(&id.topic) {
            topic.partitions.remove(&id.partition);
            if topic.partitions.is_empty() {
                self.topics.remove(&id.topic);
            }
        }
    }

    pub(super) fn get(&self, id: &TopicPartition) -> Option<&PartitionState> {
        self.topics.get(&id.topic)?.partitions.get(&id.partition)
    }

    pub(super) fn get_mut(&mut self, id: &TopicPartition) -> Option<&mut PartitionState> {
        self.topics
            .get_mut(&id.topic)?
            .partitions
            .get_mut(&id.partition)
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &PartitionState> {
        self.topics
            .values()
            .flat_map(|topic| topic.partitions.values())
    }

    pub(super) fn partitions_mut(&mut self) -> impl Iterator<Item = &mut PartitionState> {
        self.topics
            .values_mut()
            .flat_map(|topic| topic.partitions.values_mut())
    }
}
