//! One peer's connection through its life: down, connecting, up, and down again.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use kurier_protocol::ApiVersions;
use kurier_protocol::frame::{self, Frame, RequestHeader};

use super::{Action, ConnectionId, Input, LinkBoard, LinkStats, NoAnswer, Peer};
use crate::config::ClientConfig;
use crate::types::{Address, Error, ErrorKind, Stage, Time};

/// A broker that asks for a longer pause is not believed, since the pause also holds off timeouts.
const MAX_THROTTLE: Duration = Duration::from_secs(300);
/// A broker refuses a second re-authentication within a second.
const SHORTEST_RENEWAL_GAP: Duration = Duration::from_millis(1100);
/// However short a broker's sessions, requests get this long between logins.
const SHORTEST_LOGIN: Duration = Duration::from_millis(100);

/// How a request ended: with a response frame, with none because it expects none, or lost.
pub(super) type RawReply = Result<Option<Bytes>, NoAnswer>;

/// What links have to say, in order. `C` is what the cluster keeps with each request.
pub(super) struct Outbox<C> {
    pub(super) actions: VecDeque<Action>,
    pub(super) replies: VecDeque<(C, RawReply)>,
    pub(super) board: LinkBoard,
}

/// How long a request may wait for its answer.
#[derive(Clone, Copy, Debug)]
pub(super) enum Timeout {
    /// The time follows from `request.timeout.ms`.
    Configured(Duration),
    /// The time is shorter than that, because another broker can be asked.
    Short(Duration),
}

/// A request that is about to be sent.
pub(super) struct Request<C> {
    pub(super) context: C,
    pub(super) api: &'static str,
    pub(super) expects_response: bool,
    pub(super) timeout: Timeout,
    /// How many records a Produce request carries.
    pub(super) records: u64,
}

struct InFlight<C> {
    request: Request<C>,
    correlation_id: i32,
    sent_at: Time,
}

/// A connection that is being opened, or is logging in again.
struct Attempt {
    id: ConnectionId,
    address: Address,
}

enum Phase {
    Down {
        retry_at: Time,
    },
    Connecting {
        /// Only [`Peer::AnyBroker`] has more than one. The first that succeeds ends the others.
        attempts: Vec<Attempt>,
        /// When one more attempt may start beside these.
        next_attempt_at: Time,
    },
    Up {
        versions: ApiVersions,
        since: Time,
    },
}

pub(super) struct Link<C> {
    /// The open connection, or else the attempt that was last started or heard from.
    id: ConnectionId,
    /// Where `id` leads.
    pub(super) address: Address,
    phase: Phase,
    in_flight: VecDeque<InFlight<C>>,
    /// How many of `in_flight`, from the front, have wholly left.
    written: usize,
    /// See [`Input::Holding`].
    holding: bool,
    next_correlation_id: i32,
    /// When a request last ended, or the connection opened.
    progress_at: Time,
    throttled_until: Time,
    /// From this time, nothing is sent until the login has been renewed.
    renew_at: Time,
    /// Whether a sender was turned away, and will ask again once a backoff or a throttle is over.
    is_awaited: bool,
    /// Connections that have failed since a request was last answered.
    pub(super) failures: u32,
    /// Connections that have ever failed.
    pub(super) total_failures: usize,
    pub(super) last_error: Option<Error>,
}

impl<C> Link<C> {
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
            is_awaited: false,
            failures: 0,
            total_failures: 0,
            last_error: None,
        }
    }

    /// Makes `id` the connection that the link speaks of. Returns false if `id` has ended.
    pub(super) fn select(&mut self, id: ConnectionId) -> bool {
        match &self.phase {
            Phase::Down { .. } => false,
            Phase::Up { .. } => self.id == id,
            Phase::Connecting { attempts, .. } => {
                let Some(attempt) = attempts.iter().find(|attempt| attempt.id == id) else {
                    return false;
                };
                self.id = id;
                self.address = attempt.address.clone();
                true
            }
        }
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(self.phase, Phase::Down { .. })
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.phase, Phase::Up { .. })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn is_connecting_to(&self, address: &Address) -> bool {
        let Phase::Connecting { attempts, .. } = &self.phase else {
            return false;
        };
        attempts.iter().any(|attempt| attempt.address == *address)
    }

    /// For how long the link has been free to reconnect, and has not been asked to.
    pub(super) fn unwanted_for(&self, now: Time) -> Duration {
        match self.phase {
            Phase::Down { retry_at } => now - retry_at,
            _ => Duration::ZERO,
        }
    }

    pub(super) fn unwritten_records(&self) -> u64 {
        let unwritten = self.in_flight.iter().skip(self.written);
        unwritten.map(|sent| sent.request.records).sum()
    }

    pub(super) fn versions(&self) -> Option<&ApiVersions> {
        match &self.phase {
            Phase::Up { versions, .. } => Some(versions),
            _ => None,
        }
    }

    pub(super) fn is_throttled(&self, now: Time) -> bool {
        now < self.throttled_until
    }

    /// Whether it is time to start an attempt. If not yet, [`Link::deadline`] says when.
    pub(super) fn should_connect(&mut self, now: Time) -> bool {
        if self.is_up() {
            return false;
        }
        self.is_awaited = now < self.available_at();
        !self.is_awaited
    }

    /// Records an attempt, whose [`Action::Connect`] the cluster gives.
    pub(super) fn add_attempt(
        &mut self,
        id: ConnectionId,
        address: Address,
        next_attempt_at: Time,
        out: &Outbox<C>,
    ) {
        self.id = id;
        self.address = address.clone();
        self.holding = false;
        self.is_awaited = true;
        let mut attempts = self.take_attempts();
        attempts.push(Attempt { id, address });
        self.phase = Phase::Connecting {
            attempts,
            next_attempt_at,
        };
        self.publish(out, |stats| {
            stats.address = self.address.host_and_port();
            stats.connects += 1;
        });
    }

    /// Starts no more attempts beside those under way, until one of them fails.
    pub(super) fn stop_adding_attempts(&mut self) {
        if let Phase::Connecting {
            next_attempt_at, ..
        } = &mut self.phase
        {
            *next_attempt_at = Time::NEVER;
        }
    }

    fn take_attempts(&mut self) -> Vec<Attempt> {
        match &mut self.phase {
            Phase::Connecting { attempts, .. } => std::mem::take(attempts),
            _ => Vec::new(),
        }
    }

    /// Closes every attempt but the selected one.
    fn close_other_attempts(&mut self, out: &mut Outbox<C>) {
        for Attempt { id, .. } in self.take_attempts() {
            if id != self.id {
                out.actions.push_back(Action::Close { id });
            }
        }
    }

    /// Publishes a change in the link's counts, and its state as it is now.
    pub(super) fn publish(&self, out: &Outbox<C>, change: impl FnOnce(&mut LinkStats)) {
        out.board.update(self.id.peer, |stats| {
            let state_before = (stats.connected, stats.connecting);
            stats.disconnects += u64::from(stats.connected && self.is_down());
            // A connection that is renewing its login still counts as connected.
            stats.connected = self.is_up() || stats.connected && !self.is_down();
            stats.connecting = !stats.connected && !self.is_down();
            if state_before != (stats.connected, stats.connecting) {
                stats.state_changed_at = Some(std::time::Instant::now());
            }
            stats.in_flight = self.in_flight.len() as u64;
            stats.unwritten = self.in_flight.len().saturating_sub(self.written) as u64;
            change(stats);
        });
    }

    /// KIP-368. The renewal waits for the requests in flight, so that no answer crosses the login.
    pub(super) fn renew_if_due(&mut self, timeout: Duration, now: Time, out: &mut Outbox<C>) {
        if now < self.renew_at || !self.is_up() || !self.is_idle() || self.is_throttled(now) {
            return;
        }
        let id = self.id;
        if self.age(now) < SHORTEST_RENEWAL_GAP {
            self.close_quietly(now, out);
            return;
        }
        out.actions.push_back(Action::LogInAgain { id, timeout });
        let address = self.address.clone();
        self.phase = Phase::Connecting {
            attempts: vec![Attempt { id, address }],
            next_attempt_at: Time::NEVER,
        };
        self.publish(out, |stats| stats.renewals += 1);
    }

    pub(super) fn has_room(&mut self, max_in_flight: usize, now: Time) -> bool {
        if !self.is_up() {
            return false;
        }
        self.is_awaited = self.is_throttled(now);
        !self.is_awaited && now < self.renew_at && self.in_flight.len() < max_in_flight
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
        request: Request<C>,
        frame: Frame,
        now: Time,
        out: &mut Outbox<C>,
    ) {
        let kind = request.api;
        let correlation_id = self.next_correlation_id;
        self.next_correlation_id = correlation_id.wrapping_add(1) & i32::MAX;
        self.in_flight.push_back(InFlight {
            request,
            correlation_id,
            sent_at: now,
        });
        let bytes: usize = frame.pieces.iter().map(Bytes::len).sum();
        self.publish(out, |stats| {
            stats.requests += 1;
            *stats.requests_by_kind.entry(kind).or_default() += 1;
            stats.bytes_sent += bytes as u64;
        });
        out.actions.push_back(Action::Write { id: self.id, frame });
    }

    /// KIP-219: the broker has stopped reading this connection for that long.
    pub(super) fn throttle(&mut self, millis: i32, now: Time, out: &Outbox<C>) {
        let pause = Duration::from_millis(millis.max(0) as u64).min(MAX_THROTTLE);
        self.throttled_until = self.throttled_until.max(now + pause);
        self.publish(out, |stats| {
            stats.throttle_millis.add(pause.as_millis() as u64)
        });
    }

    /// Takes an input of the selected connection. An error means that it has to be closed.
    pub(super) fn handle(
        &mut self,
        input: Input,
        now: Time,
        out: &mut Outbox<C>,
    ) -> Result<(), Error> {
        match input {
            Input::Connected(versions) => {
                self.close_other_attempts(out);
                self.phase = Phase::Up {
                    versions,
                    since: now,
                };
                self.progress_at = now;
                self.renew_at = Time::NEVER;
                self.publish(out, |stats| stats.address = self.address.host_and_port());
            }
            Input::LoginLasts(usable) => self.renew_at = now + usable.max(SHORTEST_LOGIN),
            Input::Written(frames) => {
                let first = self.written;
                self.written += frames;
                self.publish(out, |stats| {
                    for sent in self.in_flight.iter().skip(first).take(frames) {
                        stats
                            .write_micros
                            .add((now - sent.sent_at).as_micros() as u64);
                    }
                });
            }
            Input::Holding(holding) => self.holding = holding,
            Input::Received(frame) => self.receive(frame, now, out)?,
            Input::Failed(error) => return Err(error),
        }
        // A request that expects no response ends when it has left.
        while self.written > 0
            && !self.holding
            && let Some(oldest) = self.in_flight.front()
            && !oldest.request.expects_response
        {
            self.finish_oldest(None, now, out);
            self.publish(out, |_| {});
        }
        Ok(())
    }

    fn receive(&mut self, frame: Bytes, now: Time, out: &mut Outbox<C>) -> Result<(), Error> {
        let sent_at = match self.in_flight.front() {
            Some(oldest)
                if self.written > 0
                    && frame::correlation_id(&frame).ok() == Some(oldest.correlation_id) =>
            {
                oldest.sent_at
            }
            _ => {
                let error = Error::new(ErrorKind::Protocol, "a response matches no request");
                return Err(self.address.blame(error));
            }
        };
        let bytes_with_length = frame.len() + 4;
        self.finish_oldest(Some(frame), now, out);
        self.publish(out, |stats| {
            stats.bytes_received += bytes_with_length as u64;
            stats
                .round_trip_micros
                .add((now - sent_at).as_micros() as u64);
        });
        Ok(())
    }

    fn finish_oldest(&mut self, response: Option<Bytes>, now: Time, out: &mut Outbox<C>) {
        if let Some(InFlight { request, .. }) = self.in_flight.pop_front() {
            self.written -= 1;
            self.progress_at = now;
            out.replies.push_back((request.context, Ok(response)));
        }
    }

    /// The peer gave an answer that made sense.
    pub(super) fn mark_healthy(&mut self) {
        self.failures = 0;
        self.last_error = None;
    }

    /// How long the connection has been up.
    pub(super) fn age(&self, now: Time) -> Duration {
        match self.phase {
            Phase::Up { since, .. } => now - since,
            _ => Duration::ZERO,
        }
    }

    /// Ends the selected connection and its requests. Other attempts go on.
    pub(super) fn close_selected(&mut self, error: &Error, retry_at: Time, out: &mut Outbox<C>) {
        if let Phase::Connecting {
            attempts,
            next_attempt_at,
        } = &mut self.phase
            && attempts.len() > 1
        {
            attempts.retain(|attempt| attempt.id != self.id);
            *next_attempt_at = retry_at;
            out.actions.push_back(Action::Close { id: self.id });
            self.id = attempts[0].id;
            self.address = attempts[0].address.clone();
        } else {
            self.close(error, retry_at, out);
        }
    }

    /// Ends the connection, its requests and every attempt.
    pub(super) fn close(&mut self, error: &Error, retry_at: Time, out: &mut Outbox<C>) {
        if !self.is_down() {
            self.close_other_attempts(out);
            out.actions.push_back(Action::Close { id: self.id });
        }
        let written = std::mem::take(&mut self.written);
        let unanswered = self.in_flight.len();
        for (index, lost) in self.in_flight.drain(..).enumerate() {
            let reply = NoAnswer {
                error: error.clone(),
                was_sent: index < written,
            };
            out.replies.push_back((lost.request.context, Err(reply)));
        }
        self.phase = Phase::Down { retry_at };
        self.publish(out, |stats| stats.lost += unanswered as u64);
    }

    /// Ends an open connection that has nothing in flight.
    fn close_quietly(&mut self, now: Time, out: &mut Outbox<C>) {
        out.actions.push_back(Action::Close { id: self.id });
        self.phase = Phase::Down { retry_at: now };
        self.publish(out, |_| {});
    }

    /// A broker works through a connection's requests in order, so each is timed from when its
    /// turn came.
    fn timeout_at(&self) -> Option<Time> {
        let oldest = self.in_flight.front()?;
        let turn_came_at = oldest
            .sent_at
            .max(self.progress_at)
            .max(self.throttled_until);
        let (Timeout::Configured(limit) | Timeout::Short(limit)) = oldest.request.timeout;
        Some(turn_came_at + limit)
    }

    fn idle_at(&self, config: &ClientConfig) -> Option<Time> {
        let is_idle = self.is_up() && self.is_idle();
        is_idle.then(|| self.progress_at.max(self.throttled_until) + config.max_idle)
    }

    /// Runs the timers. An error means that the connection has to be closed.
    pub(super) fn run_timers(
        &mut self,
        config: &ClientConfig,
        now: Time,
        out: &mut Outbox<C>,
    ) -> Result<(), Error> {
        self.is_awaited &= now < self.available_at();
        if self.idle_at(config).is_some_and(|at| at <= now) {
            self.close_quietly(now, out);
        }
        if let Some(oldest) = self.in_flight.front()
            && self.timeout_at().is_some_and(|at| at <= now)
        {
            self.publish(out, |stats| stats.timeouts += 1);
            let api = oldest.request.api;
            let message = match oldest.request.timeout {
                Timeout::Configured(limit) => {
                    format!("no answer to {api} in {limit:.1?} (request.timeout.ms)")
                }
                Timeout::Short(limit) => {
                    format!(
                        "no answer to {api} in {limit:.1?}, which any broker should give at once"
                    )
                }
            };
            let error = Error::new(ErrorKind::TimedOut, message);
            return Err(self.address.blame(error).at(Stage::Tcp));
        }
        Ok(())
    }

    /// When a sender who was turned away should ask again.
    fn available_at(&self) -> Time {
        match self.phase {
            Phase::Down { retry_at } => retry_at,
            Phase::Connecting {
                next_attempt_at, ..
            } => next_attempt_at,
            Phase::Up { .. } => self.throttled_until,
        }
    }

    pub(super) fn deadline(&self, config: &ClientConfig) -> Time {
        let timers = [
            self.timeout_at(),
            self.idle_at(config),
            self.is_awaited.then(|| self.available_at()),
        ];
        timers.into_iter().flatten().min().unwrap_or(Time::NEVER)
    }
}
