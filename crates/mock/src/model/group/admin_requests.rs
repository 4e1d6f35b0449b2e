//! The requests that list, describe and delete groups.

use std::collections::BTreeMap;

use kurier_protocol::messages::consumer_group_describe_response as broker_side;
use kurier_protocol::messages::delete_groups_response::DeletableGroupResult;
use kurier_protocol::messages::describe_groups_response::DescribedGroup;
use kurier_protocol::messages::list_groups_response::ListedGroup;
use kurier_protocol::messages::*;
use kurier_protocol::{ErrorCode, StrBytes, wire_topic_name};

use super::broker_side::BrokerSideGroup;
use super::{Group, error_number};
use crate::model::{Answer, Call, Model};

impl Model {
    /// Each broker lists the groups that it coordinates. The request's filters are not applied.
    pub(in crate::model) fn list_groups(
        &mut self,
        call: Call,
        _: ListGroupsRequest,
    ) -> Option<Answer> {
        let mut groups = BTreeMap::new();
        if call.broker == self.coordinator {
            for (id, ..) in self.offsets.committed.keys() {
                groups.insert(id, ListedGroup::default().with_group_state("Empty".into()));
            }
            for (id, group) in &self.groups.by_id {
                let listed = ListedGroup::default().with_protocol_type("consumer".into());
                let state = match group {
                    Group::Classic(group) => group.describe().group_state,
                    Group::BrokerSide(_) if group.member_ids().is_empty() => "Empty".into(),
                    Group::BrokerSide(_) => "Stable".into(),
                };
                let kind = match group {
                    Group::Classic(_) => "classic",
                    Group::BrokerSide(_) => "consumer",
                };
                groups.insert(
                    id,
                    listed.with_group_state(state).with_group_type(kind.into()),
                );
            }
        }
        let groups = groups
            .into_iter()
            .map(|(id, group)| group.with_group_id(StrBytes::from(id.clone()).into()));
        let mut response = ListGroupsResponse::default().with_groups(groups.collect());
        response.error_code = error_number(&self.scripted(call, None, None));
        call.reply::<ListGroupsRequest>(&response)
    }

    pub(in crate::model) fn delete_groups(
        &mut self,
        call: Call,
        request: DeleteGroupsRequest,
    ) -> Option<Answer> {
        let results = request.groups_names.into_iter().map(|id| {
            let deleted = self
                .coordinates_group(call, &id)
                .and_then(|()| self.delete_group(&id));
            DeletableGroupResult::default()
                .with_group_id(id)
                .with_error_code(error_number(&deleted))
        });
        call.reply::<DeleteGroupsRequest>(
            &DeleteGroupsResponse::default().with_results(results.collect()),
        )
    }

    fn delete_group(&mut self, id: &str) -> Result<(), ErrorCode> {
        if !self.group_members(id).is_empty() {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        if self.groups.by_id.remove(id).is_none() && self.offsets.of_group(id).next().is_none() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND);
        }
        self.forget_group_offsets(id);
        Ok(())
    }

    pub(in crate::model) fn describe_broker_side_groups(
        &mut self,
        call: Call,
        request: ConsumerGroupDescribeRequest,
    ) -> Option<Answer> {
        let groups = request.group_ids.into_iter().map(|id| {
            let described = broker_side::DescribedGroup::default().with_group_id(id.clone());
            match (self.coordinates(call), self.groups.by_id.get(&**id)) {
                (Err(code), _) => described.with_error_code(code.number()),
                (Ok(()), Some(Group::BrokerSide(group))) => {
                    let members = self.describe_members(group);
                    let state = if members.is_empty() {
                        "Empty"
                    } else {
                        "Stable"
                    };
                    described
                        .with_group_state(state.into())
                        .with_members(members)
                }
                (Ok(()), _) => described.with_error_code(ErrorCode::GROUP_ID_NOT_FOUND.number()),
            }
        });
        let response = ConsumerGroupDescribeResponse::default().with_groups(groups.collect());
        call.reply::<ConsumerGroupDescribeRequest>(&response)
    }

    fn describe_members(&self, group: &BrokerSideGroup) -> Vec<broker_side::Member> {
        let members = group.assignments().map(|(id, instance_id, partitions)| {
            let partitions = Vec::from_iter(partitions);
            let topics = partitions.chunk_by(|a, b| a.0 == b.0).map(|of_topic| {
                let topic_id = of_topic[0].0;
                broker_side::TopicPartitions::default()
                    .with_topic_id(topic_id)
                    .with_topic_name(wire_topic_name(
                        self.topic_name(topic_id).unwrap_or_default(),
                    ))
                    .with_partitions(of_topic.iter().map(|(_, number)| *number).collect())
            });
            broker_side::Member::default()
                .with_member_id(id.to_owned().into())
                .with_instance_id(instance_id.map(|id| id.to_owned().into()))
                .with_assignment(
                    broker_side::Assignment::default().with_topic_partitions(topics.collect()),
                )
        });
        members.collect()
    }

    /// As in Kafka, a group of KIP-848 is described as one that does not exist.
    pub(in crate::model) fn describe_groups(
        &mut self,
        call: Call,
        request: DescribeGroupsRequest,
    ) -> Option<Answer> {
        let groups = request.groups.into_iter().map(|id| {
            let described = match (self.coordinates(call), self.groups.by_id.get(&**id)) {
                (Err(code), _) => DescribedGroup::default().with_error_code(code.number()),
                (Ok(()), Some(Group::Classic(group))) => group.describe(),
                (Ok(()), None) if self.offsets.of_group(&id).next().is_some() => {
                    DescribedGroup::default().with_group_state("Empty".into())
                }
                (Ok(()), _) => DescribedGroup::default().with_group_state("Dead".into()),
            };
            described.with_group_id(id)
        });
        let response = DescribeGroupsResponse::default()
            .with_throttle_time_ms(call.throttle_millis)
            .with_groups(groups.collect());
        call.reply::<DescribeGroupsRequest>(&response)
    }
}
