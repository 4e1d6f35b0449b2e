//! Virtual time, what is due, and the run's one source of randomness.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use kurier_cluster::Time;
use kurier_cluster::machine::{ConnectionId, Input, Job};

use crate::counts::Counts;
use crate::faults::Repair;

pub enum Event {
    /// Something reaches the producer's socket.
    Deliver(ConnectionId, Input),
    /// A broker may read its next request from this connection.
    Serve(ConnectionId),
    /// The producer's socket has room again.
    Unclog(ConnectionId),
    Job(Job),
    /// The application makes its next call.
    Call,
    /// The next fault strikes.
    Strike,
    Repair(Repair),
}

pub struct Agenda {
    pub now: Time,
    pub random: fastrand::Rng,
    pub counts: Counts,
    /// Events due at one time keep the order in which they were added.
    events: BTreeMap<(Time, u64), Event>,
    added: u64,
}

impl Agenda {
    pub fn new(random: fastrand::Rng) -> Self {
        let (counts, events) = Default::default();
        Self {
            now: Time::ZERO,
            random,
            counts,
            events,
            added: 0,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.now - Time::ZERO
    }

    pub fn add(&mut self, at: Time, event: Event) {
        self.added += 1;
        self.events.insert((at.max(self.now), self.added), event);
    }

    pub fn next_due(&self) -> Time {
        self.events
            .first_key_value()
            .map_or(Time::NEVER, |(&(at, _), _)| at)
    }

    pub fn pop_due(&mut self) -> Option<Event> {
        self.events
            .first_entry()
            .filter(|first| first.key().0 <= self.now)
            .map(|due| due.remove())
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }

    /// A length of time, as likely in any tenfold stretch of the range as in any other.
    pub fn span(&mut self, micros: RangeInclusive<u64>) -> Duration {
        let low = *micros.start() << self.random.u32(..=(micros.end() / micros.start()).ilog2());
        Duration::from_micros(self.random.u64(low..=(2 * low).min(*micros.end())))
    }

    pub fn later(&mut self, micros: RangeInclusive<u64>) -> Time {
        self.now + self.span(micros)
    }
}

pub fn pick<T: Clone>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}
