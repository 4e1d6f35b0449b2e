//! Leading a caller through its group's rebalances, one event at a time.

use std::collections::BTreeSet;

use kurier_cluster::{Error, Time, TopicPartition};

use crate::buffer::State;
use crate::config::{ConsumerConfig, GroupProtocol};
use crate::core::group::Parts;
use crate::core::group::member::Owner;
use crate::event::{Event, JoinState, Rebalance};
use crate::notice::{Notice, NoticeKind};

#[derive(Debug, Default)]
pub(super) struct Rebalances {
    is_cooperative: bool,
    /// Whether every assignment is announced, even one that changes nothing. Each is a rebalance in a
    /// classic group.
    announces_repeats: bool,
    target: BTreeSet<TopicPartition>,
    /// What the caller has been told to assign, and has not revoked yet.
    owned: BTreeSet<TopicPartition>,
    version: u64,
    /// Whether the caller has had an assignment, perhaps an empty one, since its last full revoke.
    has_assignment: bool,
    is_assign_due: bool,
    /// Under an eager assignor, even an empty assignment is revoked.
    is_full_revoke_due: bool,
    /// The partitions that were lost, until the caller is told.
    lost: Option<Vec<TopicPartition>>,
    /// Whether the last assignment was lost. The member can then leave without waiting for its caller.
    has_lost_all: bool,
    /// The event that the caller has yet to deal with.
    awaited: Option<Rebalance>,
    /// The last commit that was asked for during a revoke. It must end under the old generation.
    awaited_commit: Option<u64>,
    /// The partitions of that revoke, which are not released before then.
    last_revoked: Vec<TopicPartition>,
    pub(super) count: u64,
    pub(super) last_at: Option<Time>,
}

impl Rebalances {
    pub(super) fn new(config: &ConsumerConfig) -> Self {
        Self {
            is_cooperative: config.is_cooperative(),
            announces_repeats: config.protocol == GroupProtocol::Classic,
            ..Self::default()
        }
    }

    /// The member is to own nothing.
    pub(super) fn give_up_all(&mut self) {
        self.set_target(BTreeSet::new());
        self.is_assign_due = false;
    }

    pub(super) fn awaits_caller(&self) -> bool {
        self.awaited.is_some()
    }

    /// Whether the caller has dealt with an event yet.
    pub(super) fn has_served_any(&self) -> bool {
        self.count > u64::from(self.awaits_caller())
    }

    pub(super) fn join_state(&self) -> Option<JoinState> {
        match self.awaited {
            Some(Rebalance::Assign(_)) => Some(JoinState::Assigning),
            Some(Rebalance::Revoke(_)) => Some(JoinState::Revoking),
            None => self.has_assignment.then_some(JoinState::Steady),
        }
    }

    /// The caller has dealt with its event, and has asked for commits up to this serial number.
    pub(super) fn end_event(&mut self, last_commit: u64) {
        if let Some(Rebalance::Revoke(partitions)) = self.awaited.take() {
            self.last_revoked = partitions;
            self.last_revoked.retain(|id| self.owned.remove(id));
            self.awaited_commit = Some(last_commit);
        }
    }

    /// Gives the caller its next event. Every commit up to `ended_commit` has ended.
    pub(super) fn advance(&mut self, ended_commit: u64, parts: &Parts<'_>) {
        if self
            .awaited_commit
            .take_if(|awaited| *awaited <= ended_commit)
            .is_some()
        {
            self.last_revoked.clear();
            self.version += 1;
        }
        if self.awaited.is_some() || self.awaited_commit.is_some() {
            return;
        }
        let revoked = Vec::from_iter(self.owned.difference(&self.target).cloned());
        let mut buffer = parts.buffer.lock();
        let rebalance = if let Some(lost) = self.lost.take() {
            buffer.manual().is_lost = true;
            Rebalance::Revoke(lost)
        } else if !revoked.is_empty() || self.is_full_revoke_due {
            self.is_full_revoke_due = false;
            self.has_assignment &= self.is_cooperative;
            Rebalance::Revoke(revoked)
        } else if std::mem::take(&mut self.is_assign_due) {
            let added = Vec::from_iter(self.target.difference(&self.owned).cloned());
            self.owned.clone_from(&self.target);
            self.version += 1;
            self.has_assignment = true;
            self.has_lost_all = false;
            buffer.manual().is_lost = false;
            Rebalance::Assign(added)
        } else {
            return;
        };
        if let Rebalance::Revoke(partitions) = &rebalance {
            self.stop_delivery(partitions, &mut buffer);
        }
        self.count += 1;
        self.last_at = Some(parts.now);
        self.awaited = Some(rebalance.clone());
        buffer.push_event(Event::Rebalance(rebalance));
    }

    /// Under an eager assignor a revoke ends all that the caller has assigned, whatever that is.
    fn stop_delivery(&self, partitions: &[TopicPartition], buffer: &mut State) {
        let mut buffers = buffer.ids();
        if self.is_cooperative {
            buffers = partitions
                .iter()
                .filter_map(|id| buffer.assigned(id))
                .collect();
        }
        for each in buffers {
            buffer.revoke(each);
        }
    }
}

impl Owner for Rebalances {
    fn owned(&self) -> Vec<&TopicPartition> {
        let mut owned = BTreeSet::from_iter(&self.owned);
        owned.extend(&self.last_revoked);
        owned.into_iter().collect()
    }

    fn owns_any(&self) -> bool {
        let is_handing_over =
            self.is_full_revoke_due || self.awaited.is_some() || self.awaited_commit.is_some();
        !self.owned.is_empty() || is_handing_over && !self.has_lost_all
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn target(&self) -> &BTreeSet<TopicPartition> {
        &self.target
    }

    fn set_target(&mut self, target: BTreeSet<TopicPartition>) {
        if !self.is_cooperative {
            self.is_assign_due = false;
            self.is_full_revoke_due = self.has_assignment;
        }
        self.target = target;
    }

    fn take_assignment(&mut self, target: BTreeSet<TopicPartition>) {
        self.is_assign_due |= self.announces_repeats || target != self.target;
        self.target = target;
    }

    fn is_settled(&self) -> bool {
        let is_event_due = self.is_assign_due || self.is_full_revoke_due || self.lost.is_some();
        !is_event_due
            && self.awaited.is_none()
            && self.awaited_commit.is_none()
            && self.owned == self.target
    }

    fn lose_all(&mut self, why: &Error, parts: &mut Parts<'_>) {
        self.target.clear();
        self.is_assign_due = false;
        self.is_full_revoke_due = false;
        self.last_revoked.clear();
        self.has_assignment = false;
        self.has_lost_all = true;
        if self.owned.is_empty() {
            return;
        }
        let mut lost = Vec::from_iter(std::mem::take(&mut self.owned));
        self.version += 1;
        let mut buffer = parts.buffer.lock();
        buffer.manual().is_lost = true;
        self.stop_delivery(&lost, &mut buffer);
        let text = format!("the consumer has lost its {} partitions: {why}", lost.len());
        buffer.notify(Notice::new(NoticeKind::Lost, text));
        // The caller is not told twice of a partition that it is revoking.
        if let Some(Rebalance::Revoke(revoking)) = &self.awaited {
            lost.retain(|id| revoking.binary_search(id).is_err());
        }
        if !lost.is_empty() {
            self.lost = Some(lost);
        }
    }
}
