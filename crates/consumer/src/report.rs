//! What a consumer says of its partitions and of itself.

use std::sync::Arc;

use kurier_cluster::TopicPartition;

/// The oldest message of a partition that was handed out and is not done. It holds the commit back.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Undone {
    pub(crate) id: TopicPartition,
    pub(crate) offset: i64,
    pub(crate) was_dropped: bool,
}

impl Undone {
    /// The message's topic.
    pub fn topic(&self) -> &str {
        &self.id.topic
    }

    /// The message's partition.
    pub fn partition(&self) -> u32 {
        self.id.partition
    }

    /// The message's offset, at which the partition's next owner starts.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Whether the message is gone, so that it can never be marked done.
    pub fn was_dropped(&self) -> bool {
        self.was_dropped
    }
}

/// What a commit, or the last commit of a close, could not cover.
#[derive(Clone, Debug, Default)]
pub struct CommitReport {
    pub(crate) undone: Vec<Undone>,
}

impl CommitReport {
    /// One entry for each partition that has a message which is not done.
    pub fn undone(&self) -> &[Undone] {
        &self.undone
    }
}

/// How far one of a consumer's partitions is behind its log.
#[derive(Clone, Debug)]
pub struct PartitionLag {
    pub(crate) id: TopicPartition,
    pub(crate) position: Option<i64>,
    pub(crate) done_before: Option<i64>,
    pub(crate) committed: Option<i64>,
    pub(crate) end: Option<i64>,
    pub(crate) is_paused: bool,
}

impl PartitionLag {
    /// The topic.
    pub fn topic(&self) -> &str {
        &self.id.topic
    }

    /// The partition.
    pub fn partition(&self) -> u32 {
        self.id.partition
    }

    /// The next offset to be handed out. It is `None` until the partition's start has been found.
    pub fn position(&self) -> Option<i64> {
        self.position
    }

    /// Every record before this offset is done, so a commit now would store it.
    pub fn done_before(&self) -> Option<i64> {
        self.done_before
    }

    /// The offset that the group has stored, as far as this member knows.
    pub fn committed(&self) -> Option<i64> {
        self.committed
    }

    /// The end of the log, as of a few seconds ago at most while its broker answers.
    pub fn end(&self) -> Option<i64> {
        self.end
    }

    /// The offsets from the oldest record that is not done to the end of the log.
    pub fn records(&self) -> Option<u64> {
        Some(self.end?.saturating_sub(self.done_before?).max(0) as u64)
    }

    /// Whether the partition is paused.
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }
}

/// Who a member is in its group. A coordinator refuses a commit that names an outdated member.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct GroupMember {
    pub(crate) group_id: Arc<str>,
    pub(crate) member_id: String,
    pub(crate) generation: i32,
    pub(crate) instance_id: Option<String>,
}

impl GroupMember {
    /// The `group.id`.
    pub fn group_id(&self) -> &str {
        &self.group_id
    }

    /// The member's id. It is empty for a consumer that chose its own partitions.
    pub fn member_id(&self) -> &str {
        &self.member_id
    }

    /// The group's generation, or the member's epoch under KIP-848. It is -1 for a consumer that
    /// chose its own partitions.
    pub fn generation(&self) -> i32 {
        self.generation
    }

    /// The `group.instance.id`.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }
}

macro_rules! metrics {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a consumer has done since it started, and what it holds now.
        #[derive(Clone, Debug, Default)]
        pub struct ConsumerMetrics {
            $(pub(crate) $name: u64,)*
        }

        impl ConsumerMetrics {
            $($(#[$doc])* pub fn $name(&self) -> u64 {
                self.$name
            })*
        }
    };
}

metrics! {
    /// Records that were handed out.
    records,
    /// Fetch responses.
    fetches,
    /// The size of their records, as stored.
    fetched_bytes,
    /// Attempts to read a partition that failed.
    fetch_errors,
    /// Commits that stored at least one offset.
    commits,
    /// Commits that failed for at least one partition, including those that were then repeated.
    commit_errors,
    /// Partitions that the consumer was given.
    partitions_assigned,
    /// Partitions that it handed over.
    partitions_revoked,
    /// Partitions that were taken away without a handover.
    partitions_lost,
    /// Gaps in a log after which reading went on.
    gaps,
    /// Partitions whose commit was held back by a message that was dropped without being done.
    stuck_partitions,
    /// The part of `fetch.buffer.memory` that is in use now, or set aside for a Fetch.
    buffered_bytes,
}
