//! Which failed connections reach the `error` and `log` callbacks.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kurier::ErrorKind;
use kurier_cluster::ConnectionFailure;

use super::events::{Events, Notice};
use crate::config::{NativeClientConfig, RDKafkaLogLevel};
use crate::error::RDKafkaErrorCode;
use crate::translate;

/// The same failure at the same address is told once in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Alarms {
    told: HashMap<(String, i32), Instant>,
    all_down_at: Option<Instant>,
    all_down_interval: Duration,
    logs_closes: bool,
}

impl Alarms {
    pub(super) fn new(settings: &NativeClientConfig) -> Self {
        Self {
            told: HashMap::new(),
            all_down_at: None,
            all_down_interval: Duration::from_millis(settings.value("reconnect.backoff.max.ms")),
            logs_closes: settings.value("log.connection.close"),
        }
    }

    pub(super) fn raise(&mut self, failure: ConnectionFailure<'_>, events: &Events) {
        let ConnectionFailure {
            address,
            error,
            was_open,
            all_down,
        } = failure;
        let (code, now) = (translate::code(error), Instant::now());
        self.told.retain(|_, at| now - *at < REPEAT_AFTER);
        if was_open && error.kind() == ErrorKind::Connection {
            // Programs stop on an error, and a broker that restarts is none.
            if self.logs_closes {
                events.add_notice(Notice::Log(
                    RDKafkaLogLevel::Info,
                    "FAIL",
                    error.to_string(),
                ));
            }
        } else if *self
            .told
            .entry((address.host_and_port(), code as i32))
            .or_insert(now)
            == now
        {
            events.add_notice(Notice::Log(
                RDKafkaLogLevel::Error,
                "FAIL",
                error.to_string(),
            ));
            events.add_notice(Notice::Error(code, error.to_string()));
        }
        if all_down
            && self
                .all_down_at
                .is_none_or(|at| now - at > self.all_down_interval)
        {
            self.all_down_at = Some(now);
            let reason = format!("no broker can be reached; the last one tried: {error}");
            events.add_notice(Notice::Error(RDKafkaErrorCode::AllBrokersDown, reason));
        }
    }
}
