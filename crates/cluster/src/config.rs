use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::resolver::SystemResolver;
use crate::{Address, Backoff, Resolver, Stage};

/// The settings that concern connections and metadata. Each field names its key.
#[derive(Clone)]
pub struct ClientConfig {
    /// `bootstrap.servers`
    pub bootstrap: Vec<Address>,
    /// `client.id`
    pub client_id: String,
    /// `request.timeout.ms`
    pub request_timeout: Duration,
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
    /// `send.buffer.bytes`; `None` leaves it to the system.
    pub send_buffer: Option<usize>,
    /// `receive.buffer.bytes`; `None` leaves it to the system.
    pub receive_buffer: Option<usize>,
    /// Looks up host names.
    pub resolver: Arc<dyn Resolver>,
}

impl ClientConfig {
    /// The stages of opening a connection, in order.
    pub(crate) fn stages(&self) -> impl Iterator<Item = Stage> {
        [Stage::Dns, Stage::Tcp, Stage::ApiVersions].into_iter()
    }
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self {
            bootstrap: Vec::new(),
            client_id: "kurier".to_owned(),
            request_timeout: Duration::from_secs(30),
            setup_timeout: Backoff::millis(10_000, 30_000),
            reconnect_backoff: Backoff::millis(50, 1000),
            retry_backoff: Backoff::millis(100, 1000),
            // Some load balancers silently forget a connection after four idle minutes.
            max_idle: Duration::from_secs(180),
            metadata_max_age: Duration::from_secs(300),
            rebootstrap: true,
            auto_create_topics: true,
            send_buffer: None,
            receive_buffer: None,
            resolver: Arc::new(SystemResolver),
        }
    }
}

impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientConfig")
            .field("bootstrap", &self.bootstrap)
            .field("client_id", &self.client_id)
            .finish_non_exhaustive()
    }
}
