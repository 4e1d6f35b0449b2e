//! The requests that look at groups from outside.

use kurier_protocol::messages::describe_groups_response::DescribedGroup;
use kurier_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::Group;
use crate::model::{Answer, Call, Model};

impl Model {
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
