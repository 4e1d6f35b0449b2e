//! The choices that a user has about where records go.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use kurier_cluster::BrokerId;
use kurier_keys::KeyHash;
use kurier_protocol::Record;

/// Where records without a key go. It has no bearing on records with one.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum KeylessStrategy {
    /// Each record to the next partition. The most even spread, and the smallest batches.
    RoundRobin,
    /// One partition until its batch is full or sent, then another (KIP-480). A slow broker's
    /// batches stay open longer, so it gets more than its share.
    ClassicSticky,
    /// One partition for a set number of bytes, then one at random (KIP-794).
    UniformSticky,
    /// As uniform, but partitions with shorter queues are picked more often (KIP-794).
    #[default]
    AdaptiveSticky,
    /// One partition for `sticky.partitioning.linger.ms`, then one at random, as in librdkafka.
    TimedSticky,
}

impl KeylessStrategy {
    /// Every strategy.
    #[doc(hidden)]
    pub const ALL: &[Self] = &[
        Self::RoundRobin,
        Self::ClassicSticky,
        Self::UniformSticky,
        Self::AdaptiveSticky,
        Self::TimedSticky,
    ];

    /// The name in the `partitioner.keyless` setting.
    pub fn name(self) -> &'static str {
        match self {
            Self::RoundRobin => "round-robin",
            Self::ClassicSticky => "classic-sticky",
            Self::UniformSticky => "uniform-sticky",
            Self::AdaptiveSticky => "adaptive-sticky",
            Self::TimedSticky => "timed-sticky",
        }
    }
}

impl fmt::Display for KeylessStrategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What keyed records do when their topic's partition count changes. Records without a key always
/// use every partition.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum ResizePolicy {
    /// Use the new count, as Java does, and log a warning. Keys move, so a key's new records can be
    /// read before its old ones.
    #[default]
    Follow,
    /// Go on with the old count, until
    /// [`Topic::adopt_partition_count`](crate::Topic::adopt_partition_count).
    Hold,
    /// Refuse keyed records until the same call, with
    /// [`PartitionCountChanged`](kurier_cluster::ErrorKind::PartitionCountChanged).
    Refuse,
}

/// Chooses partitions in place of the key hash and the keyless strategy. A closure can be one.
///
/// It runs on the sender's thread or, for records sent before the topic's partitions were known, on
/// a helper thread; never on the I/O task. It is not asked about a record that names its partition,
/// and may be asked again about one that had to wait for room. If it panics, that record fails.
pub trait Partitioner: Send + Sync + 'static {
    /// A partition below [`TopicView::partition_count`], or `None` to leave this record to the key
    /// hash and the keyless strategy.
    fn partition(&self, record: &Record<'_>, topic: &TopicView<'_>) -> Option<u32>;
}

impl<F> Partitioner for F
where
    F: Fn(&Record<'_>, &TopicView<'_>) -> Option<u32> + Send + Sync + 'static,
{
    fn partition(&self, record: &Record<'_>, topic: &TopicView<'_>) -> Option<u32> {
        self(record, topic)
    }
}

impl Partitioner for Box<dyn Partitioner> {
    fn partition(&self, record: &Record<'_>, topic: &TopicView<'_>) -> Option<u32> {
        (**self).partition(record, topic)
    }
}

impl<P: Partitioner + ?Sized> Partitioner for Arc<P> {
    fn partition(&self, record: &Record<'_>, topic: &TopicView<'_>) -> Option<u32> {
        (**self).partition(record, topic)
    }
}

/// Tells a [`TopicView`] which broker leads a partition.
pub(crate) trait Leaders: Sync + RefUnwindSafe {
    fn leader(&self, partition: u32) -> Option<BrokerId>;
}

/// What a [`Partitioner`] knows of a topic.
#[derive(Clone, Copy)]
pub struct TopicView<'a> {
    pub(crate) name: &'a str,
    pub(crate) leaders: &'a dyn Leaders,
    pub(crate) partitions: u32,
    pub(crate) key_hash: KeyHash,
}

impl<'a> TopicView<'a> {
    /// The topic's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The number of partitions, with or without a leader. At least 1. For a record with a key, it
    /// is the count that is [held](crate::ResizePolicy::Hold), if one is.
    pub fn partition_count(&self) -> u32 {
        self.partitions
    }

    /// Where the producer's key hash puts a key, unless it takes the key as absent.
    pub fn partition_of(&self, key: &[u8]) -> Option<u32> {
        self.key_hash.partition(Some(key), self.partitions)
    }

    /// The broker that leads a partition, if one does.
    pub fn leader(&self, partition: u32) -> Option<i32> {
        if partition >= self.partitions {
            return None;
        }
        self.leaders.leader(partition).map(|id| id.0)
    }
}

impl fmt::Debug for TopicView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicView")
            .field("name", &self.name())
            .field("partition_count", &self.partitions)
            .finish()
    }
}

impl std::fmt::Debug for dyn Partitioner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Partitioner")
    }
}
