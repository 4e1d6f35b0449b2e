//! The JoinGroup and SyncGroup requests that wait for the rest of their group.

use std::collections::BTreeMap;

use kurier_protocol::ErrorCode;
use kurier_protocol::messages::{
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use crate::fault::RequestKind;
use crate::model::{Answer, Call};

/// Stands for a request that the coordinator holds.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Ticket(u64);

#[derive(Debug)]
struct HeldRequest {
    call: Call,
    group_id: String,
    answer: Option<Answer>,
}

#[derive(Debug, Default)]
pub(super) struct HeldRequests {
    by_ticket: BTreeMap<Ticket, HeldRequest>,
    tickets_given: u64,
}

impl HeldRequests {
    pub(super) fn hold(&mut self, call: Call, group_id: &str) -> Ticket {
        self.tickets_given += 1;
        let ticket = Ticket(self.tickets_given);
        let request = HeldRequest {
            call,
            group_id: group_id.to_owned(),
            answer: None,
        };
        self.by_ticket.insert(ticket, request);
        ticket
    }

    pub(super) fn answer_join(&mut self, ticket: Ticket, response: JoinGroupResponse) {
        self.answer(ticket, |call| {
            call.reply::<JoinGroupRequest>(&response.with_throttle_time_ms(call.throttle_millis))
        });
    }

    pub(super) fn answer_sync(&mut self, ticket: Ticket, response: SyncGroupResponse) {
        self.answer(ticket, |call| {
            call.reply::<SyncGroupRequest>(&response.with_throttle_time_ms(call.throttle_millis))
        });
    }

    pub(super) fn refuse(&mut self, ticket: Ticket, code: ErrorCode) {
        let kind = self.by_ticket.get(&ticket).map(|held| held.call.kind);
        if kind == Some(RequestKind::JoinGroup) {
            let response = JoinGroupResponse::default().with_error_code(code.number());
            self.answer_join(ticket, response);
        } else {
            let response = SyncGroupResponse::default().with_error_code(code.number());
            self.answer_sync(ticket, response);
        }
    }

    fn answer(&mut self, ticket: Ticket, reply: impl FnOnce(Call) -> Option<Answer>) {
        if let Some(held) = self.by_ticket.get_mut(&ticket) {
            held.answer = Some(reply(held.call).unwrap_or(Answer::HangUp));
        }
    }

    /// The group for which a request still waits, if it does.
    pub(super) fn group_awaited(&self, ticket: Ticket) -> Option<&str> {
        let held = self.by_ticket.get(&ticket)?;
        held.answer.is_none().then_some(&held.group_id)
    }

    pub(super) fn take_answer(&mut self, ticket: Ticket) -> Answer {
        let held = self.by_ticket.remove(&ticket);
        held.and_then(|held| held.answer).unwrap_or(Answer::HangUp)
    }

    pub(super) fn forget(&mut self, ticket: Ticket) {
        self.by_ticket.remove(&ticket);
    }
}
