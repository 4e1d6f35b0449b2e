//! Which failed connections reach the `error` and `log` callbacks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kurier::{Error, ErrorKind};
use kurier_cluster::ConnectionFailure;

use super::notices::{Notice, Notices};
use crate::config::NativeClientConfig;
use crate::error::RDKafkaErrorCode;
use crate::logging::RDKafkaLogLevel;
use crate::translate;

/// The same failure at the same address is reported once in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(30);

pub(super) struct ConnectionErrors {
    notices: Arc<Notices>,
    /// When each address was last reported with each error code.
    reported_at: HashMap<(String, i32), Instant>,
    all_down_reported_at: Option<Instant>,
    all_down_interval: Duration,
    /// `log.connection.close`
    logs_closes: bool,
}

impl ConnectionErrors {
    pub(super) fn new(settings: &NativeClientConfig, notices: Arc<Notices>) -> Self {
        Self {
            notices,
            reported_at: HashMap::new(),
            all_down_reported_at: None,
            all_down_interval: Duration::from_millis(settings.value("reconnect.backoff.max.ms")),
            logs_closes: settings.value("log.connection.close"),
        }
    }

    pub(super) fn report(&mut self, failure: ConnectionFailure<'_>) {
        let now = Instant::now();
        let error = failure.error;
        if failure.was_open && error.kind() == ErrorKind::Connection {
            // Some programs stop at any error, and a broker that restarts is no reason to.
            if self.logs_closes {
                self.log(RDKafkaLogLevel::Info, error);
            }
        } else {
            self.report_unless_repeated(failure.address.host_and_port(), error, now);
        }
        if failure.all_down {
            self.report_all_down(error, now);
        }
    }

    fn report_unless_repeated(&mut self, address: String, error: &Error, now: Instant) {
        self.reported_at.retain(|_, at| now - *at < REPEAT_AFTER);
        let code = translate::code(error);
        let key = (address, code as i32);
        if self.reported_at.contains_key(&key) {
            return;
        }
        self.reported_at.insert(key, now);
        self.log(RDKafkaLogLevel::Error, error);
        self.notices.push(Notice::Error(code, error.to_string()));
    }

    fn report_all_down(&mut self, last_error: &Error, now: Instant) {
        if let Some(at) = self.all_down_reported_at
            && now - at <= self.all_down_interval
        {
            return;
        }
        self.all_down_reported_at = Some(now);
        let reason = format!("no broker can be reached; the last one tried: {last_error}");
        self.notices
            .push(Notice::Error(RDKafkaErrorCode::AllBrokersDown, reason));
    }

    fn log(&self, level: RDKafkaLogLevel, error: &Error) {
        self.notices
            .push(Notice::Log(level, "FAIL", error.to_string()));
    }
}
