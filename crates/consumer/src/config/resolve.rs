//! The rules between a consumer's settings.

use std::time::Duration;

use kurier_cluster::{Error, ErrorKind};

use super::{ConsumerConfig, GroupProtocol, Wanted};

/// How often added partitions and topics are looked for, if `metadata.max.age.ms` is longer.
const LONGEST_METADATA_AGE: Duration = Duration::from_secs(30);
const MIN_BUFFER_MEMORY: usize = 1024;
/// The longest string that a request can carry.
const MAX_NAME_LEN: usize = i16::MAX as usize;

impl ConsumerConfig {
    /// Checks the settings against each other, and makes them ready for a consumer to start with.
    pub(crate) fn resolve(&mut self, wanted: &Wanted) -> Result<(), Error> {
        self.check(wanted)
            .map_err(|why| Error::new(ErrorKind::Config, why))?;
        // A manual consumer is told later what to read, and may have no servers, as in librdkafka.
        if self.manual.is_none() {
            wanted.check()?;
            self.client.require_bootstrap()?;
        }
        // A short session with the default heartbeat would expire after one lost request.
        self.heartbeat_interval = self.heartbeat_interval.min(self.session_timeout / 3);
        // The broker waits `max.poll.interval.ms` for a member to give its partitions up.
        self.revoke_timeout = self.revoke_timeout.min(self.max_poll_interval / 2);
        self.limit_metadata_age();
        self.client.resolve()
    }

    pub(super) fn limit_metadata_age(&mut self) {
        self.client.metadata_max_age = self.client.metadata_max_age.min(LONGEST_METADATA_AGE);
    }

    fn check(&self, wanted: &Wanted) -> Result<(), String> {
        let names = [
            ("group.id", self.group_id.as_deref()),
            ("group.instance.id", self.instance_id.as_deref()),
            ("group.remote.assignor", self.server_assignor.as_deref()),
            ("client.rack", self.rack.as_deref()),
        ];
        for (key, name) in names {
            if name.is_some_and(|name| name.len() > MAX_NAME_LEN) {
                return Err(format!("{key} is longer than {MAX_NAME_LEN} bytes"));
            }
        }
        let times = [
            ("session.timeout.ms", self.session_timeout),
            ("heartbeat.interval.ms", self.heartbeat_interval),
            ("max.poll.interval.ms", self.max_poll_interval),
            ("auto.commit.interval.ms", self.auto_commit_interval),
        ];
        for (key, time) in times {
            if time < Duration::from_millis(1) {
                return Err(format!("{key} must be at least 1"));
            }
        }
        if self.buffer_memory < MIN_BUFFER_MEMORY {
            return Err(format!(
                "fetch.buffer.memory must be at least {MIN_BUFFER_MEMORY} bytes"
            ));
        }
        if self.assignors.is_empty() {
            return Err("partition.assignment.strategy must name at least one assignor".into());
        }
        if self.server_assignor.is_some() && self.protocol != GroupProtocol::Consumer {
            return Err("group.remote.assignor needs group.protocol=consumer".into());
        }
        if self.group_id.is_none()
            && self.manual.is_none()
            && !matches!(wanted, Wanted::Partitions(_))
        {
            return Err(
                "subscribing needs a group; call .group(…) or set group.id, or choose \
                        partitions with .assign(…)"
                    .into(),
            );
        }
        Ok(())
    }
}
