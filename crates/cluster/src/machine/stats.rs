//! What each peer's connections have carried, for other threads to read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::Peer;
use crate::types::Distribution;

/// One peer's counts.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "`BrokerMetrics` describes them")]
pub struct LinkStats {
    pub address: String,
    pub connected: bool,
    pub connecting: bool,
    pub connects: u64,
    pub disconnects: u64,
    pub failures: u64,
    pub renewals: u64,
    pub requests: u64,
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

/// Every peer's. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct LinkBoard(Arc<Mutex<BTreeMap<Peer, LinkStats>>>);

impl LinkBoard {
    /// A copy.
    pub fn read(&self) -> BTreeMap<Peer, LinkStats> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    #[inline(never)]
    pub(super) fn update(&self, peer: Peer, change: impl FnOnce(&mut LinkStats)) {
        change(
            self.0
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(peer)
                .or_default(),
        );
    }

    pub(super) fn remove(&self, peer: Peer) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&peer);
    }
}
