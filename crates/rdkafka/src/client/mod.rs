//! What every kind of client has: callbacks, and queries about the cluster.
//!
//! Each kind of client makes a `Setup` from its settings, starts its part of kurier with
//! the settings that this gives, and then makes its [`Client`].

mod callbacks;
mod connection_errors;
mod notices;
mod poller;
mod queries;
mod setup;

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use callbacks::Callbacks;
pub(crate) use callbacks::Panics;
pub(crate) use notices::Notice;
pub(crate) use poller::Poller;
pub(crate) use queries::{is_unreachable, timeout_code};
pub(crate) use setup::Setup;

use crate::config::{ClientConfig, NativeClientConfig};
pub use crate::context::{ClientContext, DefaultClientContext, OAuthToken};
use crate::error::{KafkaResult, RDKafkaErrorCode, refuse_nul};
use crate::mocking::MockCluster;
use crate::translate;
use crate::types::{RDKafka, RDKafkaType};

/// A connection to a cluster, and its callbacks.
pub struct Client<C: ClientContext = DefaultClientContext> {
    pub(crate) callbacks: Callbacks<C>,
    pub(crate) settings: NativeClientConfig,
    backend: Arc<dyn Backend>,
    pub(crate) native: Box<RDKafka>,
    /// The cluster that `test.mock.num.brokers` started.
    mock: Option<Arc<kurier_mock::MockCluster>>,
}

/// Where a [`Client`] gets its kurier client. An admin client's backend is that client itself. A
/// producer's or a consumer's starts one for the first query, because it costs a thread.
pub(crate) trait Backend: Send + Sync {
    fn client(&self) -> Result<&kurier::Client, kurier::Error>;

    /// The connection settings in force.
    fn config(&self) -> &kurier_cluster::ClientConfig;

    /// See [`Client::fatal_error`].
    fn fatal_error(&self) -> Option<(RDKafkaErrorCode, String)> {
        None
    }
}

impl Backend for kurier::Client {
    fn client(&self) -> Result<&kurier::Client, kurier::Error> {
        Ok(self)
    }

    fn config(&self) -> &kurier_cluster::ClientConfig {
        kurier::Client::config(self)
    }
}

impl<C: ClientContext> Client<C> {
    /// A client that only makes queries. Its settings are checked as those of this kind of client.
    pub fn new(
        config: &ClientConfig,
        native_config: NativeClientConfig,
        rd_kafka_type: RDKafkaType,
        context: C,
    ) -> KafkaResult<Self> {
        let setup = Setup::new(config, native_config, Arc::new(context))?;
        let backend = match rd_kafka_type {
            RDKafkaType::RD_KAFKA_PRODUCER => setup
                .builder()?
                .build()
                .and_then(|producer| producer.client()),
            RDKafkaType::RD_KAFKA_CONSUMER => {
                let mut connections = setup.consumer_config()?.client;
                connections
                    .resolve()
                    .and_then(|()| kurier::Client::start(Arc::new(connections), Vec::new()))
            }
        };
        Ok(setup.finish(Arc::new(backend.map_err(translate::creation)?)))
    }

    /// A handle for [`bindings`](crate::bindings), which is good for as long as the client exists.
    pub fn native_ptr(&self) -> *mut RDKafka {
        std::ptr::from_ref(&*self.native).cast_mut()
    }

    /// The callbacks.
    pub fn context(&self) -> &Arc<C> {
        self.callbacks.context()
    }

    /// Why the client is finished, if it is: it was fenced off, say, or a record failed under
    /// `enable.gapless.guarantee`.
    pub fn fatal_error(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.backend.fatal_error()
    }

    /// Gives later logins with PLAIN or SCRAM another user and password.
    pub fn sasl_set_credentials(&self, username: &str, password: &str) -> KafkaResult<()> {
        refuse_nul(username)?;
        refuse_nul(password)?;
        let security = &self.backend.config().security;
        security.replace_credentials(username, password);
        Ok(())
    }

    /// The cluster that `test.mock.num.brokers` started.
    pub fn mock_cluster(&self) -> Option<MockCluster<'_, C>> {
        self.mock.clone().map(MockCluster::over)
    }
}

// rdkafka's `Client` has these traits too. No lock in this one guards anything that a panic could
// leave half done.
impl<C: ClientContext + RefUnwindSafe> RefUnwindSafe for Client<C> {}
impl<C: ClientContext + RefUnwindSafe> UnwindSafe for Client<C> {}
