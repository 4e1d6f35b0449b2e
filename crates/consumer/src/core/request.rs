//! What the core keeps with a request, in order to take its reply.

use kurier_cluster::machine::Reply;
use kurier_cluster::state::Leader;
use kurier_cluster::{BrokerId, Time};
use kurier_protocol::messages::{FetchResponse, ListOffsetsResponse, OffsetForLeaderEpochResponse};

use super::partition::Need;

/// One partition's part in a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Asked {
    pub(super) partition: u32,
    pub(super) need: Need,
    /// The leader as it was known when the request was sent.
    pub(super) leader: Leader,
}

#[derive(Debug)]
pub(super) struct SentRequest {
    pub(super) serial: u64,
    pub(super) broker: BrokerId,
    pub(super) sent_at: Time,
    pub(super) asked: Vec<Asked>,
    /// The part of the buffer that is set aside for the response.
    pub(super) reserved_bytes: usize,
}

/// A request that has ended.
#[derive(Debug)]
pub(super) enum Completed {
    ListOffsets(SentRequest, Reply<ListOffsetsResponse>),
    EpochCheck(SentRequest, Reply<OffsetForLeaderEpochResponse>),
    Fetch(SentRequest, Reply<FetchResponse>),
}
