//! The client's end of a connection.

use std::time::Duration;

use bytes::Bytes;
use kurier_cluster::machine::{Action, Input};
use kurier_cluster::{Address, Stage};
use kurier_protocol::ApiVersions;

use super::client::Socket;
use super::connections::{Connection, LATENCY, Request};
use super::{ClientId, Event, Net, NetEvent, Observation, Program, RequestFault};

impl Net {
    /// Does what a core asked for in one run. As in the driver, frames are written last.
    pub(super) fn carry_out(
        &mut self,
        client: ClientId,
        actions: Vec<Action>,
        program: &mut dyn Program,
    ) {
        let mut unflushed = Vec::new();
        for action in actions {
            match action {
                Action::Connect {
                    id,
                    address,
                    timeout,
                    ..
                } => self.connect(self.socket(client, id), &address, timeout),
                Action::Write { id, frame } => {
                    let socket = self.socket(client, id);
                    if let Some(connection) = self.connections.by_socket.get_mut(&socket) {
                        connection.unwritten.push_back(frame);
                    }
                    unflushed.push(socket);
                }
                Action::LogInAgain { id, .. } => self.log_in_again(self.socket(client, id)),
                Action::Close { id } => self.abandon(self.socket(client, id)),
            }
        }
        for socket in unflushed {
            self.flush(socket, program);
        }
    }

    fn connected(&self) -> Input {
        Input::Connected(ApiVersions::new(&self.brokers.model.api_versions()))
    }

    fn connect(&mut self, socket: Socket, address: &Address, timeout: Duration) {
        let give_up_at = self.scheduler.now + timeout;
        let soon = self.scheduler.later(LATENCY);
        let broker = self.brokers.at(address);
        let answered_at = broker.map(|broker| soon.max(self.brokers.reads_from(broker)));
        let (ends_at, input) = match answered_at {
            Some(at) if at < give_up_at => (at, self.connected()),
            _ => {
                let is_refused = broker.is_none() && !self.scheduler.one_in(4);
                let fails_at = if is_refused { soon } else { give_up_at };
                let error = address.unreachable(Stage::Tcp, "cannot connect");
                (fails_at, Input::Failed(error))
            }
        };
        let connection = Connection {
            broker: broker.unwrap_or_default(),
            last_delivery: ends_at,
            ..Connection::default()
        };
        self.connections.by_socket.insert(socket, connection);
        self.scheduler.add(ends_at, Event::Deliver(socket, input));
    }

    fn log_in_again(&mut self, socket: Socket) {
        self.scheduler.counts.note(NetEvent::LoginRenewed);
        let input = self.connected();
        // A connection that has died reports that by itself.
        if let Some(connection) = self.connections.by_socket.get_mut(&socket)
            && !connection.is_dead
        {
            connection.send_to_client(socket, input, self.scheduler.now, &mut self.scheduler);
        }
    }

    /// Gives a core what has reached its socket, unless it has closed that.
    pub(super) fn deliver(&mut self, socket: Socket, input: Input) {
        if !self.connections.is_open(socket) {
            return;
        }
        if let Input::Failed(_) = input {
            self.abandon(socket);
        }
        let has_logged_in = matches!(input, Input::Connected(_));
        self.tell(socket, input);
        if has_logged_in && let Some(lifetime) = self.plan.login_lifetime {
            self.tell(socket, Input::LoginLasts(lifetime));
        }
    }

    /// The client's end is gone.
    pub(super) fn abandon(&mut self, socket: Socket) {
        let is_storming = self.is_storming();
        let Some(connection) = self.connections.by_socket.get_mut(&socket) else {
            return;
        };
        connection.is_abandoned = true;
        if !connection.unwritten.is_empty() {
            connection.unwritten.clear();
            self.scheduler.counts.note(NetEvent::RequestCutUnsent);
        }
        if !self.plan.has_late_requests {
            connection.requests.clear();
        } else if is_storming && self.scheduler.one_in(3) {
            let surviving = self.scheduler.random.usize(..=connection.requests.len());
            connection.requests.truncate(surviving);
        }
        if connection.requests.is_empty() {
            self.connections.by_socket.remove(&socket);
        }
    }

    /// Writes the waiting frames if the socket has room, and tells the core so.
    pub(super) fn flush(&mut self, socket: Socket, program: &mut dyn Program) {
        let Some(connection) = self.connections.by_socket.get_mut(&socket) else {
            return;
        };
        if connection.clogged_until > self.scheduler.now || connection.unwritten.is_empty() {
            return;
        }
        let frames = std::mem::take(&mut connection.unwritten);
        for frame in &frames {
            let request = Bytes::from(frame.to_vec()).slice(4..);
            program.observe(Observation::RequestLeft { request: &request });
            self.send_to_broker(socket, request);
        }
        self.tell(socket, Input::Written(frames.len()));
    }

    fn send_to_broker(&mut self, socket: Socket, bytes: Bytes) {
        self.scheduler.counts.note(NetEvent::Request);
        self.activity_mut(socket.client).requests += 1;
        let fault = self.draw_request_fault();
        self.has_had_faults |= fault.is_some();
        let arrives_at = if fault == Some(RequestFault::LateRequest) {
            self.scheduler.counts.note(RequestFault::LateRequest);
            self.scheduler.later(10_000..=4_000_000)
        } else {
            self.scheduler.later(LATENCY)
        };
        if let Some(connection) = self.connections.by_socket.get_mut(&socket)
            && !connection.is_dead
        {
            connection.requests.push_back(Request {
                arrives_at,
                bytes,
                fault,
                held_until: None,
                ticket: None,
            });
            self.scheduler.add(arrives_at, Event::Serve(socket));
        }
    }

    fn draw_request_fault(&mut self) -> Option<RequestFault> {
        let is_struck = self.is_storming() && self.scheduler.one_in(self.plan.request_odds);
        let fault = self.scheduler.random.choice(&self.plan.request_faults);
        if is_struck { fault.copied() } else { None }
    }
}
