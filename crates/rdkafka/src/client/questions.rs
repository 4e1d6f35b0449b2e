//! Questions to the cluster. Each is asked until its time is up.

use kurier::{Error, ErrorKind, Pending};
use kurier_cluster::state::MetadataQuery;

use super::{Client, ClientContext};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::metadata::Metadata;
use crate::translate;
use crate::util::Timeout;

pub(crate) fn is_unreachable(error: &Error) -> bool {
    use ErrorKind::{Authentication, Connection, Tls};
    matches!(error.kind(), Connection | Tls | Authentication)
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
        let found = self.ask(timeout.into(), |client| {
            client.metadata(match topic {
                Some(name) => MetadataQuery {
                    create_topics: client.config().auto_create_topics,
                    ..MetadataQuery::topics([name])
                },
                None => MetadataQuery::all_topics(),
            })
        });
        found.map(|snapshot| Metadata::new(&snapshot))
    }

    /// A partition's oldest offset, and the one that its next record will get.
    pub fn fetch_watermarks<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        timeout: T,
    ) -> KafkaResult<(i64, i64)> {
        refuse_nul(topic)?;
        let found = self.ask(timeout.into(), |client| {
            client.offsets(topic, partition as u32)
        });
        found.map(|offsets| (offsets.start, offsets.end))
    }

    /// The cluster's id, if a broker gives one in time.
    pub fn fetch_cluster_id<T: Into<Timeout>>(&self, timeout: T) -> Option<String> {
        let found = self.ask(timeout.into(), |client| {
            client.metadata(MetadataQuery::brokers())
        });
        Some(found.ok()?.cluster_id?.to_string())
    }

    pub(crate) fn native_client(&self) -> Result<&kurier::Client, Error> {
        if let Some(client) = self.asker.get() {
            return Ok(client);
        }
        let client = self.producer.client()?;
        Ok(self.asker.get_or_init(|| client))
    }

    fn ask<T>(
        &self,
        timeout: Timeout,
        call: impl FnOnce(&kurier::Client) -> Pending<T>,
    ) -> KafkaResult<T> {
        let client = self.native_client();
        let answer =
            client.and_then(|client| call(&client.with_timeout(timeout.duration())).wait());
        answer.map_err(|error| {
            KafkaError::MetadataFetch(match error.kind() {
                ErrorKind::TimedOut => Code::OperationTimedOut,
                ErrorKind::UnknownTopic => Code::UnknownPartition,
                _ if is_unreachable(&error) || error.kind() == ErrorKind::Config => {
                    Code::BrokerTransportFailure
                }
                _ => translate::code(&error),
            })
        })
    }
}
