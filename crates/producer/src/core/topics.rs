//! The topics in use, and what metadata does to them.

use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::Cluster;
use kurier_cluster::{BrokerId, Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode;

use super::partition_queue::PartitionQueue;
use super::sequencing::Sequencing;
use super::{Completed, Core, RecoveryPath, Work};
use crate::accumulator::{PartitionId, STAGING, TopicBuffer, no_such_partition};
use crate::cache::prefetch_whole;
use crate::config::Config;

/// How long a broker may lag behind a topic that has grown.
const NEW_PARTITION_GRACE: Duration = Duration::from_secs(2);
/// A partition that is forgotten may come back under a new producer id, which would not fence off a
/// request that is still in the network. So one that could have such a request is kept this long.
const LATEST_ARRIVAL: Duration = Duration::from_secs(300);

pub(super) struct TopicState {
    pub(super) buffer: Arc<TopicBuffer>,
    /// By partition. A partition gets a lane with its first record.
    lanes: Vec<Option<Box<PartitionQueue>>>,
    pub(super) staging_timer: Time,
    /// Whether the broker has been asked to create it since it was last found.
    pub(super) creation_asked: bool,
    pub(super) placing: bool,
    incarnation: Option<u32>,
    /// Why the last answer was of no use, and since when they have been.
    pub(super) last_error: Option<(Error, Time)>,
    used_at: Time,
}

impl TopicState {
    pub(super) fn lane(&mut self, partition: u32) -> Option<&mut PartitionQueue> {
        self.lanes.get_mut(partition as usize)?.as_deref_mut()
    }

    pub(super) fn lane_and_buffer(
        &mut self,
        partition: u32,
    ) -> Option<(&mut PartitionQueue, &TopicBuffer)> {
        Some((
            self.lanes.get_mut(partition as usize)?.as_deref_mut()?,
            &self.buffer,
        ))
    }

    pub(super) fn busy_lanes(&self) -> Vec<PartitionId> {
        let busy = self.lanes.iter().flatten().filter(|lane| lane.has_work());
        busy.map(|lane| self.buffer.key(lane.partition)).collect()
    }

    fn is_idle(&self) -> bool {
        !self.placing
            && self.buffer.stops.is_empty()
            && self.lanes.iter().flatten().all(|lane| !lane.has_work())
            && self.buffer.staging.lock().oldest().is_none()
    }
}

/// By the index that the registry gave.
#[derive(Default)]
pub(super) struct Topics {
    states: Vec<Option<Box<TopicState>>>,
}

impl Topics {
    pub(super) fn get(&mut self, topic: u32) -> Option<&mut TopicState> {
        self.states.get_mut(topic as usize)?.as_deref_mut()
    }

    pub(super) fn lane(&mut self, key: PartitionId) -> Option<&mut PartitionQueue> {
        self.get(key.topic)?.lane(key.partition)
    }

    /// For a loop over lanes, where `ahead(n)` is the one that comes `n` turns later. Each pointer
    /// is followed a few turns after the memory that holds it was asked for.
    #[inline]
    pub(super) fn look_ahead(&mut self, ahead: impl Fn(usize) -> Option<PartitionId>) {
        if let Some(key) = ahead(3)
            && let Some((lane, topic)) = self
                .get(key.topic)
                .and_then(|topic| topic.lane_and_buffer(key.partition))
        {
            prefetch_whole(lane);
            prefetch_whole(topic.slot(key.partition));
        }
        if let Some(entry) = ahead(2).and_then(|key| self.lane(key)?.queue.front()) {
            prefetch_whole(entry);
        }
        if let Some(batch) = ahead(1).and_then(|key| self.lane(key)?.queue.front()?.batch.as_ref())
        {
            batch.prefetch_cell();
        }
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = &PartitionQueue> {
        self.states
            .iter()
            .flatten()
            .flat_map(|topic| topic.lanes.iter().flatten())
            .map(|lane| &**lane)
    }

    pub(super) fn timer(&mut self, key: PartitionId) -> Option<&mut Time> {
        match key.partition {
            STAGING => self.get(key.topic).map(|topic| &mut topic.staging_timer),
            _ => self.lane(key).map(|lane| &mut lane.timer),
        }
    }

    pub(super) fn disarm(&mut self, key: PartitionId, fired: Time) {
        if let Some(timer) = self.timer(key).filter(|timer| **timer == fired) {
            *timer = Time::NEVER;
        }
    }

    /// Forgets topics that have had no record for long. Returns when the next could be due.
    pub(super) fn retire_idle(
        &mut self,
        config: &Config,
        cluster: &mut Cluster<Completed>,
        sequencing: &mut dyn Sequencing,
        now: Time,
    ) -> Time {
        let idle_at = |topic: &TopicState| {
            let is_fenced = topic
                .lanes
                .iter()
                .flatten()
                .all(|lane| lane.sequence_state(0).is_fenced());
            topic.used_at
                + config.metadata_max_idle.max(if is_fenced {
                    Duration::ZERO
                } else {
                    LATEST_ARRIVAL
                })
        };
        for state in &mut self.states {
            let may_retire = |topic: &TopicState| {
                topic.is_idle()
                    && topic
                        .lanes
                        .iter()
                        .flatten()
                        .all(|lane| sequencing.may_retire(lane.sequence_state(0)))
            };
            if let Some(topic) = state.take_if(|topic| idle_at(topic) <= now && may_retire(topic)) {
                // Its next records are staged, so that they are not placed by a stale count.
                topic.buffer.set_partition_count(0);
                *topic.buffer.ruled_out.lock() = None;
                topic.buffer.slots().for_each(|slot| slot.set_leader(None));
                cluster.unwatch(&topic.buffer.name);
                topic
                    .lanes
                    .iter()
                    .flatten()
                    .for_each(|lane| sequencing.retire(lane.sequence_state(0)));
            }
        }
        self.states
            .iter()
            .flatten()
            .map(|topic| idle_at(topic))
            .min()
            .unwrap_or(Time::NEVER)
    }
}

impl Core {
    /// The topic's state, which is made, and its metadata asked for, if it was not in use.
    fn wake_topic(&mut self, index: u32, now: Time) -> Option<&mut TopicState> {
        if self.topics.get(index).is_none() {
            let buffer = self.accumulator.topics.by_index(index)?;
            self.cluster.watch(&buffer.name);
            let states = &mut self.topics.states;
            states.resize_with(states.len().max(index as usize + 1), || None);
            states[index as usize] = Some(Box::new(TopicState {
                buffer,
                lanes: Vec::new(),
                staging_timer: Time::NEVER,
                creation_asked: false,
                placing: false,
                incarnation: None,
                last_error: None,
                used_at: now,
            }));
        }
        let topic = self.topics.get(index)?;
        topic.used_at = now;
        Some(topic)
    }

    pub(super) fn refresh_topic(&mut self, index: u32, now: Time) {
        if let Some(name) = self
            .wake_topic(index, now)
            .map(|topic| topic.buffer.name.clone())
        {
            self.cluster.refresh(&name, false);
        }
    }

    /// A batch has opened or filled in this slot.
    pub(super) fn notice(&mut self, key: PartitionId, now: Time) {
        let serial = self.batches_taken;
        let Some(topic) = self.wake_topic(key.topic, now) else {
            return;
        };
        if key.partition != STAGING {
            let at = key.partition as usize;
            topic
                .lanes
                .resize_with(topic.lanes.len().max(at + 1), || None);
            let leader = topic.buffer.slot(key.partition).leader();
            topic.lanes[at].get_or_insert_with(|| {
                Box::new(PartitionQueue::new(key.partition, leader, serial))
            });
            self.collect(key, false);
        }
        self.review(key, now);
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
        let since = topic.last_error.take().map_or(asked_at, |(_, since)| since);
        topic.last_error = error.clone().map(|error| (error, since));
        let config = &self.accumulator.config;
        let is_final = |error: &Error| match error.code() {
            Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => {
                since + config.missing_topic_grace <= asked_at
            }
            code => code == Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
        };
        let verdict = error
            .clone()
            .filter(|error| config.trusts_metadata && is_final(error));
        if verdict.is_some() {
            // No record can wait for it now, so nothing else would ask.
            self.cluster.refresh(&topic.buffer.name, true);
        }
        *topic.buffer.ruled_out.lock() = verdict;
        match error {
            Some(error) => self.take_topic_error(index, &error, (since, asked_at), now),
            None => {
                topic.creation_asked = false;
                self.sync_topic(index);
                self.fail_missing_partitions(index, asked_at, now);
            }
        }
        self.review_topic(index, now);
    }

    fn review_topic(&mut self, index: u32, now: Time) {
        let lanes = self
            .topics
            .get(index)
            .map(|topic| topic.busy_lanes())
            .unwrap_or_default();
        for key in lanes.into_iter().chain([PartitionId {
            topic: index,
            partition: STAGING,
        }]) {
            self.review(key, now);
        }
    }

    /// One broker can be behind, and creation takes a moment, so each record gives a missing topic
    /// some time to appear.
    fn take_topic_error(
        &mut self,
        index: u32,
        error: &Error,
        (since, asked_at): (Time, Time),
        now: Time,
    ) {
        let grace = self.accumulator.config.missing_topic_grace;
        match error.code() {
            Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => {
                let waited = format_args!(
                    "it did not appear in {grace:?} (topic.metadata.propagation.max.ms)"
                );
                let error = error.clone().advising(waited);
                self.abandon_topic(
                    index,
                    &|created_at| created_at.max(since) + grace <= asked_at,
                    false,
                    &error,
                    now,
                );
            }
            Some(ErrorCode::INVALID_TOPIC_EXCEPTION | ErrorCode::TOPIC_AUTHORIZATION_FAILED) => {
                self.abandon_topic(
                    index,
                    &|created_at| created_at <= asked_at,
                    false,
                    error,
                    now,
                );
            }
            None if error.kind() == ErrorKind::Unsupported => {
                self.abandon_topic(index, &|_| true, false, error, now);
            }
            _ => {}
        }
    }

    fn fail_missing_partitions(&mut self, index: u32, asked_at: Time, now: Time) {
        let grace = NEW_PARTITION_GRACE.min(self.accumulator.config.missing_topic_grace);
        let Some(topic) = self.topics.get(index) else {
            return;
        };
        let name = topic.buffer.name.clone();
        let Some(count) = self
            .cluster
            .metadata()
            .topic(&name)
            .map(|t| t.partition_count())
        else {
            return;
        };
        for key in topic
            .busy_lanes()
            .into_iter()
            .filter(|key| key.partition >= count)
        {
            let error = no_such_partition(&name, key.partition, count).at(Stage::Metadata);
            self.abandon_lane(
                key,
                &|created_at| created_at + grace <= asked_at,
                false,
                &|_| error.clone(),
                now,
            );
        }
    }

    /// Brings the slots and the lanes into line with the cache.
    fn sync_topic(&mut self, index: u32) {
        let Some(topic) = self.topics.get(index) else {
            return;
        };
        let Some(metadata) = self.cluster.metadata().topic(&topic.buffer.name) else {
            return;
        };
        let partitions = metadata.partition_count();
        if topic
            .incarnation
            .replace(metadata.incarnation())
            .is_some_and(|old| old != metadata.incarnation())
        {
            tracing::warn!(topic = %topic.buffer.name, "the topic was deleted and made again");
            self.recoveries.note(RecoveryPath::TopicRecreated);
            topic
                .lanes
                .iter_mut()
                .flatten()
                .for_each(|lane| lane.forget_log());
        }
        for partition in 0..partitions
            .max(topic.buffer.partition_count())
            .max(topic.lanes.len() as u32)
        {
            let leader = metadata.leader(partition).broker.map(|id| id.0);
            topic.buffer.slot(partition).set_leader(leader);
            if let Some(lane) = topic.lane(partition) {
                lane.set_leader(leader, &mut self.recoveries);
            }
        }
        topic.buffer.leaders_changed();
        topic.buffer.note_partition_count(partitions);

        match topic.buffer.partition_count() {
            _ if topic.placing => {}
            0 => self.place(index, partitions),
            _ => topic.buffer.set_partition_count(partitions),
        }
        // A waiter held by one broker's cap may now have another leader.
        self.accumulator.budget.wait_queue.wake_heads();
    }

    fn place(&mut self, index: u32, partitions: u32) {
        let Some(topic) = self.topics.get(index) else {
            return;
        };
        if topic.buffer.staging.lock().oldest().is_some() {
            self.recoveries.note(RecoveryPath::Placed);
        }
        topic.placing = self.accumulator.config.partitioner.is_some();
        if topic.placing {
            let work = Work::Place {
                topic: topic.buffer.clone(),
                partitions,
            };
            self.jobs.push_back(work.into_job(self.accumulator.clone()));
        } else {
            self.accumulator.place_staged(&topic.buffer, partitions);
        }
    }

    pub(super) fn placed(&mut self, index: u32, now: Time) {
        if let Some(topic) = self.topics.get(index) {
            topic.placing = false;
            self.sync_topic(index);
            self.review_topic(index, now);
        }
    }

    /// KIP-951: a broker has named a partition's new leader.
    pub(super) fn follow_hint(&mut self, key: PartitionId, broker: i32, epoch: i32) {
        if let Some((lane, buffer)) = self
            .topics
            .get(key.topic)
            .and_then(|t| t.lane_and_buffer(key.partition))
            && self
                .cluster
                .learn_leader(&buffer.name, key.partition, BrokerId(broker), epoch)
        {
            self.recoveries.note(RecoveryPath::LeaderHint);
            buffer.slot(key.partition).set_leader(Some(broker));
            lane.set_leader(Some(broker), &mut self.recoveries);
        }
    }
}
