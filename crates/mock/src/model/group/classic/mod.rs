//! A group of the classic protocol, whose leader assigns the partitions.

mod roster;

use std::collections::BTreeMap;

use kurier_protocol::ErrorCode;
use kurier_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kurier_protocol::messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupRequest};

use roster::{Member, Roster};

use super::Sender;
use super::held::{HeldRequests, Ticket};
use crate::model::Call;

const MEMBER_ID_REQUIRED_SINCE: i16 = 4;
const SKIP_ASSIGNMENT_SINCE: i16 = 9;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
enum Stage {
    /// Kafka's `Empty` too, if there are no members.
    #[default]
    Stable,
    /// The coordinator gathers joins.
    PreparingRebalance,
    /// The coordinator waits for the leader's assignment.
    CompletingRebalance,
}

/// A JoinGroup request, and the ticket by which it is answered.
#[derive(Clone, Copy)]
pub(super) struct Join<'a> {
    pub(super) call: Call,
    pub(super) request: &'a JoinGroupRequest,
    pub(super) ticket: Ticket,
}

#[derive(Debug, Default)]
pub(super) struct ClassicGroup {
    roster: Roster,
    /// What a new coordinator would find. A rebalance is stored only once it has ended.
    stored: Roster,
    stage: Stage,
    /// When members that have not joined, or have not synced, are removed.
    phase_ends_at: Option<i64>,
    /// The ids given with MEMBER_ID_REQUIRED, each with the time at which it lapses.
    promised_ids: BTreeMap<String, i64>,
}

/// Requests.
impl ClassicGroup {
    /// Takes a join with no member id, and gives its sender `new_id`.
    pub(super) fn join_as_new(
        &mut self,
        join: Join<'_>,
        new_id: String,
        held: &mut HeldRequests,
    ) -> Result<(), ErrorCode> {
        if !self.roster.admits(join.request) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let instance_id = join.request.group_instance_id.as_deref();
        if let Some(old_id) = instance_id.and_then(|id| self.roster.holder_of(id)) {
            self.replace_static_member(join, old_id.clone(), new_id, held);
        } else if instance_id.is_none() && join.call.version >= MEMBER_ID_REQUIRED_SINCE {
            let lapses_at = join.call.now_millis + i64::from(join.request.session_timeout_ms);
            self.promised_ids.insert(new_id.clone(), lapses_at);
            let response = JoinGroupResponse::default()
                .with_error_code(ErrorCode::MEMBER_ID_REQUIRED.number())
                .with_member_id(new_id.into());
            held.answer_join(join.ticket, response);
        } else {
            self.hold_join(join, new_id, held);
        }
        Ok(())
    }

    /// Only a stable group shows its protocol, and its members' subscriptions and assignments.
    pub(super) fn describe(&self) -> DescribedGroup {
        let state = match self.stage {
            _ if self.roster.members.is_empty() => "Empty",
            Stage::Stable => "Stable",
            Stage::PreparingRebalance => "PreparingRebalance",
            Stage::CompletingRebalance => "CompletingRebalance",
        };
        let mut group = DescribedGroup::default()
            .with_group_state(state.into())
            .with_protocol_type(self.roster.protocol_type.clone());
        for (id, member) in &self.roster.members {
            let mut described = DescribedGroupMember::default()
                .with_member_id(id.clone().into())
                .with_group_instance_id(member.instance_id.clone().map(Into::into));
            if self.stage == Stage::Stable {
                group.protocol_data = self.roster.protocol.clone();
                let subscription = member.subscription(&self.roster.protocol);
                described.member_metadata = subscription.cloned().unwrap_or_default();
                described.member_assignment = member.assignment.clone();
            }
            group.members.push(described);
        }
        group
    }

    pub(super) fn join_with_id(
        &mut self,
        join: Join<'_>,
        held: &mut HeldRequests,
    ) -> Result<(), ErrorCode> {
        if !self.roster.admits(join.request) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let id = join.request.member_id.as_str();
        let instance_id = join.request.group_instance_id.as_deref();
        if instance_id.is_none() && self.promised_ids.remove(id).is_some() {
            self.hold_join(join, id.to_owned(), held);
            return Ok(());
        }
        let is_unchanged =
            self.roster.identify(id, instance_id)?.protocols == join.request.protocols;
        // A member that asks the same again is taken to have missed its answer. A stable group's
        // leader is not, as that is how it makes the group act on new metadata.
        let is_repeat = match self.stage {
            Stage::PreparingRebalance => false,
            Stage::CompletingRebalance => is_unchanged,
            Stage::Stable => is_unchanged && id != self.roster.leader,
        };
        if is_repeat {
            held.answer_join(join.ticket, self.roster.join_response(id));
        } else {
            self.hold_join(join, id.to_owned(), held);
        }
        Ok(())
    }

    fn hold_join(&mut self, join: Join<'_>, id: String, held: &mut HeldRequests) {
        let now_millis = join.call.now_millis;
        if self.roster.members.is_empty() {
            self.roster.protocol_type = join.request.protocol_type.clone();
            self.roster.leader.clone_from(&id);
        }
        let new_member = || {
            let mut member = Member::default();
            member.instance_id = join.request.group_instance_id.as_deref().map(str::to_owned);
            member
        };
        let member = self.roster.members.entry(id.clone());
        member.or_insert_with(new_member).update(join.request);
        self.start_rebalance(now_millis, held);
        if let Some(member) = self.roster.members.get_mut(&id)
            && let Some(earlier) = member.held.replace(join.ticket)
        {
            held.refuse(earlier, ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.end_joining_if_all_are_in(now_millis, held);
    }

    /// In a stable group the newcomer takes the old holder's assignment, with no rebalance.
    fn replace_static_member(
        &mut self,
        join: Join<'_>,
        old_id: String,
        new_id: String,
        held: &mut HeldRequests,
    ) {
        let mut member = self.roster.members.remove(&old_id).unwrap_or_default();
        if let Some(ticket) = member.held.take() {
            held.refuse(ticket, ErrorCode::FENCED_INSTANCE_ID);
        }
        member.update(join.request);
        member.renew_session(join.call.now_millis);
        self.roster.members.insert(new_id.clone(), member);
        let as_follower = self.roster.join_response(&new_id);
        let is_leader = self.roster.leader == old_id;
        if is_leader {
            self.roster.leader.clone_from(&new_id);
        }
        if self.stage != Stage::Stable || self.roster.elect_protocol() != self.roster.protocol {
            return self.hold_join(join, new_id, held);
        }
        self.stored = self.roster.clone();
        // A leader that cannot be told to skip the assignment is not told that it leads.
        let response = if is_leader && join.call.version >= SKIP_ASSIGNMENT_SINCE {
            self.roster
                .join_response(&new_id)
                .with_skip_assignment(true)
        } else {
            as_follower
        };
        held.answer_join(join.ticket, response);
    }

    pub(super) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        ticket: Ticket,
        now_millis: i64,
        held: &mut HeldRequests,
    ) -> Result<(), ErrorCode> {
        let sender = Sender {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        };
        let differs = |named: &Option<_>, own| named.as_ref().is_some_and(|named| named != own);
        let is_inconsistent = differs(&request.protocol_type, &self.roster.protocol_type)
            || differs(&request.protocol_name, &self.roster.protocol);
        let member = self.roster.current(sender)?;
        if is_inconsistent {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        } else if self.stage == Stage::PreparingRebalance {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        member.owes_sync = false;
        if let Some(earlier) = member.held.replace(ticket) {
            held.refuse(earlier, ErrorCode::REBALANCE_IN_PROGRESS);
        }
        if self.stage == Stage::CompletingRebalance {
            if sender.member_id != self.roster.leader {
                return Ok(());
            }
            for given in &request.assignments {
                if let Some(member) = self.roster.members.get_mut(given.member_id.as_str()) {
                    member.assignment = given.assignment.clone();
                }
            }
            self.stage = Stage::Stable;
            self.stored = self.roster.clone();
        }
        for (id, ticket) in self.release_requests(now_millis) {
            held.answer_sync(ticket, self.roster.sync_response(&id));
        }
        Ok(())
    }

    pub(super) fn heartbeat(
        &mut self,
        sender: Sender<'_>,
        now_millis: i64,
    ) -> Result<(), ErrorCode> {
        self.roster.current(sender)?.renew_session(now_millis);
        match self.stage {
            Stage::PreparingRebalance => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            Stage::CompletingRebalance | Stage::Stable => Ok(()),
        }
    }

    /// An operator removes a static member by its instance id alone.
    pub(super) fn leave(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        now_millis: i64,
        held: &mut HeldRequests,
    ) -> Result<(), ErrorCode> {
        if self.promised_ids.remove(member_id).is_none() {
            let id = match instance_id.and_then(|id| self.roster.holder_of(id)) {
                Some(holder) if member_id.is_empty() => holder.clone(),
                _ => member_id.to_owned(),
            };
            if let Some(ticket) = self.roster.identify(&id, instance_id)?.held {
                held.refuse(ticket, ErrorCode::UNKNOWN_MEMBER_ID);
            }
            self.roster.members.remove(&id);
            self.start_rebalance(now_millis, held);
        }
        self.end_joining_if_all_are_in(now_millis, held);
        Ok(())
    }

    /// A commit counts as a heartbeat. The old generation may commit while joins are gathered.
    pub(super) fn check_commit(
        &mut self,
        sender: Sender<'_>,
        now_millis: i64,
    ) -> Result<(), ErrorCode> {
        if sender.generation < 0 && self.roster.members.is_empty() {
            return Ok(());
        }
        let member = self.roster.current(sender)?;
        if self.stage == Stage::CompletingRebalance {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        member.renew_session(now_millis);
        Ok(())
    }

    pub(super) fn check_member(&mut self, sender: Sender<'_>) -> Result<(), ErrorCode> {
        self.roster.current(sender).map(drop)
    }

    pub(super) fn member_ids(&self) -> impl Iterator<Item = &String> {
        self.roster.members.keys()
    }

    pub(super) fn generation(&self) -> i32 {
        self.roster.generation
    }
}

/// Rebalances and timers.
impl ClassicGroup {
    /// Takes the held requests, each with its member's id, and starts those members' sessions.
    fn release_requests(&mut self, now_millis: i64) -> Vec<(String, Ticket)> {
        let mut released = Vec::new();
        for (id, member) in &mut self.roster.members {
            if let Some(ticket) = member.held.take() {
                member.renew_session(now_millis);
                released.push((id.clone(), ticket));
            }
        }
        released
    }

    fn start_rebalance(&mut self, now_millis: i64, held: &mut HeldRequests) {
        if self.stage == Stage::PreparingRebalance {
            return;
        }
        for (_, sync) in self.release_requests(now_millis) {
            held.refuse(sync, ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.stage = Stage::PreparingRebalance;
        self.phase_ends_at = Some(self.roster.rebalance_deadline(now_millis));
    }

    fn end_joining_if_all_are_in(&mut self, now_millis: i64, held: &mut HeldRequests) {
        let mut members = self.roster.members.values();
        if self.stage == Stage::PreparingRebalance
            && self.promised_ids.is_empty()
            && members.all(|member| member.held.is_some())
        {
            self.end_joining(now_millis, held);
        }
    }

    /// A static member that has not joined keeps its place until its session ends.
    fn end_joining(&mut self, now_millis: i64, held: &mut HeldRequests) {
        let members = &mut self.roster.members;
        members.retain(|_, member| member.held.is_some() || member.instance_id.is_some());
        if members.is_empty() {
            self.roster.generation += 1;
            self.stage = Stage::Stable;
            self.phase_ends_at = None;
            self.stored = self.roster.clone();
            return;
        }
        self.phase_ends_at = Some(self.roster.rebalance_deadline(now_millis));
        let joined = self.release_requests(now_millis);
        let Some((first, _)) = joined.first() else {
            return;
        };
        if joined.iter().all(|(id, _)| *id != self.roster.leader) {
            self.roster.leader.clone_from(first);
        }
        self.roster.generation += 1;
        self.roster.protocol = self.roster.elect_protocol();
        self.stage = Stage::CompletingRebalance;
        for member in self.roster.members.values_mut() {
            member.assignment.clear();
            member.owes_sync = true;
            member.renew_session(now_millis);
        }
        for (id, ticket) in joined {
            held.answer_join(ticket, self.roster.join_response(&id));
        }
    }

    pub(super) fn next_deadline(&self) -> Option<i64> {
        let sessions = self.roster.members.values().filter_map(Member::expires_at);
        let promises = self.promised_ids.values().copied();
        sessions.chain(promises).chain(self.phase_ends_at).min()
    }

    pub(super) fn expire(&mut self, now_millis: i64, held: &mut HeldRequests) {
        let is_due = |deadline: Option<i64>| deadline.is_some_and(|at| at <= now_millis);
        let count = self.roster.members.len();
        self.promised_ids
            .retain(|_, lapses_at| *lapses_at > now_millis);
        self.roster
            .members
            .retain(|_, member| !is_due(member.expires_at()));
        if is_due(self.phase_ends_at) {
            if self.stage == Stage::PreparingRebalance {
                return self.end_joining(now_millis, held);
            }
            self.phase_ends_at = None;
            self.roster.members.retain(|_, member| !member.owes_sync);
        }
        if self.roster.members.len() < count {
            self.start_rebalance(now_millis, held);
        }
        self.end_joining_if_all_are_in(now_millis, held);
    }

    /// Does what a new coordinator does: it goes on from the last rebalance that ended.
    pub(super) fn reload(&mut self, now_millis: i64, held: &mut HeldRequests) {
        for (_, ticket) in self.release_requests(now_millis) {
            held.refuse(ticket, ErrorCode::NOT_COORDINATOR);
        }
        self.roster = self.stored.clone();
        for member in self.roster.members.values_mut() {
            member.held = None;
            member.owes_sync = false;
            member.renew_session(now_millis);
        }
        self.stage = Stage::Stable;
        self.phase_ends_at = None;
        self.promised_ids.clear();
    }
}
