//! The steps that start every kind of client.

use std::sync::{Arc, Mutex};
use std::task::Waker;

use futures_channel::oneshot;
use kurier::Builder;

use super::connection_errors::ConnectionErrors;
use super::notices::{Notice, Notices};
use super::{Backend, Callbacks, Client};
use crate::config::{ClientConfig, NativeClientConfig};
use crate::context::ClientContext;
use crate::error::{KafkaError, KafkaResult};
use crate::logging::RDKafkaLogLevel;
use crate::mocking;
use crate::sync::lock;

/// A [`Client`] that has no backend yet.
pub(crate) struct Setup<C> {
    pub(crate) settings: NativeClientConfig,
    callbacks: Callbacks<C>,
    mock: Option<Arc<kurier_mock::MockCluster>>,
}

impl<C: ClientContext> Setup<C> {
    /// Checks the settings. The builder has them all, and passes connection errors and requests for
    /// tokens on to `context`.
    pub(crate) fn new(config: &ClientConfig, context: Arc<C>) -> KafkaResult<(Self, Builder)> {
        let settings = config.create_native_config()?;
        let (mut builder, mut warnings) = settings.builder()?;
        let mock = mocking::for_client(&settings)?;
        if let Some(cluster) = &mock {
            builder = builder.set("bootstrap.servers", cluster.bootstrap());
        } else if settings.value::<String>("bootstrap.servers").is_empty() {
            warnings.push("bootstrap.servers is empty, so no record can be sent".to_owned());
        }

        let notices = Arc::new(Notices::default());
        for warning in warnings {
            notices.push(Notice::Log(RDKafkaLogLevel::Warning, "CONFWARN", warning));
        }
        if settings.uses_oauthbearer() {
            builder = ask_context_for_tokens::<C>(builder, notices.clone())?;
        }
        let errors = Mutex::new(ConnectionErrors::new(&settings, notices.clone()));
        builder = builder.configure(|config| {
            config.client.on_failure = Some(Arc::new(move |failure| lock(&errors).report(failure)));
        });

        let setup = Self {
            callbacks: Callbacks::new(context, notices, config.log_level, &settings),
            settings,
            mock,
        };
        Ok((setup, builder))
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
            mock: self.mock,
        }
    }
}

fn ask_context_for_tokens<C: ClientContext>(
    builder: Builder,
    notices: Arc<Notices>,
) -> KafkaResult<Builder> {
    if !C::ENABLE_REFRESH_OAUTH_TOKEN {
        let why = "OAUTHBEARER needs tokens: implement ClientContext::generate_oauth_token, and \
                   set ENABLE_REFRESH_OAUTH_TOKEN";
        return Err(KafkaError::ClientCreation(why.to_owned()));
    }
    // The `error` callback is told when `generate_oauth_token` fails.
    let builder =
        builder.configure(|config| config.client.security.sasl.token_source_logs_errors = true);
    Ok(builder.token_source(move || {
        let (reply, answer) = oneshot::channel();
        notices.push(Notice::TokenWanted(reply));
        async {
            answer
                .await
                .unwrap_or_else(|_| Err("the callback did not return".to_owned()))
        }
    }))
}
