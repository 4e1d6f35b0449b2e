//! Going round the brokers and the bootstrap list, until one of them answers.

use crate::types::{Address, Error};

/// A broker that connects and then fails may do better the next time, or at its next IP address.
/// So a round with such a failure counts as hopeless only when it is this many in a row.
const ROUNDS_WITH_OPEN_CONNECTIONS: u32 = 3;

/// The search for a broker that can serve [`Peer::AnyBroker`](super::Peer::AnyBroker). A round
/// ends when every candidate address has failed.
#[derive(Debug, Default)]
pub(super) struct BrokerSearch {
    /// Counts through the candidates.
    turn: usize,
    /// The addresses that have failed in this round.
    failed: Vec<Address>,
    /// The failure of this round that says the most.
    error: Option<Error>,
    /// Whether a connection of this round was open before it failed.
    any_was_open: bool,
    /// Rounds that have ended since the last one that counted as hopeless.
    rounds_tolerated: u32,
    /// Rounds that have ended since a broker last answered.
    pub(super) rounds_failed: u32,
    /// Rounds that have ever ended.
    pub(super) rotation: usize,
}

/// What a failure means for the search.
pub(super) enum RoundState {
    /// Some candidate has yet to fail.
    Open,
    /// Every candidate has failed, and another round may go better.
    Ended,
    /// Every candidate has failed, so a caller who will not wait should be told this.
    Hopeless(Error),
}

impl BrokerSearch {
    /// Clients start at different turns, so that they do not all ask one broker.
    pub(super) fn new(first_turn: usize) -> Self {
        Self {
            turn: first_turn,
            ..Self::default()
        }
    }

    /// The next candidate in turn for which `is_free` holds.
    pub(super) fn next_address(
        &mut self,
        candidates: &[Address],
        is_free: impl Fn(&Address) -> bool,
    ) -> Option<Address> {
        for _ in candidates {
            self.turn = self.turn.wrapping_add(1);
            let address = &candidates[self.turn % candidates.len()];
            if is_free(address) {
                return Some(address.clone());
            }
        }
        None
    }

    pub(super) fn note_failure(
        &mut self,
        address: &Address,
        error: &Error,
        was_open: bool,
        candidates: &[Address],
    ) -> RoundState {
        self.failed
            .retain(|other| other != address && candidates.contains(other));
        self.failed.push(address.clone());
        self.any_was_open |= was_open;
        // A refusal says more than a server that is down.
        let best = match self.error.take() {
            Some(earlier) if earlier.is_security() && !error.is_security() => earlier,
            _ => error.clone(),
        };
        if !candidates.iter().all(|each| self.failed.contains(each)) {
            self.error = Some(best);
            return RoundState::Open;
        }

        self.rounds_failed = self.rounds_failed.saturating_add(1);
        self.rotation = self.rotation.wrapping_add(1);
        self.rounds_tolerated += 1;
        let is_tolerated =
            self.any_was_open && self.rounds_tolerated < ROUNDS_WITH_OPEN_CONNECTIONS;
        self.start_round();
        if is_tolerated {
            return RoundState::Ended;
        }
        self.rounds_tolerated = 0;
        RoundState::Hopeless(best)
    }

    /// Forgets the failures of this round.
    pub(super) fn start_round(&mut self) {
        self.failed.clear();
        self.error = None;
        self.any_was_open = false;
    }

    /// A broker has given an answer that made sense.
    pub(super) fn succeeded(&mut self) {
        self.start_round();
        self.rounds_failed = 0;
        self.rounds_tolerated = 0;
    }
}
