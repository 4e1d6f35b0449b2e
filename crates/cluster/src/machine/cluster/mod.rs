mod learning;

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use kurier_protocol::frame::{self, Frame, RequestHeader};
use kurier_protocol::{Api, ApiVersions};

use super::link::{Link, Outbox, Request};
use super::{Action, ConnectionId, Event, Input, LinkBoard, Peer, Reply};
use crate::config::{ClientConfig, ConnectionFailure};
use crate::state::{Metadata, Question, Refresh};
use crate::types::{Address, Backoff, Error, ErrorKind, Time};

/// Any broker can answer a control request at once, so a silent one is soon given up for another.
const CONTROL_TIMEOUT: Backoff = Backoff::millis(3000, 60_000);
/// Metadata, and one request of the user's.
const CONTROL_IN_FLIGHT: usize = 2;

#[derive(Debug)]
enum Purpose<T> {
    Metadata(Question),
    User(T),
}

/// Keeps connections and metadata for a user whose requests each carry a context `T`.
#[derive(Debug)]
pub struct Cluster<T> {
    config: Arc<ClientConfig>,
    random: fastrand::Rng,
    links: BTreeMap<Peer, Link<Purpose<T>>>,
    outbox: Outbox<Purpose<T>>,
    events: VecDeque<Event<T>>,
    metadata: Metadata,
    refresh: Refresh,
    connections_made: u64,
    /// Counts through the brokers and then the bootstrap list, for the control connection.
    control_turn: usize,
    /// Whether any broker has been reached at its advertised address.
    settings_proved: bool,
}

impl<T> Cluster<T> {
    /// Starts with the bootstrap list and nothing else.
    pub fn new(config: Arc<ClientConfig>, board: LinkBoard, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            config,
            control_turn: random.u16(..).into(),
            random,
            links: BTreeMap::new(),
            outbox: Outbox {
                actions: VecDeque::new(),
                replies: VecDeque::new(),
                board,
            },
            events: VecDeque::new(),
            metadata: Metadata::default(),
            refresh: Refresh::default(),
            connections_made: 0,
            settings_proved: false,
        }
    }

    /// The cache.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Starts keeping a topic's metadata fresh.
    pub fn watch(&mut self, topic: &Arc<str>) {
        self.refresh.watch(topic);
    }

    /// Stops, and forgets the topic.
    pub fn unwatch(&mut self, topic: &str) {
        self.refresh.unwatch(topic);
        self.metadata.forget_topic(topic);
    }

    /// Asks about a watched topic as soon as the backoff allows. `create` lets the broker make it.
    pub fn refresh(&mut self, topic: &Arc<str>, create: bool) {
        self.refresh
            .want(topic, create && self.config.auto_create_topics);
    }

    /// Lets the next refresh skip its backoff.
    pub fn hurry_refresh(&mut self) {
        self.refresh.hurry();
    }

    /// Takes a broker's address from a Produce response.
    pub fn learn_broker(&mut self, address: Address) {
        self.metadata.add_broker(address);
    }

    /// Takes a leader from a Produce response. Returns whether it was news.
    pub fn learn_leader(&mut self, topic: &str, partition: u32, broker: i32, epoch: i32) -> bool {
        self.metadata.apply_hint(topic, partition, broker, epoch)
    }

    /// Whether `peer` can take a request now. If it cannot, a connection is on its way, and
    /// [`Cluster::deadline`] or an input marks the time to ask again.
    pub fn reach(&mut self, peer: Peer, max_in_flight: usize, now: Time) -> bool {
        if let Some(link) = self.links.get_mut(&peer) {
            link.renew_if_due(self.config.setup_timeout.base, now, &mut self.outbox);
        }
        if self
            .links
            .get_mut(&peer)
            .is_none_or(|link| link.should_connect(now))
        {
            self.connect(peer);
        }
        self.links
            .get_mut(&peer)
            .is_some_and(|link| link.has_room(max_in_flight, now))
    }

    /// [`Cluster::reach`] for [`Peer::Control`].
    pub fn reach_control(&mut self, now: Time) -> bool {
        self.reach(Peer::Control, CONTROL_IN_FLIGHT, now)
    }

    /// What a connected peer speaks.
    pub fn versions(&self, peer: Peer) -> Option<&ApiVersions> {
        self.links.get(&peer)?.versions()
    }

    /// Why a peer's connection last failed, unless it has worked since.
    pub fn last_error(&self, peer: Peer) -> Option<&Error> {
        self.links.get(&peer)?.last_error.as_ref()
    }

    /// [`Cluster::last_error`] for any peer, brokers first.
    pub fn any_error(&self) -> Option<&Error> {
        self.links
            .values()
            .rev()
            .find_map(|link| link.last_error.as_ref())
    }

    /// Whether the peer has asked for a pause that has not ended.
    pub fn is_throttled(&self, peer: Peer, now: Time) -> bool {
        self.links
            .get(&peer)
            .is_some_and(|link| link.is_throttled(now))
    }

    /// The contexts of the requests that have not wholly left, each with its broker.
    pub fn unwritten(&self) -> impl Iterator<Item = (i32, &T)> {
        let all = self
            .links
            .iter()
            .flat_map(|(peer, l)| l.unwritten().map(move |p| (peer, p)));
        all.filter_map(|request| match request {
            (&Peer::Broker(id), Purpose::User(context)) => Some((id, context)),
            _ => None,
        })
    }

    /// Ends every connection.
    pub fn close_all(&mut self, now: Time) {
        let reason = Error::new(ErrorKind::Closed, "the client closed the connection");
        self.links
            .values_mut()
            .for_each(|link| link.close(&reason, now, &mut self.outbox));
    }

    /// Sends a frame to a peer that [`Cluster::reach`] has just accepted. An [`Event::Reply`]
    /// follows, whatever happens.
    pub fn send_frame(
        &mut self,
        peer: Peer,
        context: T,
        (version, answered): (i16, bool),
        now: Time,
        encode: impl FnOnce(RequestHeader<'_>) -> Frame,
    ) {
        self.dispatch(
            peer,
            Purpose::User(context),
            (version, answered),
            now,
            |h| Ok(encode(h)),
        );
    }

    /// [`Cluster::send_frame`] for a message, at the highest shared version.
    pub fn send<A: Api>(&mut self, peer: Peer, context: T, request: &A, now: Time) {
        self.send_within(peer, context, request, A::VERSIONS, now);
    }

    /// [`Cluster::send`], at one of these versions.
    pub fn send_within<A: Api>(
        &mut self,
        peer: Peer,
        context: T,
        request: &A,
        versions: RangeInclusive<i16>,
        now: Time,
    ) {
        let none = ApiVersions::default();
        let version = self
            .versions(peer)
            .unwrap_or(&none)
            .highest_within::<A>(versions)
            .map_err(Error::from);
        let guess = *version.as_ref().unwrap_or(&0);
        self.dispatch(peer, Purpose::User(context), (guess, true), now, |header| {
            version.and_then(|_| Ok(frame::encode_request(header, request)?))
        });
    }

    /// Decodes an answer from `peer`. One that cannot be read ends the connection.
    pub fn decode<A: Api>(
        &mut self,
        peer: Peer,
        frame: &Bytes,
        version: i16,
        now: Time,
    ) -> Result<A::Response, Error> {
        let response = frame::decode_response::<A>(frame, version)
            .map_err(|error| self.reject(peer, Error::from(error).within(A::NAME), now))?;
        // A control answer can still be useless, so its reader vouches for it.
        if let Some(link) = self.links.get_mut(&peer).filter(|link| !link.is_down())
            && peer != Peer::Control
        {
            link.mark_healthy();
        }
        Ok(response)
    }

    /// Sends nothing to `peer` for the time that its response asked.
    pub fn throttle(&mut self, peer: Peer, millis: i32, now: Time) {
        if let Some(link) = self.links.get_mut(&peer).filter(|_| millis > 0) {
            tracing::debug!(to = %link.address, millis, "throttled");
            link.throttle(millis, now, &self.outbox);
        }
    }

    /// Makes the next control request go to another broker, if there is one.
    pub fn try_another_broker(&mut self, now: Time) {
        let several = self.metadata.brokers().len() > 1;
        if let Some(link) = self
            .links
            .get_mut(&Peer::Control)
            .filter(|l| several && l.is_idle())
        {
            let reason = Error::new(ErrorKind::Connection, "moving to another broker");
            link.close(&reason, now, &mut self.outbox);
        }
    }

    /// Takes what happened on a socket.
    pub fn handle(&mut self, id: ConnectionId, input: Input, now: Time) {
        self.settings_proved |= id.peer != Peer::Control && matches!(input, Input::Connected(_));
        if let Some(link) = self.links.get_mut(&id.peer).filter(|link| link.is(id))
            && let Err(error) = link.handle(input, now, &mut self.outbox)
        {
            self.fail(id.peer, error, now);
        }
    }

    /// Ends requests and connections whose time is up.
    pub fn run_timers(&mut self, now: Time) {
        let mut failed = Vec::new();
        self.links.retain(|&peer, link| {
            failed.extend(
                link.tick(&self.config, now, &mut self.outbox)
                    .err()
                    .map(|e| (peer, e)),
            );
            let gone = matches!(peer, Peer::Broker(id) if self.metadata.broker(id).is_none());
            let forgotten = gone && link.is_down();
            forgotten.then(|| self.outbox.board.remove(peer)).is_none()
        });
        failed
            .into_iter()
            .for_each(|(peer, error)| self.fail(peer, error, now));
    }

    /// When to run again if no input comes first.
    pub fn deadline(&self, now: Time) -> Time {
        if !self.outbox.replies.is_empty() || !self.events.is_empty() {
            return now;
        }
        // A refresh that is overdue waits for the control connection, which has its own timers.
        let refresh = Some(self.refresh.due())
            .filter(|&due| due > now)
            .unwrap_or(Time::NEVER);
        self.links
            .values()
            .map(|link| link.deadline(&self.config))
            .fold(refresh, Time::min)
    }

    /// The next thing for the sockets to do.
    pub fn next_action(&mut self) -> Option<Action> {
        self.outbox.actions.pop_front()
    }

    /// The next thing for the user to act on.
    pub fn next_event(&mut self, now: Time) -> Option<Event<T>> {
        while self.events.is_empty() {
            match self.outbox.replies.pop_front()? {
                (peer, Purpose::User(context), reply) => {
                    return Some(Event::Reply {
                        peer,
                        context,
                        reply,
                    });
                }
                (_, Purpose::Metadata(question), reply) => {
                    if self.take_metadata(&question, reply, now).is_none() {
                        self.refresh.ask_again(&question);
                    }
                }
            }
        }
        self.events.pop_front()
    }

    fn highest<A: Api>(&self, peer: Peer) -> Result<i16, Error> {
        Ok(self
            .versions(peer)
            .unwrap_or(&ApiVersions::default())
            .highest::<A>()?)
    }

    fn dispatch(
        &mut self,
        peer: Peer,
        context: Purpose<T>,
        (version, answered): (i16, bool),
        now: Time,
        encode: impl FnOnce(RequestHeader<'_>) -> Result<Frame, Error>,
    ) {
        let mut timeout = self.config.request_timeout;
        if peer == Peer::Control {
            timeout =
                timeout.min(CONTROL_TIMEOUT.after(self.rounds_failed(peer) + 1, &mut self.random));
        }
        let error = match self
            .links
            .get_mut(&peer)
            .filter(|link| link.versions().is_some())
        {
            None => Error::new(ErrorKind::Connection, "not connected"),
            Some(link) => match encode(link.next_header(version, &self.config.client_id)) {
                Ok(frame) => {
                    let request = Request {
                        context,
                        version,
                        answered,
                        timeout,
                    };
                    return link.send(request, frame, now, &mut self.outbox);
                }
                // Without metadata the control connection is of no use; others go on.
                Err(error) if matches!(context, Purpose::Metadata(_)) => {
                    self.reject(peer, error, now)
                }
                Err(error) => link.address.blame(error),
            },
        };
        self.outbox
            .replies
            .push_back((peer, context, Reply::Lost { error, sent: false }));
    }

    /// The brokers and then the bootstrap list: going round is what re-bootstraps a client whose
    /// brokers have all moved.
    fn control_candidates(&self) -> impl Iterator<Item = &Address> + Clone {
        let bootstrap = self.config.rebootstrap || self.metadata.brokers().len() == 0;
        self.metadata
            .brokers()
            .chain(self.config.bootstrap.iter().filter(move |_| bootstrap))
    }

    /// The control connection backs off by the round, so that one dead address costs little.
    fn rounds_failed(&self, peer: Peer) -> u32 {
        let failures = self.links.get(&peer).map_or(0, |link| link.failures);
        match peer {
            Peer::Control => failures / self.control_candidates().count().max(1) as u32,
            Peer::Broker(_) => failures,
        }
    }

    fn connect(&mut self, peer: Peer) {
        let address = match peer {
            Peer::Broker(id) => self.metadata.broker(id).cloned(),
            Peer::Control => {
                self.control_turn = self.control_turn.wrapping_add(1);
                let turn = self.control_turn % self.control_candidates().count().max(1);
                self.control_candidates().nth(turn).cloned()
            }
        };
        let Some(address) = address else {
            return self.refresh.want_all();
        };
        let patience = self
            .config
            .setup_timeout
            .after(self.rounds_failed(peer) + 1, &mut self.random);
        self.connections_made += 1;
        let link = self
            .links
            .entry(peer)
            .or_insert_with(|| Link::new(peer, address.clone()));
        link.address = address;
        link.connect(self.connections_made, patience, &mut self.outbox);
    }

    /// Ends a connection over something that its peer said, and returns the error with the blame.
    fn reject(&mut self, peer: Peer, error: Error, now: Time) -> Error {
        let Some(link) = self.links.get(&peer) else {
            return error;
        };
        let error = link.address.blame(error);
        if !link.is_down() {
            self.fail(peer, error.clone(), now);
        }
        error
    }

    fn fail(&mut self, peer: Peer, error: Error, now: Time) {
        let backoff = self.config.reconnect_backoff;
        let Some(link) = self.links.get_mut(&peer) else {
            return;
        };
        let never_answered = peer == Peer::Control && self.metadata.brokers().len() == 0;
        let error = match never_answered && link.versions().is_some() {
            true => self.config.explain_closing(error),
            false => error,
        };
        // With acks=0 nothing is ever answered, so a long life is the only sign of health.
        if peer != Peer::Control && link.age(now) > self.config.request_timeout.max(backoff.max) {
            link.mark_healthy();
        }
        // Brokers close idle connections as a matter of routine.
        let was_open = link.versions().is_some();
        let (routine, address) = (link.is_idle() && was_open, link.address.clone());
        // A client that has a failure hook reports failures itself.
        if link.failures == 0 && !routine && self.config.on_failure.is_none() {
            tracing::warn!(%error, "connection failed; retrying with backoff");
        }
        let rounds = self.rounds_failed(peer);
        let retry_at = now + backoff.after(rounds.saturating_add(1), &mut self.random);
        if let Some(link) = self.links.get_mut(&peer) {
            link.failures = link.failures.saturating_add(1).min(u32::MAX - 1);
            link.close(&error, retry_at, &mut self.outbox);
            link.last_error = Some(error.clone());
            if !routine {
                link.count(&self.outbox, |stats| stats.failures += 1);
            }
        }
        // The control connection is given up long before `request.timeout.ms`.
        let is_hasty = peer == Peer::Control && error.kind() == ErrorKind::TimedOut;
        if let Some(tell) = self
            .config
            .on_failure
            .as_ref()
            .filter(|_| !routine && !is_hasty)
        {
            let all_down = self.rounds_failed(Peer::Control) > 0
                && !was_open
                && self.links.values().all(|link| link.versions().is_none());
            tell(ConnectionFailure {
                address: &address,
                error: &error,
                was_open,
                all_down,
            });
        }
        // Later on, a refusal is more likely a certificate or a password that is being replaced.
        let hopeless = match peer {
            Peer::Control => never_answered && self.rounds_failed(peer) > 0,
            Peer::Broker(_) => !self.settings_proved && rounds > 0,
        };
        if hopeless && error.is_security() {
            self.events.push_back(Event::Refused { peer, error });
        }
        if peer != Peer::Control {
            self.refresh.want_all();
        }
    }
}
