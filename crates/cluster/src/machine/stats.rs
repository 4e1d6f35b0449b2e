//! What each peer's connections have carried, for other threads to read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::Peer;
use crate::types::{Address, BrokerId, Distribution};

/// The counts of one peer's connections.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "`BrokerMetrics` describes them")]
pub struct LinkStats {
    pub address: String,
    pub connected: bool,
    pub connecting: bool,
    /// When either of those last changed.
    pub state_changed_at: Option<Instant>,
    pub connects: u64,
    pub disconnects: u64,
    pub failures: u64,
    pub renewals: u64,
    pub requests: u64,
    /// By the name of their API.
    pub requests_by_kind: BTreeMap<&'static str, u64>,
    pub in_flight: u64,
    /// Those of `in_flight` that have not wholly left.
    pub unwritten: u64,
    /// Requests whose connection ended first.
    pub lost: u64,
    pub timeouts: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub round_trip_micros: Distribution,
    /// Each request's wait for room in the socket.
    pub write_micros: Distribution,
    pub throttle_millis: Distribution,
}

impl LinkStats {
    /// Adds the counts of another connection to the same broker.
    fn merge(&mut self, other: &Self) {
        if self.address.is_empty() {
            self.address.clone_from(&other.address);
        }
        self.connected |= other.connected;
        self.connecting = !self.connected && (self.connecting || other.connecting);
        self.state_changed_at = self.state_changed_at.max(other.state_changed_at);
        for (kind, count) in &other.requests_by_kind {
            *self.requests_by_kind.entry(kind).or_default() += count;
        }
        self.connects += other.connects;
        self.disconnects += other.disconnects;
        self.failures += other.failures;
        self.renewals += other.renewals;
        self.requests += other.requests;
        self.in_flight += other.in_flight;
        self.unwritten += other.unwritten;
        self.lost += other.lost;
        self.timeouts += other.timeouts;
        self.bytes_sent += other.bytes_sent;
        self.bytes_received += other.bytes_received;
        self.round_trip_micros.merge(&other.round_trip_micros);
        self.write_micros.merge(&other.write_micros);
        self.throttle_millis.merge(&other.throttle_millis);
    }
}

#[derive(Debug, Default)]
struct Published {
    links: BTreeMap<Peer, LinkStats>,
    brokers: Vec<Address>,
}

/// What a cluster publishes for other threads. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct LinkBoard(Arc<Mutex<Published>>);

impl LinkBoard {
    /// For each broker, the counts of all its connections. [`Peer::AnyBroker`] is under `None`.
    pub fn by_broker(&self) -> BTreeMap<Option<BrokerId>, LinkStats> {
        let mut brokers = BTreeMap::<_, LinkStats>::new();
        for (peer, stats) in &self.lock().links {
            brokers.entry(peer.broker()).or_default().merge(stats);
        }
        brokers
    }

    /// The brokers that the cluster last listed. A new client that starts from them does not
    /// depend on the bootstrap servers, which may have gone since.
    pub fn known_brokers(&self) -> Vec<Address> {
        self.lock().brokers.clone()
    }

    pub(super) fn set_known_brokers(&self, brokers: Vec<Address>) {
        self.lock().brokers = brokers;
    }

    #[inline(never)]
    pub(super) fn update(&self, peer: Peer, change: impl FnOnce(&mut LinkStats)) {
        change(self.lock().links.entry(peer).or_default());
    }

    pub(super) fn remove(&self, peer: Peer) {
        self.lock().links.remove(&peer);
    }

    fn lock(&self) -> MutexGuard<'_, Published> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
