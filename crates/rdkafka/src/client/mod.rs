//! What producers and admin clients share: callbacks, and questions to the cluster.

mod alarms;
mod events;
mod gather;
mod poller;
mod questions;
mod serve;

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_channel::oneshot;
use kurier::Builder;

use events::{Events, Notice};
use gather::Gatherer;
pub(crate) use poller::Poller;
pub(crate) use questions::is_unreachable;
pub(crate) use serve::{Panics, Report};

use crate::config::{ClientConfig, NativeClientConfig, RDKafkaLogLevel};
pub use crate::context::{ClientContext, DefaultClientContext, OAuthToken};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode, refuse_nul};
use crate::mocking::{self, MockCluster};
use crate::sync::lock;
use crate::translate;

/// A connection to a cluster, and its callbacks.
pub struct Client<C: ClientContext = DefaultClientContext> {
    pub(crate) producer: kurier::Producer,
    pub(crate) settings: NativeClientConfig,
    pub(crate) reports_successes: bool,
    context: Arc<C>,
    events: Arc<Events>,
    report: Option<Report<C>>,
    log_level: RDKafkaLogLevel,
    statistics: Option<Mutex<Gatherer>>,
    pub(crate) has_told_death: AtomicBool,
    /// Started by the first question, as it costs a thread.
    asker: OnceLock<kurier::Client>,
    mock: Option<Arc<kurier_mock::MockCluster>>,
}

impl<C: ClientContext> Client<C> {
    /// With a `report`, each batch waits, and keeps its place in the queue, until that has run.
    pub(crate) fn start(
        config: &ClientConfig,
        context: Arc<C>,
        report: Option<Report<C>>,
        adjust: impl FnOnce(Builder, &NativeClientConfig) -> Builder,
    ) -> KafkaResult<Self> {
        let settings = config.create_native_config()?;
        let (mut builder, mut warnings) = settings.builder()?;
        let mock = mocking::for_client(&settings)?;
        match &mock {
            Some(cluster) => builder = builder.set("bootstrap.servers", cluster.bootstrap()),
            None if settings.value::<String>("bootstrap.servers").is_empty() => {
                warnings.push("bootstrap.servers is empty, so no record can be sent".to_owned());
            }
            None => {}
        }
        let events = Arc::new(Events::default());
        for warning in warnings {
            events.add_notice(Notice::Log(RDKafkaLogLevel::Warning, "CONFWARN", warning));
        }
        if report.is_some() {
            let events = events.clone();
            builder = builder.on_batch(move |batch| events.add_batch(batch));
        }
        let mechanism = settings.value::<String>("sasl.mechanisms");
        if settings.uses_sasl() && mechanism.eq_ignore_ascii_case("OAUTHBEARER") {
            builder = Self::with_tokens(builder, &events)?;
        }
        let (alarms, queue) = (Mutex::new(alarms::Alarms::new(&settings)), events.clone());
        builder = builder.configure(|config| {
            config.client.on_failure = Some(Arc::new(move |failure| {
                lock(&alarms).raise(failure, &queue)
            }));
        });
        let refused = |error: kurier::Error| KafkaError::ClientCreation(error.to_string());
        Ok(Self {
            producer: adjust(builder, &settings).build().map_err(refused)?,
            statistics: Gatherer::new(&settings).map(Mutex::new),
            reports_successes: !settings.value::<bool>("delivery.report.only.error"),
            log_level: config.log_level,
            has_told_death: AtomicBool::new(false),
            asker: OnceLock::new(),
            settings,
            context,
            events,
            report,
            mock,
        })
    }

    fn with_tokens(builder: Builder, events: &Arc<Events>) -> KafkaResult<Builder> {
        if !C::ENABLE_REFRESH_OAUTH_TOKEN {
            let why = "OAUTHBEARER needs tokens: implement ClientContext::generate_oauth_token, and \
                       set ENABLE_REFRESH_OAUTH_TOKEN";
            return Err(KafkaError::ClientCreation(why.to_owned()));
        }
        // The `error` callback is told when `generate_oauth_token` fails.
        let builder =
            builder.configure(|config| config.client.security.sasl.token_source_logs_errors = true);
        let events = events.clone();
        Ok(builder.token_source(move || {
            let (reply, answer) = oneshot::channel();
            events.add_notice(Notice::TokenWanted(reply));
            async {
                answer
                    .await
                    .unwrap_or_else(|_| Err("the callback did not return".to_owned()))
            }
        }))
    }

    /// The callbacks.
    pub fn context(&self) -> &Arc<C> {
        &self.context
    }

    /// Why the producer is finished, if it is: it was fenced off, say, or a record failed under
    /// `enable.gapless.guarantee`.
    pub fn fatal_error(&self) -> Option<(RDKafkaErrorCode, String)> {
        if let Some(death) = self.producer.fatal_error() {
            return Some((translate::transaction_code(&death), death.to_string()));
        }
        let cause = self
            .producer
            .config()
            .stop_on_failure
            .then(|| self.producer.first_failure())??;
        Some((RDKafkaErrorCode::GaplessGuarantee, cause.to_string()))
    }

    /// Gives later logins with PLAIN or SCRAM another user and password.
    pub fn sasl_set_credentials(&self, username: &str, password: &str) -> KafkaResult<()> {
        refuse_nul(username).and(refuse_nul(password))?;
        self.producer
            .config()
            .client
            .security
            .replace_credentials(username, password);
        Ok(())
    }

    /// The cluster that `test.mock.num.brokers` started.
    pub fn mock_cluster(&self) -> Option<MockCluster<'_, C>> {
        self.mock.clone().map(MockCluster::over)
    }

    fn can_die(&self) -> bool {
        let config = self.producer.config();
        config.transactional_id.is_some() || config.stop_on_failure
    }
}

// As rdkafka's is. No lock here guards anything that a panic could leave half done.
impl<C: ClientContext + RefUnwindSafe> RefUnwindSafe for Client<C> {}
impl<C: ClientContext + RefUnwindSafe> UnwindSafe for Client<C> {}

impl<C: ClientContext> Drop for Client<C> {
    fn drop(&mut self) {
        self.producer.start_closing(Duration::ZERO);
    }
}
