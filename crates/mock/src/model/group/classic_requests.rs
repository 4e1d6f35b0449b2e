//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use kurier_protocol::ErrorCode;
use kurier_protocol::messages::leave_group_response::MemberResponse;
use kurier_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest,
};

use super::classic::{ClassicGroup, Join};
use super::held::HeldRequests;
use super::{Group, Sender, error_number};
use crate::model::{Answer, Call, Model};

/// A broker's `group.max.session.timeout.ms`. There is no least one here, so that tests can be quick.
const MAX_SESSION_MILLIS: i32 = 1_800_000;
/// The first version of LeaveGroup that has a list of members.
const LEAVING_LIST_SINCE: i16 = 3;

impl Model {
    fn classic_group(
        &mut self,
        group_id: &str,
    ) -> Result<(&mut ClassicGroup, &mut HeldRequests), ErrorCode> {
        match self.groups.by_id.get_mut(group_id) {
            Some(Group::Classic(group)) => Ok((group, &mut self.groups.held)),
            Some(Group::BrokerSide(_)) | None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    pub(in crate::model) fn join_group(
        &mut self,
        call: Call,
        request: &JoinGroupRequest,
    ) -> Answer {
        let ticket = self.groups.held.hold(call, &request.group_id);
        let join = Join {
            call,
            request,
            ticket,
        };
        if let Err(code) = self.try_join(join) {
            self.groups.held.refuse(ticket, code);
        }
        self.resume(ticket, call.now_millis)
    }

    fn try_join(&mut self, join: Join<'_>) -> Result<(), ErrorCode> {
        let request = join.request;
        let group_id = request.group_id.as_str();
        self.coordinates_group(join.call, group_id)?;
        if !(1..=MAX_SESSION_MILLIS).contains(&request.session_timeout_ms) {
            return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
        }
        if !request.member_id.is_empty() {
            let (group, held) = self.classic_group(group_id)?;
            return group.join_with_id(join, held);
        }
        match self.groups.by_id.get(group_id) {
            Some(Group::Classic(_)) => {}
            Some(other) if !other.member_ids().is_empty() => {
                return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
            }
            Some(Group::BrokerSide(_)) | None => {
                let group = Group::Classic(Box::default());
                self.groups.by_id.insert(group_id.to_owned(), group);
            }
        }
        let new_id = self
            .groups
            .new_member_id(request.group_instance_id.as_deref());
        let (group, held) = self.classic_group(group_id)?;
        group.join_as_new(join, new_id, held)
    }

    pub(in crate::model) fn sync_group(
        &mut self,
        call: Call,
        request: &SyncGroupRequest,
    ) -> Answer {
        let ticket = self.groups.held.hold(call, &request.group_id);
        let result = self
            .coordinates_group(call, &request.group_id)
            .and_then(|()| {
                let (group, held) = self.classic_group(&request.group_id)?;
                group.sync(request, ticket, call.now_millis, held)
            });
        if let Err(code) = result {
            self.groups.held.refuse(ticket, code);
        }
        self.resume(ticket, call.now_millis)
    }

    pub(in crate::model) fn heartbeat(
        &mut self,
        call: Call,
        request: HeartbeatRequest,
    ) -> Option<Answer> {
        let sender = Sender {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        };
        let result = self
            .coordinates_group(call, &request.group_id)
            .and_then(|()| {
                let (group, _) = self.classic_group(&request.group_id)?;
                group.heartbeat(sender, call.now_millis)
            });
        let response = HeartbeatResponse::default()
            .with_throttle_time_ms(call.throttle_millis)
            .with_error_code(error_number(&result));
        call.reply::<HeartbeatRequest>(&response)
    }

    pub(in crate::model) fn leave_group(
        &mut self,
        call: Call,
        request: LeaveGroupRequest,
    ) -> Option<Answer> {
        let mut result = self.coordinates_group(call, &request.group_id);
        let mut leave = |member_id: &str, instance_id: Option<&str>| {
            let (group, held) = self.classic_group(&request.group_id)?;
            group.leave(member_id, instance_id, call.now_millis, held)
        };
        let mut response =
            LeaveGroupResponse::default().with_throttle_time_ms(call.throttle_millis);
        if result.is_ok() && call.version < LEAVING_LIST_SINCE {
            result = leave(&request.member_id, None);
        } else if result.is_ok() {
            for member in &request.members {
                let own = leave(&member.member_id, member.group_instance_id.as_deref());
                let entry = MemberResponse::default()
                    .with_member_id(member.member_id.clone())
                    .with_group_instance_id(member.group_instance_id.clone())
                    .with_error_code(error_number(&own));
                response.members.push(entry);
            }
        }
        call.reply::<LeaveGroupRequest>(&response.with_error_code(error_number(&result)))
    }
}
