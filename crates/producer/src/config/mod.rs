//! The producer's settings, their defaults, and the rules between them.

mod file;
mod jaas;
mod table;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::{ClientConfig, Error, ErrorKind, TlsSettings};
use kurier_keys::KeyHash;
use kurier_protocol::{Compression, Sequence, check_topic_name};

pub use file::Dialect;
pub use table::{is_known_setting, settings_markdown};

use crate::{KeylessStrategy, Partitioner, ResizePolicy};

/// A broker remembers this many batches of each producer and partition.
pub(crate) const IDEMPOTENT_WINDOW: usize = 5;
/// Leaves room, under a frame's 32-bit length, for a request's envelope.
const MAX_REQUEST_SIZE: usize = 1 << 30;
const MIN_BUFFER_MEMORY: usize = 1024;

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
        self.delivery_timeout = if timeout.is_zero() { Duration::MAX } else { timeout };
        self.delivery_timeout_is_set = true;
    }

    pub(crate) fn compression_level(&self) -> Option<i32> {
        match self.compression {
            Compression::Gzip => self.gzip_level,
            Compression::Zstd => self.zstd_level,
            _ => None,
        }
    }

    /// Checks the settings against each other, and settles those that depend on others.
    pub(crate) fn resolve(mut self) -> Result<Self, Error> {
        for (key, why) in &self.ignored {
            tracing::warn!("{key} is ignored. {why}");
        }
        // A clone of the builder may be for another cluster.
        self.client.learned = Arc::default();
        if self.dialect == Dialect::Librdkafka {
            self.take_librdkafka_defaults()?;
        }
        let obstacle = match (self.acks, self.retries) {
            (Acks::None | Acks::Leader, _) => Some("acks=all"),
            (_, 0) => Some("retries above 0"),
            _ => None,
        };
        let transactional = self.transactional_id.as_ref().map(|_| "transactional.id");
        if let Some(key) = transactional.or(self.stop_on_failure.then_some("stop.on.failure=true"))
        {
            let needed = obstacle.or((self.idempotence == Some(false)).then_some("idempotence"));
            if let Some(needed) = needed {
                return Err(Error::new(ErrorKind::Config, format!("{key} needs {needed}")));
            }
            self.idempotence = Some(true);
        }
        if let (None, Some(needed)) = (self.idempotence, obstacle) {
            tracing::info!("idempotence is off: it needs {needed}");
            self.idempotence = Some(false);
        }
        if !self.delivery_timeout_is_set {
            let least = self.linger.saturating_add(self.client.request_timeout);
            self.delivery_timeout = match transactional {
                Some(_) => self.delivery_timeout.min(self.transaction_timeout),
                None => self.delivery_timeout.max(least),
            };
        }
        // Half the buffer leaves room for a batch to grow beside its old memory.
        self.batch_size = self.batch_size.min(self.max_request_size).min(self.buffer_memory / 2);

        let idempotent = self.idempotence != Some(false);
        let problem = if self.client.bootstrap.is_empty() && !self.waits_for_cluster {
            "bootstrap.servers is empty; give at least one host:port".to_owned()
        } else if self.client.client_id.len() > i16::MAX as usize {
            format!("client.id is longer than {} bytes", i16::MAX)
        } else if self.transactional_id.as_ref().is_some_and(|id| id.len() > i16::MAX as usize) {
            format!("transactional.id is longer than {} bytes", i16::MAX)
        } else if transactional.is_some() && self.stop_on_failure {
            "a failed record already ends its transaction; remove stop.on.failure".to_owned()
        } else if self.client.request_timeout < Duration::from_millis(1) {
            "request.timeout.ms must be at least 1".to_owned()
        } else if let (true, Some(needed)) = (idempotent, obstacle) {
            format!("enable.idempotence=true needs {needed}")
        } else if idempotent && self.max_in_flight > IDEMPOTENT_WINDOW {
            format!(
                "max.in.flight.requests.per.connection is {}, and idempotence allows at most \
                 {IDEMPOTENT_WINDOW}; lower it, or set enable.idempotence=false",
                self.max_in_flight
            )
        } else if self.delivery_timeout <= self.linger && self.delivery_timeout != Duration::MAX {
            format!(
                "delivery.timeout.ms ({:?}) must be longer than linger.ms ({:?})",
                self.delivery_timeout, self.linger
            )
        } else if !(1..=MAX_REQUEST_SIZE).contains(&self.max_request_size) {
            format!("max.request.size must be from 1 to {MAX_REQUEST_SIZE}")
        } else if self.buffer_memory < MIN_BUFFER_MEMORY {
            format!("buffer.memory must be at least {MIN_BUFFER_MEMORY} bytes")
        } else if let Some(why) = self.pinned_partitions.iter().find_map(pin_problem) {
            format!("partitioner.pinned.partitions: {why}")
        } else if !self.compression.is_available() {
            format!("compression.type={0} needs kurier's `{0}` Cargo feature", self.compression)
        } else {
            return self.client.secure().map(|()| self);
        };
        Err(Error::new(ErrorKind::Config, problem))
    }

    fn take_librdkafka_defaults(&mut self) -> Result<(), Error> {
        if !self.key_hash_is_set && self.has_java_file {
            let message = "files of the Java client and of librdkafka are both loaded, and the two put \
                           keys on different partitions; set partitioner.key.hash to murmur2 or crc32";
            return Err(Error::new(ErrorKind::Config, message));
        } else if !self.key_hash_is_set {
            self.key_hash = KeyHash::Crc32;
        }
        // Its files can allow more, as idempotence is off there unless it is asked for.
        if self.idempotence.is_none() && self.transactional_id.is_none() {
            self.max_in_flight = self.max_in_flight.min(IDEMPOTENT_WINDOW);
        }
        Ok(())
    }
}

fn pin_problem((topic, &count): (&String, &u32)) -> Option<String> {
    let none = (count == 0).then(|| format!("topic {topic:?} needs at least 1 partition"));
    check_topic_name(topic).err().or(none)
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
