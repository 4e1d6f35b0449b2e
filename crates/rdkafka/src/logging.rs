//! Logging through `log`, or through `tracing` if that feature is on.

#[cfg(not(feature = "tracing"))]
pub(crate) use log::{debug, error, info, warn};
#[cfg(feature = "tracing")]
pub(crate) use tracing::{debug, error, info, warn};

/// How grave a log line is, as in syslog.
#[derive(Clone, Copy, Debug)]
pub enum RDKafkaLogLevel {
    /// The client is finished.
    Emerg = 0,
    /// Something must be done at once.
    Alert = 1,
    /// A grave failure.
    Critical = 2,
    /// A failure.
    Error = 3,
    /// Possible trouble.
    Warning = 4,
    /// Normal, and worth knowing.
    Notice = 5,
    /// Normal.
    Info = 6,
    /// Detail.
    Debug = 7,
}

macro_rules! is_enabled {
    ($for_log:ident, $for_tracing:ident) => {{
        #[cfg(not(feature = "tracing"))]
        let enabled = log::log_enabled!(target: "librdkafka", log::Level::$for_log);
        #[cfg(feature = "tracing")]
        let enabled = tracing::enabled!(target: "librdkafka", tracing::Level::$for_tracing);
        enabled
    }};
}

/// The most detail that the program's logger takes.
pub(crate) fn level_in_use() -> RDKafkaLogLevel {
    if is_enabled!(Debug, DEBUG) {
        RDKafkaLogLevel::Debug
    } else if is_enabled!(Info, INFO) {
        RDKafkaLogLevel::Info
    } else if is_enabled!(Warn, WARN) {
        RDKafkaLogLevel::Warning
    } else {
        RDKafkaLogLevel::Error
    }
}
