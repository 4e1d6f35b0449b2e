//! The steps that start every kind of client.

use std::sync::{Arc, Mutex};
use std::task::Waker;

use futures_channel::oneshot;
use kurier::Builder;
use kurier_cluster::SaslSettings;
use kurier_consumer::internal::ConsumerConfig;

use super::connection_errors::ConnectionErrors;
use super::notices::{Notice, Notices};
use super::{Backend, Callbacks, Client};
use crate::config::{ClientConfig, NativeClientConfig};
use crate::context::ClientContext;
use crate::error::{KafkaError, KafkaResult};
use crate::logging::RDKafkaLogLevel;
use crate::mocking;
use crate::sync::lock;
use crate::types::RDKafka;

/// A [`Client`] that has no backend yet.
pub(crate) struct Setup<C> {
    pub(crate) settings: NativeClientConfig,
    callbacks: Callbacks<C>,
    mock: Option<Arc<kurier_mock::MockCluster>>,
}

impl<C: ClientContext> Setup<C> {
    /// Starts the mock cluster, if the settings ask for one.
    pub(crate) fn new(
        config: &ClientConfig,
        mut settings: NativeClientConfig,
        context: Arc<C>,
    ) -> KafkaResult<Self> {
        let mock = mocking::for_client(&settings)?;
        if let Some(cluster) = &mock {
            settings.set("bootstrap.servers", &cluster.bootstrap())?;
        }
        Ok(Self {
            callbacks: Callbacks::new(context, config.log_level, &settings),
            settings,
            mock,
        })
    }

    /// The setup of a producer or an admin client, and its settings.
    pub(crate) fn with_builder(
        config: &ClientConfig,
        context: Arc<C>,
    ) -> KafkaResult<(Self, Builder)> {
        let setup = Self::new(config, config.create_native_config()?, context)?;
        let builder = setup.builder()?;
        Ok((setup, builder))
    }

    pub(super) fn builder(&self) -> KafkaResult<Builder> {
        let builder = self.settings.builder()?;
        self.check_token_callback()?;
        Ok(builder.configure(|config| self.connect_callbacks(&mut config.client)))
    }

    pub(crate) fn consumer_config(&self) -> KafkaResult<ConsumerConfig> {
        let mut config = self.settings.consumer_config()?;
        self.check_token_callback()?;
        self.connect_callbacks(&mut config.client);
        Ok(config)
    }

    fn check_token_callback(&self) -> KafkaResult<()> {
        if self.settings.takes_tokens_from_context() && !C::ENABLE_REFRESH_OAUTH_TOKEN {
            let why = "OAUTHBEARER needs tokens: set sasl.oauthbearer.method, or implement \
                       ClientContext::generate_oauth_token and set ENABLE_REFRESH_OAUTH_TOKEN";
            return Err(KafkaError::ClientCreation(why.to_owned()));
        }
        Ok(())
    }

    /// Passes warnings, connection errors and requests for tokens on to the context.
    fn connect_callbacks(&self, client: &mut kurier_cluster::ClientConfig) {
        let notices = self.callbacks.notices();
        let mut warnings = self.settings.take_warnings(client);
        if self
            .settings
            .value::<String>("bootstrap.servers")
            .is_empty()
        {
            warnings.push("bootstrap.servers is empty, so no broker can be reached".to_owned());
        }
        for warning in warnings {
            notices.push(Notice::Log(RDKafkaLogLevel::Warning, "CONFWARN", warning));
        }
        if self.settings.takes_tokens_from_context() {
            ask_context_for_tokens(&mut client.security.sasl, notices.clone());
        }
        let errors = Mutex::new(ConnectionErrors::new(&self.settings, notices.clone()));
        client.on_failure = Some(Arc::new(move |failure| lock(&errors).report(failure)));
    }

    /// Wakes the threads that are polling the client.
    pub(crate) fn waker(&self) -> Waker {
        self.callbacks.waker()
    }

    pub(crate) fn finish(self, backend: Arc<dyn Backend>) -> Client<C> {
        Client {
            callbacks: self.callbacks,
            settings: self.settings,
            backend,
            native: Box::new(RDKafka { consumer: None }),
            mock: self.mock,
        }
    }
}

fn ask_context_for_tokens(sasl: &mut SaslSettings, notices: Arc<Notices>) {
    // The `error` callback is told when `generate_oauth_token` fails.
    sasl.token_source_logs_errors = true;
    sasl.use_tokens(move || {
        let (reply, answer) = oneshot::channel();
        notices.push(Notice::TokenWanted(reply));
        async {
            answer
                .await
                .unwrap_or_else(|_| Err("the callback did not return".to_owned()))
        }
    });
}
