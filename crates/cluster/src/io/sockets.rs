use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tracing::{Instrument, Span};

use super::connection::Connection;
use super::dial::dial;
use super::session::Session;
use crate::config::ClientConfig;
use crate::machine::{Action, ConnectionId, Input};
use crate::types::{Address, Error, Stage};

/// Keeps a broker that never stops talking from starving the others.
const FRAMES_PER_POLL: usize = 16;

type Dialing = Pin<Box<dyn Future<Output = Result<Session, Error>> + Send>>;

enum Phase {
    Dialing(Dialing),
    Open(Box<Session>),
}

struct Socket {
    id: ConnectionId,
    address: Address,
    /// The rest of its [`Action::Connect`], in case the dialling has to start again.
    rotation: usize,
    timeout: Duration,
    phase: Phase,
    span: Span,
}

/// Carries out a [`crate::machine::Cluster`]'s actions. One task polls every socket, so a request
/// passes through no channel on its way out or back.
pub(super) struct Sockets {
    config: Arc<ClientConfig>,
    sockets: Vec<Socket>,
}

impl Sockets {
    /// No sockets yet.
    pub(super) fn new(config: Arc<ClientConfig>) -> Self {
        Self {
            config,
            sockets: Vec::new(),
        }
    }

    /// Takes an action. Bytes move only in [`Sockets::poll`].
    pub(super) fn apply(&mut self, action: Action) {
        match action {
            Action::Connect {
                id,
                address,
                rotation,
                timeout,
            } => {
                let span = tracing::debug_span!("connection", to = %address);
                let dialing = dial(self.config.clone(), address.clone(), rotation, timeout);
                let phase = Phase::Dialing(Box::pin(dialing.instrument(span.clone())));
                self.sockets.push(Socket {
                    id,
                    address,
                    rotation,
                    timeout,
                    phase,
                    span,
                });
            }
            Action::Write { id, frame } => {
                let socket = self.sockets.iter_mut().find(|socket| socket.id == id);
                if let Some(Socket {
                    phase: Phase::Open(session),
                    ..
                }) = socket
                {
                    session.connection.enqueue(frame);
                }
            }
            Action::LogInAgain { id, timeout } => {
                let Some(at) = self.sockets.iter().position(|socket| socket.id == id) else {
                    return;
                };
                let mut socket = self.sockets.swap_remove(at);
                if let Phase::Open(mut session) = socket.phase {
                    let renewing = async move { session.log_in(timeout).await.map(|()| *session) };
                    socket.phase =
                        Phase::Dialing(Box::pin(renewing.instrument(socket.span.clone())));
                }
                self.sockets.push(socket);
            }
            Action::Close { id } => self.sockets.retain(|socket| socket.id != id),
        }
    }

    /// Takes the sockets over from the runtime that opened them. Open connections carry on. A
    /// handshake starts again, because its timers belong to the old runtime.
    pub(super) fn move_to_current_runtime(&mut self, mut report: impl FnMut(ConnectionId, Input)) {
        for mut socket in std::mem::take(&mut self.sockets) {
            match &mut socket.phase {
                Phase::Open(session) => match session.connection.move_to_current_runtime() {
                    Ok(()) => self.sockets.push(socket),
                    Err(error) => report(socket.id, Input::Failed(socket.address.blame(error))),
                },
                Phase::Dialing(_) => self.apply(Action::Connect {
                    id: socket.id,
                    address: socket.address,
                    rotation: socket.rotation,
                    timeout: socket.timeout,
                }),
            }
        }
    }

    /// Moves what bytes it can. If it reports nothing, `cx` is woken when there is more to do.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        report: &mut impl FnMut(ConnectionId, Input),
    ) {
        self.sockets.retain_mut(|socket| {
            let id = socket.id;
            let Err(error) = socket.poll(cx, &mut |input| report(id, input)) else {
                return true;
            };
            tracing::debug!(parent: &socket.span, %error, "connection ended");
            report(id, Input::Failed(error));
            false
        });
    }
}

impl Socket {
    fn poll(&mut self, cx: &mut Context<'_>, report: &mut impl FnMut(Input)) -> Result<(), Error> {
        match &mut self.phase {
            Phase::Dialing(dialing) => {
                // Dialing runs the user's resolver.
                let polled = catch_unwind(AssertUnwindSafe(|| dialing.as_mut().poll(cx)))
                    .map_err(|_| self.address.unreachable(Stage::Dns, "connecting panicked"))?;
                if let Poll::Ready(session) = polled? {
                    tracing::debug!(parent: &self.span, "connected");
                    report(Input::Connected(session.versions.clone()));
                    if let Some(usable) = session.login_lasts {
                        report(Input::LoginLasts(usable));
                    }
                    self.phase = Phase::Open(Box::new(session));
                }
                Ok(())
            }
            Phase::Open(session) => exchange(&mut session.connection, cx, report)
                .map_err(|error| self.address.blame(error)),
        }
    }
}

fn exchange(
    connection: &mut Connection,
    cx: &mut Context<'_>,
    report: &mut impl FnMut(Input),
) -> Result<(), Error> {
    let queued = connection.unwritten();
    let held = connection.holds_bytes;
    let writing = connection.poll_write(cx);
    if connection.holds_bytes != held {
        report(Input::Holding(connection.holds_bytes));
    }
    if connection.unwritten() < queued {
        report(Input::Written(queued - connection.unwritten()));
    }
    // Read even after a failed write: each answer that has arrived spares a batch some doubt.
    for _ in 0..FRAMES_PER_POLL {
        let Poll::Ready(frame) = connection.poll_read(cx)? else {
            break;
        };
        report(Input::Received(frame));
    }
    if let Poll::Ready(written) = writing {
        written
    } else {
        Ok(())
    }
}

impl fmt::Debug for Sockets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.sockets.iter().map(|socket| &socket.address))
            .finish()
    }
}
