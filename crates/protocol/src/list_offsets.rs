//! Asking a leader for the offset of a place in a log.

use crate::error_code::ErrorCode;
use crate::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use crate::messages::{ListOffsetsRequest, ListOffsetsResponse};
use crate::topic_name::wire_topic_name;

/// The replica id of a client, which is no replica.
const CLIENT: i32 = -1;

/// Which records a reader sees (`isolation.level`). The numbers are those on the wire.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum IsolationLevel {
    /// Every record up to the high watermark.
    ReadUncommitted = 0,
    /// Records up to the first open transaction, less those of aborted transactions.
    ReadCommitted = 1,
}

impl IsolationLevel {
    /// The level that a `read_committed` flag stands for.
    pub fn new(read_committed: bool) -> Self {
        if read_committed {
            Self::ReadCommitted
        } else {
            Self::ReadUncommitted
        }
    }
}

/// A place in a partition's log.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum LogPoint {
    /// The oldest record.
    Start,
    /// Past the newest record that the isolation level shows.
    End,
    /// The first record at or after these milliseconds since 1970.
    Time(i64),
}

/// One partition's entry in a request.
#[derive(Clone, Copy, Debug)]
pub struct OffsetQuery<'a> {
    /// The topic.
    pub topic: &'a str,
    /// The partition, which a request may name only once.
    pub partition: u32,
    /// The place whose offset is wanted.
    pub point: LogPoint,
    /// The leader epoch that the client knows, so that a deposed leader refuses to answer.
    pub leader_epoch: Option<i32>,
}

/// One partition's entry in a response.
#[derive(Clone, Copy, Debug)]
pub struct OffsetAnswer<'a> {
    /// The topic.
    pub topic: &'a str,
    /// The partition.
    pub partition: u32,
    /// The offset, or `None` if no record is as late as the time that was asked for.
    pub offset: Result<Option<i64>, ErrorCode>,
}

/// The request for these queries, in which each topic's must be together.
pub fn request<'a>(
    queries: impl IntoIterator<Item = OffsetQuery<'a>>,
    isolation: IsolationLevel,
) -> ListOffsetsRequest {
    let mut topics: Vec<ListOffsetsTopic> = Vec::new();
    for query in queries {
        let timestamp = match query.point {
            LogPoint::Start => -2,
            LogPoint::End => -1,
            LogPoint::Time(millis) => millis.max(0),
        };
        let entry = ListOffsetsPartition::default()
            .with_partition_index(query.partition as i32)
            .with_current_leader_epoch(query.leader_epoch.unwrap_or(-1))
            .with_timestamp(timestamp);
        match topics.last_mut() {
            Some(topic) if topic.name.as_str() == query.topic => topic.partitions.push(entry),
            _ => {
                let topic = ListOffsetsTopic::default().with_name(wire_topic_name(query.topic));
                topics.push(topic.with_partitions(vec![entry]));
            }
        }
    }
    ListOffsetsRequest::default()
        .with_replica_id(CLIENT.into())
        .with_isolation_level(isolation as i8)
        .with_topics(topics)
}

/// The entries of a response.
pub fn answers(response: &ListOffsetsResponse) -> impl Iterator<Item = OffsetAnswer<'_>> {
    response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|answer| OffsetAnswer {
            topic: topic.name.as_str(),
            partition: answer.partition_index as u32,
            offset: match ErrorCode::new(answer.error_code) {
                ErrorCode::NONE => Ok((answer.offset >= 0).then_some(answer.offset)),
                code => Err(code),
            },
        })
    })
}
