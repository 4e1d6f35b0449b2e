//! The producer's settings and their defaults.

mod file;
mod jaas;
mod resolve;
mod table;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::{ClientConfig, Error, ErrorKind, TlsSettings};
use kurier_keys::KeyHash;
use kurier_protocol::{Compression, Sequence};

pub use file::Dialect;
pub use table::{is_known_setting, settings_markdown};

use crate::{KeylessStrategy, Partitioner, ResizePolicy};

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

/// Every setting. [`settings_markdown`] describes the ones that have keys.
#[derive(Clone)]
#[allow(missing_docs, reason = "the table of keys describes the fields")]
pub struct Config {
    pub client: ClientConfig,
    pub acks: Acks,
    /// `None` means on, unless another setting or the cluster rules it out.
    pub idempotence: Option<bool>,
    pub max_in_flight: usize,
    pub retries: u32,
    pub retry_policy_violation: bool,
    pub stop_on_failure: bool,
    /// Where each partition starts, so that a test can reach the wrap.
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
    /// How many compression jobs may run at once. `None` goes by the cores.
    pub compression_jobs: Option<usize>,
    /// What the I/O task compresses in one run. `None` goes by the codec.
    pub inline_compression_bytes: Option<usize>,
    pub key_hash: KeyHash,
    pub ignore_keys: bool,
    pub on_resize: ResizePolicy,
    /// By topic.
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
    /// Refuse a topic or a partition that cached metadata rules out, without waiting for a refresh.
    pub trusts_metadata: bool,
    /// Start with no bootstrap server, and let records wait while TLS or the login is refused.
    pub waits_for_cluster: bool,
    pub metadata_max_idle: Duration,
    pub missing_topic_grace: Duration,
    pub delivery_timeout_is_set: bool,
    /// How long a broker waits for replicas, if that differs from the request timeout.
    pub replication_timeout: Option<Duration>,
    pub transactional_id: Option<String>,
    pub transaction_timeout: Duration,
    /// Whether a send that is refused keeps its transaction from committing.
    pub refusals_spoil_transactions: bool,
    pub dialect: Dialect,
    has_java_file: bool,
    key_hash_is_set: bool,
    /// Keys that were given and have no effect, each with the reason.
    pub ignored: BTreeMap<String, &'static str>,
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
            waits_for_cluster: false,
            metadata_max_idle: Duration::from_secs(300),
            missing_topic_grace: Duration::from_secs(10),
            delivery_timeout_is_set: false,
            replication_timeout: None,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
            refusals_spoil_transactions: true,
            dialect: Dialect::default(),
            has_java_file: false,
            key_hash_is_set: false,
            ignored: BTreeMap::new(),
        }
    }
}

impl Config {
    /// Sets one of Kafka's keys.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        table::apply(self, key.trim(), value, None)
            .map_err(|why| Error::new(ErrorKind::Config, why))
    }

    pub(crate) fn set_key_hash(&mut self, hash: KeyHash) {
        (self.key_hash, self.key_hash_is_set) = (hash, true);
    }

    /// `None` ignores keys.
    fn set_partitioner(&mut self, hash: Option<KeyHash>) {
        self.ignore_keys = hash.is_none();
        hash.into_iter().for_each(|hash| self.set_key_hash(hash));
    }

    fn tls(&mut self) -> &mut TlsSettings {
        &mut self.client.security.tls
    }

    /// As in KIP-794, a batch size that is set is the sticky window too.
    pub(crate) fn set_batch_size(&mut self, bytes: usize) {
        (self.batch_size, self.sticky_window) = (bytes, bytes);
    }

    pub(crate) fn set_delivery_timeout(&mut self, timeout: Duration) {
        (self.delivery_timeout, self.delivery_timeout_is_set) = (timeout, true);
    }

    pub(crate) fn compression_level(&self) -> Option<i32> {
        match self.compression {
            Compression::Gzip => self.gzip_level,
            Compression::Zstd => self.zstd_level,
            _ => None,
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("client", &self.client)
            .field("acks", &self.acks)
            .field("idempotence", &self.idempotence)
            .field("linger", &self.linger)
            .field("batch_size", &self.batch_size)
            .field("compression", &self.compression)
            .field("key_hash", &self.key_hash)
            .field("keyless", &self.keyless)
            .finish_non_exhaustive()
    }
}
