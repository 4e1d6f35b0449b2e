//! Questions to the cluster. Each has a connection of its own, and is asked until its time is up.

use std::time::Duration;

use kurier::{Error, ErrorKind, Pending};
use kurier_cluster::io::bootstrap;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Client, ClientContext};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::metadata::Metadata;
use crate::translate;
use crate::util::Timeout;

const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Makes `attempt` until it succeeds, or fails in a way that `may_pass` rules out. `Err(None)` says
/// that time ran out with no failure.
pub(crate) async fn persist<T, F: Future<Output = Result<T, Error>>>(
    deadline: Instant,
    may_pass: fn(&Error) -> bool,
    attempt: impl Fn() -> F,
) -> Result<T, Option<Error>> {
    let (mut last, mut pause) = (None, PAUSE);
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Err(error)) if may_pass(&error) => last = Some(error),
            Ok(result) => return result.map_err(Some),
            Err(_) => break,
        }
        sleep_until(deadline.min(Instant::now() + pause)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Err(last)
}

pub(crate) fn is_unreachable(error: &Error) -> bool {
    use ErrorKind::{Authentication, Connection, Tls};
    matches!(error.kind(), Connection | Tls | Authentication)
}

fn may_pass(error: &Error) -> bool {
    let is_passing = error.code().is_some_and(|code| code.is_retriable());
    is_unreachable(error) || is_passing && error.kind() != ErrorKind::UnknownTopic
}

impl<C: ClientContext> Client<C> {
    /// Asks about one topic, which the broker may create, or about all. A topic that is missing has
    /// an error of its own in the answer.
    pub fn fetch_metadata<T: Into<Timeout>>(
        &self,
        topic: Option<&str>,
        timeout: T,
    ) -> KafkaResult<Metadata> {
        topic.map(refuse_nul).transpose()?;
        let topics: Option<Vec<String>> = topic.map(|name| vec![name.to_owned()]);
        self.ask(timeout.into(), move |client| {
            metadata(client, topics.clone())
        })
    }

    /// A partition's oldest offset, and the one that its next record will get.
    pub fn fetch_watermarks<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        timeout: T,
    ) -> KafkaResult<(i64, i64)> {
        refuse_nul(topic)?;
        let topic = topic.to_owned();
        let found = self.ask(timeout.into(), move |client| {
            client.offsets(&topic, partition as u32)
        });
        found.map(|offsets| (offsets.start, offsets.end))
    }

    /// The cluster's id, if a broker gives one in time.
    pub fn fetch_cluster_id<T: Into<Timeout>>(&self, timeout: T) -> Option<String> {
        self.ask(timeout.into(), |client| metadata(client, Some(Vec::new())))
            .ok()?
            .cluster_id
    }

    pub(crate) fn native_client(&self) -> Result<&kurier::Client, Error> {
        if let Some(client) = self.asker.get() {
            return Ok(client);
        }
        let client = self.producer.client()?;
        Ok(self.asker.get_or_init(|| client))
    }

    fn ask<T: Send + 'static>(
        &self,
        timeout: Timeout,
        attempt: impl Fn(&kurier::Client) -> Pending<T> + Send + Sync + 'static,
    ) -> KafkaResult<T> {
        let answer = self.native_client().and_then(|client| {
            let (own, deadline) = (client.clone(), timeout.deadline().into());
            client
                .spawn(async move { Ok(persist(deadline, may_pass, || attempt(&own)).await) })
                .wait()
        });
        answer.map_err(Some).flatten().map_err(|error| {
            KafkaError::MetadataFetch(match error {
                None => Code::OperationTimedOut,
                Some(error) if is_unreachable(&error) || error.kind() == ErrorKind::Config => {
                    Code::BrokerTransportFailure
                }
                Some(error) if error.kind() == ErrorKind::UnknownTopic => Code::UnknownPartition,
                Some(error) => translate::code(&error),
            })
        })
    }
}

fn metadata(client: &kurier::Client, topics: Option<Vec<String>>) -> Pending<Metadata> {
    let config = client.config().clone();
    client.spawn(async move {
        let names = topics
            .as_ref()
            .map(|all| all.iter().map(String::as_str).collect::<Vec<_>>());
        let mut session = bootstrap(&config).await?;
        let create = config.auto_create_topics && names.is_some();
        let response = session.metadata_of(names.as_deref(), create).await?;
        Ok(Metadata::new(&session.address, response))
    })
}
