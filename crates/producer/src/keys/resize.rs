//! The partition count that keys are hashed over, when the topic's own count changes.

use std::sync::atomic::Ordering::{Acquire, Release};

use kurier_cluster::{Error, ErrorKind};
use kurier_protocol::Record;

use crate::config::Config;
use crate::partitioner::ResizePolicy;
use crate::sync::AtomicU32;

/// The number of partitions that one topic's keys are spread over.
pub(crate) struct KeyCount {
    policy: ResizePolicy,
    /// It is 0 while no count is held: under `Follow`, and before the first metadata unless a count
    /// was pinned.
    held: AtomicU32,
}

impl KeyCount {
    pub(super) fn new(policy: ResizePolicy, pinned: Option<u32>) -> Self {
        let policy = match (policy, pinned) {
            (ResizePolicy::Follow, Some(_)) => ResizePolicy::Hold,
            _ => policy,
        };
        Self {
            policy,
            held: AtomicU32::new(pinned.unwrap_or(0)),
        }
    }

    pub(crate) fn follows(&self) -> bool {
        self.policy == ResizePolicy::Follow
    }

    pub(crate) fn held(&self) -> Option<u32> {
        let held = self.held.load(Acquire);
        (held > 0).then_some(held)
    }

    /// The topic's own count, if every record is placed by that.
    #[inline(always)]
    pub(crate) fn unchanged(&self, config: &Config, partitions: u32) -> Option<u32> {
        let held = self.held().unwrap_or(partitions);
        (held == partitions && held <= config.key_hash.max_partitions()).then_some(held)
    }

    /// Whether keys may keep to fewer partitions than the topic has.
    pub(crate) fn may_use_fewer(&self) -> bool {
        self.policy == ResizePolicy::Hold
    }

    pub(crate) fn adopt(&self, partitions: u32) {
        if !self.follows() {
            self.held.store(partitions, Release);
        }
    }

    /// Holds the topic's count if none is held yet, and warns if another is.
    pub(crate) fn take_new_count(&self, topic: &str, partitions: u32) {
        let Err(held) = self.held.compare_exchange(0, partitions, Release, Acquire) else {
            return;
        };
        if self.refuses(held, partitions) {
            tracing::warn!(%topic, held, partitions, "keyed records are refused until the topic's partition count is adopted");
        } else if held != partitions {
            tracing::warn!(%topic, held, partitions, "keys keep to the held partitions until the topic's count is adopted");
        }
    }

    /// The count to place this record by.
    #[inline]
    pub(crate) fn for_record(
        &self,
        config: &Config,
        topic: &str,
        record: &Record<'_>,
        partitions: u32,
    ) -> Result<u32, Error> {
        if self.unchanged(config, partitions).is_some() || !goes_by_key(config, record) {
            return Ok(partitions);
        }
        let held = self.held().unwrap_or(partitions);
        if self.refuses(held, partitions) || held > config.key_hash.max_partitions() {
            return Err(self.refusal(config, topic, held, partitions));
        }
        Ok(held)
    }

    fn refuses(&self, held: u32, partitions: u32) -> bool {
        held > partitions || (held < partitions && self.policy == ResizePolicy::Refuse)
    }

    #[cold]
    fn refusal(&self, config: &Config, topic: &str, held: u32, partitions: u32) -> Error {
        let hash = config.key_hash;
        let most = hash.max_partitions();
        if !self.refuses(held, partitions) {
            let message = format!(
                "{hash} spreads keys over at most {most} partitions, and topic {topic:?} has \
                 {partitions}; pin a smaller count, or use jump"
            );
            return Error::new(ErrorKind::Partitioner, message);
        }
        let message = format!(
            "keys are placed over {held} partitions, and topic {topic:?} has {partitions}; let \
             readers catch up and call adopt_partition_count({partitions}), or correct \
             partitioner.pinned.partitions"
        );
        Error::new(ErrorKind::PartitionCountChanged, message)
    }
}

fn goes_by_key(config: &Config, record: &Record<'_>) -> bool {
    if record.explicit_partition().is_some() {
        return false;
    }
    let key = record.key_bytes();
    let goes_to_partitioner = config.partitioner.is_some() && key.is_some();
    goes_to_partitioner || (!config.ignore_keys && config.key_hash.places(key))
}
