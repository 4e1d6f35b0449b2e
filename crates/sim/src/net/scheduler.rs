//! Virtual time, what is due, and the run's one source of randomness.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use kurier_cluster::Time;
use kurier_cluster::machine::{Input, Job};

use super::client::{ClientId, Socket};
use super::faults::Repair;
use crate::counts::Counts;

pub enum Event {
    /// Something reaches a client's socket.
    Deliver(Socket, Input),
    /// A broker may read its next request from this connection.
    Serve(Socket),
    /// A client's socket has room again.
    Unclog(Socket),
    Job(Job),
    /// The program that uses this client takes its next step.
    Call(ClientId),
    /// The next fault strikes.
    Strike,
    Repair(Repair),
}

pub struct Scheduler {
    pub now: Time,
    pub random: fastrand::Rng,
    pub counts: Counts,
    /// Events due at one time keep the order in which they were added.
    events: BTreeMap<(Time, u64), Event>,
    added: u64,
}

impl Scheduler {
    pub fn new(random: fastrand::Rng) -> Self {
        Self {
            now: Time::ZERO,
            random,
            counts: Counts::default(),
            events: BTreeMap::new(),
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
        if self.next_due() > self.now {
            return None;
        }
        self.events.pop_first().map(|(_, event)| event)
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }

    /// A length of time, as likely in any tenfold stretch of the range as in any other.
    pub fn span(&mut self, micros: RangeInclusive<u64>) -> Duration {
        let low = *micros.start() << self.random.u32(..=(micros.end() / micros.start()).ilog2());
        Duration::from_micros(self.random.u64(low..=(2 * low).min(*micros.end())))
    }

    /// Any moment from now until this long after.
    pub fn within(&mut self, time: Duration) -> Time {
        self.now + Duration::from_micros(self.random.u64(1..=time.as_micros() as u64))
    }

    pub fn later(&mut self, micros: RangeInclusive<u64>) -> Time {
        self.now + self.span(micros)
    }
}

pub fn pick<T: Clone>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}
