use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::Time;

/// Where a client gets the time. Its core is told the time, and never reads a clock.
#[derive(Clone, Debug)]
pub enum Clock {
    /// The system's clocks, counted from this moment.
    System(Instant),
    /// A simulator's.
    Virtual(Arc<VirtualClock>),
}

impl Clock {
    /// The monotonic time.
    #[inline]
    pub fn now(&self) -> Time {
        match self {
            Self::System(start) => Time::ZERO + start.elapsed(),
            Self::Virtual(clock) => clock.now(),
        }
    }

    /// Milliseconds since 1970, for a record's timestamp.
    #[inline(always)]
    pub fn wall_millis(&self) -> i64 {
        match self {
            Self::System(_) => super::wall_clock::now_millis(),
            Self::Virtual(clock) => (clock.now().as_nanos() / 1_000_000) as i64,
        }
    }
}

/// A clock that moves only when it is set.
#[derive(Debug, Default)]
pub struct VirtualClock(AtomicU64);

impl VirtualClock {
    /// The time last set.
    pub fn now(&self) -> Time {
        Time::from_nanos(self.0.load(Relaxed))
    }

    /// Moves the clock.
    pub fn set(&self, now: Time) {
        self.0.store(now.as_nanos(), Relaxed);
    }
}
