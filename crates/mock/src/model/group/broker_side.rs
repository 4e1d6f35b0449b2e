//! A group of KIP-848, whose coordinator assigns the partitions and leads each member to its share.

use std::collections::{BTreeMap, BTreeSet};

use kurier_protocol::ErrorCode;
use regex_lite::Regex;

use super::Sender;
use super::assignors::{self, Partitions, Share, Subscription};
use crate::model::Topic;

pub(super) const JOINING_EPOCH: i32 = 0;
pub(super) const LEAVING_EPOCH: i32 = -1;
/// A static member leaves with this epoch, and its partitions wait for it until its session ends.
pub(super) const STATIC_LEAVING_EPOCH: i32 = -2;

/// What a heartbeat says. A field that is `None` has not changed.
#[derive(Debug)]
pub(super) struct Heartbeat<'a> {
    pub(super) sender: Sender<'a>,
    pub(super) rebalance_millis: Option<i32>,
    pub(super) topic_names: Option<BTreeSet<String>>,
    /// `Some(None)` removes the member's pattern.
    pub(super) pattern: Option<Option<Regex>>,
    pub(super) wants_range: Option<bool>,
    pub(super) owned: Option<Partitions>,
    pub(super) now_millis: i64,
    pub(super) session_ends_at: i64,
}

/// What a member is told.
#[derive(Debug)]
pub(super) struct Instruction {
    pub(super) epoch: i32,
    /// `None` if the member knows it already.
    pub(super) assignment: Option<Partitions>,
}

#[derive(Debug, Default)]
struct Member {
    instance_id: Option<String>,
    epoch: i32,
    previous_epoch: i32,
    rebalance_millis: i32,
    topic_names: BTreeSet<String>,
    pattern: Option<Regex>,
    wants_range: bool,
    /// The topics that the names and the pattern stood for when the target was computed.
    subscription: Subscription,
    target: Partitions,
    /// What the member has been told to own.
    assigned: Partitions,
    /// What it has been told to give up, and has not acknowledged.
    revoking: Partitions,
    revoke_by: i64,
    session_ends_at: i64,
}

impl Member {
    /// Returns whether the change bears on the assignment.
    fn update(&mut self, heartbeat: &Heartbeat<'_>) -> bool {
        self.session_ends_at = heartbeat.session_ends_at;
        self.rebalance_millis = heartbeat.rebalance_millis.unwrap_or(self.rebalance_millis);
        let mut has_changed = false;
        if let Some(names) = &heartbeat.topic_names {
            has_changed |= *names != self.topic_names;
            self.topic_names.clone_from(names);
        }
        if let Some(pattern) = &heartbeat.pattern {
            self.pattern.clone_from(pattern);
        }
        if let Some(wants_range) = heartbeat.wants_range {
            has_changed |= wants_range != self.wants_range;
            self.wants_range = wants_range;
        }
        has_changed
    }

    fn resolve(&self, topics: &BTreeMap<String, Topic>) -> Subscription {
        let matches = |name: &str| self.pattern.as_ref().is_some_and(|own| own.is_match(name));
        let wanted = topics
            .iter()
            .filter(|(name, _)| self.topic_names.contains(*name) || matches(name));
        wanted
            .map(|(_, topic)| (topic.id, topic.partitions.len() as i32))
            .collect()
    }

    /// A member that missed an answer may give its previous epoch, if it owns nothing amiss.
    fn accepts_epoch(&self, heartbeat: &Heartbeat<'_>) -> bool {
        let epoch = heartbeat.sender.generation;
        let owns_only_its_own = heartbeat
            .owned
            .as_ref()
            .is_some_and(|owned| owned.is_subset(&self.assigned));
        epoch == self.epoch
            || epoch < self.epoch && epoch == self.previous_epoch && owns_only_its_own
    }

    /// Takes one step towards the target. The epoch rises only when nothing is left to give up.
    fn reconcile(&mut self, heartbeat: &Heartbeat<'_>, group_epoch: i32, taken: &Partitions) {
        let may_own = |some: &Partitions| match &heartbeat.owned {
            Some(owned) => !owned.is_disjoint(some),
            None => !some.is_empty(),
        };
        let is_settled =
            self.epoch == group_epoch && self.assigned == self.target && self.revoking.is_empty();
        if is_settled || may_own(&self.revoking) {
            return;
        }
        self.previous_epoch = self.epoch;
        self.revoking = &self.assigned - &self.target;
        self.assigned = &self.assigned & &self.target;
        if may_own(&self.revoking) {
            self.revoke_by = heartbeat.now_millis + i64::from(self.rebalance_millis);
        } else {
            self.revoking.clear();
            self.assigned.extend(self.target.difference(taken));
            self.epoch = group_epoch;
        }
    }

    fn expires_at(&self) -> i64 {
        if self.revoking.is_empty() {
            self.session_ends_at
        } else {
            self.session_ends_at.min(self.revoke_by)
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct BrokerSideGroup {
    epoch: i32,
    /// The group epoch for which the members' targets were computed.
    target_epoch: i32,
    members: BTreeMap<String, Member>,
}

impl BrokerSideGroup {
    /// Each member's id, its instance id, and its partitions.
    pub(super) fn assignments(&self) -> impl Iterator<Item = (&str, Option<&str>, &Partitions)> {
        let members = self.members.iter();
        members.map(|(id, member)| (&**id, member.instance_id.as_deref(), &member.assigned))
    }

    pub(super) fn heartbeat(
        &mut self,
        heartbeat: &Heartbeat<'_>,
        topics: &BTreeMap<String, Topic>,
    ) -> Result<Instruction, ErrorCode> {
        let sender = heartbeat.sender;
        match sender.generation {
            ..JOINING_EPOCH => return self.leave(sender),
            JOINING_EPOCH => self.join(sender)?,
            _ if self.identify(sender)?.accepts_epoch(heartbeat) => {}
            _ => return Err(ErrorCode::FENCED_MEMBER_EPOCH),
        }
        let has_changed = self.identify(sender)?.update(heartbeat);
        let have_topics_changed = self.resolve_subscriptions(topics);
        if has_changed || have_topics_changed {
            self.epoch += 1;
        }
        if self.target_epoch != self.epoch {
            self.assign();
        }
        let others = self
            .members
            .iter()
            .filter(|(id, _)| *id != sender.member_id);
        let taken = others.flat_map(|(_, other)| other.assigned.union(&other.revoking));
        let taken = taken.copied().collect();
        let group_epoch = self.epoch;
        let member = self.identify(sender)?;
        let before = member.assigned.clone();
        member.reconcile(heartbeat, group_epoch, &taken);
        let is_full_request = heartbeat.rebalance_millis.is_some()
            && (heartbeat.topic_names.is_some() || heartbeat.pattern.is_some())
            && heartbeat.owned.is_some();
        let is_news = is_full_request || member.assigned != before;
        Ok(Instruction {
            epoch: member.epoch,
            assignment: is_news.then(|| member.assigned.clone()),
        })
    }

    fn holder_of(&self, instance_id: &str) -> Option<(&String, &Member)> {
        let mut members = self.members.iter();
        members.find(|(_, member)| member.instance_id.as_deref() == Some(instance_id))
    }

    fn identify(&mut self, sender: Sender<'_>) -> Result<&mut Member, ErrorCode> {
        if let Some(instance_id) = sender.instance_id {
            let holder = self.holder_of(instance_id);
            if holder.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.0 != sender.member_id {
                return Err(ErrorCode::FENCED_INSTANCE_ID);
            }
        }
        let member = self.members.get_mut(sender.member_id);
        member.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    fn join(&mut self, sender: Sender<'_>) -> Result<(), ErrorCode> {
        let old_id = match sender.instance_id.and_then(|id| self.holder_of(id)) {
            Some((id, holder)) if holder.epoch == STATIC_LEAVING_EPOCH => id.clone(),
            Some(_) => return Err(ErrorCode::UNRELEASED_INSTANCE_ID),
            None => sender.member_id.to_owned(),
        };
        if !self.members.contains_key(&old_id) {
            self.epoch += 1;
        }
        let mut member = self.members.remove(&old_id).unwrap_or_default();
        member.instance_id = sender.instance_id.map(str::to_owned);
        member.epoch = member.epoch.max(JOINING_EPOCH);
        self.members.insert(sender.member_id.to_owned(), member);
        Ok(())
    }

    fn leave(&mut self, sender: Sender<'_>) -> Result<Instruction, ErrorCode> {
        let member = self.identify(sender)?;
        if sender.generation == LEAVING_EPOCH {
            self.members.remove(sender.member_id);
            self.epoch += 1;
        } else {
            member.epoch = STATIC_LEAVING_EPOCH;
            member.revoking.clear();
        }
        Ok(Instruction {
            epoch: sender.generation,
            assignment: None,
        })
    }

    /// Returns whether any member's topics have appeared, gone or grown.
    fn resolve_subscriptions(&mut self, topics: &BTreeMap<String, Topic>) -> bool {
        let mut has_changed = false;
        for member in self.members.values_mut() {
            let subscription = member.resolve(topics);
            has_changed |= subscription != member.subscription;
            member.subscription = subscription;
        }
        has_changed
    }

    fn assign(&mut self) {
        let range_votes = self
            .members
            .values()
            .filter(|member| member.wants_range)
            .count();
        let members = self.members.values_mut();
        let mut shares: Vec<_> = members
            .map(|member| Share {
                subscription: &member.subscription,
                target: &mut member.target,
            })
            .collect();
        if range_votes * 2 > shares.len() {
            assignors::range(&mut shares);
        } else {
            assignors::uniform(&mut shares);
        }
        self.target_epoch = self.epoch;
    }

    /// Offsets are read and written only at the member's present epoch, as up to Kafka 4.2.
    pub(super) fn check_member(&self, sender: Sender<'_>) -> Result<(), ErrorCode> {
        match self.members.get(sender.member_id) {
            Some(member) if member.epoch == sender.generation => Ok(()),
            Some(_) => Err(ErrorCode::STALE_MEMBER_EPOCH),
            None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    pub(super) fn member_ids(&self) -> impl Iterator<Item = &String> {
        self.members.keys()
    }

    pub(super) fn epoch(&self) -> i32 {
        self.epoch
    }

    pub(super) fn next_deadline(&self) -> Option<i64> {
        self.members.values().map(Member::expires_at).min()
    }

    pub(super) fn expire(&mut self, now_millis: i64) {
        self.members
            .retain(|_, member| member.expires_at() > now_millis);
        self.epoch += 1;
    }

    /// A new coordinator finds all of the state, and starts the timers again.
    pub(super) fn reload(&mut self, now_millis: i64, session_ends_at: i64) {
        for member in self.members.values_mut() {
            member.session_ends_at = session_ends_at;
            member.revoke_by = now_millis + i64::from(member.rebalance_millis);
        }
    }
}
