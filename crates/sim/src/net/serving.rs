//! The broker's end of a connection.

use bytes::Bytes;
use kurier_cluster::machine::Input;
use kurier_mock::RequestKind;
use kurier_mock::model::Answer;

use super::brokers::kind_of;
use super::client::Socket;
use super::connections::{Request, TCP_TIMEOUT};
use super::{Event, Net, NetEvent, Observation, Program, RequestFault, Scheduler, pick};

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
            program.observe(Observation::RequestArrives {
                request: &next.bytes,
                net: self,
            });
            self.answer_next(socket);
        }
    }

    fn answer_next(&mut self, socket: Socket) {
        let scheduler = &mut self.scheduler;
        let Some(connection) = self.connections.by_socket.get_mut(&socket) else {
            return;
        };
        let Some(request) = connection.requests.pop_front() else {
            return;
        };
        let kind = kind_of(&request.bytes);
        tracing::trace!("{socket:?}: broker {} reads {kind:?}", connection.broker);
        if connection.is_abandoned {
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
                let frame = damage(frame.slice(4..), &request, scheduler);
                let sent_at = scheduler.now + delay;
                connection.busy_until = sent_at + pause;
                connection.send_to_client(socket, Input::Received(frame), sent_at, scheduler);
            }
            Answer::Nothing | Answer::Wait(_) => {}
            Answer::HangUp => connection.kill(socket, scheduler.now, scheduler),
            Answer::Stall => connection.kill(socket, scheduler.later(TCP_TIMEOUT), scheduler),
        }
        if connection.is_abandoned && connection.requests.is_empty() {
            self.connections.by_socket.remove(&socket);
        }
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
