//! Connections between the core and the brokers. Each keeps its order, as TCP does, and a request
//! that has left can still arrive after the producer has closed its end.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use kurier::{Error, ErrorKind, Stage};
use kurier_cluster::machine::{Action, ConnectionId, Input};
use kurier_cluster::{Address, Time};
use kurier_mock::RequestKind;
use kurier_mock::model::Answer;
use kurier_protocol::ApiVersions;
use kurier_protocol::frame::Frame;

use crate::agenda::{Agenda, Event};
use crate::clerk::Transacted;
use crate::counts::{Count, Seen};
use crate::faults::RequestFault;
use crate::world::World;

/// One way, in microseconds, when all is well.
const LATENCY: std::ops::RangeInclusive<u64> = 50..=4000;

struct Request {
    arrives: Time,
    bytes: Bytes,
    fault: Option<RequestFault>,
}

#[derive(Default)]
struct Connection {
    broker: i32,
    /// Whether the producer has closed its end.
    abandoned: bool,
    /// Whether the broker will read or write no more.
    dead: bool,
    /// Still in the producer's own buffers, which it must leave alone until they are written.
    unwritten: VecDeque<Frame>,
    clogged_until: Time,
    requests: VecDeque<Request>,
    /// When the broker is done with the last request.
    busy_until: Time,
    last_delivery: Time,
}

impl Connection {
    fn deliver(&mut self, id: ConnectionId, input: Input, sent_at: Time, agenda: &mut Agenda) {
        self.last_delivery = self.last_delivery.max(sent_at + agenda.span(LATENCY));
        agenda.add(self.last_delivery, Event::Deliver(id, input));
    }

    /// Requests on their way are lost. The producer hears of it from `noticed`.
    fn kill(&mut self, id: ConnectionId, noticed: Time, agenda: &mut Agenda) {
        self.dead = true;
        self.requests.clear();
        self.deliver(id, broken(), noticed, agenda);
    }
}

fn broken() -> Input {
    Input::Failed(Error::new(ErrorKind::Connection, "the connection broke").at(Stage::Tcp))
}

#[derive(Default)]
pub struct Network(BTreeMap<ConnectionId, Connection>);

impl Network {
    pub fn reset_broker(&mut self, broker: i32, agenda: &mut Agenda) {
        for (&id, connection) in self
            .0
            .iter_mut()
            .filter(|(_, c)| c.broker == broker && !c.dead)
        {
            connection.kill(id, agenda.now, agenda);
        }
    }

    fn any(&mut self, agenda: &mut Agenda) -> Option<(ConnectionId, &mut Connection)> {
        let live: Vec<_> = self
            .0
            .iter_mut()
            .filter(|(_, c)| !c.dead && !c.abandoned)
            .collect();
        agenda
            .random
            .choice(live)
            .map(|(&id, connection)| (id, connection))
    }

    /// The producer's end breaks at once, with replies still on their way.
    pub fn cut_one(&mut self, agenda: &mut Agenda) -> Option<()> {
        let (id, _) = self.any(agenda)?;
        agenda.add(agenda.now, Event::Deliver(id, broken()));
        Some(())
    }

    /// Bytes vanish, and only TCP's own timers end that.
    pub fn black_hole_one(&mut self, agenda: &mut Agenda) -> Option<()> {
        let (id, connection) = self.any(agenda)?;
        connection.kill(id, agenda.later(500_000..=10_000_000), agenda);
        Some(())
    }

    pub fn clog_one(&mut self, until: Time, agenda: &mut Agenda) -> Option<()> {
        let (id, connection) = self.any(agenda)?;
        connection.clogged_until = until;
        agenda.add(until, Event::Unclog(id));
        Some(())
    }

    /// The requests that no broker has read yet.
    pub fn in_transit(&self) -> impl Iterator<Item = &Bytes> {
        self.0
            .values()
            .flat_map(|connection| &connection.requests)
            .map(|request| &request.bytes)
    }

    pub fn is_open(&self, id: ConnectionId) -> bool {
        self.0
            .get(&id)
            .is_some_and(|connection| !connection.abandoned)
    }

    pub fn open_count(&self) -> usize {
        self.0
            .values()
            .filter(|connection| !connection.abandoned)
            .count()
    }
}

impl World {
    pub fn act(&mut self, action: Action) {
        match action {
            Action::Connect {
                id,
                address,
                timeout,
                ..
            } => self.connect(id, &address, timeout),
            Action::Write { id, frame } => {
                self.network
                    .0
                    .entry(id)
                    .and_modify(|c| c.unwritten.push_back(frame));
                self.unflushed.push(id);
            }
            Action::LogInAgain { id, .. } => {
                let (agenda, versions) = (&mut self.agenda, self.brokers.model.api_versions());
                agenda.counts.note(Seen::LoginRenewed);
                // A connection that has died reports that by itself.
                if let Some(connection) = self.network.0.get_mut(&id).filter(|c| !c.dead) {
                    connection.deliver(
                        id,
                        Input::Connected(ApiVersions::new(&versions)),
                        agenda.now,
                        agenda,
                    );
                }
            }
            Action::Close { id } => self.abandon(id),
        }
    }

    fn connect(&mut self, id: ConnectionId, address: &Address, timeout: Duration) {
        let Self {
            agenda,
            brokers,
            network,
            ..
        } = self;
        let (give_up, soon) = (agenda.now + timeout, agenda.later(LATENCY));
        let broker = brokers.at(address);
        let answered = broker.map(|broker| soon.max(brokers.reads_from(broker)));
        let (at, input) = match answered.filter(|&at| at < give_up) {
            Some(at) => (
                at,
                Input::Connected(ApiVersions::new(&brokers.model.api_versions())),
            ),
            None => {
                let refused = broker.is_none() && !agenda.one_in(4);
                let error = address.unreachable(Stage::Tcp, "cannot connect");
                (if refused { soon } else { give_up }, Input::Failed(error))
            }
        };
        let broker = broker.unwrap_or_default();
        network.0.insert(
            id,
            Connection {
                broker,
                last_delivery: at,
                ..Connection::default()
            },
        );
        agenda.add(at, Event::Deliver(id, input));
    }

    /// The producer's end is gone.
    pub fn abandon(&mut self, id: ConnectionId) {
        let Some(connection) = self.network.0.get_mut(&id) else {
            return;
        };
        connection.abandoned = true;
        if connection.unwritten.drain(..).len() > 0 {
            self.agenda.counts.note(Seen::RequestCutUnsent);
        }
        if !self.plan.has_late_requests() {
            connection.requests.clear();
        } else if self.storming && self.agenda.one_in(3) {
            connection
                .requests
                .truncate(self.agenda.random.usize(..=connection.requests.len()));
        }
        if connection.requests.is_empty() {
            self.network.0.remove(&id);
        }
    }

    /// Writes what the socket has room for, and returns how many frames that was.
    pub fn flush(&mut self, id: ConnectionId) -> usize {
        let Self {
            agenda,
            network,
            plan,
            audit,
            storming,
            ..
        } = self;
        let connection = network
            .0
            .get_mut(&id)
            .filter(|c| c.clogged_until <= agenda.now);
        let Some(connection) = connection else {
            return 0;
        };
        let frames = connection.unwritten.len();
        for frame in connection.unwritten.drain(..) {
            let bytes = Bytes::from(frame.to_vec()).slice(4..);
            agenda.counts.note(Seen::Request);
            audit.request_left(&bytes, agenda);
            let struck = *storming && agenda.one_in(plan.request_odds);
            let fault = agenda
                .random
                .choice(&plan.request_faults)
                .copied()
                .filter(|_| struck);
            let late = fault == Some(RequestFault::LateRequest);
            agenda
                .counts
                .add(Count::Request(RequestFault::LateRequest), late.into());
            let arrives = agenda.later(if late { 10_000..=4_000_000 } else { LATENCY });
            if !connection.dead {
                connection.requests.push_back(Request {
                    arrives,
                    bytes,
                    fault,
                });
                agenda.add(arrives, Event::Serve(id));
            }
        }
        frames
    }

    /// A broker takes a connection's requests one at a time, in order.
    pub fn serve(&mut self, id: ConnectionId) {
        while let Some(connection) = self.network.0.get(&id)
            && let Some(next) = connection
                .requests
                .front()
                .filter(|r| r.arrives <= self.agenda.now)
        {
            let free = connection
                .busy_until
                .max(self.brokers.reads_from(connection.broker));
            if free > self.agenda.now {
                return self.agenda.add(free, Event::Serve(id));
            }
            self.audit
                .request_arrives(&next.bytes, &self.brokers.model, &self.network);
            self.answer(id);
        }
    }

    fn answer(&mut self, id: ConnectionId) -> Option<()> {
        let Self {
            agenda,
            brokers,
            network,
            ..
        } = self;
        let connection = network.0.get_mut(&id)?;
        let Request { bytes, fault, .. } = connection.requests.pop_front()?;
        tracing::trace!(
            "{id:?}: broker {} reads API {}",
            connection.broker,
            bytes[1]
        );
        if connection.abandoned {
            agenda.counts.note(Seen::RequestOutlivedItsConnection);
            let ends = RequestKind::from_key(bytes[1].into()) == Some(RequestKind::EndTxn);
            agenda.counts.add(
                Count::Transacted(Transacted::EndOutlivedItsConnection),
                ends.into(),
            );
        }
        match brokers.serve(connection.broker, &bytes, fault, agenda) {
            Answer::Reply {
                frame,
                delay,
                pause,
            } => {
                let frame = damage(frame.slice(4..), fault, agenda);
                connection.busy_until = agenda.now + delay + pause;
                connection.deliver(id, Input::Received(frame), agenda.now + delay, agenda);
            }
            Answer::Nothing | Answer::Wait(_) => {}
            Answer::HangUp => connection.kill(id, agenda.now, agenda),
            Answer::Stall => connection.kill(id, agenda.later(500_000..=10_000_000), agenda),
        }
        if connection.abandoned && connection.requests.is_empty() {
            network.0.remove(&id);
        }
        Some(())
    }
}

fn damage(frame: Bytes, fault: Option<RequestFault>, agenda: &mut Agenda) -> Bytes {
    let (Some(fault), at) = (fault, agenda.random.usize(..frame.len())) else {
        return frame;
    };
    let damaged = match fault {
        RequestFault::CutReply => frame.slice(..at),
        RequestFault::GarbledReply => {
            let mut bytes = frame.to_vec();
            bytes[at] = [0, 1, 0x7f, 0xff, agenda.random.u8(..)][agenda.random.usize(..5)];
            bytes.into()
        }
        _ => return frame,
    };
    tracing::trace!("FAULT {fault:?} at byte {at}");
    agenda.counts.add(Count::Request(fault), 1);
    damaged
}
