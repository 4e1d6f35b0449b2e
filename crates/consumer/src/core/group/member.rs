//! What a group needs of a way of being its member.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use kurier_cluster::{Error, Time, TopicPartition};

use super::Parts;
use super::topics::Topics;
use crate::core::request::MemberReply;
use crate::report::GroupMember;

/// What the consumer wants of its membership.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Intent {
    Stay,
    /// Stay long enough to commit, and join no rebalance. Leave once nothing is owned.
    Leave,
}

/// Takes on and gives up the partitions that the group gives a member.
pub(super) trait Owner {
    /// The partitions that must not go to another member yet, in order.
    fn owned(&self) -> Vec<&TopicPartition>;

    /// Whether a partition has yet to be given up, or to have its last commit.
    fn owns_any(&self) -> bool;

    /// Changes whenever [`Owner::owned`] does.
    fn version(&self) -> u64;

    /// What the group says that the member should own.
    fn target(&self) -> &BTreeSet<TopicPartition>;

    /// Narrows the target, ahead of a rebalance or of leaving.
    fn set_target(&mut self, target: BTreeSet<TopicPartition>);

    /// Takes the target that the group has assigned.
    fn take_assignment(&mut self, target: BTreeSet<TopicPartition>) {
        self.set_target(target);
    }

    /// Whether the member owns its target and nothing else.
    fn is_settled(&self) -> bool;

    /// The group has gone on without this member. Its partitions may have other owners already, so
    /// nothing more is delivered or committed.
    fn lose_all(&mut self, why: &Error, parts: &mut Parts<'_>);
}

/// What a refused commit says of the member.
#[derive(Debug)]
pub(super) struct MemberRefused {
    pub(super) member: GroupMember,
    pub(super) error: Error,
}

/// What a member works with.
pub(super) struct Context<'a, 'p> {
    pub(super) parts: &'a mut Parts<'p>,
    pub(super) ownership: &'a mut dyn Owner,
    pub(super) topics: &'a mut Topics,
    pub(super) intent: Intent,
}

/// A member says which partitions to own, by setting the ownership's target. An error from any of
/// its methods ends the consumer.
pub(super) trait Member: fmt::Debug + Send {
    /// Who the member is, if its offsets can be committed and fetched now.
    fn identity(&self) -> Option<GroupMember>;

    /// Runs the timers, and follows changes in the topics.
    fn update(&mut self, _context: &mut Context<'_, '_>) {}

    fn send(&mut self, _context: &mut Context<'_, '_>) {}

    fn take_reply(
        &mut self,
        _reply: MemberReply,
        _context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        Ok(())
    }

    fn take_commit_refusal(
        &mut self,
        _refused: MemberRefused,
        _context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the coordinator has nothing more to hear from it.
    fn has_left(&self) -> bool {
        true
    }

    /// The times at which it must next be run. Those that have passed are ignored.
    fn timers(&self) -> [Time; 3] {
        [Time::NEVER; 3]
    }
}

/// A consumer that has chosen its own partitions. It may store offsets in a group without joining.
#[derive(Debug)]
pub(super) struct Outsider {
    pub(super) group_id: Option<Arc<str>>,
}

impl Member for Outsider {
    fn identity(&self) -> Option<GroupMember> {
        Some(GroupMember {
            group_id: self.group_id.clone()?,
            member_id: String::new(),
            generation: -1,
            instance_id: None,
        })
    }
}

/// The error for a member that has not reached its coordinator for a whole session.
pub(super) fn session_expired(parts: &Parts<'_>, last_error: Option<Error>) -> Error {
    let message = format!(
        "the group's coordinator has not answered a heartbeat for {:?} (session.timeout.ms)",
        parts.config.session_timeout
    );
    Error::new(kurier_cluster::ErrorKind::TimedOut, message).caused_by(last_error)
}
