//! Membership under the classic protocol: JoinGroup, SyncGroup and Heartbeat.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::{Peer, Reply, RequestOptions};
use kurier_cluster::{Error, ErrorKind, Stage, Time, TopicPartition, wire_millis};
use kurier_protocol::consumer_protocol::{
    PROTOCOL_TYPE, PartitionsByTopic, StickyUserData, Subscription, decode_assignment,
};
use kurier_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kurier_protocol::messages::leave_group_request::MemberIdentity;
use kurier_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kurier_protocol::messages::{
    GroupId, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse,
    LeaveGroupRequest, SyncGroupRequest, SyncGroupResponse,
};
use kurier_protocol::{ErrorCode, StrBytes};

use super::commits::MemberRefused;
use super::coordinator::CoordinatorCalls;
use super::leading::Leading;
use super::member::{Context, Intent, Member, session_expired};
use crate::config::{Assignor, ConsumerConfig};
use crate::core::request::{Completed, MemberReply};
use crate::report::GroupMember;

/// What a held JoinGroup or SyncGroup gets beyond the time for which the broker may hold it.
const HOLD_MARGIN: Duration = Duration::from_secs(5);
/// The first JoinGroup version that has static members.
const STATIC_MEMBERS_SINCE: i16 = 5;
/// The first LeaveGroup version that lists members.
const LEAVING_LIST_SINCE: i16 = 3;

#[derive(Debug)]
enum Phase {
    /// No join is under way. The member may or may not belong to a generation.
    Idle,
    Joining(Peer),
    /// The join has been answered. A leader first waits for its members' topics.
    ReadyToSync,
    Syncing(Peer),
    Leaving,
}

#[derive(Debug)]
pub(super) struct ClassicMember {
    config: Arc<ConsumerConfig>,
    calls: CoordinatorCalls,
    phase: Phase,
    /// Empty until the coordinator has given one.
    member_id: String,
    generation: Option<i32>,
    protocol_name: Option<StrBytes>,
    /// Whether the member must take part in a rebalance.
    needs_join: bool,
    /// Whether the coordinator may count the member as one of the group.
    is_known: bool,
    /// The topics of the last JoinGroup.
    joined_with: BTreeSet<Arc<str>>,
    /// The last assignment, for the sticky assignor.
    last_assignment: StickyUserData,
    leading: Option<Leading>,
    /// The generation and the sending time of the heartbeat in flight.
    heartbeat: Option<(i32, Time)>,
    next_heartbeat_at: Time,
    /// When the coordinator may have given the member's partitions away.
    session_ends_at: Time,
    /// Whether a static member's JoinGroup with no member id got no answer. It may still arrive,
    /// and then fences off the very process that sent it.
    may_fence_itself: bool,
}

impl ClassicMember {
    pub(super) fn new(config: Arc<ConsumerConfig>, calls: CoordinatorCalls) -> Self {
        Self {
            config,
            calls,
            phase: Phase::Idle,
            member_id: String::new(),
            generation: None,
            protocol_name: None,
            needs_join: true,
            is_known: false,
            joined_with: BTreeSet::new(),
            last_assignment: StickyUserData::default(),
            leading: None,
            heartbeat: None,
            next_heartbeat_at: Time::NEVER,
            session_ends_at: Time::NEVER,
            may_fence_itself: false,
        }
    }

    fn group_id(&self) -> GroupId {
        StrBytes::from(self.calls.group_id()).into()
    }

    fn instance_id(&self) -> Option<StrBytes> {
        self.config.instance_id.clone().map(Into::into)
    }

    fn held(&self) -> RequestOptions {
        let longest = self.config.max_poll_interval.saturating_add(HOLD_MARGIN);
        RequestOptions::with_timeout(longest.max(self.config.client.request_timeout))
    }

    /// The group has gone on without the member.
    fn lose(&mut self, why: &Error, context: &mut Context<'_, '_>) {
        self.generation = None;
        self.needs_join = true;
        self.session_ends_at = Time::NEVER;
        self.last_assignment = StickyUserData::default();
        if let Phase::ReadyToSync = self.phase {
            self.phase = Phase::Idle;
        }
        context.ownership.lose_all(why, context.parts);
    }

    fn renew_session(&mut self, from: Time) {
        self.session_ends_at = from + self.config.session_timeout;
    }

    /// What any of the member's requests does about a refusal.
    fn take_refusal(&mut self, error: Error, context: &mut Context<'_, '_>) -> Result<(), Error> {
        match error.code() {
            Some(ErrorCode::REBALANCE_IN_PROGRESS) => self.needs_join = true,
            Some(ErrorCode::ILLEGAL_GENERATION) => self.lose(&error, context),
            Some(ErrorCode::FENCED_INSTANCE_ID) if !std::mem::take(&mut self.may_fence_itself) => {
                self.lose(&error, context);
                self.is_known = false;
                let id = self.config.instance_id.as_deref().unwrap_or_default();
                let message = format!(
                    "another consumer has joined with group.instance.id {id:?}; give each its own"
                );
                return Err(Error::new(ErrorKind::Fenced, message).caused_by(error));
            }
            Some(
                ErrorCode::UNKNOWN_MEMBER_ID
                | ErrorCode::GROUP_ID_NOT_FOUND
                | ErrorCode::FENCED_INSTANCE_ID,
            ) => {
                self.lose(&error, context);
                self.member_id.clear();
                self.is_known = false;
            }
            _ => return self.calls.retry_if_passing(error, context.parts),
        }
        Ok(())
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

    fn send_join(&mut self, topics: BTreeSet<Arc<str>>, context: &mut Context<'_, '_>) {
        let Some(peer) = self.calls.reach(context.parts) else {
            return;
        };
        let mut subscription = Subscription {
            topics: topics.iter().map(|topic| topic.to_string()).collect(),
            user_data: None,
            owned: by_topic(context.ownership.owned.keys()),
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
        self.phase = Phase::Joining(peer);
        let on_reply = |reply| Completed::Member(MemberReply::Join(reply));
        context
            .parts
            .cluster
            .send(peer, &request, options, context.parts.now, on_reply);
    }

    fn take_join(
        &mut self,
        reply: Reply<JoinGroupResponse>,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        self.phase = Phase::Idle;
        if reply.as_ref().is_err_and(|lost| lost.was_sent) && self.member_id.is_empty() {
            self.may_fence_itself = self.config.instance_id.is_some();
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
        let now = context.parts.now;
        self.member_id = response.member_id.to_string();
        self.generation = Some(response.generation_id);
        self.protocol_name = response.protocol_name.clone();
        self.is_known = true;
        self.renew_session(now);
        self.next_heartbeat_at = now + self.config.heartbeat_interval;
        self.phase = Phase::ReadyToSync;
        self.leading = None;
        if response.leader == response.member_id {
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

    fn send_sync(&mut self, context: &mut Context<'_, '_>) {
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
        self.phase = Phase::Syncing(peer);
        let on_reply = |reply| Completed::Member(MemberReply::Sync(reply));
        context
            .parts
            .cluster
            .send(peer, &request, self.held(), context.parts.now, on_reply);
    }

    fn take_sync(
        &mut self,
        reply: Reply<SyncGroupResponse>,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        self.phase = Phase::Idle;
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
        self.renew_session(context.parts.now);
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
            .owned
            .keys()
            .any(|id| !target.contains(id));
        context.ownership.set_target(target);
        self.last_assignment = StickyUserData {
            partitions: assigned,
            generation: self.generation,
        };
        Ok(())
    }

    fn send_heartbeat(&mut self, context: &mut Context<'_, '_>) {
        let now = context.parts.now;
        let Some(generation) = self.generation else {
            return;
        };
        if self.heartbeat.is_some() || now < self.next_heartbeat_at {
            return;
        }
        let Some(peer) = self.calls.reach(context.parts) else {
            return;
        };
        let request = HeartbeatRequest::default()
            .with_group_id(self.group_id())
            .with_generation_id(generation)
            .with_member_id(self.member_id.clone().into())
            .with_group_instance_id(self.instance_id());
        self.heartbeat = Some((generation, now));
        let options = CoordinatorCalls::prompt(context.parts);
        let on_reply = |reply| Completed::Member(MemberReply::Heartbeat(reply));
        context
            .parts
            .cluster
            .send(peer, &request, options, now, on_reply);
    }

    fn take_heartbeat(
        &mut self,
        reply: Reply<HeartbeatResponse>,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        let Some((generation, sent_at)) = self.heartbeat.take() else {
            return Ok(());
        };
        let Some(response) = self.calls.take_reply(reply, context.parts)? else {
            return Ok(());
        };
        if self.generation != Some(generation) {
            return Ok(());
        }
        let code = ErrorCode::new(response.error_code);
        if matches!(code, ErrorCode::NONE | ErrorCode::REBALANCE_IN_PROGRESS) {
            self.renew_session(sent_at);
            self.next_heartbeat_at = sent_at + self.config.heartbeat_interval;
            if !self.needs_join {
                self.calls.succeeded();
            }
        }
        match (code, &self.phase) {
            (ErrorCode::NONE, _) => Ok(()),
            // The member's own join is the rebalance that the heartbeat tells of.
            (_, Phase::Joining(_) | Phase::Syncing(_) | Phase::Leaving)
            | (ErrorCode::REBALANCE_IN_PROGRESS, Phase::ReadyToSync) => Ok(()),
            _ => self.take_refusal(
                self.calls.refusal("a heartbeat was refused by", code, None),
                context,
            ),
        }
    }

    fn send_leave(&mut self, context: &mut Context<'_, '_>) {
        self.generation = None;
        self.session_ends_at = Time::NEVER;
        self.needs_join = true;
        self.leading = None;
        context.ownership.set_target(BTreeSet::new());
        // A static member keeps its place and its id for the session, so that it can come back.
        if self.config.instance_id.is_some() {
            self.is_known = false;
        }
        if !self.is_known {
            return;
        }
        let Some(peer) = self.calls.reach(context.parts) else {
            return;
        };
        let member_id = StrBytes::from(std::mem::take(&mut self.member_id));
        let mut request = LeaveGroupRequest::default().with_group_id(self.group_id());
        if context
            .parts
            .cluster
            .version::<LeaveGroupRequest>(peer)
            .is_ok_and(|version| version >= LEAVING_LIST_SINCE)
        {
            request
                .members
                .push(MemberIdentity::default().with_member_id(member_id));
        } else {
            request.member_id = member_id;
        }
        self.phase = Phase::Leaving;
        let options = CoordinatorCalls::prompt(context.parts);
        context
            .parts
            .cluster
            .send(peer, &request, options, context.parts.now, |_| {
                Completed::Member(MemberReply::Leave)
            });
    }
}

impl Member for ClassicMember {
    fn identity(&self) -> Option<GroupMember> {
        let Phase::Idle = self.phase else { return None };
        Some(GroupMember {
            group_id: self.config.group_id.clone()?,
            member_id: self.member_id.clone(),
            generation: self.generation?,
            instance_id: self.config.instance_id.clone(),
        })
    }

    fn update(&mut self, context: &mut Context<'_, '_>) {
        let now = context.parts.now;
        match self.phase {
            // The request may be held for minutes, and nothing else would pass it.
            Phase::Joining(peer) | Phase::Syncing(peer) if context.intent == Intent::Leave => {
                return context.parts.cluster.disconnect(peer, now);
            }
            // A member does not expire while the coordinator holds its request.
            Phase::Joining(_) | Phase::Syncing(_) | Phase::Leaving => return,
            Phase::ReadyToSync if context.intent == Intent::Leave => {
                self.phase = Phase::Idle;
                self.needs_join = true;
            }
            Phase::Idle | Phase::ReadyToSync => {}
        }
        if self.session_ends_at <= now {
            self.lose(
                &session_expired(context.parts, self.calls.last_error.clone()),
                context,
            );
        }
        let Phase::Idle = self.phase else { return };
        self.needs_join |= context
            .topics
            .subscribed()
            .is_some_and(|topics| *topics != self.joined_with);
        self.needs_join |= self
            .leading
            .as_ref()
            .is_some_and(|leading| leading.is_outdated(context));
        if self.needs_join {
            let is_kept = |id: &&TopicPartition| {
                self.config.is_cooperative() && context.topics.is_subscribed(&id.topic)
            };
            let kept = context
                .ownership
                .target()
                .iter()
                .filter(is_kept)
                .cloned()
                .collect();
            context.ownership.set_target(kept);
        }
    }

    fn send(&mut self, context: &mut Context<'_, '_>) {
        match self.phase {
            Phase::Idle
                if context.intent == Intent::Leave && context.ownership.owned.is_empty() =>
            {
                self.send_leave(context)
            }
            Phase::Idle
                if context.intent == Intent::Stay
                    && self.needs_join
                    && context.ownership.is_settled() =>
            {
                if let Some(topics) = context.topics.subscribed().cloned() {
                    self.send_join(topics, context);
                }
            }
            Phase::ReadyToSync => self.send_sync(context),
            Phase::Idle | Phase::Joining(_) | Phase::Syncing(_) | Phase::Leaving => {}
        }
        if let Phase::Idle | Phase::ReadyToSync = self.phase {
            self.send_heartbeat(context);
        }
    }

    fn take_reply(
        &mut self,
        reply: MemberReply,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        match reply {
            MemberReply::Join(reply) => self.take_join(reply, context),
            MemberReply::Sync(reply) => self.take_sync(reply, context),
            MemberReply::Heartbeat(reply) => self.take_heartbeat(reply, context),
            MemberReply::Leave | MemberReply::ConsumerHeartbeat(_) => {
                self.phase = Phase::Idle;
                self.is_known = false;
                Ok(())
            }
        }
    }

    fn take_commit_refusal(
        &mut self,
        refused: MemberRefused,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        // A commit that crossed the member's own rebalance says nothing of the present generation.
        let concerns_member = matches!(
            refused.error.code(),
            Some(
                ErrorCode::REBALANCE_IN_PROGRESS
                    | ErrorCode::ILLEGAL_GENERATION
                    | ErrorCode::UNKNOWN_MEMBER_ID
                    | ErrorCode::GROUP_ID_NOT_FOUND
                    | ErrorCode::FENCED_INSTANCE_ID
            )
        );
        if !concerns_member || self.identity() != Some(refused.member) {
            return Ok(());
        }
        self.take_refusal(refused.error, context)
    }

    fn has_left(&self) -> bool {
        matches!(self.phase, Phase::Idle) && !self.is_known
    }

    fn timers(&self) -> [Time; 3] {
        let heartbeat = if self.generation.is_some() {
            self.next_heartbeat_at
        } else {
            Time::NEVER
        };
        [heartbeat, self.session_ends_at, self.calls.retry_at()]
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
