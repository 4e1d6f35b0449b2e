//! Asking a coordinator for the offsets that a group has stored.

use crate::StrBytes;
use crate::error_code::ErrorCode;
use crate::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use crate::messages::{OffsetFetchRequest, OffsetFetchResponse};
use crate::topic_name::wire_topic_name;

/// The first version that can wait for offsets which an open transaction holds.
const REQUIRE_STABLE_SINCE: i16 = 7;
/// The first version that lists groups.
const GROUPS_SINCE: i16 = 8;

/// What a group stores for one partition.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct StoredOffset {
    /// The offset of the next record to be read.
    pub offset: i64,
    /// The leader epoch of the record before that one.
    pub leader_epoch: Option<i32>,
    /// The committer's own text.
    pub metadata: String,
}

/// What is asked.
#[derive(Clone, Debug)]
pub struct OffsetsQuery<'a> {
    /// The group.
    pub group: &'a str,
    /// The id and the epoch of the member that asks, under KIP-848.
    pub member: Option<(&'a str, i32)>,
    /// Topics and partitions. Those of one topic must be together.
    pub partitions: Vec<(&'a str, u32)>,
    /// Whether to refuse an offset that an open transaction is about to replace.
    pub requires_stable: bool,
}

/// One partition's entry in a response.
#[derive(Clone, Debug)]
pub struct OffsetAnswer<'a> {
    /// The topic.
    pub topic: &'a str,
    /// The partition.
    pub partition: u32,
    /// `None` if the group has stored nothing.
    pub stored: Result<Option<StoredOffset>, ErrorCode>,
}

impl OffsetsQuery<'_> {
    /// The request, in the layout of this version.
    pub fn request(&self, version: i16) -> OffsetFetchRequest {
        let by_topic = self.partitions.chunk_by(|a, b| a.0 == b.0).map(|of_topic| {
            let numbers = of_topic.iter().map(|&(_, partition)| partition as i32);
            (wire_topic_name(of_topic[0].0), numbers.collect())
        });
        let group_id = StrBytes::from(self.group.to_owned()).into();
        let request = OffsetFetchRequest::default()
            .with_require_stable(self.requires_stable && version >= REQUIRE_STABLE_SINCE);
        if version < GROUPS_SINCE {
            let topics = by_topic.map(|(name, numbers)| {
                OffsetFetchRequestTopic::default()
                    .with_name(name)
                    .with_partition_indexes(numbers)
            });
            return request
                .with_group_id(group_id)
                .with_topics(Some(topics.collect()));
        }
        let topics = by_topic.map(|(name, numbers)| {
            OffsetFetchRequestTopics::default()
                .with_name(name)
                .with_partition_indexes(numbers)
        });
        let mut group = OffsetFetchRequestGroup::default()
            .with_group_id(group_id)
            .with_topics(Some(topics.collect()));
        if let Some((id, epoch)) = self.member {
            group.member_id = Some(id.to_owned().into());
            group.member_epoch = epoch;
        }
        request.with_groups(vec![group])
    }

    /// The request for every offset that the group has, whatever `partitions` holds.
    pub fn request_for_all(&self, version: i16) -> OffsetFetchRequest {
        let mut request = self.request(version);
        match request.groups.first_mut() {
            Some(group) => group.topics = None,
            None => request.topics = None,
        }
        request
    }
}

/// The entries of a response, unless it refuses the whole request.
pub fn answers(response: &OffsetFetchResponse) -> Result<Vec<OffsetAnswer<'_>>, ErrorCode> {
    let mut answers = Vec::new();
    // The two layouts have the same fields in different types.
    macro_rules! read {
        ($part:expr) => {
            match ErrorCode::new($part.error_code) {
                ErrorCode::NONE => {}
                code => return Err(code),
            }
            for topic in &$part.topics {
                for each in &topic.partitions {
                    let stored = StoredOffset {
                        offset: each.committed_offset,
                        leader_epoch: Some(each.committed_leader_epoch).filter(|&epoch| epoch >= 0),
                        metadata: each.metadata.as_deref().unwrap_or_default().to_owned(),
                    };
                    answers.push(OffsetAnswer {
                        topic: topic.name.as_str(),
                        partition: each.partition_index as u32,
                        stored: match ErrorCode::new(each.error_code) {
                            ErrorCode::NONE => Ok((stored.offset >= 0).then_some(stored)),
                            code => Err(code),
                        },
                    });
                }
            }
        };
    }
    read!(response);
    if let Some(group) = response.groups.first() {
        read!(group);
    }
    Ok(answers)
}
