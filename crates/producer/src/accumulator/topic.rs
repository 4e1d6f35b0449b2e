//! One topic's partition buffers, and what senders need to know about the topic.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use kurier_cluster::state::MAX_PARTITIONS;
use kurier_cluster::{BrokerId, Error, Time};
use kurier_protocol::BATCH_HEADER_LEN;

use super::PartitionBuffer;
use super::keyless::Keyless;
use super::stops::Stops;
use crate::config::Config;
use crate::keys::{KeyLoad, KeyRules};
use crate::metrics::TopicMeter;
use crate::partitioner::Leaders;
use crate::sync::{AtomicU32, AtomicUsize, Mutex};

/// Stands for a partition in records that wait for their topic's metadata.
pub(crate) const STAGING: u32 = u32::MAX;

/// The first segment has `1 << FIRST_BITS` partition buffers, and each later one twice as many as
/// the last.
const FIRST_BITS: u32 = 2;
const SEGMENTS: usize = (MAX_PARTITIONS.ilog2() - FIRST_BITS + 1) as usize;

/// One partition of one topic, or a topic's [`STAGING`] area.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct PartitionId {
    /// The topic's index in the registry.
    pub(crate) topic: u32,
    pub(crate) number: u32,
}

/// A topic's partition buffers. They never move, so a sender reaches one with no lock and no
/// reference count.
pub(crate) struct TopicBuffer {
    pub(crate) name: Arc<str>,
    pub(crate) index: u32,
    /// The partition count, or 0 while records must be staged. It leaves 0 only
    /// under the staging buffer's lock, after the
    /// last staged record has been placed, so no later send can get ahead of one.
    partitions: AtomicU32,
    /// The count in the latest metadata, which an idle topic keeps.
    last_count: AtomicU32,
    pub(crate) key_rules: Option<Box<KeyRules>>,
    /// The most bytes of records in one batch. It falls when a broker finds a batch too large.
    body_limit: AtomicUsize,
    segments: [OnceLock<Box<[PartitionBuffer]>>; SEGMENTS],
    pub(crate) staging: PartitionBuffer,
    pub(super) keyless: Keyless,
    pub(crate) stops: Stops,
    /// Why the latest metadata says that nothing can be written, if it does.
    pub(crate) ruled_out: Mutex<Option<Error>>,
    pub(crate) meter: TopicMeter,
}

impl TopicBuffer {
    pub(super) fn new(name: Arc<str>, index: u32, config: &Config, seed: u64) -> Self {
        Self {
            key_rules: KeyRules::for_topic(config, &name),
            last_count: AtomicU32::new(0),
            name,
            index,
            partitions: AtomicU32::new(0),
            body_limit: AtomicUsize::new(config.batch_size.saturating_sub(BATCH_HEADER_LEN)),
            segments: Default::default(),
            staging: PartitionBuffer::new(STAGING),
            keyless: Keyless::new(seed),
            stops: Stops::default(),
            ruled_out: Mutex::default(),
            meter: TopicMeter::default(),
        }
    }

    pub(crate) fn partition_id(&self, number: u32) -> PartitionId {
        PartitionId {
            topic: self.index,
            number,
        }
    }

    #[inline]
    pub(crate) fn partition_count(&self) -> u32 {
        self.partitions.load(Acquire)
    }

    pub(crate) fn set_partition_count(&self, count: u32) {
        self.partitions.store(count, Release);
    }

    /// Takes a count from metadata, before any record is placed by it, and warns of a change.
    pub(crate) fn note_partition_count(&self, partitions: u32) {
        let old = self.last_count.swap(partitions, Release);
        if old == partitions {
            return;
        }
        if let Some(rules) = &self.key_rules
            && !rules.count.follows()
        {
            rules.count.take_new_count(&self.name, partitions);
        } else if old != 0 {
            tracing::warn!(
                topic = %self.name, old, partitions,
                "the partition count changed, so keys have moved; see partitioner.on.resize"
            );
        }
    }

    pub(crate) fn key_load(&self, now: Time) -> Option<KeyLoad> {
        Some(self.key_rules.as_ref()?.watch.as_ref()?.load(now))
    }

    pub(super) fn body_limit(&self) -> usize {
        self.body_limit.load(Relaxed)
    }

    pub(crate) fn lower_body_limit(&self, bytes: usize) {
        self.body_limit.fetch_min(bytes, Relaxed);
    }

    /// Makes the next keyless pick look at the leaders again.
    pub(crate) fn leaders_changed(&self) {
        self.keyless.invalidate();
    }

    /// `partition` is [`STAGING`] or below [`MAX_PARTITIONS`].
    #[inline(always)]
    pub(crate) fn partition_buffer(&self, partition: u32) -> &PartitionBuffer {
        if partition == STAGING {
            return &self.staging;
        }
        let bits = (partition + (1 << FIRST_BITS)).ilog2();
        let first = (1 << bits) - (1 << FIRST_BITS);
        let make = || {
            (first..(first + (1 << bits)).min(MAX_PARTITIONS))
                .map(PartitionBuffer::new)
                .collect()
        };
        &self.segments[(bits - FIRST_BITS) as usize].get_or_init(make)[(partition - first) as usize]
    }

    /// The staging buffer, and then every partition's buffer that exists.
    pub(crate) fn partition_buffers(&self) -> impl Iterator<Item = &PartitionBuffer> {
        [&self.staging]
            .into_iter()
            .chain(self.segments.iter().filter_map(OnceLock::get).flatten())
    }
}

impl Leaders for TopicBuffer {
    fn leader(&self, partition: u32) -> Option<BrokerId> {
        self.partition_buffer(partition).leader()
    }
}
