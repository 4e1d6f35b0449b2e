//! A classic group's members and generation: the part that Kafka writes to its log.

use std::collections::BTreeMap;

use bytes::Bytes;
use kurier_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kurier_protocol::messages::join_group_response::JoinGroupResponseMember;
use kurier_protocol::messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupResponse};
use kurier_protocol::{ErrorCode, StrBytes};

use crate::model::group::{Sender, Ticket};

#[derive(Clone, Debug, Default)]
pub(super) struct Member {
    pub(super) instance_id: Option<String>,
    session_millis: i32,
    rebalance_millis: i32,
    /// The member's assignors, the preferred first, each with its subscription.
    pub(super) protocols: Vec<JoinGroupRequestProtocol>,
    pub(super) assignment: Bytes,
    session_ends_at: i64,
    /// The member's JoinGroup while the group gathers joins, and after that its SyncGroup.
    pub(super) held: Option<Ticket>,
    /// Whether it has yet to send SyncGroup in this generation.
    pub(super) owes_sync: bool,
}

impl Member {
    pub(super) fn update(&mut self, request: &JoinGroupRequest) {
        self.session_millis = request.session_timeout_ms;
        self.rebalance_millis = request.rebalance_timeout_ms;
        self.protocols.clone_from(&request.protocols);
    }

    pub(super) fn renew_session(&mut self, now_millis: i64) {
        self.session_ends_at = now_millis + i64::from(self.session_millis);
    }

    /// A member does not expire while the coordinator holds a request of its.
    pub(super) fn expires_at(&self) -> Option<i64> {
        self.held.is_none().then_some(self.session_ends_at)
    }

    pub(super) fn subscription(&self, protocol: &StrBytes) -> Option<&Bytes> {
        let found = self.protocols.iter().find(|own| own.name == *protocol);
        found.map(|own| &own.metadata)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Roster {
    pub(super) generation: i32,
    pub(super) protocol_type: StrBytes,
    pub(super) protocol: StrBytes,
    pub(super) leader: String,
    pub(super) members: BTreeMap<String, Member>,
}

impl Roster {
    pub(super) fn holder_of(&self, instance_id: &str) -> Option<&String> {
        let mut members = self.members.iter();
        let found = members.find(|(_, member)| member.instance_id.as_deref() == Some(instance_id));
        found.map(|(id, _)| id)
    }

    /// The member with this id, if it is also the holder of the instance id.
    pub(super) fn identify(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<&mut Member, ErrorCode> {
        if let Some(instance_id) = instance_id {
            let holder = self.holder_of(instance_id);
            if holder.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)? != member_id {
                return Err(ErrorCode::FENCED_INSTANCE_ID);
            }
        }
        let member = self.members.get_mut(member_id);
        member.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    /// The member that sent a request, if the request is of this generation.
    pub(super) fn current(&mut self, sender: Sender<'_>) -> Result<&mut Member, ErrorCode> {
        let generation = self.generation;
        let member = self.identify(sender.member_id, sender.instance_id)?;
        if sender.generation != generation {
            return Err(ErrorCode::ILLEGAL_GENERATION);
        }
        Ok(member)
    }

    fn all_support(&self, protocol: &StrBytes) -> bool {
        let mut members = self.members.values();
        members.all(|member| member.subscription(protocol).is_some())
    }

    /// Whether a joining member has a protocol in common with all the others.
    pub(super) fn admits(&self, request: &JoinGroupRequest) -> bool {
        let is_of_same_type = if self.members.is_empty() {
            !request.protocol_type.is_empty()
        } else {
            request.protocol_type == self.protocol_type
        };
        let mut offered = request.protocols.iter();
        is_of_same_type && offered.any(|protocol| self.all_support(&protocol.name))
    }

    /// Each member votes for its first protocol among those that all support.
    pub(super) fn elect_protocol(&self) -> StrBytes {
        let mut votes = BTreeMap::<&StrBytes, usize>::new();
        for member in self.members.values() {
            let mut names = member.protocols.iter().map(|protocol| &protocol.name);
            if let Some(name) = names.find(|name| self.all_support(name)) {
                *votes.entry(name).or_default() += 1;
            }
        }
        let winner = votes.into_iter().max_by_key(|&(_, count)| count);
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    /// When a phase of a rebalance that starts now has had its time.
    pub(super) fn rebalance_deadline(&self, now_millis: i64) -> i64 {
        let timeouts = self.members.values().map(|member| member.rebalance_millis);
        now_millis + i64::from(timeouts.max().unwrap_or(0).max(1))
    }

    /// Only the leader is told of the members.
    pub(super) fn join_response(&self, member_id: &str) -> JoinGroupResponse {
        let mut response = JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone()))
            .with_leader(self.leader.clone().into())
            .with_member_id(member_id.to_owned().into());
        if member_id == self.leader {
            for (id, member) in &self.members {
                let subscription = member.subscription(&self.protocol).cloned();
                let listed = JoinGroupResponseMember::default()
                    .with_member_id(id.clone().into())
                    .with_group_instance_id(member.instance_id.clone().map(Into::into))
                    .with_metadata(subscription.unwrap_or_default());
                response.members.push(listed);
            }
        }
        response
    }

    pub(super) fn sync_response(&self, member_id: &str) -> SyncGroupResponse {
        let member = self.members.get(member_id);
        let assignment = member.map(|member| member.assignment.clone());
        SyncGroupResponse::default()
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone()))
            .with_assignment(assignment.unwrap_or_default())
    }
}
