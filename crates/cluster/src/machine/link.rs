//! One peer's connection through its life: down, connecting, up, and down again.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use kurier_protocol::ApiVersions;
use kurier_protocol::frame::{self, Frame, RequestHeader};

use super::{Action, ConnectionId, Input, LinkBoard, LinkStats, Peer, Reply};
use crate::config::ClientConfig;
use crate::types::{Address, Error, ErrorKind, Stage, Time};

/// A broker that asks for a longer pause is not believed: the pause also holds off timeouts.
const MAX_THROTTLE: Duration = Duration::from_secs(300);

/// A broker refuses a second re-authentication within a second.
pub(crate) const SHORTEST_RENEWAL_GAP: Duration = Duration::from_millis(1100);
/// However short a broker's sessions, requests get this long between logins.
const SHORTEST_LOGIN: Duration = Duration::from_millis(100);

/// What links have to say, in order.
#[derive(Debug)]
pub(super) struct Outbox<T> {
    pub(super) actions: VecDeque<Action>,
    pub(super) replies: VecDeque<(Peer, T, Reply)>,
    pub(super) board: LinkBoard,
}

/// A request that is about to be sent.
#[derive(Debug)]
pub(super) struct Request<T> {
    pub(super) context: T,
    pub(super) version: i16,
    /// Whether it expects a response.
    pub(super) answered: bool,
    pub(super) timeout: Duration,
}

#[derive(Debug)]
struct InFlight<T> {
    request: Request<T>,
    correlation_id: i32,
    sent_at: Time,
}

#[derive(Debug)]
enum Phase {
    Down { retry_at: Time },
    Connecting,
    Up { versions: ApiVersions, since: Time },
}

#[derive(Debug)]
pub(super) struct Link<T> {
    id: ConnectionId,
    pub(super) address: Address,
    phase: Phase,
    in_flight: VecDeque<InFlight<T>>,
    /// How many of `in_flight`, from the front, have wholly left.
    written: usize,
    /// See [`Input::Holding`].
    holding: bool,
    next_correlation_id: i32,
    /// When a request last ended, or the connection opened.
    progress_at: Time,
    throttled_until: Time,
    /// From then on, nothing is sent until the login has been renewed.
    renew_at: Time,
    /// Someone was refused and will ask again once a backoff or a throttle has passed.
    awaited: bool,
    /// Connections that have failed since a request was last answered.
    pub(super) failures: u32,
    pub(super) last_error: Option<Error>,
}

impl<T> Link<T> {
    pub(super) fn new(peer: Peer, address: Address) -> Self {
        Self {
            id: ConnectionId { peer, serial: 0 },
            address,
            phase: Phase::Down {
                retry_at: Time::ZERO,
            },
            in_flight: VecDeque::new(),
            written: 0,
            holding: false,
            next_correlation_id: 0,
            progress_at: Time::ZERO,
            throttled_until: Time::ZERO,
            renew_at: Time::NEVER,
            awaited: false,
            failures: 0,
            last_error: None,
        }
    }

    pub(super) fn is(&self, id: ConnectionId) -> bool {
        self.id == id && !self.is_down()
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(self.phase, Phase::Down { .. })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn unwritten(&self) -> impl Iterator<Item = &T> {
        self.in_flight
            .iter()
            .skip(self.written)
            .map(|flying| &flying.request.context)
    }

    pub(super) fn versions(&self) -> Option<&ApiVersions> {
        if let Phase::Up { versions, .. } = &self.phase {
            Some(versions)
        } else {
            None
        }
    }

    pub(super) fn is_throttled(&self, now: Time) -> bool {
        now < self.throttled_until
    }

    /// Whether it is time to connect. If not yet, [`Link::deadline`] says when.
    pub(super) fn should_connect(&mut self, now: Time) -> bool {
        let Phase::Down { retry_at } = self.phase else {
            return false;
        };
        self.awaited = now < retry_at;
        !self.awaited
    }

    pub(super) fn connect(&mut self, serial: u64, patience: Duration, out: &mut Outbox<T>) {
        (self.id.serial, self.holding) = (serial, false);
        self.phase = Phase::Connecting;
        let (id, address) = (self.id, self.address.clone());
        self.count(out, |stats| {
            (stats.address, stats.connects) = (address.host_and_port(), stats.connects + 1)
        });
        out.actions.push_back(Action::Connect {
            id,
            address,
            patience,
        });
    }

    /// Publishes a change in its counts, and its state as it is now.
    pub(super) fn count(&self, out: &Outbox<T>, change: impl FnOnce(&mut LinkStats)) {
        out.board.update(self.id.peer, |stats| {
            stats.disconnects += u64::from(stats.connected && self.is_down());
            stats.connected = self.versions().is_some() || stats.connected && !self.is_down();
            stats.connecting = !stats.connected && !self.is_down();
            stats.in_flight = self.in_flight.len() as u64;
            stats.unwritten = self.in_flight.len().saturating_sub(self.written) as u64;
            change(stats);
        });
    }

    /// KIP-368. It waits for the requests in flight, so that no answer crosses the login.
    pub(super) fn renew_if_due(&mut self, patience: Duration, now: Time, out: &mut Outbox<T>) {
        if now < self.renew_at
            || self.versions().is_none()
            || !self.is_idle()
            || self.is_throttled(now)
        {
            return;
        }
        let (action, phase) = match self.age(now) < SHORTEST_RENEWAL_GAP {
            true => (Action::Close { id: self.id }, Phase::Down { retry_at: now }),
            false => (
                Action::LogInAgain {
                    id: self.id,
                    patience,
                },
                Phase::Connecting,
            ),
        };
        out.actions.push_back(action);
        self.phase = phase;
        self.count(out, |stats| stats.renewals += u64::from(!self.is_down()));
    }

    pub(super) fn has_room(&mut self, max_in_flight: usize, now: Time) -> bool {
        if self.versions().is_none() {
            return false;
        }
        self.awaited = self.is_throttled(now);
        !self.awaited && now < self.renew_at && self.in_flight.len() < max_in_flight
    }

    pub(super) fn next_header<'a>(&self, version: i16, client_id: &'a str) -> RequestHeader<'a> {
        RequestHeader {
            version,
            correlation_id: self.next_correlation_id,
            client_id,
        }
    }

    /// `frame` must have been made with [`Link::next_header`].
    pub(super) fn send(
        &mut self,
        request: Request<T>,
        frame: Frame,
        now: Time,
        out: &mut Outbox<T>,
    ) {
        let correlation_id = self.next_correlation_id;
        self.next_correlation_id = correlation_id.wrapping_add(1) & i32::MAX;
        self.in_flight.push_back(InFlight {
            request,
            correlation_id,
            sent_at: now,
        });
        self.count(out, |stats| {
            stats.requests += 1;
            stats.bytes_sent += frame
                .pieces
                .iter()
                .map(|piece| piece.len() as u64)
                .sum::<u64>();
        });
        out.actions.push_back(Action::Write { id: self.id, frame });
    }

    /// KIP-219: the broker has stopped reading this connection for that long.
    pub(super) fn throttle(&mut self, millis: i32, now: Time, out: &Outbox<T>) {
        let pause = Duration::from_millis(millis.max(0) as u64).min(MAX_THROTTLE);
        self.throttled_until = self.throttled_until.max(now + pause);
        self.count(out, |stats| {
            stats.throttle_millis.add(pause.as_millis() as u64)
        });
    }

    /// An error means that the connection has to be closed.
    pub(super) fn handle(
        &mut self,
        input: Input,
        now: Time,
        out: &mut Outbox<T>,
    ) -> Result<(), Error> {
        match input {
            Input::Connected(versions) => {
                self.phase = Phase::Up {
                    versions,
                    since: now,
                };
                (self.progress_at, self.renew_at) = (now, Time::NEVER);
                self.count(out, |_| {});
            }
            Input::LoginLasts(usable) => self.renew_at = now + usable.max(SHORTEST_LOGIN),
            Input::Written(frames) => {
                self.written += frames;
                let left = self
                    .in_flight
                    .iter()
                    .skip(self.written - frames)
                    .take(frames);
                self.count(out, |stats| {
                    left.for_each(|f| stats.write_micros.add((now - f.sent_at).as_micros() as u64))
                });
            }
            Input::Holding(holding) => self.holding = holding,
            Input::Received(frame) => self.receive(frame, now, out)?,
            Input::Failed(error) => return Err(error),
        }
        let is_unanswered = |oldest: &InFlight<T>| !oldest.request.answered;
        while self.written > 0 && !self.holding && self.in_flight.front().is_some_and(is_unanswered)
        {
            self.finish_oldest(now, out, |_| Reply::Written);
            self.count(out, |_| {});
        }
        Ok(())
    }

    fn receive(&mut self, frame: Bytes, now: Time, out: &mut Outbox<T>) -> Result<(), Error> {
        let expected = self.in_flight.front().map(|oldest| oldest.correlation_id);
        if self.written == 0 || frame::correlation_id(&frame).ok() != expected {
            let error = Error::new(ErrorKind::Protocol, "a response matches no request");
            return Err(self.address.blame(error));
        }
        let (bytes, sent_at) = (
            frame.len() + 4,
            self.in_flight.front().map_or(now, |f| f.sent_at),
        );
        self.finish_oldest(now, out, |version| Reply::Answer { frame, version });
        self.count(out, |stats| {
            stats.bytes_received += bytes as u64;
            stats
                .round_trip_micros
                .add((now - sent_at).as_micros() as u64);
        });
        Ok(())
    }

    fn finish_oldest(&mut self, now: Time, out: &mut Outbox<T>, reply: impl FnOnce(i16) -> Reply) {
        if let Some(InFlight { request, .. }) = self.in_flight.pop_front() {
            self.written -= 1;
            self.progress_at = now;
            out.replies
                .push_back((self.id.peer, request.context, reply(request.version)));
        }
    }

    /// The peer gave an answer that made sense.
    pub(super) fn mark_healthy(&mut self) {
        self.failures = 0;
        self.last_error = None;
    }

    /// How long the connection has been up.
    pub(super) fn age(&self, now: Time) -> Duration {
        if let Phase::Up { since, .. } = self.phase {
            now - since
        } else {
            Duration::ZERO
        }
    }

    /// Ends the connection and its requests.
    pub(super) fn close(&mut self, error: &Error, retry_at: Time, out: &mut Outbox<T>) {
        if !self.is_down() {
            out.actions.push_back(Action::Close { id: self.id });
        }
        let (written, unanswered) = (std::mem::take(&mut self.written), self.in_flight.len());
        for (index, lost) in self.in_flight.drain(..).enumerate() {
            let reply = Reply::Lost {
                error: error.clone(),
                sent: index < written,
            };
            out.replies
                .push_back((self.id.peer, lost.request.context, reply));
        }
        self.phase = Phase::Down { retry_at };
        self.count(out, |stats| stats.lost += unanswered as u64);
    }

    /// A broker works through a connection's requests in order, so each is timed from when its
    /// turn came.
    fn timeout_at(&self) -> Option<Time> {
        let oldest = self.in_flight.front()?;
        Some(
            oldest
                .sent_at
                .max(self.progress_at)
                .max(self.throttled_until)
                + oldest.request.timeout,
        )
    }

    fn idle_at(&self, config: &ClientConfig) -> Option<Time> {
        let idle = self.versions().is_some() && self.is_idle();
        idle.then(|| self.progress_at.max(self.throttled_until) + config.max_idle)
    }

    /// Runs the timers. An error means that the connection has to be closed.
    pub(super) fn tick(
        &mut self,
        config: &ClientConfig,
        now: Time,
        out: &mut Outbox<T>,
    ) -> Result<(), Error> {
        self.awaited &= now < self.awaited_at();
        if self.idle_at(config).is_some_and(|at| at <= now) {
            out.actions.push_back(Action::Close { id: self.id });
            self.phase = Phase::Down { retry_at: now };
            self.count(out, |_| {});
        }
        match self
            .in_flight
            .front()
            .filter(|_| self.timeout_at() <= Some(now))
        {
            None => Ok(()),
            Some(oldest) => {
                self.count(out, |stats| stats.timeouts += 1);
                let waited = oldest.request.timeout;
                let message = format!("no answer in {waited:.1?} (request.timeout.ms)");
                Err(self
                    .address
                    .blame(Error::new(ErrorKind::TimedOut, message))
                    .at(Stage::Tcp))
            }
        }
    }

    fn awaited_at(&self) -> Time {
        if let Phase::Down { retry_at } = self.phase {
            retry_at
        } else {
            self.throttled_until
        }
    }

    pub(super) fn deadline(&self, config: &ClientConfig) -> Time {
        let timers = [
            self.timeout_at(),
            self.idle_at(config),
            self.awaited.then(|| self.awaited_at()),
        ];
        timers.into_iter().flatten().min().unwrap_or(Time::NEVER)
    }
}
