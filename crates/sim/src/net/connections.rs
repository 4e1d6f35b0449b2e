//! Connections between the clients and the brokers. Each keeps its order, as TCP does, and a
//! request that has left can still arrive after its client has closed the connection.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use bytes::Bytes;
use kurier_cluster::machine::Input;
use kurier_cluster::{Error, ErrorKind, Stage, Time};
use kurier_mock::model::Ticket;
use kurier_protocol::frame::Frame;

use super::client::Socket;
use super::{ClientId, Event, RequestFault, Scheduler};

/// One way, in microseconds, when all is well.
pub const LATENCY: RangeInclusive<u64> = 50..=4000;
/// How long TCP's own timers take to give up a silent connection, in microseconds.
pub const TCP_TIMEOUT: RangeInclusive<u64> = 500_000..=10_000_000;

/// Something that came about on a connection, though no one fault orders it.
#[derive(Clone, Copy, Debug)]
pub enum NetEvent {
    Request,
    RequestHeld,
    HeldRequestAnsweredEarly,
    RequestOutlivedItsConnection,
    EndTxnOutlivedItsConnection,
    RequestCutUnsent,
    UnreplicatedBatchLost,
    LoginRenewed,
}

pub struct Request {
    pub arrives_at: Time,
    pub bytes: Bytes,
    pub fault: Option<RequestFault>,
    /// Set once the broker has put off its answer, which it must give by then.
    pub held_until: Option<Time>,
    /// Set once a coordinator has taken the request, and holds its answer.
    pub ticket: Option<Ticket>,
}

#[derive(Default)]
pub struct Connection {
    pub broker: i32,
    /// Whether the client has closed its end.
    pub is_abandoned: bool,
    /// Whether the broker will read or write no more.
    pub is_dead: bool,
    /// Frames in the client's own buffers, which it must leave alone until they are written.
    pub unwritten: VecDeque<Frame>,
    pub clogged_until: Time,
    pub requests: VecDeque<Request>,
    /// When the broker is done with the last request.
    pub busy_until: Time,
    pub last_delivery: Time,
}

impl Connection {
    pub fn send_to_client(
        &mut self,
        socket: Socket,
        input: Input,
        sent_at: Time,
        scheduler: &mut Scheduler,
    ) {
        self.last_delivery = self.last_delivery.max(sent_at + scheduler.span(LATENCY));
        scheduler.add(self.last_delivery, Event::Deliver(socket, input));
    }

    /// Requests on their way are lost. The client hears of it soon after `noticed_at`.
    pub fn kill(&mut self, socket: Socket, noticed_at: Time, scheduler: &mut Scheduler) {
        self.is_dead = true;
        self.requests.clear();
        self.send_to_client(socket, broken(), noticed_at, scheduler);
    }
}

fn broken() -> Input {
    Input::Failed(Error::new(ErrorKind::Connection, "the connection broke").at(Stage::Tcp))
}

#[derive(Default)]
pub struct Connections {
    pub(super) by_socket: BTreeMap<Socket, Connection>,
}

impl Connections {
    /// The requests that no broker has read yet.
    pub fn in_transit(&self) -> impl Iterator<Item = &Bytes> {
        let requests = self.by_socket.values().flat_map(|each| &each.requests);
        requests.map(|request| &request.bytes)
    }

    /// The sockets that a client has not closed.
    pub fn open_sockets(&self, client: ClientId) -> Vec<Socket> {
        let sockets = self.by_socket.keys().copied();
        sockets
            .filter(|&socket| socket.client == client && self.is_open(socket))
            .collect()
    }

    pub(super) fn is_open(&self, socket: Socket) -> bool {
        let connection = self.by_socket.get(&socket);
        connection.is_some_and(|connection| !connection.is_abandoned)
    }
}

/// Faults. Those that strike one connection give `None` if there is none to strike.
impl Connections {
    pub(super) fn reset_broker(&mut self, broker: i32, scheduler: &mut Scheduler) {
        for (&socket, connection) in &mut self.by_socket {
            if connection.broker == broker && !connection.is_dead {
                connection.kill(socket, scheduler.now, scheduler);
            }
        }
    }

    /// The client's end breaks at once, with replies still on their way.
    pub(super) fn cut_one(&mut self, scheduler: &mut Scheduler) -> Option<()> {
        let (socket, _) = self.pick_live(scheduler)?;
        scheduler.add(scheduler.now, Event::Deliver(socket, broken()));
        Some(())
    }

    /// Bytes vanish, and only TCP's own timers end that.
    pub(super) fn black_hole_one(&mut self, scheduler: &mut Scheduler) -> Option<()> {
        let (socket, connection) = self.pick_live(scheduler)?;
        connection.kill(socket, scheduler.later(TCP_TIMEOUT), scheduler);
        Some(())
    }

    pub(super) fn clog_one(&mut self, until: Time, scheduler: &mut Scheduler) -> Option<()> {
        let (socket, connection) = self.pick_live(scheduler)?;
        connection.clogged_until = until;
        scheduler.add(until, Event::Unclog(socket));
        Some(())
    }

    fn pick_live(&mut self, scheduler: &mut Scheduler) -> Option<(Socket, &mut Connection)> {
        let all = self.by_socket.iter_mut();
        let live = all.filter(|(_, connection)| !connection.is_dead && !connection.is_abandoned);
        let (&socket, connection) = scheduler.random.choice(live.collect::<Vec<_>>())?;
        Some((socket, connection))
    }
}
