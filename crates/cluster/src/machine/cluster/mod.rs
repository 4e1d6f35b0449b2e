//! [`Cluster`]: its state, and its side of the loop that a driver runs.

mod connecting;
mod coordinators;
mod metadata;
mod requests;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use super::link::{Link, Outbox, RawReply};
use super::search::BrokerSearch;
use super::{Action, ConnectionId, Event, Input, LinkBoard, Peer};
use crate::config::ClientConfig;
use crate::state::{Coordinators, Metadata, Refresh};
use crate::types::{Error, ErrorKind, Time};

/// What to do with a request's reply. It runs exactly once, within [`Cluster::next_event`].
type OnReply<T> = Box<dyn FnOnce(&mut Cluster<T>, RawReply, Time) + Send>;

/// Keeps connections, metadata and coordinators for one client, which makes a `T` of each reply.
///
/// A client's core gives it inputs with [`Cluster::handle`]. In each run the core then calls
/// [`Cluster::run_timers`], takes the events, sends what it can, and ends with
/// [`Cluster::request_metadata`].
pub struct Cluster<T> {
    config: Arc<ClientConfig>,
    random: fastrand::Rng,
    links: BTreeMap<Peer, Link<OnReply<T>>>,
    outbox: Outbox<OnReply<T>>,
    events: VecDeque<Event<T>>,
    /// Events about failed connections. They follow the replies that those connections lost, so
    /// that they also reach a request that is queued again on such a reply.
    failure_events: VecDeque<Event<T>>,
    metadata: Metadata,
    refresh: Refresh,
    coordinators: Coordinators,
    search: BrokerSearch,
    connections_made: u64,
    /// Whether any broker has been reached at its advertised address.
    settings_proved: bool,
}

impl<T: 'static> Cluster<T> {
    /// Starts with the bootstrap list and nothing else. It connects only when it is asked to.
    pub fn new(config: Arc<ClientConfig>, board: LinkBoard, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            config,
            search: BrokerSearch::new(random.u16(..).into()),
            random,
            links: BTreeMap::new(),
            outbox: Outbox {
                actions: VecDeque::new(),
                replies: VecDeque::new(),
                board,
            },
            events: VecDeque::new(),
            failure_events: VecDeque::new(),
            metadata: Metadata::default(),
            refresh: Refresh::default(),
            coordinators: Coordinators::default(),
            connections_made: 0,
            settings_proved: false,
        }
    }

    /// The settings in force.
    pub fn config(&self) -> &ClientConfig {
        &self.config
    }

    /// Takes what happened on a socket.
    pub fn handle(&mut self, id: ConnectionId, input: Input, now: Time) {
        if id.peer != Peer::AnyBroker && matches!(input, Input::Connected(_)) {
            self.settings_proved = true;
        }
        if let Some(link) = self.links.get_mut(&id.peer)
            && link.select(id)
            && let Err(error) = link.handle(input, now, &mut self.outbox)
        {
            self.fail(id.peer, error, now);
        }
    }

    /// Ends requests and connections whose time is up.
    pub fn run_timers(&mut self, now: Time) {
        let mut timed_out = Vec::new();
        self.links.retain(|&peer, link| {
            if let Err(error) = link.run_timers(&self.config, now, &mut self.outbox) {
                timed_out.push((peer, error));
            }
            let broker = peer.broker();
            let has_left_cluster = broker.is_some_and(|id| self.metadata.broker(id).is_none());
            let is_forgotten = has_left_cluster && link.is_down();
            if is_forgotten {
                self.outbox.board.remove(peer);
            }
            !is_forgotten
        });
        for (peer, error) in timed_out {
            self.fail(peer, error, now);
        }
    }

    /// When to run again if no input comes first.
    pub fn deadline(&self, now: Time) -> Time {
        let has_events = !self.events.is_empty() || !self.failure_events.is_empty();
        if has_events || !self.outbox.replies.is_empty() {
            return now;
        }
        let mut deadline = self.coordinators.deadline(now);
        // A refresh that is overdue waits for a connection, which has timers of its own.
        if self.refresh.due() > now {
            deadline = deadline.min(self.refresh.due());
        }
        let links = self.links.values().map(|link| link.deadline(&self.config));
        links.fold(deadline, Time::min)
    }

    /// The next thing for the sockets to do.
    pub fn next_action(&mut self) -> Option<Action> {
        self.outbox.actions.pop_front()
    }

    /// The next thing for the client to act on.
    pub fn next_event(&mut self, now: Time) -> Option<Event<T>> {
        while self.events.is_empty() {
            let Some((on_reply, reply)) = self.outbox.replies.pop_front() else {
                return self.failure_events.pop_front();
            };
            on_reply(self, reply, now);
        }
        self.events.pop_front()
    }

    /// Ends every connection.
    pub fn close_all(&mut self, now: Time) {
        let reason = Error::new(ErrorKind::Closed, "the client closed the connection");
        for link in self.links.values_mut() {
            link.close(&reason, now, &mut self.outbox);
        }
    }
}

impl<T> fmt::Debug for Cluster<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("peers", &self.links.keys())
            .field("metadata", &self.metadata)
            .finish_non_exhaustive()
    }
}
