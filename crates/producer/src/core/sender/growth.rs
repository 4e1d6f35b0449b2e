//! Keeping each key's order while a topic grows.
//!
//! A key that has moved to a new partition may still have records in its old partition's queue. So
//! the new partitions send nothing until the batches from before the change have their outcomes.

use std::time::Duration;

use kurier_cluster::Time;

use super::Sender;
use crate::accumulator::PartitionId;

/// A sender may have read the old count just before it changed, and open its batch a little later.
const PLACEMENT_SLACK: Duration = Duration::from_millis(250);

/// A growth whose earlier batches may not all be finished.
pub(super) struct Growth {
    topic: u32,
    old_count: u32,
    /// A batch that was opened up to this time may hold a key that has since moved.
    old_batches_until: Time,
    /// Whether a new partition has been parked for this.
    is_awaited: bool,
}

impl Sender {
    pub(super) fn note_growth(&mut self, topic: u32, old_count: u32, now: Time) {
        self.growths.push(Growth {
            topic,
            old_count,
            old_batches_until: now + PLACEMENT_SLACK,
            is_awaited: false,
        });
    }

    /// Whether the partition is new, and must wait for the batches of older partitions.
    pub(super) fn awaits_old_batches(&mut self, partition: PartitionId) -> bool {
        let mut must_wait = false;
        for index in 0..self.growths.len() {
            let growth = &self.growths[index];
            let is_new = growth.topic == partition.topic && partition.number >= growth.old_count;
            if is_new && (growth.is_awaited || self.has_old_batches(index)) {
                self.growths[index].is_awaited = true;
                must_wait = true;
            }
        }
        must_wait
    }

    /// Lets the new partitions go whose wait is over, and returns whether there were any.
    pub(super) fn release_new_partitions(&mut self, now: Time) -> bool {
        let mut any_released = false;
        for index in (0..self.growths.len()).rev() {
            if self.has_old_batches(index) {
                continue;
            }
            any_released |= std::mem::take(&mut self.growths[index].is_awaited);
            if self.growths[index].old_batches_until < now {
                self.growths.swap_remove(index);
            }
        }
        if any_released {
            self.unpark(now);
        }
        any_released
    }

    fn has_old_batches(&mut self, index: usize) -> bool {
        let growth = &self.growths[index];
        let Some(topic) = self.topics.get(growth.topic) else {
            return false;
        };
        let buffer = topic.buffer.clone();
        (0..growth.old_count).any(|number| {
            let queue = self.topics.queue(buffer.partition_id(number));
            let sealed = queue.and_then(|queue| queue.oldest());
            // The core may not have heard of a batch yet.
            let oldest = sealed.or_else(|| buffer.partition_buffer(number).lock().oldest());
            oldest.is_some_and(|created_at| created_at <= growth.old_batches_until)
        })
    }
}
