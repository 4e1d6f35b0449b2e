//! A consumer's side of its group. The member speaks the group's protocol. Around it, a
//! [`ManagedGroup`] hands partitions over and commits by itself, and a [`ManualGroup`] leaves both
//! to its caller.

mod assignors;
mod broker_side;
mod caller_watch;
mod classic;
mod commits;
mod coordinator;
mod growth;
mod managed;
mod manual;
mod member;
mod offset_commit;
mod ownership;
mod stored_offsets;
mod topics;

use std::fmt;
use std::sync::Arc;

use kurier_cluster::machine::{Cluster, Event};
use kurier_cluster::{Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode;

use super::assignment::Assignment;
use super::request::Completed;
use crate::buffer::{Command, FetchBuffer};
use crate::config::{ConsumerConfig, GroupProtocol};
use crate::report::CommitReport;
use broker_side::BrokerSideMember;
use classic::ClassicMember;
use coordinator::CoordinatorCalls;
pub(super) use managed::ManagedGroup;
pub(super) use manual::ManualGroup;
use member::Member;
use topics::Topics;

/// The parts of the core that a group works with, during one call.
pub(super) struct Parts<'a> {
    pub(super) config: &'a ConsumerConfig,
    pub(super) buffer: &'a FetchBuffer,
    pub(super) cluster: &'a mut Cluster<Completed>,
    pub(super) assignment: &'a mut Assignment,
    pub(super) now: Time,
}

/// Decides which partitions a consumer reads, and where they start.
pub(super) trait Group: fmt::Debug + Send {
    fn take_command(&mut self, command: Command, parts: &mut Parts<'_>);

    fn take_event(&mut self, event: Event<Completed>, parts: &mut Parts<'_>);

    /// Takes on the partitions that the caller has assigned, if it assigns any.
    fn follow_caller(&mut self, _parts: &mut Parts<'_>) {}

    /// Follows the timers and the last events, up to the point of sending anything.
    fn update(&mut self, parts: &mut Parts<'_>);

    fn send_requests(&mut self, parts: &mut Parts<'_>);

    /// How the consumer has closed, once it has.
    fn take_outcome(&mut self) -> Option<Result<CommitReport, Error>>;

    fn deadline(&self, now: Time) -> Time;
}

fn new_member(config: &Arc<ConsumerConfig>, random: &mut fastrand::Rng) -> Box<dyn Member> {
    let group_id = config.group_id.as_deref().unwrap_or_default();
    let calls = CoordinatorCalls::new(group_id, random.fork());
    match config.protocol {
        GroupProtocol::Classic => Box::new(ClassicMember::new(config.clone(), calls)),
        GroupProtocol::Consumer => Box::new(BrokerSideMember::new(config.clone(), calls, random)),
    }
}

/// Takes any event but a reply. Trying again will not mend an error.
fn take_cluster_event(
    event: Event<Completed>,
    topics: &mut Topics,
    parts: &mut Parts<'_>,
) -> Result<(), Error> {
    match event {
        Event::Topic {
            name,
            asked_at,
            error,
        } => topics.take_answer(&name, asked_at, error, parts),
        Event::AllTopics(listed) => topics.take_listing(&listed, parts),
        Event::NoCoordinator { error, .. } if is_final_lookup_failure(&error) => {
            return Err(error.at(Stage::Group));
        }
        Event::Refused { error, .. } => return Err(error),
        Event::Reply(_) | Event::NoCoordinator { .. } | Event::Unreachable { .. } => {}
    }
    Ok(())
}

fn is_final_lookup_failure(error: &Error) -> bool {
    let may_pass = |code: ErrorCode| code.is_retriable() || code == ErrorCode::UNKNOWN_SERVER_ERROR;
    error.kind() == ErrorKind::Unsupported
        || !error.is_security() && error.code().is_some_and(|code| !may_pass(code))
}

/// What is overdue waits for a connection or a reply, which have deadlines of their own.
fn earliest(timers: impl IntoIterator<Item = Time>, now: Time) -> Time {
    let coming = timers.into_iter().filter(|&at| at > now);
    coming.min().unwrap_or(Time::NEVER)
}
