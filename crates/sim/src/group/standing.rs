//! Where a member stands with its coordinator, which it cannot always know itself.

use std::time::Duration;

use anyhow::{Result, ensure};
use kurier::GroupMember;
use kurier_cluster::Time;
use kurier_mock::model::Model;

use super::plan::GROUP;
use super::reached::GroupExemption;
use crate::net::Net;

/// The model counts whole milliseconds, so it can end a session this much early.
const ROUNDING: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub struct Standing {
    /// A static member of a classic group keeps its place in a generation that it has missed.
    pub may_miss_generations: bool,
    pub session: Duration,
    /// Who the member last said that it was.
    pub identity: Option<GroupMember>,
    /// When the coordinator last heard from it as one of the group.
    pub heard_at: Time,
    pub frozen_until: Time,
    /// When a request about its membership last arrived on a connection that it had given up.
    pub late_request_at: Option<Time>,
}

impl Standing {
    pub fn is_listed(&self, model: &Model) -> bool {
        let members = model.group_members(GROUP);
        let identity = self.identity.as_ref();
        identity.is_some_and(|identity| members.iter().any(|id| id == identity.member_id()))
    }

    /// Whether the group may have gone on without the member.
    pub fn is_left_behind(&self, model: &Model) -> bool {
        let generation = self.identity.as_ref().map(GroupMember::generation);
        !self.is_listed(model)
            || self.may_miss_generations && generation < model.group_generation(GROUP)
    }

    fn has_session(&self, now: Time) -> bool {
        now <= self.heard_at + self.session + ROUNDING
    }

    /// A member must stop by itself when its session ends, whether or not it has a successor yet.
    pub fn check_may_deliver(&self, net: &Net) -> Result<()> {
        ensure!(
            self.has_session(net.scheduler.now),
            "it delivers, though the coordinator has not heard from it since {:?}",
            self.heard_at
        );
        Ok(())
    }

    /// Why the member may hold a partition that another holds too.
    pub fn excuse(&self, net: &Net) -> Option<GroupExemption> {
        let now = net.scheduler.now;
        if now <= self.frozen_until {
            Some(GroupExemption::OwnerFrozen)
        } else if !self.has_session(now) {
            None
        } else if self.is_left_behind(&net.brokers.model) {
            Some(GroupExemption::OwnerNotYetTold)
        } else if self
            .late_request_at
            .is_some_and(|at| now <= at + 2 * self.session)
        {
            Some(GroupExemption::LateRequest)
        } else {
            None
        }
    }
}
