//! A consumer group in a storm, and the checks of what its members are given and commit.
//!
//! The checks rest on what the members deliver and on the coordinator's state, and never on a
//! core's own state. The members share one protocol, as the model does not convert groups.

mod growth;
mod ledger;
mod logs;
mod member;
mod plan;
mod process;
mod reached;
mod standing;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kurier::GroupMember;
use kurier_mock::RequestKind;

use crate::counts::Counts;
use crate::net::{Activity, Arrival, ClientId, Event, Net, Observation, Program, kind_of, pick};
use ledger::Ledger;
use logs::PartitionId;
use member::Member;
use plan::{FETCH_WAIT, GROUP, GroupPlan};
pub use reached::missed;
use reached::{GroupExemption, Membership};

/// How long after the storm a group may take to settle and to finish every record.
const TIME_TO_SETTLE: Duration = Duration::from_secs(90);
/// How often a group that has not settled is looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// The lowest `retry.backoff.max.ms` that a plan gives a member, less its jitter.
const SHORTEST_RETRY_INTERVAL: Duration = Duration::from_millis(80);

/// The request that the coordinator is reading.
#[derive(Clone, Copy)]
enum Reading {
    Membership(ClientId),
    Commit,
}

struct Group {
    plan: GroupPlan,
    members: Vec<Member>,
    ledger: Ledger,
    /// Its calls write the batches.
    writer: ClientId,
    reading: Option<Reading>,
    /// What a check has found where it could not return it.
    failure: Option<anyhow::Error>,
}

pub fn play(mut random: fastrand::Rng) -> Result<Counts> {
    let plan = GroupPlan::new(&mut random);
    let mut net = Net::new(plan.cluster(&mut random), random);
    tracing::trace!("{plan:?} {:?}", net.plan);
    let mut group = Group::new(plan, &mut net);
    let played = group.play(&mut net);
    played.with_context(|| {
        format!(
            "{:?} group, at {:?}",
            plan.protocol,
            net.scheduler.elapsed()
        )
    })?;
    Ok(net.scheduler.counts)
}

impl Group {
    fn new(plan: GroupPlan, net: &mut Net) -> Self {
        net.scheduler.counts.note(plan.protocol);
        net.brokers.model.consumer_session_millis = plan.session.as_millis() as i32;
        net.brokers.model.consumer_heartbeat_millis = plan.heartbeat.as_millis() as i32;
        let mut ledger = Ledger::default();
        ledger.keyed_load = plan.has_keyed_growth.then(|| growth::KeyedLoad::new(net));
        let members = (0..plan.members).map(|index| Member::new(index, plan, &mut ledger, net));
        let members = members.collect();
        let writer = net.add_stopped_client();
        for _ in 0..plan.batches {
            let at = net.scheduler.within(net.plan.storm);
            net.scheduler.add(at, Event::Call(writer));
        }
        for _ in 0..net.scheduler.random.u8(..12) {
            let at = net.scheduler.within(net.plan.storm);
            net.scheduler.add(at, Event::Strike);
        }
        Self {
            plan,
            members,
            ledger,
            writer,
            reading: None,
            failure: None,
        }
    }

    fn play(&mut self, net: &mut Net) -> Result<()> {
        self.run_for(net.plan.storm, net)?;
        net.heal(self);
        if net.plan.has_liars() {
            net.scheduler.counts.note(GroupExemption::BrokersLied);
            return self.run_for(self.plan.session, net);
        }
        for id in Vec::from_iter(PartitionId::all(&net.brokers.model)) {
            id.append(1, net)?;
        }
        net.note_change(self);
        let has_settled = self.settle(net)?;
        ensure!(has_settled, "the group does not settle and finish");
        net.scheduler.counts.note(Membership::Settled);
        self.close(net)
    }

    fn run_for(&mut self, time: Duration, net: &mut Net) -> Result<()> {
        net.run_until(self, time, |_, _| false).map(drop)
    }

    /// Returns whether the group came to rest for a whole session. A late request or a dead
    /// connection can disturb a group that had settled, which then gets another try.
    fn settle(&mut self, net: &mut Net) -> Result<bool> {
        let give_up_at = net.scheduler.now + TIME_TO_SETTLE;
        while net.scheduler.now < give_up_at {
            self.run_for(LOOK_INTERVAL, net)?;
            let Some(identities) = self.identities_if_settled(net) else {
                continue;
            };
            let members = self.members.iter();
            let before: Vec<_> = members
                .map(|each| (net.activity(each.client).clone(), each.fetch_errors()))
                .collect();
            self.run_for(self.plan.session, net)?;
            if self.identities_if_settled(net) == Some(identities) {
                self.check_idle(&before, net)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A group has settled when all is stored, no partition waits for older ones, all members are in,
    /// and each partition has one owner.
    fn identities_if_settled(&self, net: &Net) -> Option<Vec<GroupMember>> {
        let model = &net.brokers.model;
        let is_waiting = |id: PartitionId| {
            id.stored(model)
                .is_ok_and(|stored| stored.is_some_and(|stored| stored.waits))
        };
        if !self.ledger.has_stored_all(model) || PartitionId::all(model).any(is_waiting) {
            return None;
        }
        let mut identities = Vec::new();
        let mut owned = Vec::new();
        for member in &self.members {
            let process = member.process.as_ref()?;
            if process.is_closing()
                || process.has_dropped
                || !self.ledger.standings[&member.client].is_listed(model)
            {
                return None;
            }
            identities.push(process.consumer.member()?);
            owned.extend(process.consumer.lag());
        }
        let has_one_owner = |id: PartitionId| {
            let owners = owned
                .iter()
                .filter(|each| each.topic() == id.topic && each.partition() == id.number);
            owners.count() == 1
        };
        PartitionId::all(model)
            .all(has_one_owner)
            .then_some(identities)
    }

    /// With nothing to read, a member sends heartbeats and held fetches, and little else. It may
    /// still be retrying a fetch, while it waits for metadata on a dead connection.
    fn check_idle(&self, before: &[(Activity, u64)], net: &Net) -> Result<()> {
        let heartbeats = self.plan.session.div_duration_f64(self.plan.heartbeat) as u64;
        let fetches = self.plan.session.div_duration_f64(FETCH_WAIT) as u64;
        let limit = heartbeats + u64::from(net.plan.brokers) * (fetches + 4) + 12;
        let most_retries = self.plan.session.div_duration_f64(SHORTEST_RETRY_INTERVAL) as u64;
        for (member, (before, errors_before)) in self.members.iter().zip(before) {
            let retries = member.fetch_errors().saturating_sub(*errors_before);
            let limit = limit + retries.min(most_retries);
            let after = net.activity(member.client);
            let requests = after.requests.saturating_sub(before.requests);
            let runs = after.runs.saturating_sub(before.runs);
            ensure!(
                requests <= limit && runs <= 8 * limit,
                "idle, {:?} sent {requests} requests and ran {runs} times",
                member.client
            );
        }
        Ok(())
    }

    fn close(&mut self, net: &mut Net) -> Result<()> {
        for member in &mut self.members {
            member.retire(net);
        }
        let have_closed = net.run_until(self, TIME_TO_SETTLE, |_, group| {
            group.members.iter().all(|member| member.process.is_none())
        })?;
        ensure!(have_closed, "a member does not close");
        for member in &self.members {
            let is_listed = self.ledger.standings[&member.client].is_listed(&net.brokers.model);
            ensure!(
                !is_listed || member.plan.is_static || net.has_had_faults,
                "{:?} has closed without leaving {GROUP:?}",
                member.client
            );
        }
        Ok(())
    }

    fn note_request(&mut self, client: ClientId, kind: RequestKind, arrival: Arrival, net: &Net) {
        use RequestKind::*;
        let late_at = match kind {
            JoinGroup | SyncGroup | Heartbeat | LeaveGroup | ConsumerGroupHeartbeat => {
                self.reading = Some(Reading::Membership(client));
                if kind == Heartbeat {
                    return;
                }
                &mut self.ledger.standing(client).late_request_at
            }
            OffsetCommit => {
                self.reading = Some(Reading::Commit);
                &mut self.ledger.late_commit_at
            }
            _ => return,
        };
        if arrival == Arrival::Late {
            *late_at = Some(net.scheduler.now);
        }
    }
}

impl Program for Group {
    fn poll(&mut self, net: &mut Net) -> Result<()> {
        if let Some(failure) = self.failure.take()
            && !net.plan.has_liars()
        {
            return Err(failure);
        }
        for member in &mut self.members {
            let polled = member.poll(&mut self.ledger, net);
            if polled.is_err() && net.plan.has_liars() {
                member.crash(net);
                continue;
            }
            polled.with_context(|| format!("{:?}", member.client))?;
        }
        Ok(())
    }

    fn call(&mut self, client: ClientId, net: &mut Net) -> Result<()> {
        if client == self.writer {
            if let Some(load) = &mut self.ledger.keyed_load {
                load.write(net)?;
            } else {
                let partitions = Vec::from_iter(PartitionId::all(&net.brokers.model));
                let id = pick(&mut net.scheduler.random, &partitions);
                id.append(net.scheduler.random.u32(1..=4), net)?;
            }
            net.note_change(self);
        } else if let Some(member) = self.members.iter_mut().find(|each| each.client == client) {
            member.call(&mut self.ledger, net)?;
        }
        Ok(())
    }

    fn observe(&mut self, observation: Observation<'_>) {
        match observation {
            Observation::RequestArrives {
                client,
                broker,
                request,
                arrival,
                net,
            } if broker == net.brokers.model.coordinator && arrival != Arrival::Held => {
                if let Some(kind) = kind_of(request) {
                    self.note_request(client, kind, arrival, net);
                }
            }
            Observation::ClusterChanged { model, now } => match self.reading.take() {
                Some(Reading::Membership(client)) => {
                    let standing = self.ledger.standing(client);
                    if standing.is_listed(model) {
                        standing.heard_at = now;
                    }
                }
                Some(Reading::Commit) => {
                    if let Err(failure) = self.ledger.check_stored(model) {
                        self.failure.get_or_insert(failure);
                    }
                }
                None => {}
            },
            _ => {}
        }
    }
}
