//! Opening connections when they are wanted, and backing off when they fail.

use std::time::Duration;

use kurier_protocol::ApiVersions;

use super::Cluster;
use crate::config::ConnectionFailure;
use crate::machine::link::Link;
use crate::machine::search::RoundState;
use crate::machine::{Action, ConnectionId, Event, Peer};
use crate::types::{Address, Error, ErrorKind, Time};

/// Metadata, and one request of the client's.
const ANY_BROKER_IN_FLIGHT: usize = 2;
/// What one candidate for [`Peer::AnyBroker`] gets before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);
/// After this long with nobody waiting, earlier failures say nothing about the next attempt.
const FAILURES_GO_STALE: Duration = Duration::from_secs(1);

impl<T: 'static> Cluster<T> {
    /// Whether `peer` can take a request now. If it cannot, a connection is on its way, and
    /// [`Cluster::deadline`] or an input marks the time to ask again. The exception is a broker
    /// that metadata does not list, for which metadata is refreshed.
    pub fn reach(&mut self, peer: Peer, max_in_flight: usize, now: Time) -> bool {
        let should_connect = self.links.get_mut(&peer).is_none_or(|link| {
            link.renew_if_due(self.config.setup_timeout.base, now, &mut self.outbox);
            link.should_connect(now)
        });
        if should_connect {
            self.connect(peer, now);
        }
        let link = self.links.get_mut(&peer);
        link.is_some_and(|link| link.has_room(max_in_flight, now))
    }

    /// [`Cluster::reach`] for [`Peer::AnyBroker`].
    pub fn reach_any_broker(&mut self, now: Time) -> bool {
        self.reach(Peer::AnyBroker, ANY_BROKER_IN_FLIGHT, now)
    }

    /// What a connected peer speaks.
    pub fn versions(&self, peer: Peer) -> Option<&ApiVersions> {
        self.links.get(&peer)?.versions()
    }

    /// Why a peer's connection last failed, unless it has worked since.
    pub fn last_error(&self, peer: Peer) -> Option<&Error> {
        self.links.get(&peer)?.last_error.as_ref()
    }

    /// [`Cluster::last_error`] for any peer. [`Peer::AnyBroker`] comes last, as it says the least.
    pub fn any_error(&self) -> Option<&Error> {
        let mut links = self.links.values().rev();
        links.find_map(|link| link.last_error.as_ref())
    }

    /// Whether the peer has asked for a pause that has not ended.
    pub fn is_throttled(&self, peer: Peer, now: Time) -> bool {
        let link = self.links.get(&peer);
        link.is_some_and(|link| link.is_throttled(now))
    }

    /// Makes the next request for [`Peer::AnyBroker`] go to another broker, if there is one.
    pub fn try_another_broker(&mut self, now: Time) {
        if self.metadata.addresses().len() > 1
            && let Some(link) = self.links.get_mut(&Peer::AnyBroker)
            && link.is_idle()
        {
            let reason = Error::new(ErrorKind::Connection, "moving to another broker");
            link.close(&reason, now, &mut self.outbox);
        }
    }

    /// Ends a peer's connection and its requests. A request that the broker holds, such as
    /// JoinGroup, then no longer blocks the next.
    pub fn disconnect(&mut self, peer: Peer, now: Time) {
        if let Some(link) = self.links.get_mut(&peer) {
            let reason = Error::new(ErrorKind::Connection, "the client gave the request up");
            link.close(&reason, now, &mut self.outbox);
        }
    }

    /// The brokers and then the bootstrap list. Going round them is what re-bootstraps a client
    /// whose brokers have all moved.
    fn candidates(&self) -> Vec<Address> {
        let mut candidates: Vec<_> = self.metadata.addresses().cloned().collect();
        if self.config.rebootstrap || candidates.is_empty() {
            candidates.extend_from_slice(&self.config.bootstrap);
        }
        candidates
    }

    /// What backoffs and timeouts grow by. [`Peer::AnyBroker`] counts whole rounds of its
    /// candidates, so that one dead address costs little.
    pub(super) fn failures_in_a_row(&self, peer: Peer) -> u32 {
        match peer {
            Peer::AnyBroker => self.search.rounds_failed,
            _ => self.links.get(&peer).map_or(0, |link| link.failures),
        }
    }

    fn connect(&mut self, peer: Peer, now: Time) {
        let address = match peer.broker() {
            Some(id) => self
                .metadata
                .broker(id)
                .map(|broker| broker.address.clone()),
            None => self.next_candidate(now),
        };
        let Some(address) = address else {
            self.refresh.want_all();
            return;
        };
        let attempt = self.failures_in_a_row(peer).saturating_add(1);
        let timeout = self.config.setup_timeout.after(attempt, &mut self.random);
        self.connections_made += 1;
        let id = ConnectionId {
            peer,
            serial: self.connections_made,
        };
        let link = self.links.entry(peer);
        let link = link.or_insert_with(|| Link::new(peer, address.clone()));
        let (rotation, next_attempt_at) = match peer {
            Peer::AnyBroker => (self.search.rotation, now + HEAD_START),
            _ => (link.total_failures, Time::NEVER),
        };
        link.add_attempt(id, address.clone(), next_attempt_at, &self.outbox);
        self.outbox.actions.push_back(Action::Connect {
            id,
            address,
            rotation,
            timeout,
        });
    }

    /// The next address to try for [`Peer::AnyBroker`], unless all are being tried already.
    fn next_candidate(&mut self, now: Time) -> Option<Address> {
        let candidates = self.candidates();
        let Some(link) = self.links.get_mut(&Peer::AnyBroker) else {
            return self.search.next_address(&candidates, |_| true);
        };
        if link.unwanted_for(now) > FAILURES_GO_STALE {
            self.search.start_round();
        }
        let is_free = |address: &Address| !link.is_connecting_to(address);
        let address = self.search.next_address(&candidates, is_free);
        if address.is_none() {
            link.stop_adding_attempts();
        }
        address
    }

    /// Ends a connection over something that its peer said, and returns the error with the blame.
    pub(super) fn reject(&mut self, peer: Peer, error: Error, now: Time) -> Error {
        let Some(link) = self.links.get(&peer) else {
            return error;
        };
        let error = link.address.blame(error);
        if link.is_up() {
            self.fail(peer, error.clone(), now);
        }
        error
    }

    /// Ends the peer's selected connection, sets its backoff, and tells those who should know.
    pub(super) fn fail(&mut self, peer: Peer, mut error: Error, now: Time) {
        let Some(link) = self.links.get_mut(&peer) else {
            return;
        };
        let address = link.address.clone();
        let was_open = link.is_up();
        // Brokers close idle connections as a matter of routine.
        let is_routine = was_open && link.is_idle();
        let has_never_answered = peer == Peer::AnyBroker && !self.metadata.has_brokers();
        if has_never_answered && was_open {
            error = self.config.explain_closing(error);
        }
        // With acks=0 nothing is ever answered, so a long life is the only sign of health.
        let long_life = self
            .config
            .request_timeout
            .max(self.config.reconnect_backoff.max);
        if peer != Peer::AnyBroker && link.age(now) > long_life {
            link.mark_healthy();
        }
        // A client that has a failure hook reports failures itself.
        if link.failures == 0 && !is_routine && self.config.on_failure.is_none() {
            tracing::warn!(%error, "connection failed; retrying with backoff");
        }
        link.failures = link.failures.saturating_add(1);
        link.total_failures = link.total_failures.wrapping_add(1);
        link.last_error = Some(error.clone());

        let backoff_steps = if peer == Peer::AnyBroker {
            self.note_failed_candidate(&address, &error, was_open)
        } else {
            self.refresh.want_all();
            if !was_open {
                let error = error.clone();
                self.failure_events
                    .push_back(Event::Unreachable { peer, error });
            }
            self.failures_in_a_row(peer)
        };
        let retry_at = now
            + self
                .config
                .reconnect_backoff
                .after(backoff_steps, &mut self.random);
        if let Some(link) = self.links.get_mut(&peer) {
            link.close_selected(&error, retry_at, &mut self.outbox);
            link.publish(&self.outbox, |stats| {
                stats.failures += u64::from(!is_routine)
            });
        }

        // A silent candidate is given up long before `request.timeout.ms`, which is no failure yet.
        let was_given_up_early = peer == Peer::AnyBroker && error.kind() == ErrorKind::TimedOut;
        if !is_routine && !was_given_up_early {
            self.call_failure_hook(&address, &error, was_open);
        }
        // Once the settings have worked, a refusal is more likely a certificate or a password
        // that is being replaced.
        let has_never_worked = match peer {
            Peer::AnyBroker => has_never_answered && self.search.rounds_failed > 0,
            _ => !self.settings_proved && self.failures_in_a_row(peer) > 1,
        };
        if has_never_worked && error.is_security() {
            self.failure_events
                .push_back(Event::Refused { peer, error });
        }
    }

    /// Returns the number of failures that the backoff before the next attempt should go by.
    fn note_failed_candidate(&mut self, address: &Address, error: &Error, was_open: bool) -> u32 {
        let candidates = self.candidates();
        match self
            .search
            .note_failure(address, error, was_open, &candidates)
        {
            RoundState::Open => return 1,
            RoundState::Ended => {}
            RoundState::Hopeless(mut error) => {
                let count = candidates.len();
                if count > 1 && self.metadata.has_brokers() {
                    error = error.within("no broker or bootstrap server answers; one of them");
                } else if count > 1 {
                    error =
                        error.within(format!("all {count} bootstrap servers failed; one of them"));
                }
                let peer = Peer::AnyBroker;
                self.failure_events
                    .push_back(Event::Unreachable { peer, error });
            }
        }
        self.search.rounds_failed
    }

    fn call_failure_hook(&self, address: &Address, error: &Error, was_open: bool) {
        let Some(hook) = &self.config.on_failure else {
            return;
        };
        let none_is_up = !self.links.values().any(Link::is_up);
        hook(ConnectionFailure {
            address,
            error,
            was_open,
            all_down: self.search.rounds_failed > 0 && !was_open && none_is_up,
        });
    }
}
