//! librdkafka's settings and defaults for a consumer, as kurier's.

use std::time::Duration;

use kurier::{Assignor, GroupProtocol};
use kurier_cluster::config::{Dialect, set};
use kurier_consumer::internal::ConsumerConfig;
use kurier_consumer::manual::ManualSettings;

use super::NativeClientConfig;
use crate::error::{KafkaError, KafkaResult};
use crate::translate;

/// A consumer's keys whose defaults differ from kurier's.
const CONSUMER_DEFAULTS: &[&str] = &[
    "allow.auto.create.topics",
    "auto.offset.reset",
    "partition.assignment.strategy",
];

/// The keys of [`ManualSettings`], and those that ask for what is always done.
const HANDLED_HERE: &[&str] = &[
    "auto.commit.interval.ms",
    "check.crcs",
    "enable.auto.offset.store",
    "enable.partition.eof",
];

/// Under KIP-848 these are the broker's to set.
const CLASSIC_ONLY: &[&str] = &[
    "session.timeout.ms",
    "partition.assignment.strategy",
    "group.protocol.type",
    "heartbeat.interval.ms",
];

impl NativeClientConfig {
    pub(crate) fn consumer_config(&self) -> KafkaResult<ConsumerConfig> {
        let mut config = ConsumerConfig::default();
        config.client.given.dialect = Dialect::Librdkafka;
        for (key, value) in self.resolved(self.values_of(CONSUMER_DEFAULTS))? {
            if !HANDLED_HERE.contains(&key) {
                set(&mut config, key, &value).map_err(translate::creation)?;
            }
        }
        if let interval @ 1.. = self.value("auto.commit.interval.ms") {
            config.auto_commit_interval = Duration::from_millis(interval);
        }
        if config.protocol == GroupProtocol::Classic {
            config.server_assignor = None;
        }
        self.check_consumer(&config)
            .map_err(KafkaError::ClientCreation)?;
        Ok(config)
    }

    pub(crate) fn manual_settings(&self) -> ManualSettings {
        let interval = Duration::from_millis(self.value("statistics.interval.ms"));
        ManualSettings {
            stores_offsets: self.value("enable.auto.offset.store"),
            commits_at_intervals: self.value::<u64>("auto.commit.interval.ms") > 0,
            reports_ends: self.value("enable.partition.eof"),
            snapshot_interval: Some(interval).filter(|interval| !interval.is_zero()),
        }
    }

    fn check_consumer(&self, config: &ConsumerConfig) -> Result<(), String> {
        if config.protocol == GroupProtocol::Consumer {
            return match CLASSIC_ONLY.iter().find(|key| self.given(key).is_some()) {
                Some(key) => Err(format!(
                    "{key} is the broker's to choose under group.protocol=consumer; remove it"
                )),
                None => Ok(()),
            };
        }
        if config.max_poll_interval < config.session_timeout {
            return Err("max.poll.interval.ms must be at least session.timeout.ms".to_owned());
        }
        if config.assignors.contains(&Assignor::CooperativeSticky) && !config.is_cooperative() {
            return Err(
                "partition.assignment.strategy must have cooperative-sticky alone, or not at all"
                    .to_owned(),
            );
        }
        Ok(())
    }
}
