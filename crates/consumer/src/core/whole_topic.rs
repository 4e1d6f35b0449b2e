//! Which partitions a reader reads, as metadata reveals them.

use std::sync::Arc;

use kurier_cluster::state::TopicMetadata;
use kurier_cluster::{Error, ErrorKind, Stage, Time, TopicPartition};
use kurier_protocol::{ErrorCode, check_topic_name};

use super::assignment::{AssignedTopic, Assignment, CONTRARY_ANSWERS_BELIEVED};
use super::partition::{PartitionState, Start};
use crate::buffer::State;
use crate::config::{ConsumerConfig, TopicAssignment};
use crate::position::Position;

/// A reader's one topic. Unlike a group's member, a reader fails if its topic is not there.
#[derive(Debug)]
pub(super) struct WholeTopic {
    wanted: TopicAssignment,
    /// How many partitions the topic had when they were last added. It is 0 until it is found.
    partition_count: u32,
    /// Answers in a row that lacked the topic or a chosen partition.
    contrary_answers: u32,
    /// When the topic must have been found.
    find_by: Option<Time>,
}

impl WholeTopic {
    pub(super) fn new(wanted: TopicAssignment) -> Self {
        Self {
            wanted,
            partition_count: 0,
            contrary_answers: 0,
            find_by: None,
        }
    }

    /// Enters the topic, with the id that its checkpoints name. It fails if no cluster could have it.
    pub(super) fn begin(&self, assignment: &mut Assignment) -> Result<(), Error> {
        let name = self.name();
        check_topic_name(name).map_err(|why| Error::new(ErrorKind::InvalidTopic, why))?;
        let mut ids = self
            .wanted
            .checkpoints_in_use()
            .filter_map(|each| each.topic_id);
        let id = ids.next();
        if ids.any(|other| Some(other) != id) {
            let message = format!(
                "the checkpoints for topic {name:?} name different topic ids; give only those of \
                 the topic as it is now"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        let topic = assignment.topics.entry(name.clone()).or_default();
        topic.id = id;
        topic.is_bound_to_id = id.is_some();
        Ok(())
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.wanted.topic
    }

    pub(super) fn has_started(&self) -> bool {
        self.partition_count > 0
    }

    /// Fails once enough brokers have said that the topic cannot be read.
    pub(super) fn take_error(
        &mut self,
        error: Error,
        config: &ConsumerConfig,
        now: Time,
    ) -> Result<(), Error> {
        let may_pass = error
            .code()
            .is_some_and(|code| code.is_retriable() || code == ErrorCode::UNKNOWN_SERVER_ERROR);
        if !may_pass || error.kind() == ErrorKind::UnknownTopic && !self.has_started() {
            return self.doubt(error);
        }
        // Once reading has started, the leaders are the judges of whether it can go on.
        if !self.has_started() && now >= *self.find_by.get_or_insert(now + config.retry_timeout) {
            return Err(error);
        }
        Ok(())
    }

    /// Whether the last answer lacked something, so that another broker should be asked.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.contrary_answers > 0
    }

    fn doubt(&mut self, error: Error) -> Result<(), Error> {
        self.contrary_answers += 1;
        if self.contrary_answers >= CONTRARY_ANSWERS_BELIEVED {
            return Err(error);
        }
        Ok(())
    }

    /// The error for a topic that was made again.
    pub(super) fn recreated(&self) -> Error {
        let name = self.name();
        let message = if self.has_started() {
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

    /// Forgets the partitions, so that the next answer adds those of the topic as it is now.
    pub(super) fn start_over(&mut self, topic: &mut AssignedTopic, buffer: &mut State) {
        for state in std::mem::take(&mut topic.partitions).into_values() {
            buffer.remove(state.buffer);
        }
        self.partition_count = 0;
    }

    /// The positions that the user gave were for a topic that is gone. Returns the checkpoints'.
    pub(super) fn forget_positions(&mut self) -> Vec<(u32, i64)> {
        let resumed = self
            .wanted
            .checkpoints_in_use()
            .map(|&each| each.into())
            .collect();
        self.wanted.checkpoints.clear();
        self.wanted.default_start = Position::Beginning;
        for start in self.wanted.chosen.values_mut() {
            *start = Position::Beginning;
        }
        resumed
    }

    pub(super) fn add_partitions(
        &mut self,
        found: &TopicMetadata,
        topic: &mut AssignedTopic,
        buffer: &mut State,
        config: &ConsumerConfig,
    ) -> Result<(), Error> {
        let count = found.partition_count();
        let missing = self
            .named_partitions()
            .find(|&partition| partition >= count);
        if let Some(missing) = missing
            && !self.has_started()
        {
            let name = self.name();
            let message = format!("partition {missing} does not exist: topic {name:?} has {count}");
            return self.doubt(Error::new(ErrorKind::UnknownPartition, message));
        }
        self.contrary_answers = 0;
        // A partition that is added later has only records that were written after the start.
        let default_start = match self.partition_count {
            0 => self.wanted.default_start,
            _ if config.stop_at_end => return Ok(()),
            _ => Position::Beginning,
        };
        let wanted = &self.wanted;
        for partition in (self.partition_count..count).filter(|&each| wanted.includes(each)) {
            let start = match wanted.checkpoints.get(&partition) {
                Some(checkpoint) => Start::resuming(checkpoint.position),
                None => Start::at(
                    wanted
                        .chosen
                        .get(&partition)
                        .copied()
                        .unwrap_or(default_start),
                ),
            };
            let id = TopicPartition::new(wanted.topic.clone(), partition);
            let mut state = PartitionState::new(id.clone(), buffer.add(id, false));
            state.start(start, config);
            topic.partitions.insert(partition, state);
        }
        self.partition_count = self.partition_count.max(count);
        Ok(())
    }

    /// The partitions that the user has given a position or a checkpoint for.
    fn named_partitions(&self) -> impl Iterator<Item = u32> {
        let resumed = self.wanted.checkpoints_in_use().map(|each| each.partition);
        self.wanted.chosen.keys().copied().chain(resumed)
    }
}
