//! Which partitions of a topic are read, as metadata reveals them.

use std::collections::BTreeMap;
use std::sync::Arc;

use kurier_cluster::state::{Leader, Metadata, TopicMetadata};
use kurier_cluster::{Error, ErrorKind, Stage, Time, TopicPartition};
use kurier_protocol::{ErrorCode, Uuid, check_topic_name};

use super::partition::PartitionState;
use super::retry::Stall;
use crate::config::{ConsumerConfig, TopicAssignment};
use crate::position::Position;

/// One broker's metadata can be behind. That a topic or a partition is missing, or that a topic has
/// another id, is believed after this many answers in a row, from brokers taken in turn.
const CONTRARY_ANSWERS_BELIEVED: u32 = 3;

/// What an answer about the topic calls for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum MetadataNeed {
    Satisfied,
    AskAgain,
    AskAnotherBroker,
}

#[derive(Debug)]
pub(super) struct Subscription {
    assignment: TopicAssignment,
    /// The id of the topic that the positions belong to.
    topic_id: Option<Uuid>,
    /// Empty until the topic has been found.
    pub(super) partitions: BTreeMap<u32, PartitionState>,
    /// Answers in a row that lacked the topic or a chosen partition, or gave another id.
    contrary_answers: u32,
    /// When the topic must have been found.
    find_by: Option<Time>,
}

impl Subscription {
    pub(super) fn new(assignment: TopicAssignment) -> Self {
        let topic_id = assignment
            .checkpoints_in_use()
            .find_map(|each| each.topic_id);
        Self {
            assignment,
            topic_id,
            partitions: BTreeMap::new(),
            contrary_answers: 0,
            find_by: None,
        }
    }

    /// Fails if no cluster could satisfy the subscription.
    pub(super) fn check(&self) -> Result<(), Error> {
        check_topic_name(self.topic()).map_err(|why| Error::new(ErrorKind::InvalidTopic, why))?;
        let mut ids = self
            .assignment
            .checkpoints_in_use()
            .filter_map(|each| each.topic_id);
        if ids.any(|id| Some(id) != self.topic_id) {
            let message = format!(
                "the checkpoints for topic {:?} name different topic ids; give only those of the \
                 topic as it is now",
                self.topic()
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }

    pub(super) fn topic(&self) -> &Arc<str> {
        &self.assignment.topic
    }

    pub(super) fn topic_id(&self) -> Option<Uuid> {
        self.topic_id
    }

    pub(super) fn stall_mut(&mut self, partition: u32) -> Option<&mut Stall> {
        self.partitions.get_mut(&partition)?.stall.as_mut()
    }

    pub(super) fn has_started(&self) -> bool {
        !self.partitions.is_empty()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.has_started() && self.partitions.values().all(PartitionState::is_finished)
    }

    /// The topic's entry in the cache, unless that describes another topic of the same name.
    pub(super) fn metadata<'a>(&self, cache: &'a Metadata) -> Option<&'a TopicMetadata> {
        cache
            .topic(self.topic())
            .filter(|topic| !self.is_another(topic))
    }

    fn is_another(&self, topic: &TopicMetadata) -> bool {
        topic
            .id()
            .zip(self.topic_id)
            .is_some_and(|(found, known)| found != known)
    }

    /// Takes a broker's answer about the topic. An error ends the reading.
    pub(super) fn take_metadata(
        &mut self,
        answer: Result<&TopicMetadata, Error>,
        config: &ConsumerConfig,
        now: Time,
    ) -> Result<MetadataNeed, Error> {
        let topic = match answer {
            Ok(topic) => topic,
            Err(error) => return self.take_metadata_error(error, config, now),
        };
        if self.is_another(topic) {
            if self.is_bound_to_id() {
                return self.doubt(self.recreated());
            }
            // Nothing has been read yet, so the new topic serves as well as the old.
            self.partitions.clear();
        }
        let count = topic.partition_count();
        let missing = self
            .named_partitions()
            .find(|&partition| partition >= count);
        if let Some(missing) = missing
            && !self.has_started()
        {
            let name = self.topic();
            let message = format!("partition {missing} does not exist: topic {name:?} has {count}");
            return self.doubt(Error::new(ErrorKind::UnknownPartition, message));
        }
        self.contrary_answers = 0;
        self.topic_id = topic.id().or(self.topic_id);
        self.add_partitions(count, config);

        let mut need = MetadataNeed::Satisfied;
        for (&partition, state) in &mut self.partitions {
            let Leader { broker, .. } = topic.leader(partition);
            if broker.is_none() && !state.is_finished() {
                state.note_stall(state.error(ErrorCode::LEADER_NOT_AVAILABLE), config, now);
                need = MetadataNeed::AskAgain;
            }
        }
        Ok(need)
    }

    fn take_metadata_error(
        &mut self,
        error: Error,
        config: &ConsumerConfig,
        now: Time,
    ) -> Result<MetadataNeed, Error> {
        let error = match error.code() {
            Some(code) => {
                let what = format_args!("cannot read topic {:?}", self.topic());
                Error::rejected(what, code, None).at(Stage::Metadata)
            }
            None => error,
        };
        let may_pass = error
            .code()
            .is_some_and(|code| code.is_retriable() || code == ErrorCode::UNKNOWN_SERVER_ERROR);
        if !may_pass || error.kind() == ErrorKind::UnknownTopic && !self.has_started() {
            return self.doubt(error);
        }
        if self.has_started() {
            // The leaders are the judges of whether the partitions can still be read.
            let stalls = self
                .partitions
                .values_mut()
                .filter_map(|state| state.stall.as_mut());
            for stall in stalls {
                stall.last_error = error.clone();
            }
        } else if now >= *self.find_by.get_or_insert(now + config.retry_timeout) {
            return Err(error);
        }
        Ok(MetadataNeed::AskAgain)
    }

    /// Asks another broker, or believes `error` if enough have said the same.
    fn doubt(&mut self, error: Error) -> Result<MetadataNeed, Error> {
        self.contrary_answers += 1;
        if self.contrary_answers >= CONTRARY_ANSWERS_BELIEVED {
            return Err(error);
        }
        Ok(MetadataNeed::AskAnotherBroker)
    }

    /// Whether any position would be wrong in another topic of the same name.
    fn is_bound_to_id(&self) -> bool {
        self.has_read()
            || self
                .assignment
                .checkpoints_in_use()
                .any(|each| each.topic_id.is_some())
    }

    fn has_read(&self) -> bool {
        self.partitions.values().any(|state| state.is_confirmed)
    }

    fn recreated(&self) -> Error {
        let name = self.topic();
        let message = if self.has_read() {
            format!(
                "topic {name:?} was deleted and made again while it was being read; open a new reader"
            )
        } else {
            format!(
                "topic {name:?} was deleted and made again after these checkpoints were taken, or \
                 they are another topic's; discard them to read it from the start"
            )
        };
        Error::new(ErrorKind::UnknownTopic, message).at(Stage::Metadata)
    }

    /// The partitions that the user has given a position or a checkpoint for.
    fn named_partitions(&self) -> impl Iterator<Item = u32> {
        let resumed = self
            .assignment
            .checkpoints_in_use()
            .map(|each| each.partition);
        self.assignment.chosen.keys().copied().chain(resumed)
    }

    fn add_partitions(&mut self, count: u32, config: &ConsumerConfig) {
        let assignment = &self.assignment;
        // A partition that is added later has only records that were written after the start.
        let default_start = match self.partitions.last_key_value() {
            None => assignment.default_start,
            Some(_) if config.stop_at_end => return,
            Some(_) => Position::Beginning,
        };
        let first_new = self
            .partitions
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        for partition in (first_new..count).filter(|&partition| assignment.includes(partition)) {
            let resumed = assignment
                .checkpoints
                .get(&partition)
                .map(|each| each.position);
            let start = match resumed {
                Some(position) => Position::Offset(position.offset),
                None => assignment
                    .chosen
                    .get(&partition)
                    .copied()
                    .unwrap_or(default_start),
            };
            let id = TopicPartition::new(assignment.topic.clone(), partition);
            let epoch = resumed.and_then(|position| position.epoch);
            self.partitions
                .insert(partition, PartitionState::new(id, start, epoch, config));
        }
    }
}
