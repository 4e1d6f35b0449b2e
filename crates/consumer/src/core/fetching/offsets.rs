//! The requests that place a partition before it is fetched: ListOffsets and OffsetForLeaderEpoch.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kurier_protocol::list_offsets::{self, IsolationLevel, OffsetQuery};
use kurier_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kurier_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};
use kurier_protocol::{ErrorCode, wire_topic_name};

use crate::core::partition::Need;
use crate::core::request::Asked;

/// Before v3, OffsetForLeaderEpoch needs a cluster ACL that only brokers have.
pub(super) const EPOCH_CHECK_VERSIONS: RangeInclusive<i16> = 3..=i16::MAX;

/// For each topic and partition of a response, its offset if it has one.
pub(super) type Offsets<'a> = BTreeMap<(&'a str, u32), Result<Option<i64>, ErrorCode>>;

pub(super) fn list_offsets_request(asked: &[Asked]) -> ListOffsetsRequest {
    let queries = asked.iter().filter_map(|each| match each.need {
        Need::Offset(point) => Some(OffsetQuery {
            topic: &each.id.topic,
            partition: each.id.partition,
            point,
            leader_epoch: each.leader.epoch,
        }),
        _ => None,
    });
    list_offsets::request(queries, IsolationLevel::ReadUncommitted)
}

pub(super) fn listed_offsets(response: &ListOffsetsResponse) -> Offsets<'_> {
    let answers = list_offsets::answers(response);
    answers
        .map(|answer| ((answer.topic, answer.partition), answer.offset))
        .collect()
}

pub(super) fn epoch_check_request(asked: &[Asked]) -> OffsetForLeaderEpochRequest {
    let partition = |each: &Asked| match each.need {
        Need::TruncationCheck { last_epoch } => Some(
            OffsetForLeaderPartition::default()
                .with_partition(each.id.partition as i32)
                .with_current_leader_epoch(each.leader.epoch.unwrap_or(-1))
                .with_leader_epoch(last_epoch),
        ),
        _ => None,
    };
    let topics = asked
        .chunk_by(|a, b| a.id.topic == b.id.topic)
        .map(|of_topic| {
            OffsetForLeaderTopic::default()
                .with_topic(wire_topic_name(&of_topic[0].id.topic))
                .with_partitions(of_topic.iter().filter_map(partition).collect())
        });
    OffsetForLeaderEpochRequest::default()
        .with_replica_id((-1).into())
        .with_topics(topics.collect())
}

pub(super) fn epoch_ends(response: &OffsetForLeaderEpochResponse) -> Offsets<'_> {
    let mut ends = Offsets::new();
    for topic in &response.topics {
        for answer in &topic.partitions {
            let end = match ErrorCode::new(answer.error_code) {
                ErrorCode::NONE => Ok((answer.end_offset >= 0).then_some(answer.end_offset)),
                code => Err(code),
            };
            ends.insert((topic.topic.as_str(), answer.partition as u32), end);
        }
    }
    ends
}
