//! For each broker, the partitions that have something to send.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use kurier_cluster::{BrokerId, Time};

use super::partition_queue::{Next, PartitionQueue};
use super::topics::Topics;
use crate::accumulator::PartitionId;

/// When one of a broker's partitions is due, they all go, lingering or not. Another partition in a
/// request costs far less than another request.
#[derive(Default)]
pub(super) struct ReadyPartitions {
    brokers: BTreeMap<BrokerId, BrokerQueue>,
    /// Batches that were opened up to this time do not linger.
    linger_ended_until: Option<Time>,
}

struct BrokerQueue {
    /// An entry counts only while the partition's `listed_on` names this broker.
    partitions: VecDeque<PartitionId>,
    due: Time,
    /// Since when a request has been due that the broker could not take.
    blocked_since: Option<Time>,
    /// Whether the broker has ever been ready for a request.
    was_reached: bool,
}

impl ReadyPartitions {
    /// Lists a partition under its leader, to be sent by `due`.
    pub(super) fn add(&mut self, partition: PartitionId, queue: &mut PartitionQueue, due: Time) {
        let Some(leader) = queue.leader() else { return };
        let broker = self.brokers.entry(leader).or_insert_with(|| BrokerQueue {
            partitions: VecDeque::new(),
            due: Time::NEVER,
            blocked_since: None,
            was_reached: false,
        });
        broker.due = broker.due.min(due);
        if queue.listed_on != Some(leader) {
            queue.listed_on = Some(leader);
            broker.partitions.push_back(partition);
        }
    }

    /// When a batch that is still open must be sent.
    pub(super) fn linger_end(&self, created_at: Time, linger: Duration) -> Time {
        if Some(created_at) <= self.linger_ended_until {
            return Time::ZERO;
        }
        created_at + linger
    }

    /// Makes every batch due that was opened up to `until`.
    pub(super) fn end_linger(&mut self, until: Time) {
        self.linger_ended_until = self.linger_ended_until.max(Some(until));
        for broker in self.brokers.values_mut() {
            broker.make_due();
        }
    }

    /// Every broker that has ever had a partition listed.
    pub(super) fn brokers(&self) -> impl Iterator<Item = BrokerId> {
        self.brokers.keys().copied()
    }

    /// Steps through [`ReadyPartitions::brokers`], for a loop that may add to them.
    pub(super) fn broker_after(&self, previous: Option<BrokerId>) -> Option<BrokerId> {
        let start = previous.map_or(Bound::Unbounded, Bound::Excluded);
        let (&broker, _) = self.brokers.range((start, Bound::Unbounded)).next()?;
        Some(broker)
    }

    pub(super) fn is_due(&self, broker: BrokerId, now: Time) -> bool {
        self.brokers
            .get(&broker)
            .is_some_and(|broker| broker.due <= now)
    }

    /// When the next request is due. One that is overdue waits for a connection, which has
    /// deadlines and inputs of its own.
    pub(super) fn deadline(&self, now: Time) -> Time {
        let due_times = self.brokers.values().map(|broker| broker.due);
        due_times
            .filter(|&due| due > now)
            .min()
            .unwrap_or(Time::NEVER)
    }

    pub(super) fn partitions_of(&self, broker: BrokerId) -> VecDeque<PartitionId> {
        let broker = self.brokers.get(&broker);
        broker
            .map(|broker| broker.partitions.clone())
            .unwrap_or_default()
    }

    /// Whether any partition waits for the broker. It drops those at the front that have moved away
    /// or lost their batches, so that a broker that nothing waits for is not dialled for ever.
    pub(super) fn has_partitions(
        &mut self,
        id: BrokerId,
        topics: &mut Topics,
        max_in_flight: usize,
        now: Time,
    ) -> bool {
        let Some(broker) = self.brokers.get_mut(&id) else {
            return false;
        };
        while let Some(&partition) = broker.partitions.front() {
            if let Some(queue) = topics.queue(partition)
                && queue.listed_on == Some(id)
            {
                if queue.leader() == Some(id) && queue.next(max_in_flight, now) != Next::Nothing {
                    return true;
                }
                queue.listed_on = None;
            }
            broker.partitions.pop_front();
        }
        broker.clear_due();
        false
    }

    /// Notes that the broker can take a request, and returns whether that is the first time.
    pub(super) fn note_reached(&mut self, broker: BrokerId) -> bool {
        let broker = self.brokers.get_mut(&broker);
        broker.is_some_and(|broker| !std::mem::replace(&mut broker.was_reached, true))
    }

    /// Takes a broker's partitions, to make a request of them.
    pub(super) fn take(&mut self, broker: BrokerId) -> VecDeque<PartitionId> {
        let Some(broker) = self.brokers.get_mut(&broker) else {
            return VecDeque::new();
        };
        broker.clear_due();
        std::mem::take(&mut broker.partitions)
    }

    /// Gives back the partitions that did not fit in the request. They go first in the next one,
    /// which is due at once.
    pub(super) fn put_back(&mut self, broker: BrokerId, left_out: VecDeque<PartitionId>) {
        if let Some(broker) = self.brokers.get_mut(&broker) {
            broker.partitions = left_out;
            broker.make_due();
        }
    }

    /// Fills `blocked` with the brokers that have been unable to take a due request for `timeout`.
    pub(super) fn find_blocked(
        &mut self,
        timeout: Duration,
        now: Time,
        blocked: &mut Vec<BrokerId>,
    ) {
        blocked.clear();
        for (&id, broker) in &mut self.brokers {
            if broker.due > now {
                continue;
            }
            let since = *broker.blocked_since.get_or_insert(now);
            if since + timeout < now {
                blocked.push(id);
            }
        }
    }
}

impl BrokerQueue {
    fn make_due(&mut self) {
        if !self.partitions.is_empty() {
            self.due = Time::ZERO;
        }
    }

    fn clear_due(&mut self) {
        self.due = Time::NEVER;
        self.blocked_since = None;
    }
}
