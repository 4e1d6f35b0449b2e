//! One place in the group, whose process starts, closes, crashes, freezes and stalls.

use std::time::Duration;

use anyhow::{Result, ensure};
use kurier_cluster::Time;

use super::ledger::Ledger;
use super::plan::{GroupPlan, MemberPlan, Protocol};
use super::process::Process;
use super::reached::Membership;
use crate::net::{ClientId, Event, Net, pick};

const LONG_CLOSE: Duration = Duration::from_secs(10);

pub struct Member {
    pub client: ClientId,
    pub plan: MemberPlan,
    pub process: Option<Process>,
    pub starts: u32,
    group: GroupPlan,
    next_step_at: Time,
    frozen_until: Time,
    /// Whether the run is ending, so that the process is not started again.
    is_retired: bool,
}

impl Member {
    /// How many fetches have failed in the member's present process.
    pub(super) fn fetch_errors(&self) -> u64 {
        let process = self.process.as_ref();
        process.map_or(0, |process| process.consumer.metrics().fetch_errors())
    }

    pub fn new(index: u8, group: GroupPlan, ledger: &mut Ledger, net: &mut Net) -> Self {
        let mut member = Self {
            client: net.add_stopped_client(),
            plan: MemberPlan::new(index, &group, &net.plan, &mut net.scheduler.random),
            process: None,
            starts: 0,
            group,
            next_step_at: Time::NEVER,
            frozen_until: Time::ZERO,
            is_retired: false,
        };
        tracing::trace!("{:?}: {:?}", member.client, member.plan);
        let standing = ledger.standing(member.client);
        standing.session = group.session;
        standing.may_miss_generations =
            member.plan.is_static && group.protocol != Protocol::BrokerSide;
        member.plan_start(net);
        member
    }

    fn step_at(&mut self, at: Time, net: &mut Net) {
        self.next_step_at = at.max(self.frozen_until);
        net.scheduler
            .add(self.next_step_at, Event::Call(self.client));
    }

    fn plan_start(&mut self, net: &mut Net) {
        let at = net
            .scheduler
            .later(20_000..=self.group.session.as_micros() as u64);
        self.step_at(at, net);
    }

    fn plan_mishap(&mut self, net: &mut Net) {
        let at = net.scheduler.within(2 * self.group.session);
        self.step_at(at, net);
    }

    pub fn call(&mut self, ledger: &mut Ledger, net: &mut Net) -> Result<()> {
        if net.scheduler.now < self.next_step_at || self.is_retired {
            return Ok(());
        }
        self.next_step_at = Time::NEVER;
        if self.process.is_none() {
            self.start(ledger, net)?;
            self.plan_mishap(net);
        } else if net.is_storming() {
            self.suffer_mishap(ledger, net);
        }
        Ok(())
    }

    fn start(&mut self, ledger: &mut Ledger, net: &mut Net) -> Result<()> {
        tracing::trace!("CALL {:?} starts", self.client);
        net.scheduler.counts.note(Membership::Started);
        let mut process = Process::start(self.client, &self.plan, net)?;
        if self.plan.is_static {
            net.scheduler.counts.note(Membership::StaticStarted);
            // Under KIP-848 an earlier process that did not leave keeps the id for its session.
            process.may_be_fenced = self.group.protocol == Protocol::BrokerSide && self.starts > 0;
        }
        self.process = Some(process);
        self.starts += 1;
        ledger.standing(self.client).identity = None;
        Ok(())
    }

    pub fn crash(&mut self, net: &mut Net) {
        tracing::trace!("FAULT {:?} crashes", self.client);
        net.scheduler.counts.note(Membership::Crashed);
        net.crash(self.client);
        self.process = None;
        self.plan_start(net);
    }

    fn suffer_mishap(&mut self, ledger: &mut Ledger, net: &mut Net) {
        let Some(process) = &mut self.process else {
            return;
        };
        let scheduler = &mut net.scheduler;
        match scheduler.random.u8(..12) {
            0..2 => return self.crash(net),
            _ if process.is_closing() => {}
            2..6 => {
                let timeout = pick(
                    &mut scheduler.random,
                    &[Duration::from_millis(20), LONG_CLOSE, LONG_CLOSE],
                );
                process.close(timeout, net);
            }
            6..9 if self.group.has_freezes => {
                let until = scheduler.within(2 * self.group.session);
                tracing::trace!("FAULT {:?} freezes until {until:?}", self.client);
                scheduler.counts.note(Membership::Froze);
                net.freeze(self.client, until);
                // The core runs first, since nothing can stop a program that is quicker to wake.
                self.frozen_until = until + Duration::from_micros(1);
                ledger.standing(self.client).frozen_until = self.frozen_until;
                net.scheduler
                    .add(self.frozen_until, Event::Call(self.client));
            }
            9 => {
                scheduler.counts.note(Membership::Stalled);
                let until = scheduler.within(2 * self.group.max_poll);
                process.stall(until, net);
            }
            _ => process.commit(ledger),
        }
        self.plan_mishap(net);
    }

    pub fn poll(&mut self, ledger: &mut Ledger, net: &mut Net) -> Result<()> {
        let Some(process) = &mut self.process else {
            return Ok(());
        };
        if net.scheduler.now < self.frozen_until {
            return Ok(());
        }
        // As the notice advises, a restart gets the dropped messages read again.
        if process.has_dropped && !net.is_storming() && !process.is_closing() {
            process.close(LONG_CLOSE, net);
        }
        let Some(outcome) = process.poll(&self.plan, ledger, net)? else {
            return Ok(());
        };
        self.process = None;
        match outcome {
            Ok(_) => net.scheduler.counts.note(Membership::Closed),
            Err(error) => {
                ensure!(
                    !self.is_retired,
                    "all was stored, and its close failed: {error}"
                );
                net.scheduler.counts.note(Membership::CloseFailed);
            }
        }
        self.plan_start(net);
        Ok(())
    }

    pub fn retire(&mut self, net: &mut Net) {
        self.is_retired = true;
        if let Some(process) = &mut self.process {
            process.close(LONG_CLOSE, net);
        }
    }
}
