//! The system's time in milliseconds, which each record needs for its timestamp.
//!
//! Reading the system's clock is a fifth of a small record's cost, and its coarse clock can be 4 ms
//! behind. On x86-64 the CPU's cycle counter is cheaper, and can show that the millisecond which
//! this thread last read has not ended.

use std::time::{Duration, UNIX_EPOCH};

fn since_1970() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(not(target_arch = "x86_64"))]
#[inline]
pub(super) fn now_millis() -> i64 {
    since_1970().as_millis() as i64
}

#[cfg(target_arch = "x86_64")]
pub(super) use by_cycles::now_millis;

#[cfg(target_arch = "x86_64")]
mod by_cycles {
    use std::cell::Cell;

    /// The counter's rate is not known, but no CPU's is below 500 MHz.
    const MOST_NANOS_PER_CYCLE: u32 = 2;
    const NANOS_PER_MILLI: u32 = 1_000_000;

    #[derive(Clone, Copy)]
    struct Reading {
        millis: i64,
        at_cycle: u64,
        /// The millisecond lasts for at least this many cycles from `at_cycle`.
        cycles_left: u64,
    }

    thread_local! {
        static LAST: Cell<Reading> = const {
            Cell::new(Reading { millis: 0, at_cycle: 0, cycles_left: 0 })
        };
    }

    #[inline(always)]
    pub(in crate::types) fn now_millis() -> i64 {
        let cycle = safe_arch::read_timestamp_counter();
        let last = LAST.get();
        // If the counter has gone back, as it can on another core, the difference is huge.
        if cycle.wrapping_sub(last.at_cycle) < last.cycles_left {
            return last.millis;
        }
        read_clock(cycle)
    }

    #[inline(never)]
    fn read_clock(cycle: u64) -> i64 {
        let now = super::since_1970();
        let nanos_left = NANOS_PER_MILLI - now.subsec_nanos() % NANOS_PER_MILLI;
        let reading = Reading {
            millis: now.as_millis() as i64,
            at_cycle: cycle,
            cycles_left: (nanos_left / MOST_NANOS_PER_CYCLE).into(),
        };
        LAST.set(reading);
        reading.millis
    }
}

#[test]
fn each_reading_lies_between_two_of_the_system_clock() {
    let system_millis = || since_1970().as_millis() as i64;
    let start = system_millis();
    let mut before = start;
    while before < start + 50 {
        let millis = now_millis();
        let after = system_millis();
        assert!((before..=after).contains(&millis));
        before = after;
    }
}
