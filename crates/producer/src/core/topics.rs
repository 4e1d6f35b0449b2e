//! The topics in use, the queue of each of their partitions, and the timers of those queues.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::state::TopicMetadata;
use kurier_cluster::{Error, Time};

use super::partition_queue::PartitionQueue;
use super::recovery_path::{RecoveryCounts, RecoveryPath};
use super::sequencing::{SequenceState, Sequencing};
use crate::accumulator::{
    Budget, PartitionBuffer, PartitionId, PartitionStateCharge, STAGING, TopicBuffer,
};
use crate::cache::prefetch_whole;

/// A partition that is forgotten may come back under a new producer id, which would not fence off a
/// request that is still in the network. A partition that could have such a request is kept this
/// long.
const LATEST_ARRIVAL: Duration = Duration::from_secs(300);

/// What the core keeps for a topic that is in use.
pub(super) struct TopicState {
    pub(super) buffer: Arc<TopicBuffer>,
    /// Whether a broker has been asked to create the topic since it was last found.
    pub(super) creation_asked: bool,
    /// Whether a job is placing the topic's staged records.
    pub(super) is_placing: bool,
    /// By partition. A partition gets its queue with its first record.
    queues: Vec<Option<Box<PartitionQueue>>>,
    staging_timer: Time,
    /// Changes when the topic is deleted and created again.
    incarnation: Option<u32>,
    /// Why the latest metadata was of no use, and when the first such answer in a row was asked for.
    failure: Option<(Error, Time)>,
    used_at: Time,
    charge: Option<PartitionStateCharge>,
}

impl TopicState {
    fn queues(&self) -> impl Iterator<Item = &PartitionQueue> {
        self.queues.iter().flatten().map(|queue| &**queue)
    }

    fn sequence_states(&self) -> impl Iterator<Item = SequenceState> {
        self.queues().map(|queue| queue.sequence_state(0))
    }

    /// Notes how a request for the topic's metadata ended. Returns since when it has been failing.
    pub(super) fn note_metadata(&mut self, error: Option<Error>, asked_at: Time) -> Time {
        let since = match self.failure {
            Some((_, since)) => since,
            None => asked_at,
        };
        self.failure = error.map(|error| (error, since));
        since
    }

    /// Takes the leaders from metadata, and notices if the topic has been created again.
    pub(super) fn take_leaders(
        &mut self,
        metadata: &TopicMetadata,
        recoveries: &mut RecoveryCounts,
    ) {
        let previous = self.incarnation.replace(metadata.incarnation());
        if previous.is_some_and(|previous| previous != metadata.incarnation()) {
            tracing::warn!(topic = %self.buffer.name, "the topic was deleted and made again");
            recoveries.note(RecoveryPath::TopicRecreated);
            for queue in self.queues.iter_mut().flatten() {
                queue.forget_log();
            }
        }
        // A partition that metadata no longer lists must lose its leader.
        let known = self.buffer.partition_count().max(self.queues.len() as u32);
        for partition in 0..metadata.partition_count().max(known) {
            let leader = metadata.leader(partition).broker;
            self.buffer.partition_buffer(partition).set_leader(leader);
            if let Some(Some(queue)) = self.queues.get_mut(partition as usize) {
                queue.set_leader(leader, recoveries);
            }
        }
        self.buffer.leaders_changed();
    }

    /// Counts the partitions' buffers and queues against the budget. Ten thousand take megabytes.
    pub(super) fn charge_for_partitions(&mut self, partitions: u32, budget: &Arc<Budget>) {
        let buffers = self.buffer.partition_buffers().count() * size_of::<PartitionBuffer>();
        let queues = partitions as usize * size_of::<PartitionQueue>();
        self.charge = Some(budget.charge_partition_state(buffers + queues));
    }

    fn is_idle(&self) -> bool {
        !self.is_placing
            && self.buffer.stops.is_empty()
            && self.queues().all(|queue| !queue.has_work())
            && self.buffer.staging.lock().oldest().is_none()
    }

    /// When the topic may be forgotten, if it gets no more records.
    fn expires_at(&self, max_idle: Duration) -> Time {
        if self.sequence_states().all(SequenceState::is_fenced) {
            return self.used_at + max_idle;
        }
        self.used_at + max_idle.max(LATEST_ARRIVAL)
    }

    fn retire(self, sequencing: &mut dyn Sequencing) -> Arc<str> {
        // The topic's next records are staged, so that they are not placed by a stale count.
        self.buffer.set_partition_count(0);
        *self.buffer.ruled_out.lock() = None;
        for partition_buffer in self.buffer.partition_buffers() {
            partition_buffer.set_leader(None);
        }
        for state in self.sequence_states() {
            sequencing.retire(state);
        }
        self.buffer.name.clone()
    }
}

#[derive(Default)]
pub(super) struct Topics {
    /// By the index that the registry gave.
    states: Vec<Option<Box<TopicState>>>,
    /// When to review each partition: for a backoff, a delivery timeout, or a batch grown old.
    timers: BTreeSet<(Time, PartitionId)>,
}

impl Topics {
    pub(super) fn get(&mut self, topic: u32) -> Option<&mut TopicState> {
        self.states.get_mut(topic as usize)?.as_deref_mut()
    }

    pub(super) fn add(&mut self, buffer: Arc<TopicBuffer>, now: Time) {
        let index = buffer.index as usize;
        if self.states.len() <= index {
            self.states.resize_with(index + 1, || None);
        }
        self.states[index] = Some(Box::new(TopicState {
            buffer,
            creation_asked: false,
            is_placing: false,
            queues: Vec::new(),
            staging_timer: Time::NEVER,
            incarnation: None,
            failure: None,
            used_at: now,
            charge: None,
        }));
    }

    /// Puts off the topic's retirement. Returns false if the topic is not in use.
    pub(super) fn mark_used(&mut self, topic: u32, now: Time) -> bool {
        let Some(topic) = self.get(topic) else {
            return false;
        };
        topic.used_at = now;
        true
    }

    /// Why the topic's latest metadata was of no use.
    pub(super) fn last_error(&mut self, topic: u32) -> Option<Error> {
        let (error, _since) = self.get(topic)?.failure.as_ref()?;
        Some(error.clone())
    }

    pub(super) fn queue(&mut self, partition: PartitionId) -> Option<&mut PartitionQueue> {
        let (queue, _) = self.queue_and_topic(partition)?;
        Some(queue)
    }

    pub(super) fn queue_and_topic(
        &mut self,
        partition: PartitionId,
    ) -> Option<(&mut PartitionQueue, &TopicBuffer)> {
        let topic = self.get(partition.topic)?;
        let queue = topic
            .queues
            .get_mut(partition.number as usize)?
            .as_deref_mut()?;
        Some((queue, &topic.buffer))
    }

    /// Gives the partition a queue, unless it has one. Its batches' serials follow `last_serial`.
    pub(super) fn ensure_queue(&mut self, partition: PartitionId, last_serial: u64) {
        let Some(topic) = self.get(partition.topic) else {
            return;
        };
        let index = partition.number as usize;
        if topic.queues.len() <= index {
            topic.queues.resize_with(index + 1, || None);
        }
        if topic.queues[index].is_none() {
            let leader = topic.buffer.partition_buffer(partition.number).leader();
            let queue = PartitionQueue::new(partition.number, leader, last_serial);
            topic.queues[index] = Some(Box::new(queue));
        }
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &PartitionQueue> {
        self.states
            .iter()
            .flatten()
            .flat_map(|topic| topic.queues())
    }

    /// The topic's partitions that have a batch, open or sealed.
    pub(super) fn busy_partitions(&mut self, topic: u32) -> Vec<PartitionId> {
        let Some(topic) = self.get(topic) else {
            return Vec::new();
        };
        let busy = topic.queues().filter(|queue| queue.has_work());
        busy.map(|queue| topic.buffer.partition_id(queue.partition()))
            .collect()
    }

    /// Prefetches for a loop over partitions, where `ahead(n)` is the one that comes `n` turns
    /// later. Each pointer is followed a turn after the memory that holds it was asked for.
    #[inline]
    pub(super) fn look_ahead(&mut self, ahead: impl Fn(usize) -> Option<PartitionId>) {
        if let Some(partition) = ahead(3)
            && let Some((queue, topic)) = self.queue_and_topic(partition)
        {
            prefetch_whole(queue);
            prefetch_whole(topic.partition_buffer(partition.number));
        }
        if let Some(queue) = ahead(2).and_then(|partition| self.queue(partition)) {
            queue.prefetch_first_entry();
        }
        if let Some(queue) = ahead(1).and_then(|partition| self.queue(partition)) {
            queue.prefetch_first_cell();
        }
    }

    /// Has the partition reviewed at `at`. A timer that is set for sooner is left alone, because
    /// that review sets the next.
    pub(super) fn set_timer(&mut self, partition: PartitionId, at: Time) {
        if let Some(timer) = self.timer_of(partition)
            && at < *timer
        {
            let previous = std::mem::replace(timer, at);
            self.timers.remove(&(previous, partition));
            self.timers.insert((at, partition));
        }
    }

    pub(super) fn next_timer(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |timer| timer.0)
    }

    /// Takes the next partition whose timer has run out.
    pub(super) fn pop_due(&mut self, now: Time) -> Option<PartitionId> {
        if self.next_timer() > now {
            return None;
        }
        let (at, partition) = self.timers.pop_first()?;
        if let Some(timer) = self.timer_of(partition)
            && *timer == at
        {
            *timer = Time::NEVER;
        }
        Some(partition)
    }

    fn timer_of(&mut self, partition: PartitionId) -> Option<&mut Time> {
        match partition.number {
            STAGING => Some(&mut self.get(partition.topic)?.staging_timer),
            _ => Some(&mut self.queue(partition)?.timer),
        }
    }

    /// Forgets the topics that have had no record for `max_idle`, and returns their names.
    pub(super) fn retire_idle(
        &mut self,
        max_idle: Duration,
        sequencing: &mut dyn Sequencing,
        now: Time,
    ) -> Vec<Arc<str>> {
        let mut retired = Vec::new();
        for state in &mut self.states {
            let may_retire = |topic: &mut Box<TopicState>| {
                topic.expires_at(max_idle) <= now
                    && topic.is_idle()
                    && topic
                        .sequence_states()
                        .all(|state| sequencing.may_retire(state))
            };
            if let Some(topic) = state.take_if(may_retire) {
                retired.push(topic.retire(sequencing));
            }
        }
        retired
    }

    /// When [`Topics::retire_idle`] could next find a topic.
    pub(super) fn next_expiry(&self, max_idle: Duration) -> Time {
        let topics = self.states.iter().flatten();
        topics
            .map(|topic| topic.expires_at(max_idle))
            .min()
            .unwrap_or(Time::NEVER)
    }
}
