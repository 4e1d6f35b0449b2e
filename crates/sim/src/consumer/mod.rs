//! Programs that read what the producer writes, and the checks of what they are given.

mod application;
mod errors;
mod logs;
mod plan;
mod progress;
mod reached;
mod verdict;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kurier_mock::RequestKind;

use crate::net::{AGES, Both, ClientId, Event, Net, Observation, Program, kind_of};
use application::Application;
use logs::Logs;
pub use plan::add_faults;
use reached::Reading;
pub use reached::missed;

/// How long readers that have caught up are watched.
const IDLE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Readers {
    applications: Vec<Application>,
    logs: Logs,
}

impl Readers {
    /// Plans up to three readers, which start at some time in the storm.
    pub fn start(net: &mut Net) -> Self {
        let mut logs = Logs::default();
        logs.update(&net.brokers.model, net.scheduler.now);
        // The producer's faults come in bursts with its calls. These come at any time.
        for _ in 0..net.scheduler.random.u8(..8) {
            let at = net.scheduler.within(net.plan.storm);
            net.scheduler.add(at, Event::Strike);
        }
        let count = net.scheduler.random.u8(1..=3);
        Self {
            applications: (0..count).map(|_| Application::new(net)).collect(),
            logs,
        }
    }

    /// Once the faults have ended, every reader must catch up, rest, and close.
    pub fn catch_up_and_close(&mut self, net: &mut Net, beside: &mut dyn Program) -> Result<()> {
        if self.applications.is_empty() {
            return Ok(());
        }
        let mut programs = Both { main: self, beside };
        if !net.plan.has_liars() {
            net.expire_transactions(&mut programs);
            for application in &mut programs.main.applications {
                application.start_catching_up(net);
            }
            catch_up(net, &mut programs)?;
        }
        let Self { applications, logs } = &mut *programs.main;
        for application in applications {
            application.close(logs, net)?;
        }
        net.run_until(&mut programs, Duration::ZERO, |_, _| false)?;
        for application in &self.applications {
            application.check_closed(net)?;
        }
        self.applications.clear();
        Ok(())
    }

    fn have_caught_up(&self, net: &Net) -> bool {
        self.applications.iter().all(|each| each.has_caught_up(net))
    }
}

/// A late request or a dead connection can disturb readers that had caught up. They then get
/// another try.
fn catch_up(net: &mut Net, programs: &mut Both<'_, Readers>) -> Result<()> {
    let give_up_at = net.scheduler.now + AGES;
    loop {
        let timeout = give_up_at - net.scheduler.now;
        let caught_up =
            net.run_until(programs, timeout, |net, both| both.main.have_caught_up(net))?;
        ensure!(
            caught_up && !timeout.is_zero(),
            "a reader does not catch up"
        );
        let applications = programs.main.applications.iter();
        let before: Vec<_> = applications
            .map(|each| net.activity(each.client).clone())
            .collect();
        if net.run_until(programs, IDLE, |net, both| !both.main.have_caught_up(net))? {
            continue;
        }
        for (application, before) in programs.main.applications.iter().zip(&before) {
            application.check_idle(before, IDLE, net)?;
            net.scheduler.counts.note(Reading::CaughtUp);
        }
        return Ok(());
    }
}

impl Program for Readers {
    fn poll(&mut self, net: &mut Net) -> Result<()> {
        for application in &mut self.applications {
            let polled = application.poll(&self.logs, net);
            polled.with_context(|| application.describe())?;
        }
        Ok(())
    }

    fn call(&mut self, client: ClientId, net: &mut Net) -> Result<()> {
        for application in &mut self.applications {
            if application.client == client {
                let called = application.call(&self.logs, net);
                called.with_context(|| application.describe())?;
            }
        }
        Ok(())
    }

    fn observe(&mut self, observation: Observation<'_>) {
        match observation {
            Observation::ClusterChanged { model, now } if !self.applications.is_empty() => {
                self.logs.update(model, now);
            }
            Observation::RequestArrives {
                client,
                broker,
                request,
                net,
                ..
            } if kind_of(request) == Some(RequestKind::Metadata)
                && net.brokers.model.has_frozen_metadata(broker) =>
            {
                for application in &mut self.applications {
                    if application.client == client {
                        application.progress.stale_metadata_at = Some(net.scheduler.now);
                    }
                }
            }
            _ => {}
        }
    }
}
