//! The producer's settings and their defaults.

mod key_hash;
mod keys;
mod resolve;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::ClientConfig;
use kurier_keys::KeyHash;
use kurier_protocol::{Compression, Sequence};

use crate::partitioner::{KeylessStrategy, Partitioner, ResizePolicy};

/// A broker remembers this many batches of each producer and partition.
pub(crate) const IDEMPOTENT_WINDOW: usize = 5;

/// How many replicas must hold a record before it counts as written.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Acks {
    /// `acks=0`: it counts once it has left, and is lost silently if the broker refuses it.
    None,
    /// `acks=1`: the leader holds it. It is lost if the leader fails before it is copied.
    Leader,
    /// `acks=all`: every replica that is in sync holds it.
    #[default]
    All,
}

impl Acks {
    pub(crate) fn wire(self) -> i16 {
        match self {
            Self::None => 0,
            Self::Leader => 1,
            Self::All => -1,
        }
    }
}

/// Every setting of a producer. `keys.rs` describes the ones that have keys.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the table of keys describes the fields")]
pub struct Config {
    pub client: ClientConfig,
    pub acks: Acks,
    /// `None` means that idempotence is on, unless another setting or the cluster rules it out.
    pub idempotence: Option<bool>,
    pub max_in_flight: usize,
    pub retries: u32,
    pub retry_policy_violation: bool,
    pub stop_on_failure: bool,
    /// The sequence that each partition starts at. Tests set it so that they reach the wrap.
    pub first_sequence: Sequence,
    pub linger: Duration,
    /// `Duration::MAX` if unlimited.
    pub delivery_timeout: Duration,
    pub max_block: Duration,
    pub batch_size: usize,
    pub batch_records: u32,
    pub max_request_size: usize,
    pub buffer_memory: usize,
    pub buffer_memory_per_broker: Option<usize>,
    pub max_buffered_records: Option<usize>,
    pub compression: Compression,
    pub gzip_level: Option<i32>,
    pub zstd_level: Option<i32>,
    /// How many compression jobs may run at once. With `None`, the number of cores decides.
    pub compression_jobs: Option<usize>,
    /// How many bytes the I/O task compresses itself in one run. With `None`, the codec decides.
    pub inline_compression_bytes: Option<usize>,
    pub key_hash: KeyHash,
    pub ignore_keys: bool,
    pub on_resize: ResizePolicy,
    /// For each topic, the partition count that its keys are hashed over.
    pub pinned_partitions: BTreeMap<String, u32>,
    pub track_hot_keys: bool,
    pub log_hot_keys: bool,
    pub skew_warning_ratio: f64,
    pub keyless: KeylessStrategy,
    /// The bytes after which uniform and adaptive sticky move on.
    pub sticky_window: usize,
    pub sticky_linger_millis: u64,
    pub availability_timeout: Option<Duration>,
    pub partitioner: Option<Arc<dyn Partitioner>>,
    /// Whether to refuse a topic or a partition that the cached metadata rules out, without waiting
    /// for a refresh.
    pub trusts_metadata: bool,
    /// Whether the producer may start with no bootstrap server, and lets records wait while TLS or
    /// the login is refused.
    pub waits_for_cluster: bool,
    /// Whether a record that `max_buffered_records` refuses makes the queued ones go at once.
    pub record_limit_ends_linger: bool,
    pub metadata_max_idle: Duration,
    pub missing_topic_grace: Duration,
    pub delivery_timeout_is_set: bool,
    pub transactional_id: Option<String>,
    pub transaction_timeout: Duration,
    /// Whether a send that is refused keeps its transaction from committing.
    pub refusals_spoil_transactions: bool,
    /// Whether a producer whose `transactional.id` has expired aborts and goes on under a new producer
    /// id, as librdkafka does. In Java that is fatal, because another producer may have come and gone
    /// meanwhile, and should have fenced this one off.
    pub renews_expired_transactional_id: bool,
    key_hash_is_set: bool,
    /// A setting that was given by librdkafka's name, if no key hash was stated with it.
    key_hash_doubt: Option<&'static str>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            client: ClientConfig::default(),
            acks: Acks::All,
            idempotence: None,
            max_in_flight: IDEMPOTENT_WINDOW,
            retries: i32::MAX as u32,
            retry_policy_violation: false,
            stop_on_failure: false,
            first_sequence: Sequence(0),
            linger: Duration::from_millis(5),
            delivery_timeout: Duration::from_secs(120),
            max_block: Duration::from_secs(60),
            batch_size: 256 << 10,
            batch_records: i32::MAX as u32,
            max_request_size: 1 << 20,
            buffer_memory: 32 << 20,
            buffer_memory_per_broker: None,
            max_buffered_records: None,
            compression: Compression::None,
            gzip_level: None,
            zstd_level: None,
            compression_jobs: None,
            inline_compression_bytes: None,
            key_hash: KeyHash::default(),
            ignore_keys: false,
            on_resize: ResizePolicy::default(),
            pinned_partitions: BTreeMap::new(),
            track_hot_keys: false,
            log_hot_keys: false,
            skew_warning_ratio: 2.0,
            keyless: KeylessStrategy::default(),
            sticky_window: 16 << 10,
            sticky_linger_millis: 10,
            availability_timeout: None,
            partitioner: None,
            trusts_metadata: false,
            record_limit_ends_linger: true,
            waits_for_cluster: false,
            metadata_max_idle: Duration::from_secs(300),
            missing_topic_grace: Duration::from_secs(10),
            delivery_timeout_is_set: false,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
            refusals_spoil_transactions: true,
            renews_expired_transactional_id: false,
            key_hash_is_set: false,
            key_hash_doubt: None,
        }
    }
}

impl Config {
    pub(crate) fn set_key_hash(&mut self, hash: KeyHash) {
        self.key_hash = hash;
        self.key_hash_is_set = true;
    }

    /// As in KIP-794, a batch size that is set is the sticky window too.
    pub(crate) fn set_batch_size(&mut self, bytes: usize) {
        self.batch_size = bytes;
        self.sticky_window = bytes;
    }

    pub(crate) fn set_delivery_timeout(&mut self, timeout: Duration) {
        self.delivery_timeout = timeout;
        self.delivery_timeout_is_set = true;
    }

    /// What the timer is set to for a batch's linger. Tokio rounds a timer up to a millisecond
    /// twice, so one set to `linger` itself would end a millisecond late on average.
    pub(crate) fn linger_timer(&self) -> Duration {
        self.linger - Duration::from_millis(1).min(self.linger / 5)
    }

    pub(crate) fn compression_level(&self) -> Option<i32> {
        match self.compression {
            Compression::Gzip => self.gzip_level,
            Compression::Zstd => self.zstd_level,
            _ => None,
        }
    }
}
