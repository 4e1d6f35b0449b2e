//! Reaching the group's coordinator, and backing off when it does not serve a request.

use std::time::Duration;

use kurier_cluster::machine::{Peer, Reply, RequestOptions};
use kurier_cluster::state::CoordinatorKey;
use kurier_cluster::{Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode;

use super::Parts;

/// A heartbeat or a join, a DescribeGroups, an OffsetCommit and two OffsetFetches.
const MAX_IN_FLIGHT: usize = 5;
/// A run of failures that lasts this long gets one warning.
const WARN_AFTER: Duration = Duration::from_secs(10);

/// One kind of request to the coordinator. Each kind has a backoff of its own.
#[derive(Debug)]
pub(super) struct CoordinatorCalls {
    key: CoordinatorKey,
    retry_at: Time,
    failures: u32,
    /// When the present run of failures is to be warned of.
    warn_at: Option<Time>,
    pub(super) last_error: Option<Error>,
    random: fastrand::Rng,
}

impl CoordinatorCalls {
    pub(super) fn new(group_id: &str, random: fastrand::Rng) -> Self {
        Self {
            key: CoordinatorKey::group(group_id),
            retry_at: Time::ZERO,
            failures: 0,
            warn_at: None,
            last_error: None,
            random,
        }
    }

    pub(super) fn group_id(&self) -> String {
        self.key.id.to_string()
    }

    /// The coordinator, if the backoff is over and it can take a request.
    pub(super) fn reach(&mut self, parts: &mut Parts<'_>) -> Option<Peer> {
        if parts.now < self.retry_at {
            return None;
        }
        let peer = parts
            .cluster
            .reach_coordinator(&self.key, MAX_IN_FLIGHT, parts.now);
        if peer.is_none()
            && let Some(error) = parts.cluster.coordinator_error(&self.key)
        {
            self.last_error = Some(error.clone());
        }
        peer
    }

    /// Another connection to the same broker, for a request that must pass one that is held. It is
    /// the one for requests to the controller, of which a consumer makes none.
    pub(super) fn reach_beside(&self, busy: Peer, parts: &mut Parts<'_>) -> Option<Peer> {
        let peer = Peer::Controller(busy.broker()?);
        let is_ready = self.retry_at <= parts.now && parts.cluster.reach(peer, 1, parts.now);
        is_ready.then_some(peer)
    }

    /// For a request that the coordinator answers at once. One that hangs must be given up in time
    /// to find the next coordinator within the session.
    pub(super) fn prompt(parts: &Parts<'_>) -> RequestOptions {
        let config = parts.config;
        let half_session = (config.session_timeout / 2).max(config.heartbeat_interval);
        RequestOptions::with_timeout(config.client.request_timeout.min(half_session))
    }

    /// The response, or `None` after setting the backoff. An error will not pass.
    pub(super) fn take_reply<R>(
        &mut self,
        reply: Reply<R>,
        parts: &mut Parts<'_>,
    ) -> Result<Option<R>, Error> {
        match reply {
            Ok(answer) => Ok(Some(answer.response)),
            Err(lost) if lost.error.kind() == ErrorKind::Unsupported => {
                Err(lost.error.at(Stage::Group))
            }
            Err(lost) => {
                parts.cluster.forget_coordinator(&self.key);
                self.back_off(lost.error, parts);
                Ok(None)
            }
        }
    }

    pub(super) fn refusal(&self, what: &str, code: ErrorCode, words: Option<&str>) -> Error {
        Error::rejected(format_args!("{what} group {:?}", self.key.id), code, words)
            .at(Stage::Group)
    }

    /// Sets the backoff after a refusal that may pass, or else returns it.
    pub(super) fn retry_if_passing(
        &mut self,
        error: Error,
        parts: &mut Parts<'_>,
    ) -> Result<(), Error> {
        match error.code() {
            Some(
                ErrorCode::COORDINATOR_NOT_AVAILABLE
                | ErrorCode::NOT_COORDINATOR
                | ErrorCode::REQUEST_TIMED_OUT,
            ) => {
                parts.cluster.forget_coordinator(&self.key);
            }
            Some(code) if code.is_retriable() || code == ErrorCode::UNKNOWN_SERVER_ERROR => {}
            _ => return Err(error),
        }
        self.back_off(error, parts);
        Ok(())
    }

    pub(super) fn back_off(&mut self, error: Error, parts: &Parts<'_>) {
        tracing::debug!(%error, "a request to the group's coordinator failed");
        let warn_at = self.warn_at.get_or_insert(parts.now + WARN_AFTER);
        if *warn_at <= parts.now {
            *warn_at = Time::NEVER;
            tracing::warn!(%error, "still waiting for the coordinator of group {:?}", self.key.id);
        }
        self.failures = self.failures.saturating_add(1);
        self.retry_at = parts.now
            + parts
                .config
                .client
                .retry_backoff
                .after(self.failures, &mut self.random);
        self.last_error = Some(error);
    }

    pub(super) fn succeeded(&mut self) {
        self.failures = 0;
        self.warn_at = None;
        self.last_error = None;
    }

    pub(super) fn retry_at(&self) -> Time {
        self.retry_at
    }
}
