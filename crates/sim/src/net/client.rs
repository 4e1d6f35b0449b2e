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
    /// How often the client had been started, since each new core numbers its connections afresh.
    generation: u32,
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

/// One process's place on the network.
#[derive(Default)]
pub struct Client {
    /// `None` while the process is not running.
    core: Option<Box<dyn AnyCore>>,
    generation: u32,
    woken: Arc<WakeFlag>,
    wake_at: Time,
    frozen_until: Time,
    /// What has reached the sockets while the process was frozen.
    unread: Vec<(Socket, Input)>,
    activity: Activity,
}

impl Client {
    /// When the core must run, if nothing wakes it.
    pub(super) fn next_due(&self) -> Time {
        match self.core {
            Some(_) => self.wake_at.max(self.frozen_until),
            None => Time::NEVER,
        }
    }

    fn is_due(&self, now: Time) -> bool {
        self.core.is_some()
            && self.frozen_until <= now
            && (self.woken.take() || self.wake_at <= now)
    }
}

impl Net {
    pub fn add_client(&mut self, core: impl ClientCore) -> ClientId {
        let client = self.add_stopped_client();
        self.start(client, core);
        client
    }

    pub fn add_stopped_client(&mut self) -> ClientId {
        self.clients.push(Client::default());
        ClientId(self.clients.len() - 1)
    }

    /// Starts a client that has never run, has finished or has crashed, with a new core.
    pub fn start(&mut self, id: ClientId, core: impl ClientCore) {
        let client = &mut self.clients[id.0];
        *client = Client {
            core: Some(Box::new(core)),
            generation: client.generation + 1,

            ..Client::default()
        };
    }

    /// Ends a client's process with no warning. Requests that have left can still arrive.
    pub fn crash(&mut self, client: ClientId) {
        self.clients[client.0].core = None;
        for socket in self.connections.open_sockets(client) {
            self.abandon(socket);
        }
    }

    /// Stops a client's process for a while, with its connections left open.
    pub fn freeze(&mut self, id: ClientId, until: Time) {
        self.has_had_faults = true;
        let client = &mut self.clients[id.0];
        client.frozen_until = client.frozen_until.max(until);
        client.wake_at = Time::ZERO;
    }

    pub fn thaw(&mut self, client: ClientId) {
        self.clients[client.0].frozen_until = Time::ZERO;
    }

    pub fn is_running(&self, client: ClientId) -> bool {
        let core = self.clients[client.0].core.as_ref();
        core.is_some_and(|core| !core.is_finished())
    }

    /// The client's core, if it has one of this type.
    pub fn core<C: ClientCore>(&self, client: ClientId) -> Option<&C> {
        let core: &dyn Any = self.clients[client.0].core.as_deref()?;
        core.downcast_ref()
    }

    pub(super) fn socket(&self, client: ClientId, id: ConnectionId) -> Socket {
        let generation = self.clients[client.0].generation;
        Socket {
            client,
            generation,
            id,
        }
    }

    pub fn activity(&self, client: ClientId) -> &Activity {
        &self.clients[client.0].activity
    }

    pub(super) fn activity_mut(&mut self, client: ClientId) -> &mut Activity {
        &mut self.clients[client.0].activity
    }

    pub(super) fn tell(&mut self, socket: Socket, input: Input) {
        let client = &mut self.clients[socket.client.0];
        let now = self.scheduler.now;
        if client.frozen_until > now || !client.unread.is_empty() {
            client.unread.push((socket, input));
        } else if let Some(core) = &mut client.core {
            core.handle(socket.id, input, now);
        }
        client.wake_at = Time::ZERO;
    }

    /// Runs the cores and the programs until all of them wait.
    pub(super) fn settle(&mut self, program: &mut dyn Program) -> Result<()> {
        loop {
            program.poll(self)?;
            let now = self.scheduler.now;

            let Some(due) = self.clients.iter().position(|client| client.is_due(now)) else {
                return Ok(());
            };
            self.run_core(ClientId(due), program)?;
        }
    }

    fn run_core(&mut self, id: ClientId, program: &mut dyn Program) -> Result<()> {
        let now = self.scheduler.now;
        let client = &mut self.clients[id.0];
        let Some(core) = &mut client.core else {
            return Ok(());
        };
        for (socket, input) in client.unread.drain(..) {
            core.handle(socket.id, input, now);
        }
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
