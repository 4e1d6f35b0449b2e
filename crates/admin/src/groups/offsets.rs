//! Reading and storing a group's offsets, from outside the group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kurier_cluster::{Error, TopicPartition};
use kurier_protocol::messages::OffsetCommitRequest;
use kurier_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kurier_protocol::offset_fetch::{self, OffsetsQuery, StoredOffset};
use kurier_protocol::{ErrorCode, wire_topic_name};

use super::coordinator::{ask_coordinator, check, wire_id};
use super::growth_marks;
use crate::core::Requester;
use crate::leaders::{ByPartition, refusal};

/// The offsets of these partitions, or with `None` all that the group has. With `requires_stable`,
/// it waits for offsets that an open transaction is about to replace.
pub(crate) async fn fetch(
    requester: &mut Requester,
    group: &str,
    partitions: Option<BTreeSet<TopicPartition>>,
    requires_stable: bool,
) -> Result<ByPartition<Option<StoredOffset>>, Error> {
    let id = Arc::<str>::from(group);
    let build = move |version| {
        let asked = partitions.iter().flatten();
        let query = OffsetsQuery {
            group: &id,
            member: None,
            partitions: asked.map(|id| (&*id.topic, id.partition)).collect(),
            requires_stable,
        };
        match partitions {
            Some(_) => query.request(version),
            None => query.request_for_all(version),
        }
    };
    ask_coordinator(requester, group, "get the offsets of", build, |response| {
        let mut stored = ByPartition::new();
        for answer in offset_fetch::answers(&response)? {
            if let Err(code @ ErrorCode::UNSTABLE_OFFSET_COMMIT) = answer.stored {
                return Err(code);
            }
            let id = TopicPartition::new(answer.topic, answer.partition);
            let result = answer.stored.map_err(|code| refusal(&id, code));
            stored.insert(id, result);
        }
        Ok(stored)
    })
    .await
}

/// Every offset that the group has, by partition.
pub(crate) async fn fetch_all(
    requester: &mut Requester,
    group: &str,
) -> Result<ByPartition<i64>, Error> {
    let stored = fetch(requester, group, None, false).await?.into_iter();
    let offsets = stored.filter_map(|(id, stored)| {
        let offset = stored.transpose()?.map(|stored| stored.offset);
        Some((id, offset))
    });
    Ok(offsets.collect())
}

pub(crate) async fn store(
    mut requester: Requester,
    group: Arc<str>,
    offsets: BTreeMap<TopicPartition, i64>,
) -> Result<ByPartition<()>, Error> {
    let stored = fetch(&mut requester, &group, None, false).await?;
    let marks = growth_marks::for_new_offsets(&mut requester, stored, &offsets).await?;
    let entries = Vec::from_iter(&offsets);
    let topics = entries
        .chunk_by(|a, b| a.0.topic == b.0.topic)
        .map(|of_topic| {
            let partitions = of_topic.iter().map(|&(id, &offset)| {
                let mark = marks.get(id).map(ToString::to_string).unwrap_or_default();
                OffsetCommitRequestPartition::default()
                    .with_committed_metadata(Some(mark.into()))
                    .with_partition_index(id.partition as i32)
                    .with_committed_offset(offset)
            });
            OffsetCommitRequestTopic::default()
                .with_name(wire_topic_name(&of_topic[0].0.topic))
                .with_partitions(partitions.collect())
        });
    let request = OffsetCommitRequest::default()
        .with_group_id(wire_id(&group))
        .with_topics(topics.collect());
    let verb = "change the offsets of";
    let stored = ask_coordinator(
        &mut requester,
        &group,
        verb,
        move |_| request,
        |response| {
            let mut codes = BTreeMap::new();
            for topic in &response.topics {
                for each in &topic.partitions {
                    let id = TopicPartition::new(topic.name.as_str(), each.partition_index as u32);
                    codes.insert(id, check(each.error_code));
                }
            }
            let mut results = ByPartition::new();
            for id in offsets.keys() {
                match codes
                    .remove(id)
                    .unwrap_or(Err(ErrorCode::UNKNOWN_SERVER_ERROR))
                {
                    Err(code) if concerns_group(code) => return Err(code),
                    result => results.insert(id.clone(), result.map_err(|code| refusal(id, code))),
                };
            }
            Ok(results)
        },
    );
    stored.await.map_err(|error| match error.code() {
        Some(code) if shows_members(code) => {
            error.advising("the group has members; stop them first")
        }
        _ => error,
    })
}

fn shows_members(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::UNKNOWN_MEMBER_ID
            | ErrorCode::ILLEGAL_GENERATION
            | ErrorCode::REBALANCE_IN_PROGRESS
    )
}

/// OffsetCommit has no error of its own, so it repeats the group's for each partition.
fn concerns_group(code: ErrorCode) -> bool {
    let may_pass = code.is_retriable() && code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
    may_pass || shows_members(code) || code == ErrorCode::GROUP_AUTHORIZATION_FAILED
}
