//! Queries about the cluster. Each is tried again until its timeout.

use kurier::{Error, ErrorCode, ErrorKind, Pending};
use kurier_cluster::state::MetadataQuery;
use kurier_protocol::list_offsets::IsolationLevel;

use super::Client;
use crate::context::ClientContext;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::groups::GroupList;
use crate::metadata::Metadata;
use crate::translate;
use crate::util::Timeout;

/// Whether the error means that no broker could be connected to, or logged in to.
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
        let query = match topic {
            Some(name) => {
                refuse_nul(name)?;
                MetadataQuery {
                    create_topics: self.backend.config().auto_create_topics,
                    ..MetadataQuery::topics([name])
                }
            }
            None => MetadataQuery::all_topics(),
        };
        let snapshot = self.query(timeout.into(), |client| client.metadata(query))?;
        Ok(Metadata::new(&snapshot))
    }

    /// A partition's oldest offset, and the one that its next record will get. Unless
    /// `isolation.level` is `read_uncommitted`, the second stops at the first open transaction.
    pub fn fetch_watermarks<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        timeout: T,
    ) -> KafkaResult<(i64, i64)> {
        refuse_nul(topic)?;
        let isolation = self.isolation();
        let offsets = self.query(timeout.into(), |client| {
            client.offsets_at(topic, partition as u32, isolation)
        })?;
        Ok((offsets.start, offsets.end))
    }

    /// The cluster's id, if a broker gives one in time.
    pub fn fetch_cluster_id<T: Into<Timeout>>(&self, timeout: T) -> Option<String> {
        let snapshot = self.query(timeout.into(), |client| {
            client.metadata(MetadataQuery::brokers())
        });
        Some(snapshot.ok()?.cluster_id?.to_string())
    }

    /// Every group, or only this one.
    pub fn fetch_group_list<T: Into<Timeout>>(
        &self,
        group: Option<&str>,
        timeout: T,
    ) -> KafkaResult<GroupList> {
        refuse_nul(group.unwrap_or_default())?;
        let groups = self.ask(timeout.into(), |client| {
            client.describe_classic_groups(group)
        });
        groups
            .map(GroupList::new)
            .map_err(|error| KafkaError::GroupListFetch(timeout_code(&error)))
    }

    pub(crate) fn isolation(&self) -> IsolationLevel {
        IsolationLevel::new(self.backend.config().read_committed)
    }

    /// kurier's client, with calls that end after this timeout.
    pub(crate) fn native_client(&self, timeout: Timeout) -> Result<kurier::Client, Error> {
        Ok(self.backend.client()?.with_timeout(timeout.duration()))
    }

    fn query<T>(
        &self,
        timeout: Timeout,
        call: impl FnOnce(&kurier::Client) -> Pending<T>,
    ) -> KafkaResult<T> {
        self.ask(timeout, call).map_err(query_error)
    }

    pub(crate) fn ask<T>(
        &self,
        timeout: Timeout,
        call: impl FnOnce(&kurier::Client) -> Pending<T>,
    ) -> Result<T, Error> {
        self.callbacks.wait_for(call(&self.native_client(timeout)?))
    }
}

/// For the calls in which librdkafka waits for a broker until its time is up, and says only that.
pub(crate) fn timeout_code(error: &Error) -> Code {
    let may_pass = error.code().is_some_and(ErrorCode::is_retriable);
    if may_pass || is_unreachable(error) || error.kind() == ErrorKind::Config {
        return Code::OperationTimedOut;
    }
    translate::code(error)
}

fn query_error(error: Error) -> KafkaError {
    KafkaError::MetadataFetch(match error.kind() {
        ErrorKind::TimedOut => Code::OperationTimedOut,
        ErrorKind::UnknownTopic => Code::UnknownPartition,
        // `bootstrap.servers` is empty.
        ErrorKind::Config => Code::BrokerTransportFailure,
        _ if is_unreachable(&error) => Code::BrokerTransportFailure,
        _ => translate::code(&error),
    })
}
