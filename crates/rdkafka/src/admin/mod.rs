//! Changing topics, records, configs and groups.

mod configs;
mod topics;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kurier::{Error, ErrorKind, Pending, Stage};
use kurier_admin::ByPartition;

pub use configs::{
    AlterConfig, AlterConfigsResult, ConfigEntry, ConfigResource, ConfigResourceResult,
    ConfigSource, OwnedResourceSpecifier, ResourceSpecifier,
};
pub use topics::{NewPartitions, NewTopic, PartitionAssignment, TopicReplication};

use crate::client::{Client, Poller, Setup, is_unreachable};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::context::{ClientContext, DefaultClientContext};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::sentinels::OFFSET_INVALID;
use crate::topic_partition_list::{Offset, TopicPartitionList};
use crate::translate;
use crate::util::Timeout;

/// A topic's name, with the error if its change was refused.
pub type TopicResult = Result<String, (String, Code)>;

/// A group's name, with the error if it was not deleted.
pub type GroupResult = Result<String, (String, Code)>;

/// One topic's or group's part of an admin call, whose arguments have been checked.
struct Change {
    name: String,
    start: Box<StartChange>,
}

type StartChange = dyn FnOnce(&kurier::Client, &str) -> Pending<()>;

/// Changes the cluster. Each call is sent when it is made, whether or not its future is awaited.
pub struct AdminClient<C: ClientContext> {
    _poller: Poller,
    client: Arc<Client<C>>,
}

impl<C: ClientContext> AdminClient<C> {
    /// Creates topics. One that exists has an error of its own in the result.
    pub fn create_topics<'a, I>(
        &self,
        topics: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a NewTopic<'a>>,
    {
        let change = |topic: &NewTopic<'_>| topic.to_change(opts.validate_only);
        self.run(topics.into_iter().map(change).collect(), opts)
    }

    /// Adds partitions to topics.
    pub fn create_partitions<'a, I>(
        &self,
        partitions: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a NewPartitions<'a>>,
    {
        let change = |growth: &NewPartitions<'_>| growth.to_change(opts.validate_only);
        self.run(partitions.into_iter().map(change).collect(), opts)
    }

    /// Deletes topics and their records.
    pub fn delete_topics(
        &self,
        topic_names: &[&str],
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C> {
        let change = |&name: &&str| {
            opts.refuse_validation()?;
            Ok(Change {
                name: name.to_owned(),
                start: Box::new(|client, topic| client.delete_topic(topic)),
            })
        };
        self.run(topic_names.iter().map(change).collect(), opts)
    }

    /// Deletes groups that have no members, with their offsets.
    pub fn delete_groups(
        &self,
        group_names: &[&str],
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<GroupResult>>> + use<C> {
        let change = |&name: &&str| {
            opts.refuse_validation()?;
            Ok(Change {
                name: name.to_owned(),
                start: Box::new(|client, group| client.delete_group(group)),
            })
        };
        let deleting = self.run(group_names.iter().map(change).collect(), opts);
        let names = Vec::from_iter(group_names.iter().map(|&name| name.to_owned()));
        async move {
            match deleting.await {
                // librdkafka asks each group's coordinator, so a timeout is each group's own.
                Err(KafkaError::AdminOp(code @ Code::OperationTimedOut)) => {
                    Ok(names.into_iter().map(|name| Err((name, code))).collect())
                }
                results => results,
            }
        }
    }

    /// Deletes each partition's records before its offset, or all with [`Offset::End`]. The answer has
    /// each partition's new oldest offset, or its error.
    pub fn delete_records(
        &self,
        offsets: &TopicPartitionList,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<TopicPartitionList>> + use<C> {
        let started = self.start_deleting_records(offsets, opts);
        async move {
            let starts = started?.await.map_err(|error| whole_failure(&error))?;
            let list = TopicPartitionList::of(starts.keys());
            for (mut element, start) in list.iter().zip(starts.values()) {
                element.set_offset(start.clone().map_or(Offset::End, Offset::Offset))?;
                element.set_error(start.as_ref().err().map(translate::partition_code));
            }
            Ok(list)
        }
    }

    fn start_deleting_records(
        &self,
        offsets: &TopicPartitionList,
        opts: &AdminOptions,
    ) -> KafkaResult<Pending<ByPartition<i64>>> {
        opts.refuse_validation()?;
        let mut wanted = BTreeMap::new();
        for element in offsets.iter() {
            let before = match element.offset() {
                Offset::End => None,
                other => Some(other.to_raw().unwrap_or(OFFSET_INVALID)),
            };
            wanted.insert(element.id(), before);
        }
        if wanted.len() < offsets.count().max(1) {
            return Err(KafkaError::AdminOp(Code::InvalidArgument));
        }
        Ok(self.native_client(opts)?.delete_records_or_all(wanted))
    }

    fn native_client(&self, opts: &AdminOptions) -> KafkaResult<kurier::Client> {
        let default_timeout =
            Duration::from_millis(self.client.settings.value("socket.timeout.ms"));
        let timeout = opts.request_timeout.unwrap_or(default_timeout.into());
        self.client
            .native_client(timeout)
            .map_err(|error| whole_failure(&error))
    }

    /// The client, for queries about the cluster.
    pub fn inner(&self) -> &Client<C> {
        &self.client
    }

    /// Starts the changes now. The future only collects their results.
    fn run(
        &self,
        changes: KafkaResult<Vec<Change>>,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C> {
        let started = changes.and_then(|changes| self.start(changes, opts));
        async move {
            let mut results = Vec::new();
            for (name, call) in started? {
                results.push(match item_result(call.await)? {
                    Ok(()) => Ok(name),
                    Err(code) => Err((name, code)),
                });
            }
            Ok(results)
        }
    }

    fn start(
        &self,
        changes: Vec<Change>,
        opts: &AdminOptions,
    ) -> KafkaResult<Vec<(String, Pending<()>)>> {
        for change in &changes {
            refuse_nul(&change.name)?;
        }
        let client = self.native_client(opts)?;
        let mut calls = Vec::new();
        for change in changes {
            let call = (change.start)(&client, &change.name);
            calls.push((change.name, call));
        }
        Ok(calls)
    }
}

/// A broker's refusal concerns one item, and any other failure the whole call.
fn item_result<T>(result: Result<T, Error>) -> KafkaResult<Result<T, Code>> {
    let error = match result {
        Ok(value) => return Ok(Ok(value)),
        Err(error) => error,
    };
    let was_refused = error.code().is_some() && !is_unreachable(&error);
    if was_refused || error.kind() == ErrorKind::InvalidTopic {
        return Ok(Err(translate::code(&error)));
    }
    Err(whole_failure(&error))
}

fn whole_failure(error: &Error) -> KafkaError {
    // librdkafka reports a timeout for a request that it could never send.
    if is_unreachable(error) && error.stage() != Some(Stage::Admin) {
        return KafkaError::AdminOp(Code::OperationTimedOut);
    }
    KafkaError::AdminOp(translate::code(error))
}

impl FromClientConfig for AdminClient<DefaultClientContext> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultClientContext)
    }
}

impl<C: ClientContext + 'static> FromClientConfigAndContext<C> for AdminClient<C> {
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let (setup, builder) = Setup::with_builder(config, Arc::new(context))?;
        let backend = builder.build_client().map_err(translate::creation)?;
        let client = Arc::new(setup.finish(Arc::new(backend)));
        let polled = client.clone();
        let poller = Poller::start(move |stop| {
            let deadline = Timeout::Never.deadline();
            polled.callbacks.serve_until(deadline, stop, |_| None);
        })?;
        Ok(Self {
            _poller: poller,
            client,
        })
    }
}

impl<C: ClientContext> fmt::Debug for AdminClient<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdminClient").finish_non_exhaustive()
    }
}

/// How an admin call is made.
#[derive(Default)]
pub struct AdminOptions {
    request_timeout: Option<Timeout>,
    validate_only: bool,
}

impl AdminOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long the whole call may take. The default is `socket.timeout.ms`.
    pub fn request_timeout<T: Into<Timeout>>(self, timeout: Option<T>) -> Self {
        Self {
            request_timeout: timeout.map(T::into),
            ..self
        }
    }

    fn refuse_validation(&self) -> KafkaResult<()> {
        if self.validate_only {
            let why = "a deletion cannot be validated only";
            return Err(KafkaError::AdminOpCreation(why.to_owned()));
        }
        Ok(())
    }

    /// Only asks whether topics could be created or grown, or configs changed.
    pub fn validate_only(self, validate_only: bool) -> Self {
        Self {
            validate_only,
            ..self
        }
    }

    /// This option has no effect: a call always waits until its change shows in metadata.
    pub fn operation_timeout<T: Into<Timeout>>(self, _timeout: Option<T>) -> Self {
        self
    }

    /// This option has no effect: each request goes to the broker that must have it.
    pub fn broker_id<T: Into<Option<i32>>>(self, _broker_id: T) -> Self {
        self
    }
}
