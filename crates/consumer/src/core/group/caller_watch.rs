//! Noticing that a program has stopped asking for records, which no broker can see.

use std::time::Duration;

use kurier_cluster::Time;

use super::Parts;

/// How often callers who wait are made to ask again, which shows that they are still there.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Verdict {
    /// The caller has asked since the last check.
    HasPolled,
    /// The caller has not asked for `max.poll.interval.ms`.
    HasStalled,
    Undecided,
}

#[derive(Debug, Default)]
pub(super) struct CallerWatch {
    /// The caller's count of calls at the last check, and when it was last seen to change.
    polls: u64,
    polled_at: Option<Time>,
    next_check_at: Time,
}

impl CallerWatch {
    pub(super) fn check(&mut self, parts: &Parts<'_>) -> Verdict {
        if parts.now < self.next_check_at {
            return Verdict::Undecided;
        }
        let limit = parts.config.max_poll_interval;
        let interval = CHECK_INTERVAL.min(limit / 4).max(Duration::from_millis(1));
        self.next_check_at = parts.now + interval;
        let mut buffer = parts.buffer.lock();
        buffer.wake_all();
        if std::mem::replace(&mut self.polls, buffer.polls) != self.polls {
            self.polled_at = Some(parts.now);
            Verdict::HasPolled
        } else if *self.polled_at.get_or_insert(parts.now) + limit <= parts.now {
            Verdict::HasStalled
        } else {
            Verdict::Undecided
        }
    }

    pub(super) fn deadline(&self) -> Time {
        self.next_check_at
    }
}
