//! Membership under the classic protocol: JoinGroup, SyncGroup and Heartbeat.

mod heartbeat;
mod joining;
mod leading;
mod returning;

use std::collections::BTreeSet;
use std::sync::Arc;

use kurier_cluster::machine::Peer;
use kurier_cluster::{Error, ErrorKind, Time, TopicPartition};
use kurier_protocol::consumer_protocol::StickyUserData;
use kurier_protocol::messages::leave_group_request::MemberIdentity;
use kurier_protocol::messages::{GroupId, LeaveGroupRequest};
use kurier_protocol::{ErrorCode, StrBytes};

use super::coordinator::CoordinatorCalls;
use super::member::{Context, Intent, Member, MemberRefused, session_expired};
use crate::config::ConsumerConfig;
use crate::core::request::{Completed, MemberReply};
use crate::report::GroupMember;
use leading::Leading;
use returning::Inheritance;

/// How often in a row a member joins again after a fencing that may be no other process's doing.
const MAX_DOUBTFUL_FENCINGS: u32 = 3;
/// The first LeaveGroup version that lists members.
const LEAVING_LIST_SINCE: i16 = 3;

/// A request that the coordinator may hold, and with it every later one on the same connection.
#[derive(Clone, Copy, Debug)]
struct Held {
    peer: Peer,
    sent_at: Time,
}

impl Held {
    fn abandon(self, context: &mut Context<'_, '_>) {
        context
            .parts
            .cluster
            .disconnect(self.peer, context.parts.now);
    }
}

#[derive(Debug)]
enum Phase {
    /// No join is under way. The member may or may not belong to a generation.
    Idle,
    Joining(Held),
    /// The join has been answered. A leader first waits for its members' topics.
    ReadyToSync,
    Syncing(Held),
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
    inheritance: Option<Inheritance>,
    /// The generation under which the DescribeGroups in flight was sent.
    described_generation: Option<i32>,
    /// The generation and the sending time of the heartbeat in flight.
    heartbeat: Option<(i32, Time)>,
    next_heartbeat_at: Time,
    /// When the coordinator may have given the member's partitions away. It counts from the sending
    /// of a request, since the answer may have been long on its way.
    session_ends_at: Time,
    /// How many JoinGroup requests with no member id got no answer. A static member's may still
    /// arrive, and each then fences off the very process that sent it.
    unanswered_first_joins: u32,
    /// How often the member has been fenced off since it was last given an assignment.
    fencings: u32,
    /// Whether a rebalance has ended under the member's id. Only then has the coordinator stored it.
    is_id_stored: bool,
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
            inheritance: None,
            described_generation: None,
            heartbeat: None,
            next_heartbeat_at: Time::NEVER,
            session_ends_at: Time::ZERO,
            unanswered_first_joins: 0,
            fencings: 0,
            is_id_stored: false,
        }
    }

    fn group_id(&self) -> GroupId {
        StrBytes::from(self.calls.group_id()).into()
    }

    fn instance_id(&self) -> Option<StrBytes> {
        self.config.instance_id.clone().map(Into::into)
    }

    /// The group has gone on without the member.
    fn lose(&mut self, why: &Error, context: &mut Context<'_, '_>) {
        self.generation = None;
        self.needs_join = true;
        self.last_assignment = StickyUserData::default();
        match self.phase {
            Phase::ReadyToSync => self.phase = Phase::Idle,
            Phase::Joining(held) | Phase::Syncing(held) => held.abandon(context),
            Phase::Idle | Phase::Leaving => {}
        }
        context.ownership.lose_all(why, context.parts);
    }

    fn renew_session(&mut self, from: Time) {
        self.session_ends_at = self.session_ends_at.max(from + self.config.session_timeout);
    }

    /// A new coordinator knows a static member by the last id that was stored, and fences off a
    /// newer one as if it were another process's.
    fn may_be_fenced_in_error(&self) -> bool {
        self.unanswered_first_joins > 0
            || !self.is_id_stored && self.fencings < MAX_DOUBTFUL_FENCINGS
    }

    /// What any of the member's requests does about a refusal.
    fn take_refusal(&mut self, error: Error, context: &mut Context<'_, '_>) -> Result<(), Error> {
        match error.code() {
            Some(ErrorCode::REBALANCE_IN_PROGRESS) => self.needs_join = true,
            Some(ErrorCode::ILLEGAL_GENERATION) => self.lose(&error, context),
            Some(ErrorCode::FENCED_INSTANCE_ID) if !self.may_be_fenced_in_error() => {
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
                if error.code() == Some(ErrorCode::FENCED_INSTANCE_ID) {
                    self.unanswered_first_joins = self.unanswered_first_joins.saturating_sub(1);
                    self.fencings += 1;
                }
                self.lose(&error, context);
                self.member_id.clear();
                self.is_id_stored = false;
                self.is_known = false;
            }
            _ => return self.calls.retry_if_passing(error, context.parts),
        }
        Ok(())
    }

    fn send_leave(&mut self, context: &mut Context<'_, '_>) {
        self.generation = None;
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
        let owns_any = context.ownership.owns_any();
        if context.intent == Intent::Leave {
            match self.phase {
                // The request may be held for minutes, and nothing else would pass it.
                Phase::Joining(held) => held.abandon(context),
                // The coordinator takes no commit between a join and the end of its sync.
                Phase::ReadyToSync | Phase::Syncing(_) if owns_any => {}
                Phase::Syncing(held) => held.abandon(context),
                Phase::ReadyToSync => {
                    self.phase = Phase::Idle;
                    self.needs_join = true;
                }
                Phase::Idle | Phase::Leaving => {}
            }
        }
        let has_partitions = owns_any || !context.ownership.target().is_empty();
        if has_partitions && self.session_ends_at <= context.parts.now {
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
        let inheritance = self.inheritance.as_ref();
        self.needs_join |= inheritance.is_some_and(|inherited| inherited.is_incomplete(context));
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
            Phase::Idle if context.intent == Intent::Leave && !context.ownership.owns_any() => {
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
            Phase::Idle if !self.needs_join => self.send_describe(context),
            Phase::ReadyToSync => self.send_sync(context),
            Phase::Idle | Phase::Joining(_) | Phase::Syncing(_) | Phase::Leaving => {}
        }
        self.send_heartbeat(context);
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
            MemberReply::Describe(reply) => self.take_description(reply, context),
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
