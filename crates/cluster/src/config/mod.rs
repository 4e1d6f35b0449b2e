//! The settings that every client has, and the table of keys that sets them.
//!
//! A client adds its own keys to the table by implementing [`Configurable`].

mod file;
mod jaas;
mod keys;
mod markdown;
mod properties;
mod providers;
mod resolve;
mod resolver;
mod setting;
mod table;
mod unknown;
mod value;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use file::load_file;
pub use keys::{IGNORED, REFUSED};
pub use markdown::{markdown, own_markdown};
pub use providers::Providers;
pub use resolver::{Resolver, Resolving};
pub use setting::{Configurable, Dialect, Given, Role, Section, Setting, Treatment};
pub use table::{honoured_keys, is_known_key, set};
pub use value::{BadValue, Value};

use crate::security::Security;
use crate::types::{Address, Backoff, Error, ErrorKind};

type FailureHook = Arc<dyn Fn(ConnectionFailure<'_>) + Send + Sync>;

/// A connection that could not be made, or has ended unexpectedly.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionFailure<'a> {
    /// Where it led.
    pub address: &'a Address,
    /// What went wrong.
    pub error: &'a Error,
    /// Whether it had been working.
    pub was_open: bool,
    /// Whether every known address has now failed, and none is connected.
    pub all_down: bool,
}

/// The settings that concern connections and metadata. Each field names its key.
#[derive(Clone)]
pub struct ClientConfig {
    /// `bootstrap.servers`
    pub bootstrap: Vec<Address>,
    /// `client.id`
    pub client_id: String,
    /// `request.timeout.ms`
    pub request_timeout: Duration,
    /// How long a broker waits for its replicas, if that differs from the request timeout. It is
    /// what librdkafka means by `request.timeout.ms`.
    pub replication_timeout: Option<Duration>,
    /// `socket.connection.setup.timeout.ms` and its `.max.ms`
    pub setup_timeout: Backoff,
    /// `reconnect.backoff.ms` and its `.max.ms`
    pub reconnect_backoff: Backoff,
    /// `retry.backoff.ms` and its `.max.ms`
    pub retry_backoff: Backoff,
    /// `connections.max.idle.ms`
    pub max_idle: Duration,
    /// `metadata.max.age.ms`
    pub metadata_max_age: Duration,
    /// `metadata.recovery.strategy`
    pub rebootstrap: bool,
    /// `allow.auto.create.topics`
    pub auto_create_topics: bool,
    /// `isolation.level`
    pub read_committed: bool,
    /// `send.buffer.bytes`; `None` leaves it to the system.
    pub send_buffer: Option<usize>,
    /// `receive.buffer.bytes`; `None` leaves it to the system.
    pub receive_buffer: Option<usize>,
    /// Holds a connection even with nothing to ask, so that its state shows the cluster's health.
    pub stay_connected: bool,
    /// Is told of each connection that fails. It runs on the I/O task, so it must only take a note.
    pub on_failure: Option<FailureHook>,
    /// Looks up host names; `None` leaves that to the system.
    pub resolver: Option<Arc<dyn Resolver>>,
    /// `security.protocol`, `ssl.*` and `sasl.*`
    pub security: Security,
    /// How the settings were given.
    pub given: Given,
}

impl ClientConfig {
    /// Whether the cluster is an Azure Event Hubs namespace.
    pub fn is_event_hubs(&self) -> bool {
        let mut hosts = self
            .bootstrap
            .iter()
            .map(|address| address.host.to_ascii_lowercase());
        hosts.any(|host| host.contains(".servicebus."))
    }

    /// For a request that failed. A listener that wants a login just closes the connection.
    pub(crate) fn explain_closing(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Connection || self.security.protocol().has_sasl() {
            return error;
        }
        error.advising("if this listener wants a login, set security.protocol to match")
    }
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self {
            bootstrap: Vec::new(),
            client_id: "kurier".to_owned(),
            request_timeout: Duration::from_secs(30),
            replication_timeout: None,
            setup_timeout: Backoff::millis(10_000, 30_000),
            reconnect_backoff: Backoff::millis(50, 1000),
            retry_backoff: Backoff::millis(100, 1000),
            // Some load balancers silently forget a connection after four idle minutes.
            max_idle: Duration::from_secs(180),
            metadata_max_age: Duration::from_secs(300),
            rebootstrap: true,
            auto_create_topics: true,
            read_committed: true,
            send_buffer: None,
            receive_buffer: None,
            stay_connected: false,
            on_failure: None,
            resolver: None,
            security: Security::default(),
            given: Given::default(),
        }
    }
}

impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientConfig")
            .field("bootstrap", &self.bootstrap)
            .field("client_id", &self.client_id)
            .field("request_timeout", &self.request_timeout)
            .field("setup_timeout", &self.setup_timeout)
            .field("reconnect_backoff", &self.reconnect_backoff)
            .field("retry_backoff", &self.retry_backoff)
            .field("max_idle", &self.max_idle)
            .field("metadata_max_age", &self.metadata_max_age)
            .field("rebootstrap", &self.rebootstrap)
            .field("auto_create_topics", &self.auto_create_topics)
            .field("read_committed", &self.read_committed)
            .field("send_buffer", &self.send_buffer)
            .field("receive_buffer", &self.receive_buffer)
            .field("security", &self.security)
            .finish_non_exhaustive()
    }
}
