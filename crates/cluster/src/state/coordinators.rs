//! The cache of which broker coordinates each group and each transactional id.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::config::ClientConfig;
use crate::types::{BrokerId, Error, Time};

/// How long a coordinator may take to connect before it is looked up again, in case it has moved.
const CONNECT_GRACE: Duration = Duration::from_millis(500);
/// An entry that nobody has asked for in this time is dropped, so that the cache stays small.
const UNUSED_FOR: Duration = Duration::from_secs(600);

/// What a coordinator is responsible for. The numbers are FindCoordinator's key types.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum CoordinatorKind {
    /// A consumer group's members and offsets.
    Group = 0,
    /// The transactions of a `transactional.id`.
    Transaction = 1,
}

/// Names a coordinator.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct CoordinatorKey {
    /// What `id` is the id of.
    pub kind: CoordinatorKind,
    /// The `group.id` or the `transactional.id`.
    pub id: Arc<str>,
}

impl CoordinatorKey {
    /// The coordinator of this group.
    pub fn group(id: impl Into<Arc<str>>) -> Self {
        Self {
            kind: CoordinatorKind::Group,
            id: id.into(),
        }
    }

    /// The coordinator of this `transactional.id`.
    pub fn transaction(id: impl Into<Arc<str>>) -> Self {
        Self {
            kind: CoordinatorKind::Transaction,
            id: id.into(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct CoordinatorEntry {
    pub(crate) broker: Option<BrokerId>,
    /// Why the last look-up failed, unless one has succeeded since.
    pub(crate) last_error: Option<Error>,
    /// Look-ups in a row that failed.
    pub(crate) failures: u32,
    /// Since when `broker` has been wanted and has had no connection.
    unreached_since: Option<Time>,
    is_in_flight: bool,
    not_before: Time,
    used_at: Time,
}

impl CoordinatorEntry {
    /// When the next look-up is due, if the coordinator is still wanted then.
    pub(crate) fn lookup_due(&self) -> Time {
        match (self.broker, self.unreached_since) {
            _ if self.is_in_flight => Time::NEVER,
            (None, _) => self.not_before,
            (Some(_), Some(since)) => self.not_before.max(since + CONNECT_GRACE),
            (Some(_), None) => Time::NEVER,
        }
    }

    pub(crate) fn note_connection(&mut self, is_connected: bool, now: Time) {
        if is_connected {
            self.unreached_since = None;
        } else {
            self.unreached_since.get_or_insert(now);
        }
    }

    pub(crate) fn start_lookup(&mut self) {
        self.is_in_flight = true;
    }

    pub(crate) fn finish_lookup(
        &mut self,
        found: Result<BrokerId, Error>,
        config: &ClientConfig,
        now: Time,
        random: &mut fastrand::Rng,
    ) {
        self.is_in_flight = false;
        self.unreached_since = None;
        self.broker = found.as_ref().ok().copied();
        self.last_error = found.err();
        self.failures = match self.last_error {
            Some(_) => self.failures.saturating_add(1),
            None => 0,
        };
        self.not_before = now + config.retry_backoff.after(self.failures, random);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Coordinators(BTreeMap<CoordinatorKey, CoordinatorEntry>);

impl Coordinators {
    pub(crate) fn get(&self, key: &CoordinatorKey) -> Option<&CoordinatorEntry> {
        self.0.get(key)
    }

    /// The key's entry, which is made if it is missing.
    pub(crate) fn entry(&mut self, key: &CoordinatorKey, now: Time) -> &mut CoordinatorEntry {
        if !self.0.contains_key(key) {
            self.0
                .retain(|_, entry| entry.is_in_flight || now < entry.used_at + UNUSED_FOR);
        }
        let entry = self.0.entry(key.clone()).or_default();
        entry.used_at = now;
        entry
    }

    pub(crate) fn forget(&mut self, key: &CoordinatorKey) {
        if let Some(entry) = self.0.get_mut(key) {
            entry.broker = None;
        }
    }

    /// The next time at which a look-up becomes due. One that is overdue waits for a connection,
    /// which has timers of its own, or is no longer wanted.
    pub(crate) fn deadline(&self, now: Time) -> Time {
        let due = self.0.values().map(CoordinatorEntry::lookup_due);
        due.filter(|&at| at > now).min().unwrap_or(Time::NEVER)
    }
}
