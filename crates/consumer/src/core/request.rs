//! What the core keeps with a request, in order to take its reply.

use kurier_cluster::machine::Reply;
use kurier_cluster::state::Leader;
use kurier_cluster::{BrokerId, Time, TopicPartition};
use kurier_protocol::Uuid;
use kurier_protocol::messages::{
    ConsumerGroupHeartbeatResponse, DescribeGroupsResponse, FetchResponse, HeartbeatResponse,
    JoinGroupResponse, ListOffsetsResponse, OffsetCommitResponse, OffsetFetchResponse,
    OffsetForLeaderEpochResponse, SyncGroupResponse,
};

use super::partition::Need;
use crate::memory::Charge;

/// One partition's part in a request to the broker that holds it.
#[derive(Clone, Debug)]
pub(super) struct Asked {
    pub(super) id: TopicPartition,
    /// `None` if the brokers give no ids.
    pub(super) topic_id: Option<Uuid>,
    pub(super) need: Need,
    /// The leader as it was known when the request was sent.
    pub(super) leader: Leader,
    /// Whether the end of the partition's log is known.
    pub(super) has_end: bool,
}

#[derive(Debug)]
pub(super) struct SentRequest {
    pub(super) serial: u64,
    pub(super) broker: BrokerId,
    pub(super) sent_at: Time,
    pub(super) asked: Vec<Asked>,
}

/// A request that has ended. Of each kind that goes to a coordinator, one is in flight at a time,
/// and its sender remembers what it held.
#[derive(Debug)]
pub(super) enum Completed {
    Partitions(SentRequest, PartitionsReply),
    Member(MemberReply),
    OffsetFetch(Reply<OffsetFetchResponse>),
    OffsetCommit(Reply<OffsetCommitResponse>),
    Growth(GrowthReply),
}

/// About the partitions that a new one waits for.
#[derive(Debug)]
pub(super) enum GrowthReply {
    Ends(Reply<ListOffsetsResponse>),
    Stored(Reply<OffsetFetchResponse>),
}

#[derive(Debug)]
pub(super) enum PartitionsReply {
    ListOffsets(Reply<ListOffsetsResponse>),
    EpochCheck(Reply<OffsetForLeaderEpochResponse>),
    /// With the memory that was set aside for the response.
    Fetch(Reply<FetchResponse>, Charge),
}

#[derive(Debug)]
pub(super) enum MemberReply {
    Join(Reply<JoinGroupResponse>),
    Sync(Reply<SyncGroupResponse>),
    Heartbeat(Reply<HeartbeatResponse>),
    Describe(Reply<DescribeGroupsResponse>),
    ConsumerHeartbeat(Reply<ConsumerGroupHeartbeatResponse>),
    /// Leaving is tried once, and the session's end does the same if it fails.
    Leave,
}
