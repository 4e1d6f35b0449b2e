//! The clients' cores, each run as the Tokio driver would run it.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;

use anyhow::{Result, ensure};
use kurier_cluster::Time;
use kurier_cluster::machine::{ClientCore, ConnectionId, Input};

use super::{Event, Net, Program, WakeFlag};

/// Far more than any run needs, so reaching it means a busy loop.
const MAX_RUNS: u64 = 300_000;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct ClientId(usize);

/// One connection of one client. A [`ConnectionId`] alone is unique only within its core.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Socket {
    pub client: ClientId,
    pub id: ConnectionId,
}

/// What a client's core has done since it started.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub runs: u64,
    pub requests: u64,
    pub finished_at: Option<Time>,
}

trait AnyCore: ClientCore + Any {}
impl<C: ClientCore> AnyCore for C {}

pub struct Client {
    core: Box<dyn AnyCore>,
    woken: Arc<WakeFlag>,
    wake_at: Time,
    activity: Activity,
}

impl Client {
    /// When the core must run, if nothing wakes it.
    pub(super) fn next_due(&self) -> Time {
        self.wake_at
    }
}

impl Net {
    pub fn add_client(&mut self, core: impl ClientCore) -> ClientId {
        self.clients.push(Client {
            core: Box::new(core),
            woken: WakeFlag::new(),
            wake_at: Time::ZERO,
            activity: Activity::default(),
        });
        ClientId(self.clients.len() - 1)
    }

    /// The client's core, if it is of this type.
    pub fn core<C: ClientCore>(&self, client: ClientId) -> Option<&C> {
        let core: &dyn Any = &*self.clients[client.0].core;
        core.downcast_ref()
    }

    pub(super) fn socket(&self, client: ClientId, id: ConnectionId) -> Socket {
        Socket { client, id }
    }

    pub fn activity(&self, client: ClientId) -> &Activity {
        &self.clients[client.0].activity
    }

    pub(super) fn activity_mut(&mut self, client: ClientId) -> &mut Activity {
        &mut self.clients[client.0].activity
    }

    pub(super) fn tell(&mut self, socket: Socket, input: Input) {
        let client = &mut self.clients[socket.client.0];
        client.core.handle(socket.id, input, self.scheduler.now);
        client.wake_at = Time::ZERO;
    }

    /// Runs the cores and the programs until all of them wait.
    pub(super) fn settle(&mut self, program: &mut dyn Program) -> Result<()> {
        loop {
            program.poll(self)?;
            let now = self.scheduler.now;
            let is_due = |client: &Client| client.woken.take() || client.wake_at <= now;
            let Some(due) = self.clients.iter().position(is_due) else {
                return Ok(());
            };
            self.run_core(ClientId(due), program)?;
        }
    }

    fn run_core(&mut self, id: ClientId, program: &mut dyn Program) -> Result<()> {
        let now = self.scheduler.now;
        let client = &mut self.clients[id.0];
        let core = &mut client.core;
        client.activity.runs += 1;
        ensure!(client.activity.runs < MAX_RUNS, "{id:?} does not rest");
        core.run(now);
        while let Some(job) = core.next_job() {
            let done_at = self.scheduler.later(10..=20_000);
            self.scheduler.add(done_at, Event::Job(job));
        }
        client.wake_at = core.sleep(now, &Waker::from(client.woken.clone()));
        if core.is_finished() {
            client.wake_at = Time::NEVER;
            client.activity.finished_at.get_or_insert(now);
        }
        let actions: Vec<_> = std::iter::from_fn(|| core.next_action()).collect();
        self.carry_out(id, actions, program);
        Ok(())
    }
}
