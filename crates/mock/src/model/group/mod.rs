//! The group coordinator: the groups, their timers, and the requests that it holds.

mod admin_requests;
mod assignors;
mod broker_side;
mod broker_side_requests;
mod classic;
mod classic_requests;
mod held;
mod offset_requests;
mod offset_store;

use std::collections::BTreeMap;
use std::time::Duration;

use kurier_protocol::ErrorCode;

use broker_side::BrokerSideGroup;
use classic::ClassicGroup;
use held::HeldRequests;
pub use held::Ticket;
pub(super) use offset_store::{OffsetStore, Offsets};

use super::{Answer, Call, Model};

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug)]
struct Sender<'a> {
    member_id: &'a str,
    instance_id: Option<&'a str>,
    /// The generation, or the member epoch.
    generation: i32,
}

impl Sender<'_> {
    /// Whether it claims no membership, as an admin tool or a consumer with its own assignment.
    fn is_outsider(self) -> bool {
        self.generation < 0 && self.member_id.is_empty() && self.instance_id.is_none()
    }
}

/// An empty group takes members of either protocol, and one with members only more of their kind.
#[derive(Debug)]
enum Group {
    Classic(Box<ClassicGroup>),
    BrokerSide(BrokerSideGroup),
}

impl Group {
    fn member_ids(&self) -> Vec<String> {
        match self {
            Self::Classic(group) => group.member_ids().cloned().collect(),
            Self::BrokerSide(group) => group.member_ids().cloned().collect(),
        }
    }

    fn next_deadline(&self) -> Option<i64> {
        match self {
            Self::Classic(group) => group.next_deadline(),
            Self::BrokerSide(group) => group.next_deadline(),
        }
    }
}

/// What the coordinator keeps, apart from offsets.
#[derive(Debug, Default)]
pub(super) struct Groups {
    by_id: BTreeMap<String, Group>,
    held: HeldRequests,
    /// The broker that last acted as the coordinator.
    loaded_by: Option<i32>,
    member_ids_given: u64,
}

impl Groups {
    /// Kafka's ids are random, so these too do not sort in the order of joining.
    fn new_member_id(&mut self, instance_id: Option<&str>) -> String {
        self.member_ids_given += 1;
        let scrambled = self.member_ids_given.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        format!("{}-{scrambled:016x}", instance_id.unwrap_or("member"))
    }
}

impl Model {
    /// Acts on a change of coordinator, and on the groups' timeouts up to now, each at its own time.
    pub fn advance_groups(&mut self, now_millis: i64) {
        let has_moved = self.groups.loaded_by != Some(self.coordinator);
        self.groups.loaded_by = Some(self.coordinator);
        let session_ends_at = self.broker_side_session_end(now_millis);
        let held = &mut self.groups.held;
        for group in self.groups.by_id.values_mut() {
            match group {
                Group::Classic(group) if has_moved => group.reload(now_millis, held),
                Group::BrokerSide(group) if has_moved => group.reload(now_millis, session_ends_at),
                _ => {}
            }
            while let Some(due) = group.next_deadline().filter(|&due| due <= now_millis) {
                match group {
                    Group::Classic(group) => group.expire(due, held),
                    Group::BrokerSide(group) => group.expire(due),
                }
            }
        }
    }

    /// Gives the answer to a held request, or [`Answer::Held`] again.
    pub fn resume(&mut self, ticket: Ticket, now_millis: i64) -> Answer {
        self.advance_groups(now_millis);
        let Some(group_id) = self.groups.held.group_awaited(ticket) else {
            return self.groups.held.take_answer(ticket);
        };
        let group = self.groups.by_id.get(group_id);
        let due = group.and_then(Group::next_deadline).unwrap_or(now_millis);
        Answer::Held {
            ticket,
            wait: Duration::from_millis((due - now_millis).max(1) as u64),
        }
    }

    /// Forgets a held request whose connection has closed. As in Kafka, the group does not notice.
    pub fn abandon(&mut self, ticket: Ticket) {
        self.groups.held.forget(ticket);
    }

    /// The ids of a group's members, as of the last request.
    pub fn group_members(&self, group: &str) -> Vec<String> {
        let group = self.groups.by_id.get(group);
        group.map(Group::member_ids).unwrap_or_default()
    }

    /// A classic group's generation, or the other kind's group epoch.
    pub fn group_generation(&self, group: &str) -> Option<i32> {
        Some(match self.groups.by_id.get(group)? {
            Group::Classic(group) => group.generation(),
            Group::BrokerSide(group) => group.epoch(),
        })
    }

    fn broker_side_session_end(&self, now_millis: i64) -> i64 {
        now_millis + i64::from(self.consumer_session_millis)
    }

    fn coordinates_group(&mut self, call: Call, group_id: &str) -> Result<(), ErrorCode> {
        self.coordinates(call)?;
        if group_id.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        Ok(())
    }
}

fn error_number<T>(result: &Result<T, ErrorCode>) -> i16 {
    result.as_ref().err().map_or(0, |code| code.number())
}
