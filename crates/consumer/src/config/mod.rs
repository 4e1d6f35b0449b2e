//! A consumer's settings and their defaults.

mod keys;
mod resolve;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::ClientConfig;
use kurier_protocol::list_offsets::IsolationLevel;

pub(crate) use topics::{TopicAssignment, TopicPattern, Wanted};

/// Which protocol a member speaks with its group's coordinator (`group.protocol`).
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One of the members assigns the partitions. Every broker and client has it.
    #[default]
    Classic,
    /// The broker assigns the partitions (KIP-848). It needs Kafka 4.0 or later.
    Consumer,
}

/// How the leader of a classic group shares out partitions (`partition.assignment.strategy`).
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Assignor {
    /// Each member gets a run of each topic's partitions, so equal numbers stay together.
    Range,
    /// All partitions are dealt round the members.
    RoundRobin,
    /// As few partitions as possible move. A member that lists only this assignor goes on reading
    /// its other partitions during a rebalance.
    CooperativeSticky,
}

impl Assignor {
    /// The name that every client gives it in JoinGroup.
    pub fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::CooperativeSticky => "cooperative-sticky",
        }
    }
}

/// Where a partition starts if its group has stored no offset for it (`auto.offset.reset`).
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum OffsetReset {
    /// At the oldest record that is still kept.
    #[default]
    Earliest,
    /// At the next record to be written. A partition that is added later starts at its beginning.
    Latest,
    /// Nowhere: the partition gives an error until you seek.
    Fail,
}

/// What to do when the log no longer holds the next offset (`fetch.on.gap`). Retention may have
/// removed it, a new leader may have cut the log back, or the topic may have been made again.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum GapPolicy {
    /// Give a [`Notice`](crate::Notice) with both offsets, and go on with the records that are there.
    Report,
    /// Give an error, and read no further.
    Fail,
}

/// What only a [`ManualConsumer`](crate::manual::ManualConsumer) has.
#[derive(Clone, Copy, Debug)]
pub struct ManualSettings {
    /// Whether handing a record over stores the offset after it.
    pub stores_offsets: bool,
    /// Whether what is stored is committed at each interval, and not only when a partition goes.
    pub commits_at_intervals: bool,
    /// Whether the caller is told each time that it reaches the end of a log.
    pub reports_ends: bool,
    /// How often the caller is given a [`Snapshot`](crate::manual::Snapshot).
    pub snapshot_interval: Option<Duration>,
}

/// Every setting. The table of keys describes those that have a key.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the table of keys describes the fields")]
pub struct ConsumerConfig {
    pub client: ClientConfig,
    pub rack: Option<String>,
    /// Whether each partition ends where its log ended at the start.
    pub stop_at_end: bool,
    /// How long a partition may stay unreadable. `Duration::MAX` waits for ever.
    pub retry_timeout: Duration,
    /// `None` follows `offset_reset`.
    pub on_gap: Option<GapPolicy>,
    pub buffer_memory: usize,
    pub buffer_wait: Duration,
    pub fetch_min_bytes: usize,
    pub fetch_max_bytes: usize,
    pub partition_fetch_max_bytes: usize,
    pub fetch_max_wait: Duration,
    /// Whether each partition's records go to a stream of their own.
    pub has_streams: bool,
    pub manual: Option<ManualSettings>,

    pub group_id: Option<Arc<str>>,
    pub instance_id: Option<String>,
    pub protocol: GroupProtocol,
    /// In order of preference.
    pub assignors: Vec<Assignor>,
    pub server_assignor: Option<String>,
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub max_poll_interval: Duration,
    pub revoke_timeout: Duration,
    pub growth_order_time: Duration,
    pub auto_commit: bool,
    pub auto_commit_interval: Duration,
    pub commit_timeout: Duration,
    pub offset_reset: OffsetReset,
    pub excludes_internal_topics: bool,
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        Self {
            client: ClientConfig::default(),
            rack: None,
            stop_at_end: false,
            retry_timeout: Duration::MAX,
            on_gap: None,
            buffer_memory: 64 << 20,
            buffer_wait: Duration::from_secs(60),
            fetch_min_bytes: 1,
            fetch_max_bytes: 4 << 20,
            partition_fetch_max_bytes: 1 << 20,
            fetch_max_wait: Duration::from_millis(500),
            has_streams: false,
            manual: None,
            group_id: None,
            instance_id: None,
            protocol: GroupProtocol::default(),
            // Default members of Java and librdkafka have the first, and those of franz-go the second.
            assignors: vec![
                Assignor::Range,
                Assignor::CooperativeSticky,
                Assignor::RoundRobin,
            ],
            server_assignor: None,
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(3),
            max_poll_interval: Duration::from_secs(300),
            revoke_timeout: Duration::from_secs(10),
            // Java and librdkafka ask for metadata every five minutes.
            growth_order_time: Duration::from_secs(360),
            auto_commit: true,
            auto_commit_interval: Duration::from_secs(5),
            commit_timeout: Duration::from_secs(60),
            offset_reset: OffsetReset::default(),
            excludes_internal_topics: true,
        }
    }
}

impl ConsumerConfig {
    /// Whether new partitions wait for old ones. The wait ends by the group's stored offsets, so it
    /// needs commits that come by themselves.
    pub(crate) fn orders_growth(&self) -> bool {
        self.auto_commit && self.manual.is_none() && !self.growth_order_time.is_zero()
    }

    /// A reader's defaults, over connection settings that have been resolved.
    pub fn for_reader(client: &ClientConfig) -> Self {
        let mut config = Self {
            client: client.clone(),
            retry_timeout: Duration::from_secs(60),
            on_gap: Some(GapPolicy::Fail),
            ..Self::default()
        };
        config.limit_metadata_age();
        config
    }

    pub(crate) fn isolation(&self) -> IsolationLevel {
        IsolationLevel::new(self.client.read_committed)
    }

    pub(crate) fn gap_policy(&self) -> GapPolicy {
        self.on_gap.unwrap_or(match self.offset_reset {
            OffsetReset::Fail => GapPolicy::Fail,
            OffsetReset::Earliest | OffsetReset::Latest => GapPolicy::Report,
        })
    }

    /// The part of `buffer_memory` that fetched bytes may take. The rest is for unpacked records,
    /// so that what was fetched can always be unpacked once the caller lets go of older records.
    pub fn fetched_memory(&self) -> usize {
        self.buffer_memory / 4
    }

    /// Whether a member keeps its partitions during a rebalance. A classic one may do so only if no
    /// eager assignor can be chosen, since one would give those partitions away in the same round.
    pub fn is_cooperative(&self) -> bool {
        let mut assignors = self.assignors.iter();
        self.protocol == GroupProtocol::Consumer
            || assignors.all(|&each| each == Assignor::CooperativeSticky)
    }
}
