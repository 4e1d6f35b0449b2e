//! A program that uses a producer, and the checks of what it is told.

mod audit;
mod caller;
mod plan;
mod reached;
mod reports;
mod story;
mod transactions;

use std::time::Duration;

use anyhow::Result;
use kurier::{Acks, Builder};
use kurier_checker::History;

use crate::net::{ClientId, Net, Observation, Program};
use audit::Audit;
use caller::Caller;
pub use plan::Plan;
use reached::Transacted;
pub use reached::missed;
use reports::HookedOutcomes;
pub use story::Story;

pub struct ProducerProgram {
    plan: Plan,
    client: ClientId,
    caller: Caller,
    audit: Audit,
    hooked_outcomes: Option<HookedOutcomes>,
}

impl ProducerProgram {
    pub fn start(plan: Plan, settings: Builder, seed: u64, net: &mut Net) -> Result<Self> {
        let (settings, hooked_outcomes) = if plan.has_hook {
            let (settings, outcomes) = reports::add_hook(settings);
            (settings, Some(outcomes))
        } else {
            (settings, None)
        };
        let (producer, core) = settings.build_parts(net.clock(), seed)?;
        let config = producer.config();
        let promise = plan.promise(config);
        let timeout = config.delivery_timeout;
        tracing::trace!("{plan:?}\n{config:?}\n{promise:?} in {timeout:?}");
        let counts = &mut net.scheduler.counts;
        counts.note(promise);
        if plan.transactions && plan.cluster.has_kip_890 {
            counts.note(Transacted::Kip890);
        } else if plan.transactions {
            counts.note(Transacted::BeforeKip890);
        }
        // The checker counts in whole microseconds.
        let history = History::new(promise, timeout.saturating_add(Duration::from_micros(1)));
        Ok(Self {
            client: net.add_client(core),
            audit: Audit::new(history, &plan, config.acks == Acks::All),
            caller: Caller::new(producer, &plan)?,
            hooked_outcomes,
            plan,
        })
    }
}

impl Program for ProducerProgram {
    fn poll(&mut self, net: &mut Net) -> Result<()> {
        self.caller
            .poll(&mut net.scheduler, &mut self.audit.history)
    }

    fn call(&mut self, client: ClientId, net: &mut Net) -> Result<()> {
        if client != self.client || !net.is_storming() {
            return Ok(());
        }
        self.caller
            .call(&self.plan, &mut net.scheduler, &mut self.audit.history)
    }

    fn observe(&mut self, observation: Observation<'_>) {
        self.audit.observe(observation);
    }
}
