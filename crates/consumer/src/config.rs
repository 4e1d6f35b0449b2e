//! What a consumer's core is to read, and how.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::ClientConfig;
use kurier_protocol::list_offsets::IsolationLevel;

use crate::position::{Checkpoint, Position};

/// How often added partitions are looked for, if `metadata.max.age.ms` is longer.
const LONGEST_METADATA_AGE: Duration = Duration::from_secs(30);

/// The settings that hold for every partition.
#[derive(Clone, Debug)]
pub struct ConsumerConfig {
    /// The settings of the connections.
    pub client: Arc<ClientConfig>,
    /// `isolation.level`
    pub isolation: IsolationLevel,
    /// Whether each partition ends where its log ended at the start.
    pub stop_at_end: bool,
    /// How long a partition may stay unreadable.
    pub retry_timeout: Duration,
    /// The bytes that may be fetched, or asked for, ahead of the caller.
    pub buffer_memory: usize,
    /// The most bytes that one Fetch asks for.
    pub fetch_max_bytes: usize,
    /// The most bytes that one Fetch asks of one partition.
    pub partition_fetch_max_bytes: usize,
    /// How long a broker may hold a Fetch for which it has no records.
    pub fetch_max_wait: Duration,
}

impl ConsumerConfig {
    /// The defaults, over these connection settings.
    pub fn new(client: &ClientConfig) -> Self {
        let mut client = client.clone();
        client.metadata_max_age = client.metadata_max_age.min(LONGEST_METADATA_AGE);
        Self {
            isolation: IsolationLevel::new(client.read_committed),
            client: Arc::new(client),
            stop_at_end: false,
            retry_timeout: Duration::from_secs(60),
            buffer_memory: 16 << 20,
            fetch_max_bytes: 4 << 20,
            partition_fetch_max_bytes: 1 << 20,
            fetch_max_wait: Duration::from_millis(500),
        }
    }
}

/// Which partitions of one topic to read, and from where.
#[derive(Clone, Debug)]
pub(crate) struct TopicAssignment {
    pub(crate) topic: Arc<str>,
    /// Where a partition starts that has no position of its own.
    pub(crate) default_start: Position,
    /// The partitions that were chosen. With none, all are read, and any that are added.
    pub(crate) chosen: BTreeMap<u32, Position>,
    /// Each takes the place of its partition's position, if that partition is read.
    pub(crate) checkpoints: BTreeMap<u32, Checkpoint>,
}

impl TopicAssignment {
    pub(crate) fn whole_topic(topic: &str) -> Self {
        Self {
            topic: topic.into(),
            default_start: Position::Beginning,
            chosen: BTreeMap::new(),
            checkpoints: BTreeMap::new(),
        }
    }

    pub(crate) fn includes(&self, partition: u32) -> bool {
        self.chosen.is_empty() || self.chosen.contains_key(&partition)
    }

    /// The checkpoints of the partitions that are read.
    pub(crate) fn checkpoints_in_use(&self) -> impl Iterator<Item = &Checkpoint> {
        let all = self.checkpoints.values();
        all.filter(|checkpoint| self.includes(checkpoint.partition))
    }
}
