//! When a partition that cannot be read is tried again, and when it is given up.

use std::time::Duration;

use kurier_cluster::{Error, Time};

use crate::config::ConsumerConfig;

/// Of each wait for room in the buffer, at most this counts toward the retry timeout. A slow caller
/// is no broker's fault; but if no wait counted, a busy reader would never report a dead partition.
const LONGEST_COUNTED_WAIT: Duration = Duration::from_secs(1);

/// A run of attempts that brought a partition no further.
#[derive(Debug)]
pub(super) struct Stall {
    /// Why the latest attempt failed.
    pub(super) last_error: Error,
    pub(super) began_at: Time,
    /// When the next attempt may start.
    pub(super) retry_at: Time,
    /// Whether the user has been warned.
    pub(super) is_reported: bool,
    failures: u32,
    give_up_at: Time,
    /// Since when the next attempt has been waiting for the caller to make room.
    held_since: Option<Time>,
}

impl Stall {
    pub(super) fn new(error: Error, config: &ConsumerConfig, now: Time) -> Self {
        Self {
            last_error: error,
            began_at: now,
            retry_at: now,
            is_reported: false,
            failures: 0,
            give_up_at: now + config.retry_timeout,
            held_since: None,
        }
    }

    pub(super) fn back_off(
        &mut self,
        config: &ConsumerConfig,
        now: Time,
        random: &mut fastrand::Rng,
    ) {
        self.failures = self.failures.saturating_add(1);
        self.retry_at = now + config.client.retry_backoff.after(self.failures, random);
    }

    /// The next attempt waits for room in the buffer.
    pub(super) fn hold(&mut self, now: Time) {
        self.held_since.get_or_insert(now);
    }

    /// An attempt starts, or the partition waits for something other than room.
    pub(super) fn release(&mut self, config: &ConsumerConfig, now: Time) {
        if let Some(since) = self.held_since.take() {
            let counted = LONGEST_COUNTED_WAIT.min(config.retry_timeout / 10);
            self.give_up_at = self.give_up_at + (now - since).saturating_sub(counted);
        }
    }

    pub(super) fn give_up_at(&self) -> Time {
        match self.held_since {
            Some(_) => Time::NEVER,
            None => self.give_up_at,
        }
    }
}
