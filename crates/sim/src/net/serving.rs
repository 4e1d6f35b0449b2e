//! The broker's end of a connection.

use bytes::Bytes;
use kurier_cluster::machine::Input;
use kurier_mock::RequestKind;
use kurier_mock::model::Answer;

use super::brokers::kind_of;
use super::client::Socket;
use super::connections::{Request, TCP_TIMEOUT};
use super::{Arrival, Event, Net, NetEvent, Observation, Program, RequestFault, Scheduler, pick};

impl Net {
    /// A broker takes a connection's requests one at a time, in order.
    pub(super) fn serve(&mut self, socket: Socket, program: &mut dyn Program) {
        while let Some(connection) = self.connections.by_socket.get(&socket)
            && let Some(next) = connection.requests.front()
            && next.arrives_at <= self.scheduler.now
        {
            let paused_until = self.brokers.reads_from(connection.broker);
            let free_at = connection.busy_until.max(paused_until);
            if free_at > self.scheduler.now {
                self.scheduler.add(free_at, Event::Serve(socket));
                return;
            }
            let arrival = if next.held_until.is_some() {
                Arrival::Held
            } else if connection.is_abandoned {
                Arrival::Late
            } else {
                Arrival::Timely
            };
            program.observe(Observation::RequestArrives {
                arrival,
                client: socket.client,
                broker: connection.broker,
                request: &next.bytes,
                net: self,
            });
            let may_write = !matches!(
                kind_of(&next.bytes),
                Some(
                    RequestKind::Fetch
                        | RequestKind::ListOffsets
                        | RequestKind::OffsetForLeaderEpoch
                )
            );
            // A JoinGroup changes its group as it arrives, though it is answered later.
            let is_new = arrival != Arrival::Held;
            let is_answered = self.answer_next(socket);
            if (is_answered || is_new) && may_write {
                self.note_change(program);
            } else {
                // Any request makes the model abort the transactions that have timed out.
                self.show_cluster(program);
            }
            if !is_answered {
                return;
            }
        }
    }

    /// Offers each held request again, since what it waits for may have come about.
    pub fn note_change(&mut self, program: &mut dyn Program) {
        self.show_cluster(program);
        for (&socket, connection) in &self.connections.by_socket {
            let next = connection.requests.front();
            if next.is_some_and(|request| request.held_until.is_some()) {
                self.scheduler.add(self.scheduler.now, Event::Serve(socket));
            }
        }
    }

    fn show_cluster(&self, program: &mut dyn Program) {
        program.observe(Observation::ClusterChanged {
            model: &self.brokers.model,
            now: self.scheduler.now,
        });
    }

    /// Aborts every open transaction, as if its timeout had passed.
    pub fn expire_transactions(&mut self, program: &mut dyn Program) {
        self.brokers.model.expire_transactions(i64::MAX);
        self.note_change(program);
    }

    /// Returns false if the broker holds the request, and so all that are behind it.
    fn answer_next(&mut self, socket: Socket) -> bool {
        let scheduler = &mut self.scheduler;
        let Some(connection) = self.connections.by_socket.get_mut(&socket) else {
            return false;
        };
        let Some(mut request) = connection.requests.pop_front() else {
            return false;
        };
        let kind = kind_of(&request.bytes);
        tracing::trace!("{socket:?}: broker {} reads {kind:?}", connection.broker);
        if connection.is_abandoned && request.held_until.is_none() {
            scheduler
                .counts
                .note(NetEvent::RequestOutlivedItsConnection);
            if kind == Some(RequestKind::EndTxn) {
                scheduler.counts.note(NetEvent::EndTxnOutlivedItsConnection);
            }
        }
        match self.brokers.handle(connection.broker, &request, scheduler) {
            Answer::Reply {
                frame,
                delay,
                pause,
            } => {
                if request.held_until > Some(scheduler.now) {
                    scheduler.counts.note(NetEvent::HeldRequestAnsweredEarly);
                }
                let frame = damage(frame.slice(4..), &request, scheduler);
                let sent_at = scheduler.now + delay;
                connection.busy_until = sent_at + pause;
                connection.send_to_client(socket, Input::Received(frame), sent_at, scheduler);
            }
            Answer::Wait(longest) => {
                if request.held_until.is_none() {
                    let deadline = scheduler.now + longest;
                    request.held_until = Some(deadline);
                    scheduler.add(deadline, Event::Serve(socket));
                    scheduler.counts.note(NetEvent::RequestHeld);
                }
                connection.requests.push_front(request);
                return false;
            }
            Answer::Held { ticket, wait } => {
                let deadline = scheduler.now + wait;
                let timer = request.held_until;
                if timer.is_none_or(|timer| timer <= scheduler.now || deadline < timer) {
                    request.held_until = Some(deadline);
                    scheduler.add(deadline, Event::Serve(socket));
                }
                request.ticket = Some(ticket);
                connection.requests.push_front(request);
                return false;
            }
            Answer::Nothing => {}
            Answer::HangUp => connection.kill(socket, scheduler.now, scheduler),
            Answer::Stall => connection.kill(socket, scheduler.later(TCP_TIMEOUT), scheduler),
        }
        if connection.is_abandoned && connection.requests.is_empty() {
            self.connections.by_socket.remove(&socket);
        }
        true
    }
}

/// The reply as the request's fault leaves it.
fn damage(reply: Bytes, request: &Request, scheduler: &mut Scheduler) -> Bytes {
    let at = scheduler.random.usize(..reply.len());
    let Some(fault) = request.fault else {
        return reply;
    };
    let damaged = match fault {
        RequestFault::CutReply => reply.slice(..at),
        RequestFault::GarbledReply => {
            let values = [0, 1, 0x7f, 0xff, scheduler.random.u8(..)];
            let mut bytes = reply.to_vec();
            bytes[at] = pick(&mut scheduler.random, &values);
            bytes.into()
        }
        _ => return reply,
    };
    tracing::trace!("FAULT {fault:?} at byte {at}");
    scheduler.counts.note(fault);
    damaged
}
