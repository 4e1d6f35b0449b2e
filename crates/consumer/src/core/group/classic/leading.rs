//! What the leader of a classic group does beyond what its other members do.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use kurier_cluster::{Error, ErrorKind, Stage, Time};
use kurier_protocol::check_topic_name;
use kurier_protocol::consumer_protocol::{Subscription, encode_assignment};
use kurier_protocol::messages::JoinGroupResponse;

use crate::config::Assignor;
use crate::core::group::assignors::{self, Candidate};
use crate::core::group::member::Context;
use crate::core::group::topics::TopicShapes;

#[derive(Debug)]
pub(super) struct Leading {
    assignor: Assignor,
    members: Vec<Candidate>,
    elected_at: Time,
    /// The topics as they were when the partitions were assigned.
    assigned_from: Option<TopicShapes>,
    /// When the leader starts the second round itself, if it has kept partitions back for one. That
    /// is their old owner's task, but a static owner that restarts meanwhile has forgotten it.
    second_round_at: Time,
}

impl Leading {
    /// Also asks for the metadata of every member's topics.
    pub(super) fn new(
        joined: &JoinGroupResponse,
        context: &mut Context<'_, '_>,
    ) -> Result<Self, Error> {
        let chosen = joined.protocol_name.as_deref().unwrap_or_default();
        let mut ours = context.parts.config.assignors.iter();
        let Some(&assignor) = ours.find(|assignor| assignor.name() == chosen) else {
            let message = format!(
                "the coordinator chose the assignor {chosen:?}, which this consumer did not offer"
            );
            return Err(Error::new(ErrorKind::Protocol, message).at(Stage::Group));
        };
        let members = joined.members.iter().map(|member| Candidate {
            member_id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_deref().map(str::to_owned),
            // One member's bad bytes must not keep the others from reading.
            subscription: Subscription::decode(&member.metadata).unwrap_or_else(|error| {
                tracing::warn!(%error, member = ?member.member_id, "a member's subscription cannot be read, so it gets no partitions");
                Subscription::default()
            }),
        });
        let members: Vec<_> = members.collect();
        let topics = members
            .iter()
            .flat_map(|member| &member.subscription.topics);
        let legal = topics.filter(|topic| check_topic_name(topic).is_ok());
        context
            .topics
            .set_topics_of_others(legal.map(|topic| Arc::from(topic.as_str())).collect());
        context.topics.refresh_all(context.parts);
        context.parts.cluster.hurry_refresh();
        Ok(Self {
            assignor,
            members,
            elected_at: context.parts.now,
            assigned_from: None,
            second_round_at: Time::NEVER,
        })
    }

    /// Whether the metadata is fresh enough to assign from.
    pub(super) fn is_ready(&self, context: &Context<'_, '_>) -> bool {
        context.topics.are_known_since(self.elected_at)
    }

    /// Each member's id and its assignment. A member with no partitions gets a proper one too.
    pub(super) fn assign(&mut self, context: &Context<'_, '_>) -> Vec<(String, Bytes)> {
        let shapes = self
            .assigned_from
            .insert(context.topics.shapes(context.parts));
        let mut members = std::mem::take(&mut self.members);
        let counts: assignors::PartitionCounts<'_> = shapes
            .iter()
            .map(|(topic, &(_, count))| (&**topic, count))
            .collect();
        let shares = assignors::assign(self.assignor, &mut members, &counts);
        let given: usize = shares
            .iter()
            .flat_map(|share| share.values())
            .map(BTreeSet::len)
            .sum();
        if given < counts.values().map(|&count| count as usize).sum() {
            let config = context.parts.config;
            self.second_round_at =
                context.parts.now + config.revoke_timeout + config.session_timeout;
        }
        let assignments = members.into_iter().zip(&shares);
        assignments
            .map(|(member, share)| (member.member_id, encode_assignment(share)))
            .collect()
    }

    /// Whether some partitions have no owner, as when a topic has come or grown since the
    /// assignment. The broker does not watch for that.
    pub(super) fn is_outdated(&self, context: &Context<'_, '_>) -> bool {
        let assigned_from = self.assigned_from.as_ref();
        self.second_round_at <= context.parts.now
            || assigned_from.is_some_and(|shapes| *shapes != context.topics.shapes(context.parts))
    }
}
