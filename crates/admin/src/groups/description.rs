//! Describing a group of either protocol.

use kurier_cluster::{Error, ErrorKind, TopicPartition};
use kurier_protocol::ErrorCode;
use kurier_protocol::consumer_protocol::{PROTOCOL_TYPE, decode_assignment};
use kurier_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, consumer_group_describe_response,
    describe_groups_response,
};

use super::coordinator::{ask_coordinator, check, wire_id};
use crate::core::Requester;

/// A group and its members.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its `group.id`.
    pub id: String,
    /// Its state, such as `Stable` or `Empty`.
    pub state: String,
    /// Its `group.protocol`, which is `classic` or `consumer`.
    pub kind: String,
    /// What it is for, such as `consumer` or `connect`.
    pub protocol_type: String,
    /// The assignor in use.
    pub assignor: String,
    /// Its members.
    pub members: Vec<MemberDescription>,
}

/// A member of a group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemberDescription {
    /// The id that the group knows it by.
    pub id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// The address that it connects from.
    pub client_host: String,
    /// The partitions that it owns. A classic group lists none while it rebalances.
    pub partitions: Vec<TopicPartition>,
    /// A classic member's subscription, as it was sent.
    #[doc(hidden)]
    pub metadata: Vec<u8>,
    /// A classic member's assignment, as it was sent.
    #[doc(hidden)]
    pub assignment: Vec<u8>,
}

impl GroupDescription {
    pub(super) fn classic(group: describe_groups_response::DescribedGroup) -> Self {
        let has_consumers = group.protocol_type.as_str() == PROTOCOL_TYPE;
        let members = group.members.into_iter().map(|member| {
            let assigned = has_consumers.then(|| decode_assignment(&member.member_assignment).ok());
            let mut partitions = Vec::new();
            for (topic, numbers) in assigned.flatten().unwrap_or_default() {
                partitions.extend(
                    numbers
                        .into_iter()
                        .map(|number| TopicPartition::new(&*topic, number)),
                );
            }
            MemberDescription {
                id: member.member_id.to_string(),
                instance_id: member.group_instance_id.as_deref().map(str::to_owned),
                client_id: member.client_id.to_string(),
                client_host: member.client_host.to_string(),
                partitions,
                metadata: member.member_metadata.into(),
                assignment: member.member_assignment.into(),
            }
        });
        Self {
            id: group.group_id.to_string(),
            state: group.group_state.to_string(),
            kind: "classic".to_owned(),
            protocol_type: group.protocol_type.to_string(),
            assignor: group.protocol_data.to_string(),
            members: members.collect(),
        }
    }

    fn broker_side(group: consumer_group_describe_response::DescribedGroup) -> Self {
        let members =
            group.members.into_iter().map(|member| {
                let mut partitions = Vec::new();
                for topic in &member.assignment.topic_partitions {
                    let numbers = topic.partitions.iter();
                    partitions.extend(numbers.map(|&number| {
                        TopicPartition::new(topic.topic_name.as_str(), number as u32)
                    }));
                }
                partitions.sort();
                MemberDescription {
                    id: member.member_id.to_string(),
                    instance_id: member.instance_id.as_deref().map(str::to_owned),
                    client_id: member.client_id.to_string(),
                    client_host: member.client_host.to_string(),
                    partitions,
                    metadata: Vec::new(),
                    assignment: Vec::new(),
                }
            });
        Self {
            id: group.group_id.to_string(),
            state: group.group_state.to_string(),
            kind: "consumer".to_owned(),
            protocol_type: PROTOCOL_TYPE.to_owned(),
            assignor: group.assignor_name.to_string(),
            members: members.collect(),
        }
    }
}

/// DescribeGroups calls a group of KIP-848 dead, so the newer request goes first.
pub(crate) async fn describe(
    requester: &mut Requester,
    group: &str,
) -> Result<GroupDescription, Error> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![wire_id(group)]);
    let described = ask_coordinator(
        requester,
        group,
        "describe",
        move |_| request,
        |mut response| {
            let group = response
                .groups
                .pop()
                .ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
            check(group.error_code).map(|()| GroupDescription::broker_side(group))
        },
    );
    let may_be_classic = |error: &Error| {
        let code = error.code();
        error.kind() == ErrorKind::Unsupported
            || matches!(
                code,
                Some(ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION)
            )
    };
    match described.await {
        Err(error) if may_be_classic(&error) => {}
        result => return result,
    }
    let request = DescribeGroupsRequest::default().with_groups(vec![wire_id(group)]);
    ask_coordinator(
        requester,
        group,
        "describe",
        move |_| request,
        |mut response| {
            let group = response
                .groups
                .pop()
                .ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
            check(group.error_code)?;
            if group.group_state.as_str() == "Dead" {
                return Err(ErrorCode::GROUP_ID_NOT_FOUND);
            }
            Ok(GroupDescription::classic(group))
        },
    )
    .await
}
