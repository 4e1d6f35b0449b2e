//! Writing an OffsetCommit request, and reading its response.

use std::collections::BTreeMap;

use kurier_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kurier_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use kurier_protocol::{ErrorCode, StrBytes, wire_topic_name};

use crate::position::StoredOffsets;
use crate::report::GroupMember;

pub(super) fn request(member: &GroupMember, offsets: &StoredOffsets) -> OffsetCommitRequest {
    let mut topics: Vec<OffsetCommitRequestTopic> = Vec::new();
    for (id, stored) in offsets {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(id.partition as i32)
            .with_committed_offset(stored.offset)
            .with_committed_leader_epoch(stored.leader_epoch.unwrap_or(-1))
            .with_committed_metadata(Some(stored.metadata.clone().into()));
        match topics.last_mut() {
            Some(topic) if topic.name.as_str() == &*id.topic => topic.partitions.push(entry),
            _ => {
                let topic =
                    OffsetCommitRequestTopic::default().with_name(wire_topic_name(&id.topic));
                topics.push(topic.with_partitions(vec![entry]));
            }
        }
    }
    OffsetCommitRequest::default()
        .with_group_id(StrBytes::from(member.group_id.to_string()).into())
        .with_generation_id_or_member_epoch(member.generation)
        .with_member_id(member.member_id.clone().into())
        .with_group_instance_id(member.instance_id.clone().map(Into::into))
        .with_topics(topics)
}

pub(super) fn error_codes(response: &OffsetCommitResponse) -> BTreeMap<(&str, u32), ErrorCode> {
    let mut codes = BTreeMap::new();
    for topic in &response.topics {
        for each in &topic.partitions {
            codes.insert(
                (topic.name.as_str(), each.partition_index as u32),
                ErrorCode::new(each.error_code),
            );
        }
    }
    codes
}
