//! A classic member's part in a rebalance: JoinGroup, and then SyncGroup.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::{Reply, RequestOptions};
use kurier_cluster::{Error, Stage, TopicPartition, wire_millis};
use kurier_protocol::ErrorCode;
use kurier_protocol::consumer_protocol::{
    PROTOCOL_TYPE, PartitionsByTopic, StickyUserData, Subscription, decode_assignment,
};
use kurier_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kurier_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kurier_protocol::messages::{
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::leading::Leading;
use super::returning::Inheritance;
use super::{ClassicMember, Held, Phase};
use crate::config::Assignor;
use crate::core::group::member::Context;
use crate::core::request::{Completed, MemberReply};

/// What a held JoinGroup or SyncGroup gets beyond the time for which the broker may hold it.
const HOLD_MARGIN: Duration = Duration::from_secs(5);
/// The first JoinGroup version that has static members.
const STATIC_MEMBERS_SINCE: i16 = 5;

impl ClassicMember {
    fn held(&self) -> RequestOptions {
        let longest = self.config.max_poll_interval.saturating_add(HOLD_MARGIN);
        RequestOptions::with_timeout(longest.max(self.config.client.request_timeout))
    }

    /// A join or a sync has failed. The next join waits for a backoff, whatever the reason.
    fn take_join_refusal(
        &mut self,
        error: Error,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        self.needs_join = true;
        let retry_at = self.calls.retry_at();
        self.take_refusal(error.clone(), context)?;
        if self.calls.retry_at() == retry_at {
            self.calls.back_off(error, context.parts);
        }
        Ok(())
    }

    pub(super) fn send_join(&mut self, topics: BTreeSet<Arc<str>>, context: &mut Context<'_, '_>) {
        let Some(peer) = self.calls.reach(context.parts) else {
            return;
        };
        let mut subscription = Subscription {
            topics: topics.iter().map(|topic| topic.to_string()).collect(),
            user_data: None,
            owned: by_topic(context.ownership.owned().into_iter()),
            generation: self.last_assignment.generation,
            rack: self.config.rack.clone(),
        };
        let protocols = self.config.assignors.iter().map(|&assignor| {
            let is_sticky = assignor == Assignor::CooperativeSticky;
            subscription.user_data = is_sticky.then(|| self.last_assignment.encode());
            JoinGroupRequestProtocol::default()
                .with_name(assignor.name().into())
                .with_metadata(subscription.encode())
        });
        let request = JoinGroupRequest::default()
            .with_group_id(self.group_id())
            .with_session_timeout_ms(wire_millis(self.config.session_timeout))
            .with_rebalance_timeout_ms(wire_millis(self.config.max_poll_interval))
            .with_member_id(self.member_id.clone().into())
            .with_group_instance_id(self.instance_id())
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(protocols.collect());
        let mut options = self.held();
        if self.config.instance_id.is_some() {
            options.versions = STATIC_MEMBERS_SINCE..=i16::MAX;
        }
        self.joined_with = topics;
        self.needs_join = false;
        self.phase = Phase::Joining(Held {
            peer,
            sent_at: context.parts.now,
        });
        let on_reply = |reply| Completed::Member(MemberReply::Join(reply));
        context
            .parts
            .cluster
            .send(peer, &request, options, context.parts.now, on_reply);
    }

    pub(super) fn take_join(
        &mut self,
        reply: Reply<JoinGroupResponse>,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        let Phase::Joining(held) = std::mem::replace(&mut self.phase, Phase::Idle) else {
            return Ok(());
        };
        if reply.as_ref().is_err_and(|lost| lost.was_sent) && self.member_id.is_empty() {
            self.unanswered_first_joins = self.unanswered_first_joins.saturating_add(1);
        }
        let Some(response) = self.calls.take_reply(reply, context.parts)? else {
            self.needs_join = true;
            return Ok(());
        };
        match ErrorCode::new(response.error_code) {
            ErrorCode::NONE if response.generation_id >= 0 => {}
            ErrorCode::MEMBER_ID_REQUIRED
                if self.member_id.is_empty() && !response.member_id.is_empty() =>
            {
                self.member_id = response.member_id.to_string();
                self.is_known = true;
                self.needs_join = true;
                return Ok(());
            }
            ErrorCode::NONE | ErrorCode::MEMBER_ID_REQUIRED => {
                return self.take_join_refusal(
                    self.calls
                        .refusal("cannot join", ErrorCode::UNKNOWN_MEMBER_ID, None),
                    context,
                );
            }
            code => return self.take_join_refusal(self.explain_join_refusal(code), context),
        }
        let assigns = response.leader == response.member_id && !response.skip_assignment;
        let may_be_back = self.config.instance_id.is_some() && self.member_id.is_empty();
        self.inheritance = (may_be_back && !assigns).then_some(Inheritance::Unknown);
        self.member_id = response.member_id.to_string();
        self.generation = Some(response.generation_id);
        self.protocol_name = response.protocol_name.clone();
        self.is_known = true;
        self.renew_session(held.sent_at);
        self.next_heartbeat_at = held.sent_at + self.config.heartbeat_interval;
        self.phase = Phase::ReadyToSync;
        self.leading = None;
        if assigns {
            self.leading = Some(Leading::new(&response, context)?);
        } else {
            context.topics.set_topics_of_others(BTreeSet::new());
        }
        Ok(())
    }

    fn explain_join_refusal(&self, code: ErrorCode) -> Error {
        let error = self.calls.refusal("cannot join", code, None);
        match code {
            ErrorCode::INCONSISTENT_GROUP_PROTOCOL => {
                let ours: Vec<_> = self
                    .config
                    .assignors
                    .iter()
                    .map(|each| each.name())
                    .collect();
                error.advising(format_args!(
                    "its members share none of this consumer's assignors ({}); add one of theirs to \
                     partition.assignment.strategy",
                    ours.join(", ")
                ))
            }
            ErrorCode::INVALID_SESSION_TIMEOUT => error.advising(
                "set session.timeout.ms between the broker's group.min.session.timeout.ms and \
                 group.max.session.timeout.ms",
            ),
            _ => error,
        }
    }

    pub(super) fn send_sync(&mut self, context: &mut Context<'_, '_>) {
        if self
            .leading
            .as_ref()
            .is_some_and(|leading| !leading.is_ready(context))
        {
            return;
        }
        let Some(peer) = self.calls.reach(context.parts) else {
            return;
        };
        let assignments = self
            .leading
            .as_mut()
            .map(|leading| leading.assign(context))
            .unwrap_or_default();
        let assignments = assignments.into_iter().map(|(member_id, bytes)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member_id.into())
                .with_assignment(bytes)
        });
        let request = SyncGroupRequest::default()
            .with_group_id(self.group_id())
            .with_generation_id(self.generation.unwrap_or(-1))
            .with_member_id(self.member_id.clone().into())
            .with_group_instance_id(self.instance_id())
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(self.protocol_name.clone())
            .with_assignments(assignments.collect());
        self.phase = Phase::Syncing(Held {
            peer,
            sent_at: context.parts.now,
        });
        let on_reply = |reply| Completed::Member(MemberReply::Sync(reply));
        context
            .parts
            .cluster
            .send(peer, &request, self.held(), context.parts.now, on_reply);
    }

    pub(super) fn take_sync(
        &mut self,
        reply: Reply<SyncGroupResponse>,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        let Phase::Syncing(held) = std::mem::replace(&mut self.phase, Phase::Idle) else {
            return Ok(());
        };
        let Some(response) = self.calls.take_reply(reply, context.parts)? else {
            self.needs_join = true;
            return Ok(());
        };
        let code = ErrorCode::new(response.error_code);
        if code != ErrorCode::NONE {
            return self.take_join_refusal(
                self.calls
                    .refusal("cannot get an assignment in", code, None),
                context,
            );
        }
        // A heartbeat that passed the request has said that the group went on without the member.
        if self.generation.is_none() {
            return Ok(());
        }
        let assigned = match decode_assignment(&response.assignment) {
            Ok(assigned) => assigned,
            Err(error) => {
                self.needs_join = true;
                self.calls.back_off(
                    Error::from(error)
                        .within("the group's leader sent an assignment")
                        .at(Stage::Group),
                    context.parts,
                );
                return Ok(());
            }
        };
        self.calls.succeeded();
        self.is_id_stored = true;
        self.fencings = 0;
        self.renew_session(held.sent_at);
        let mut target = BTreeSet::new();
        for (topic, numbers) in &assigned {
            match self.joined_with.get(topic.as_str()) {
                Some(topic) => target.extend(
                    numbers
                        .iter()
                        .map(|&number| TopicPartition::new(topic.clone(), number)),
                ),
                // A static member that comes back is given what it had, even if its topics changed.
                None => self.needs_join |= !numbers.is_empty(),
            }
        }
        // The partitions that a cooperative member gives up are handed out in a second round.
        self.needs_join |= context
            .ownership
            .owned()
            .into_iter()
            .any(|id| !target.contains(id));
        context.ownership.take_assignment(target);
        self.last_assignment = StickyUserData {
            partitions: assigned,
            generation: self.generation,
        };
        Ok(())
    }
}

fn by_topic<'a>(partitions: impl Iterator<Item = &'a TopicPartition>) -> PartitionsByTopic {
    let mut by_topic = PartitionsByTopic::new();
    for id in partitions {
        by_topic
            .entry(id.topic.to_string())
            .or_default()
            .insert(id.partition);
    }
    by_topic
}
