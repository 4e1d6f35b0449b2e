//! The parts of one run, and the loop that stands in for the Tokio driver.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use anyhow::{Result, ensure};
use kurier::Acks;
use kurier_checker::History;
use kurier_cluster::Time;
use kurier_cluster::machine::{ClientCore, ConnectionId, Input};
use kurier_cluster::{Clock, VirtualClock};
use kurier_producer::internal::Core;

use crate::agenda::{Agenda, Event};
use crate::audit::Audit;
use crate::brokers::Brokers;
use crate::caller::{self, Bell, Caller, Hooked};
use crate::clerk::Transacted;
use crate::counts::Count;
use crate::network::Network;
use crate::plan::Plan;

/// Far more than any run needs, so reaching it means a busy loop.
const MAX_RUNS: u64 = 300_000;

pub struct World {
    pub plan: Plan,
    pub agenda: Agenda,
    pub brokers: Brokers,
    pub network: Network,
    pub audit: Audit,
    pub caller: Caller,
    pub hooked: Option<Hooked>,
    pub core: Core,
    pub storming: bool,
    /// Connections that were given frames in this run of the core.
    pub unflushed: Vec<ConnectionId>,
    /// How often the core has run.
    pub runs: u64,
    clock: Arc<VirtualClock>,
    /// The core runs only when it has asked to, so a lost wake-up shows as a late outcome.
    bell: Arc<Bell>,
    wake_at: Time,
}

impl World {
    pub fn new(seed: u64, transactions: bool) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(seed).fork();
        let plan = Plan::new(&mut random, transactions);
        let builder = plan.settings(&mut random);
        let (builder, hooked) = if plan.hooked {
            caller::hook(builder)
        } else {
            (builder, None)
        };
        let clock = Arc::new(VirtualClock::default());
        let (producer, core) = builder.build_parts(Clock::Virtual(clock.clone()), seed)?;
        let (config, mut agenda) = (producer.config(), Agenda::new(random));
        let promise = plan.promise(config);
        tracing::trace!(
            "{plan:?}\n{config:?}\n{promise:?} in {:?}",
            config.delivery_timeout
        );
        agenda.counts.add(Count::Promise(promise), 1);
        let protocol = if plan.has_kip_890 {
            Transacted::Kip890
        } else {
            Transacted::BeforeKip890
        };
        agenda
            .counts
            .add(Count::Transacted(protocol), transactions.into());
        // The checker counts in whole microseconds.
        let limit = config
            .delivery_timeout
            .saturating_add(Duration::from_micros(1));
        Ok(Self {
            brokers: Brokers::new(&plan),
            network: Network::default(),
            audit: Audit::new(
                History::new(promise, limit),
                &plan,
                config.acks == Acks::All,
            ),
            caller: Caller::new(producer, &plan)?,
            storming: true,
            unflushed: Vec::new(),
            runs: 0,
            bell: Bell::rung(),
            wake_at: Time::ZERO,
            plan,
            agenda,
            hooked,
            core,
            clock,
        })
    }

    pub fn run_for(&mut self, time: Duration) -> Result<()> {
        self.run_until(time, |_| false).map(drop)
    }

    /// Returns whether `reached` came to hold within `patience`.
    pub fn run_until(
        &mut self,
        patience: Duration,
        reached: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        let end = self.agenda.now + patience;
        loop {
            self.settle()?;
            if reached(self) || self.agenda.now == end {
                return Ok(reached(self));
            }
            self.agenda.now = self.agenda.next_due().min(self.wake_at).min(end);
            self.clock.set(self.agenda.now);
            tracing::trace!("-- {:?}", self.agenda.elapsed());
            while let Some(event) = self.agenda.pop_due() {
                self.take(event)?;
                self.caller
                    .poll(&mut self.agenda, &mut self.audit.history)?;
            }
        }
    }

    fn take(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Deliver(id, input) if self.network.is_open(id) => {
                if let Input::Failed(_) = input {
                    self.abandon(id);
                }
                let login = self
                    .plan
                    .login
                    .filter(|_| matches!(input, Input::Connected(_)));
                self.tell(id, input);
                login
                    .into_iter()
                    .for_each(|usable| self.tell(id, Input::LoginLasts(usable)));
            }
            Event::Serve(id) => self.serve(id),
            Event::Unclog(id) => self.write(id),
            Event::Job(job) => job.run(),
            Event::Call if self.storming => {
                self.caller
                    .call(&self.plan, &mut self.agenda, &mut self.audit.history)?;
            }
            Event::Strike if self.storming => self.strike(),
            Event::Repair(repair) => self.repair(repair),
            Event::Deliver(..) | Event::Call | Event::Strike => {}
        }
        Ok(())
    }

    fn tell(&mut self, id: ConnectionId, input: Input) {
        self.core.handle(id, input, self.agenda.now);
        self.wake_at = Time::ZERO;
    }

    fn write(&mut self, id: ConnectionId) {
        match self.flush(id) {
            0 => {}
            frames => self.tell(id, Input::Written(frames)),
        }
    }

    /// Runs the core and the application until both wait.
    fn settle(&mut self) -> Result<()> {
        let now = self.agenda.now;
        loop {
            self.caller
                .poll(&mut self.agenda, &mut self.audit.history)?;
            if !self.bell.take() && self.wake_at > now {
                return Ok(());
            }
            self.runs += 1;
            ensure!(self.runs < MAX_RUNS, "the core does not rest");
            self.core.run(now);
            while let Some(job) = self.core.next_job() {
                let done = self.agenda.later(10..=20_000);
                self.agenda.add(done, Event::Job(job));
            }
            self.wake_at = self.core.sleep(now, &Waker::from(self.bell.clone()));
            if self.core.is_finished() {
                self.wake_at = Time::NEVER;
            }
            while let Some(action) = self.core.next_action() {
                self.act(action);
            }
            std::mem::take(&mut self.unflushed)
                .into_iter()
                .for_each(|id| self.write(id));
        }
    }
}
