//! A classic member's heartbeats, which keep its session and tell it of a rebalance.

use kurier_cluster::Error;
use kurier_cluster::machine::{Peer, Reply};
use kurier_protocol::ErrorCode;
use kurier_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{ClassicMember, Phase};
use crate::core::group::coordinator::CoordinatorCalls;
use crate::core::group::member::Context;
use crate::core::request::{Completed, MemberReply};

impl ClassicMember {
    /// A member that goes on reading while it joins cannot tell a request that is held from one
    /// that is lost, and in the second case its session is running out. So it sends heartbeats over
    /// a second connection.
    fn reach_for_heartbeat(&mut self, context: &mut Context<'_, '_>) -> Option<Peer> {
        match self.phase {
            Phase::Idle | Phase::ReadyToSync => self.calls.reach(context.parts),
            Phase::Joining(held) | Phase::Syncing(held) if context.ownership.owns_any() => {
                self.calls.reach_beside(held.peer, context.parts)
            }
            Phase::Joining(_) | Phase::Syncing(_) | Phase::Leaving => None,
        }
    }

    pub(super) fn send_heartbeat(&mut self, context: &mut Context<'_, '_>) {
        let now = context.parts.now;
        let Some(generation) = self.generation else {
            return;
        };
        if self.heartbeat.is_some() || now < self.next_heartbeat_at {
            return;
        }
        let Some(peer) = self.reach_for_heartbeat(context) else {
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

    pub(super) fn take_heartbeat(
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
            (ErrorCode::UNKNOWN_MEMBER_ID, Phase::Joining(_) | Phase::Syncing(_)) => {
                self.take_heartbeat_refusal(code, context)
            }
            // The member's own join is the rebalance that the heartbeat tells of, or has begun the
            // next generation. Any other refusal comes with the held request's answer too.
            (_, Phase::Joining(_) | Phase::Syncing(_) | Phase::Leaving)
            | (ErrorCode::REBALANCE_IN_PROGRESS, Phase::ReadyToSync) => {
                self.next_heartbeat_at = sent_at + self.config.heartbeat_interval;
                Ok(())
            }
            _ => self.take_heartbeat_refusal(code, context),
        }
    }

    fn take_heartbeat_refusal(
        &mut self,
        code: ErrorCode,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        let error = self.calls.refusal("a heartbeat was refused by", code, None);
        self.take_refusal(error, context)
    }
}
