//! Virtual time, connections, brokers and faults. It drives any number of clients' cores, and
//! knows nothing of what they are for.

mod brokers;
mod client;
mod connections;
mod faults;
mod plan;
mod program;
mod scheduler;
mod serving;
mod sockets;
mod wake_flag;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kurier_cluster::{Clock, Time, VirtualClock};

use brokers::Brokers;
pub use brokers::kind_of;
use client::Client;
pub use client::{Activity, ClientId};
pub use connections::{Connections, NetEvent};
pub use faults::{AFTER_APPEND, BEFORE_APPEND, ClusterFault, InjectedError, RequestFault};
pub use plan::{ClusterPlan, Release, TOPICS, TRANSACTIONAL_ID, TopicPlan};
pub use program::{Arrival, Both, Observation, Program};
pub use scheduler::{Event, Scheduler, pick};
pub use wake_flag::WakeFlag;

/// Longer than any timeout of a run, and than the longest throttle that a client believes.
pub const AGES: Duration = Duration::from_secs(1000);

pub struct Net {
    pub plan: ClusterPlan,
    pub scheduler: Scheduler,
    pub brokers: Brokers,
    pub connections: Connections,
    /// When the faults stopped.
    pub healed_at: Option<Time>,
    /// Whether any fault has struck yet.
    pub has_had_faults: bool,
    clients: Vec<Client>,
    clock: Arc<VirtualClock>,
}

impl Net {
    pub fn new(plan: ClusterPlan, random: fastrand::Rng) -> Self {
        Self {
            scheduler: Scheduler::new(random),
            brokers: Brokers::new(&plan),
            connections: Connections::default(),
            healed_at: None,
            has_had_faults: false,
            clients: Vec::new(),
            clock: Arc::default(),
            plan,
        }
    }

    pub fn clock(&self) -> Clock {
        Clock::Virtual(self.clock.clone())
    }

    pub fn is_storming(&self) -> bool {
        self.healed_at.is_none()
    }

    /// Returns whether `reached` came to hold within `timeout`.
    pub fn run_until<P: Program>(
        &mut self,
        program: &mut P,
        timeout: Duration,
        reached: impl Fn(&Self, &P) -> bool,
    ) -> Result<bool> {
        let end = self.scheduler.now + timeout;
        loop {
            self.settle(program)?;
            if reached(self, program) {
                return Ok(true);
            }
            if self.scheduler.now == end {
                return Ok(false);
            }
            let wake_times = self.clients.iter().map(Client::next_due);
            self.scheduler.now = wake_times.fold(self.scheduler.next_due().min(end), Time::min);
            self.clock.set(self.scheduler.now);
            tracing::trace!("-- {:?}", self.scheduler.elapsed());
            while let Some(event) = self.scheduler.pop_due() {
                self.take(event, program)?;
                program.poll(self)?;
            }
        }
    }

    fn take(&mut self, event: Event, program: &mut dyn Program) -> Result<()> {
        match event {
            Event::Deliver(socket, input) => self.deliver(socket, input),
            Event::Serve(socket) => self.serve(socket, program),
            Event::Unclog(socket) => self.flush(socket, program),
            Event::Job(job) => job.run(),
            Event::Call(client) => program.call(client, self)?,
            Event::Strike => self.strike(program),
            Event::Repair(repair) => {
                self.repair(repair, program);
                self.note_change(program);
            }
        }
        Ok(())
    }
}
