//! Asking for a topic's metadata, and what the answer does to its records.

use std::time::Duration;

use kurier_cluster::{BrokerId, Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode;

use super::Sender;
use crate::accumulator::{Command, PartitionId, no_such_partition};
use crate::core::RecoveryPath;

/// How long a broker may lag behind a topic that has grown.
const NEW_PARTITION_GRACE: Duration = Duration::from_secs(2);

impl Sender {
    /// Notes that a topic is in use. If it was not, the cluster starts to watch it.
    pub(super) fn use_topic(&mut self, index: u32, now: Time) {
        if !self.topics.mark_used(index, now)
            && let Some(buffer) = self.accumulator.topics.by_index(index)
        {
            self.cluster.watch(&buffer.name);
            self.topics.add(buffer, now);
        }
    }

    /// A caller has a new handle to the topic, or doubts its metadata.
    pub(in crate::core) fn refresh_topic(&mut self, index: u32, now: Time) {
        self.use_topic(index, now);
        if let Some(topic) = self.topics.get(index) {
            self.cluster.refresh(&topic.buffer.name, false);
        }
    }

    /// Asks for metadata that records are waiting for, and lets the broker create the topic.
    pub(super) fn want_metadata_for_records(&mut self, index: u32) {
        let Some(topic) = self.topics.get(index) else {
            return;
        };
        if topic.is_placing {
            return;
        }
        self.cluster.refresh(&topic.buffer.name, true);
        if topic.buffer.partition_count() == 0 && !topic.creation_asked {
            topic.creation_asked = true;
            self.cluster.hurry_refresh();
        }
    }

    pub(super) fn take_metadata(
        &mut self,
        name: &str,
        asked_at: Time,
        error: Option<Error>,
        now: Time,
    ) {
        let Some(index) = self.accumulator.topics.index_of(name) else {
            return;
        };
        let Some(topic) = self.topics.get(index) else {
            return;
        };
        let failing_since = topic.note_metadata(error.clone(), asked_at);
        let config = &self.accumulator.config;
        let is_final = match error.as_ref().and_then(Error::code) {
            Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => {
                failing_since + config.missing_topic_grace <= asked_at
            }
            code => code == Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
        };
        if config.trusts_metadata && is_final {
            *topic.buffer.ruled_out.lock() = error.clone();
            // Sends are now refused, so no waiting record would ask for the topic again.
            self.cluster.refresh(&topic.buffer.name, true);
        } else {
            *topic.buffer.ruled_out.lock() = None;
        }
        match error {
            Some(error) => self.take_topic_error(index, &error, failing_since, asked_at, now),
            None => {
                topic.creation_asked = false;
                self.apply_metadata(index, now);
                self.fail_missing_partitions(index, asked_at, now);
            }
        }
        self.review_topic(index, now);
    }

    fn take_topic_error(
        &mut self,
        index: u32,
        error: &Error,
        failing_since: Time,
        asked_at: Time,
        now: Time,
    ) {
        match error.code() {
            // One broker can be behind, and creation takes a moment, so each record gives a missing
            // topic some time to appear.
            Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => {
                let grace = self.accumulator.config.missing_topic_grace;
                let advice =
                    format!("it did not appear in {grace:?} (topic.metadata.propagation.max.ms)");
                let has_waited =
                    |created_at: Time| created_at.max(failing_since) + grace <= asked_at;
                self.abandon_topic(index, &has_waited, &error.clone().advising(advice), now);
            }
            Some(ErrorCode::INVALID_TOPIC_EXCEPTION | ErrorCode::TOPIC_AUTHORIZATION_FAILED) => {
                self.abandon_topic(index, &|created_at| created_at <= asked_at, error, now);
            }
            None if error.kind() == ErrorKind::Unsupported => {
                self.abandon_topic(index, &|_| true, error, now);
            }
            _ => {}
        }
    }

    /// Fails the records that named a partition which the topic turns out not to have.
    fn fail_missing_partitions(&mut self, index: u32, asked_at: Time, now: Time) {
        let Some(topic) = self.topics.get(index) else {
            return;
        };
        let name = topic.buffer.name.clone();
        let Some(metadata) = self.cluster.metadata().topic(&name) else {
            return;
        };
        let count = metadata.partition_count();
        let grace = NEW_PARTITION_GRACE.min(self.accumulator.config.missing_topic_grace);
        let has_waited = |created_at| created_at + grace <= asked_at;
        for partition in self.topics.busy_partitions(index) {
            if partition.number >= count {
                let error = no_such_partition(&name, partition.number, count).at(Stage::Metadata);
                self.abandon_waiting(partition, &has_waited, &error, now);
            }
        }
    }

    /// Brings a topic's leaders and partition count into line with the metadata cache.
    fn apply_metadata(&mut self, index: u32, now: Time) {
        let Some(topic) = self.topics.get(index) else {
            return;
        };
        let Some(metadata) = self.cluster.metadata().topic(&topic.buffer.name) else {
            return;
        };
        let partitions = metadata.partition_count();
        topic.take_leaders(metadata, &mut self.recoveries);
        topic.charge_for_partitions(partitions, &self.accumulator.budget);
        topic.buffer.note_partition_count(partitions);
        if !topic.is_placing {
            match topic.buffer.partition_count() {
                0 => self.place_staged(index, partitions),
                old_count => {
                    topic.buffer.set_partition_count(partitions);
                    if old_count < partitions {
                        self.note_growth(index, old_count, now);
                    }
                }
            }
        }
        // A sender that was held up by one broker's cap may now have another leader.
        self.accumulator.budget.wait_queue.wake_heads();
    }

    /// Moves the records that were accepted before metadata to their partitions.
    fn place_staged(&mut self, index: u32, partitions: u32) {
        let Some(topic) = self.topics.get(index) else {
            return;
        };
        if topic.buffer.staging.lock().oldest().is_some() {
            self.recoveries.note(RecoveryPath::Placed);
        }
        if self.accumulator.config.partitioner.is_none() {
            return self.accumulator.place_staged(&topic.buffer, partitions);
        }
        // The user's partitioner must not run on the I/O task.
        topic.is_placing = true;
        let buffer = topic.buffer.clone();
        self.start_job(move |accumulator| {
            accumulator.place_staged(&buffer, partitions);
            accumulator.fail_if_abandoned(&buffer);
            Command::Placed { topic: index }
        });
    }

    /// The job that was placing a topic's staged records has ended.
    pub(in crate::core) fn take_placed(&mut self, index: u32, now: Time) {
        if let Some(topic) = self.topics.get(index) {
            topic.is_placing = false;
            self.apply_metadata(index, now);
            self.review_topic(index, now);
        }
    }

    /// A Produce response has named a partition's new leader (KIP-951).
    pub(super) fn follow_leader_hint(
        &mut self,
        partition: PartitionId,
        leader: BrokerId,
        epoch: i32,
    ) {
        if let Some((queue, topic)) = self.topics.queue_and_topic(partition)
            && self
                .cluster
                .learn_leader(&topic.name, partition.number, leader, epoch)
        {
            self.recoveries.note(RecoveryPath::LeaderHint);
            topic
                .partition_buffer(partition.number)
                .set_leader(Some(leader));
            queue.set_leader(Some(leader), &mut self.recoveries);
        }
    }
}
