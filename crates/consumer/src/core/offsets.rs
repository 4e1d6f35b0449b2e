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

use super::partition::Need;
use super::request::Asked;

/// Before v3, OffsetForLeaderEpoch needs a cluster ACL that only brokers have.
pub(super) const EPOCH_CHECK_VERSIONS: RangeInclusive<i16> = 3..=i16::MAX;

/// For each partition of a response, its offset if it has one.
pub(super) type Offsets = BTreeMap<u32, Result<Option<i64>, ErrorCode>>;

pub(super) fn list_offsets_request(topic: &str, asked: &[Asked]) -> ListOffsetsRequest {
    let queries = asked.iter().filter_map(|each| match each.need {
        Need::Offset(point) => Some(OffsetQuery {
            topic,
            partition: each.partition,
            point,
            leader_epoch: each.leader.epoch,
        }),
        _ => None,
    });
    list_offsets::request(queries, IsolationLevel::ReadUncommitted)
}

pub(super) fn listed_offsets(topic: &str, response: &ListOffsetsResponse) -> Offsets {
    let answers = list_offsets::answers(response).filter(|answer| answer.topic == topic);
    answers
        .map(|answer| (answer.partition, answer.offset))
        .collect()
}

pub(super) fn epoch_check_request(topic: &str, asked: &[Asked]) -> OffsetForLeaderEpochRequest {
    let partitions = asked.iter().filter_map(|each| match each.need {
        Need::TruncationCheck { last_epoch } => Some(
            OffsetForLeaderPartition::default()
                .with_partition(each.partition as i32)
                .with_current_leader_epoch(each.leader.epoch.unwrap_or(-1))
                .with_leader_epoch(last_epoch),
        ),
        _ => None,
    });
    let topic = OffsetForLeaderTopic::default()
        .with_topic(wire_topic_name(topic))
        .with_partitions(partitions.collect());
    OffsetForLeaderEpochRequest::default()
        .with_replica_id((-1).into())
        .with_topics(vec![topic])
}

pub(super) fn epoch_ends(topic: &str, response: &OffsetForLeaderEpochResponse) -> Offsets {
    let topics = response
        .topics
        .iter()
        .filter(|each| each.topic.as_str() == topic);
    let answers = topics.flat_map(|each| &each.partitions).map(|answer| {
        let end = match ErrorCode::new(answer.error_code) {
            ErrorCode::NONE => Ok((answer.end_offset >= 0).then_some(answer.end_offset)),
            code => Err(code),
        };
        (answer.partition as u32, end)
    });
    answers.collect()
}
