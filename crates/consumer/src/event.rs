//! What a manual consumer gives its caller besides records.

use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::{Error, TopicPartition};
use kurier_protocol::ErrorCode;

use crate::notice::Notice;
use crate::position::StoredOffsets;

/// Something for the caller to act on. Events come before the records of the main queue.
#[derive(Debug)]
pub enum Event {
    /// The group waits until the caller says that it has dealt with this.
    Rebalance(Rebalance),
    /// A commit that the consumer made by itself has ended.
    Committed(CommitOutcome),
    /// The consumer goes on.
    Failed(Error),
    /// The consumer is out of its group for good.
    Fenced(Error),
    /// The caller has outlasted `max.poll.interval.ms`. A revoke follows.
    Stalled,
    /// Something that the consumer has dealt with by itself.
    Notice(Notice),
    /// The consumer's state, at the interval that was asked for.
    Snapshot(Box<Snapshot>),
    /// The caller's own signal.
    Nudge,
}

/// A change in what the group gives this member. Under an eager assignor the lists are whole, and
/// otherwise they are differences.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Rebalance {
    /// The caller is to assign these.
    Assign(Vec<TopicPartition>),
    /// These give no more records, and the caller is to unassign them.
    Revoke(Vec<TopicPartition>),
}

/// Why a commit failed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum CommitFailure {
    /// Nothing has been stored since the last commit.
    NoOffset,
    /// The group has gone on without this member.
    AssignmentLost,
    /// No coordinator could be reached within a session.
    NoCoordinator,
    /// The request got no answer within a session, and may have been stored.
    TimedOut,
    /// The consumer has closed, or has been fenced.
    Ended,
    /// The coordinator's answer, or what it would be.
    Refused(ErrorCode),
}

/// How a commit has ended.
#[derive(Debug)]
pub struct CommitOutcome {
    /// What was to be stored.
    pub offsets: StoredOffsets,
    /// The partitions that were not stored.
    pub failures: Vec<(TopicPartition, CommitFailure)>,
}

/// How far a member has come with its group.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum JoinState {
    /// It has no subscription, or no topic to join with.
    #[default]
    Idle,
    /// It waits for the group.
    Joining,
    /// It waits for its caller to deal with an assignment.
    Assigning,
    /// It waits for its caller to deal with a revoke.
    Revoking,
    /// It has its assignment.
    Steady,
}

/// A consumer's state at one moment.
#[derive(Debug)]
pub struct Snapshot {
    /// `None` with no `group.id`.
    pub group: Option<GroupSnapshot>,
    /// The assigned partitions.
    pub partitions: Vec<PartitionSnapshot>,
    /// The events that wait for the caller.
    pub waiting_events: usize,
    /// The records that have been fetched, and their bytes as stored.
    pub fetched_records: u64,
    /// See `fetched_records`.
    pub fetched_bytes: u64,
}

/// A member's standing.
#[derive(Debug)]
pub struct GroupSnapshot {
    /// Whether the coordinator has been found.
    pub has_coordinator: bool,
    /// For how long that has been as it is.
    pub coordinator_age: Duration,
    /// How far the member has come.
    pub join_state: JoinState,
    /// The assigns and revokes that the caller has been given.
    pub rebalances: u64,
    /// The time since the last of them.
    pub rebalance_age: Option<Duration>,
}

/// One assigned partition. `None` stands for what is not known yet.
#[derive(Debug)]
pub struct PartitionSnapshot {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition.
    pub partition: u32,
    /// The broker that leads it.
    pub leader: Option<i32>,
    /// Where the next Fetch starts.
    pub fetch_offset: Option<i64>,
    /// The offset after the last record that was handed over.
    pub position: Option<i64>,
    /// What the next commit is to store.
    pub stored: Option<i64>,
    /// What the group has stored.
    pub committed: Option<i64>,
    /// The log's oldest offset.
    pub log_start: Option<i64>,
    /// The log's high watermark.
    pub high_watermark: Option<i64>,
    /// How far the log can be read at this isolation level.
    pub readable_end: Option<i64>,
    /// The records that wait for the caller.
    pub waiting_records: u64,
    /// Their bytes.
    pub waiting_bytes: u64,
    /// The records that have been fetched since the partition was assigned.
    pub fetched_records: u64,
    /// Their bytes as stored.
    pub fetched_bytes: u64,
}
