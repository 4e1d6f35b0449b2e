//! The callbacks that every client has, and the contexts that only log.

use std::error::Error;

use crate::error::KafkaError;
use crate::logging::{RDKafkaLogLevel, debug, error, info, warn};
use crate::statistics::Statistics;

/// A client's callbacks. They run inside `poll` or `flush`, or on a polling thread, and may block.
pub trait ClientContext: Send + Sync {
    /// Whether [`ClientContext::generate_oauth_token`] is implemented.
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = false;

    /// Takes a log line. By default it goes to the logger, under the target `librdkafka`.
    fn log(&self, level: RDKafkaLogLevel, fac: &str, log_message: &str) {
        let line = format_args!("librdkafka: {fac} {log_message}");
        match level as u8 {
            ..=3 => error!(target: "librdkafka", "{line}"),
            4 => warn!(target: "librdkafka", "{line}"),
            5 | 6 => info!(target: "librdkafka", "{line}"),
            7.. => debug!(target: "librdkafka", "{line}"),
        }
    }

    /// Takes the statistics, every `statistics.interval.ms`. By default they are logged.
    fn stats(&self, statistics: Statistics) {
        info!(target: "rdkafka::client", "Client stats: {statistics:?}");
    }

    /// Takes the statistics as JSON. By default it hands them to [`ClientContext::stats`].
    fn stats_raw(&self, statistics: &[u8]) {
        match serde_json::from_slice(statistics) {
            Ok(read) => self.stats(read),
            Err(why) => error!(target: "rdkafka::client", "the statistics cannot be read: {why}"),
        }
    }

    /// Takes trouble with the client as a whole. It goes on by itself, unless
    /// [`Client::fatal_error`](crate::client::Client::fatal_error) says otherwise.
    fn error(&self, error: KafkaError, reason: &str) {
        error!(target: "rdkafka::client", "librdkafka: {error}: {reason}");
    }

    /// Gives a token for OAUTHBEARER. It is passed `sasl.oauthbearer.config`, and is called at the
    /// start and when four fifths of a token's life have passed.
    fn generate_oauth_token(
        &self,
        _oauthbearer_config: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn Error>> {
        Err("the context does not implement generate_oauth_token".into())
    }
}

/// The default callbacks, which log.
#[derive(Clone, Debug, Default)]
pub struct DefaultClientContext;

impl ClientContext for DefaultClientContext {}

/// Callbacks that log, and take no notice of deliveries.
#[derive(Clone)]
pub struct DefaultProducerContext;

impl ClientContext for DefaultProducerContext {}

/// A token for OAUTHBEARER.
pub struct OAuthToken {
    /// The token itself.
    pub token: String,
    /// Whom it is for. It may be empty: the broker reads that from the token.
    pub principal_name: String,
    /// When it expires, in milliseconds since 1970.
    pub lifetime_ms: i64,
}
