//! A static member that comes back to a stable group. No rebalance follows, so it inherits an
//! assignment that may be incomplete: it may have subscribed to another topic, and if it is the
//! leader, nobody has watched for added partitions or for a second round while it was away. Before
//! Kafka 3.2 it is not even told that it leads. So it asks for the whole assignment, and watches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kurier_cluster::Error;
use kurier_cluster::machine::Reply;
use kurier_protocol::consumer_protocol::{Subscription, decode_assignment};
use kurier_protocol::messages::describe_groups_response::DescribedGroup;
use kurier_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use kurier_protocol::{ErrorCode, check_topic_name};

use super::ClassicMember;
use crate::core::group::coordinator::CoordinatorCalls;
use crate::core::group::member::Context;
use crate::core::request::{Completed, MemberReply};

#[derive(Debug)]
pub(super) enum Inheritance {
    /// The group has yet to be described.
    Unknown,
    /// For each of the group's topics, the partitions that have an owner.
    Known(BTreeMap<Arc<str>, BTreeSet<u32>>),
}

impl Inheritance {
    /// Whether some partition has no owner.
    pub(super) fn is_incomplete(&self, context: &Context<'_, '_>) -> bool {
        let Self::Known(owned) = self else {
            return false;
        };
        let metadata = context.parts.cluster.metadata();
        owned.iter().any(|(name, numbers)| {
            let topic = metadata.topic(name);
            topic.is_some_and(|topic| topic.partition_count() as usize > numbers.len())
        })
    }
}

impl ClassicMember {
    pub(super) fn send_describe(&mut self, context: &mut Context<'_, '_>) {
        let (Some(Inheritance::Unknown), Some(generation), None) = (
            &self.inheritance,
            self.generation,
            self.described_generation,
        ) else {
            return;
        };
        let Some(peer) = self.calls.reach(context.parts) else {
            return;
        };
        self.described_generation = Some(generation);
        let request = DescribeGroupsRequest::default().with_groups(vec![self.group_id()]);
        let options = CoordinatorCalls::prompt(context.parts);
        let on_reply = |reply| Completed::Member(MemberReply::Describe(reply));
        let now = context.parts.now;
        context
            .parts
            .cluster
            .send(peer, &request, options, now, on_reply);
    }

    /// A group that cannot be described is made to rebalance, which leaves no doubt either.
    pub(super) fn take_description(
        &mut self,
        reply: Reply<DescribeGroupsResponse>,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        let is_current = self.described_generation.take() == self.generation;
        let response = self.calls.take_reply(reply, context.parts);
        if !is_current || self.inheritance.is_none() {
            return Ok(());
        }
        let group = match response {
            Ok(None) => return Ok(()),
            Ok(Some(response)) => response.groups.into_iter().next(),
            Err(_) => None,
        };
        match group {
            Some(group) if group.error_code == 0 && &*group.group_state == "Stable" => {
                let owned = owned_partitions(&group);
                context
                    .topics
                    .set_topics_of_others(owned.keys().cloned().collect());
                self.inheritance = Some(Inheritance::Known(owned));
                return Ok(());
            }
            Some(group) if ErrorCode::new(group.error_code).is_retriable() => {
                let code = ErrorCode::new(group.error_code);
                let error = self.calls.refusal("cannot describe", code, None);
                return self.calls.retry_if_passing(error, context.parts);
            }
            _ => {}
        }
        self.inheritance = None;
        self.needs_join = true;
        Ok(())
    }
}

/// Bytes that cannot be read count as no topics, or as no partitions.
fn owned_partitions(group: &DescribedGroup) -> BTreeMap<Arc<str>, BTreeSet<u32>> {
    let mut owned = BTreeMap::<Arc<str>, BTreeSet<u32>>::new();
    for member in &group.members {
        let subscription = Subscription::decode(&member.member_metadata).unwrap_or_default();
        let mut assigned = decode_assignment(&member.member_assignment).unwrap_or_default();
        for topic in subscription.topics {
            if check_topic_name(&topic).is_ok() {
                let numbers = assigned.remove(&topic).unwrap_or_default();
                owned.entry(topic.into()).or_default().extend(numbers);
            }
        }
    }
    owned
}
