//! Creating, growing and deleting topics.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kurier::{Error, ErrorKind, Pending, Stage};
use kurier_admin::Placement;

use crate::client::{Client, ClientContext, DefaultClientContext, Poller, is_unreachable};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::translate;
use crate::util::Timeout;

/// A topic's name, with the error if its change was refused.
pub type TopicResult = Result<String, (String, Code)>;

/// For each partition, the brokers that hold it, its leader first.
pub type PartitionAssignment<'a> = &'a [&'a [i32]];

/// Starts the change of one topic.
type Change = Box<dyn FnOnce(&kurier::Client) -> Pending<()>>;

/// Changes topics. Each call is sent when it is made, whether or not its future is awaited.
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
        let change = |topic: &NewTopic<'_>| {
            let native = topic.to_native(opts.validate_only)?;
            let start: Change = Box::new(move |client| client.create_topic(native));
            Ok((topic.name.to_owned(), start))
        };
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
        let change = |asked: &NewPartitions<'_>| {
            let (name, count) = (asked.topic_name.to_owned(), asked.new_partition_count);
            let placement = placement(asked.assignment.unwrap_or_default(), opts.validate_only);
            if count == 0 || placement.replicas.len() > count {
                let why = format!(
                    "topic {name:?} needs at least 1 partition, and no fewer than are assigned"
                );
                return Err(KafkaError::AdminOpCreation(why));
            }
            let count = count.try_into().unwrap_or(u32::MAX);
            let start: Change =
                Box::new(move |client| client.grow_topic_with(&name, count, placement));
            Ok((asked.topic_name.to_owned(), start))
        };
        self.run(partitions.into_iter().map(change).collect(), opts)
    }

    /// Deletes topics and their records.
    pub fn delete_topics(
        &self,
        topic_names: &[&str],
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C> {
        let change = |&name: &&str| {
            if opts.validate_only {
                return Err(KafkaError::AdminOpCreation(
                    "a deletion cannot be validated only".to_owned(),
                ));
            }
            let own = name.to_owned();
            Ok((
                name.to_owned(),
                Box::new(move |client: &kurier::Client| client.delete_topic(&own)) as Change,
            ))
        };
        self.run(topic_names.iter().map(change).collect(), opts)
    }

    /// The client under it.
    pub fn inner(&self) -> &Client<C> {
        &self.client
    }

    fn run(
        &self,
        changes: KafkaResult<Vec<(String, Change)>>,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C> {
        let failed = |error: Error| KafkaError::AdminOp(translate::code(&error));
        let usual = Duration::from_millis(self.client.settings.value("socket.timeout.ms"));
        let timeout = opts.request_timeout.map_or(usual, Timeout::duration);
        let started = changes.and_then(|changes| {
            changes.iter().try_for_each(|(name, _)| refuse_nul(name))?;
            let client = self
                .client
                .native_client()
                .map_err(failed)?
                .with_timeout(timeout);
            let calls = changes
                .into_iter()
                .map(|(name, start)| (name, start(&client)));
            Ok(calls.collect::<Vec<_>>())
        });
        async move {
            let mut results = Vec::new();
            for (name, call) in started? {
                results.push(topic_result(name, call.await)?);
            }
            Ok(results)
        }
    }
}

/// A broker's refusal concerns one topic, and any other failure the whole call.
fn topic_result(name: String, result: Result<(), Error>) -> KafkaResult<TopicResult> {
    let Err(error) = result else {
        return Ok(Ok(name));
    };
    let was_refused = error.code().is_some() && !is_unreachable(&error);
    let never_left = error.stage() != Some(Stage::Admin);
    match error.kind() {
        _ if was_refused => Ok(Err((name, translate::code(&error)))),
        ErrorKind::InvalidTopic => Ok(Err((name, translate::code(&error)))),
        ErrorKind::TimedOut => Err(KafkaError::AdminOp(Code::OperationTimedOut)),
        _ if is_unreachable(&error) && never_left => {
            Err(KafkaError::AdminOp(Code::OperationTimedOut))
        }
        _ => Err(KafkaError::AdminOp(translate::code(&error))),
    }
}

fn placement(assignment: PartitionAssignment<'_>, dry_run: bool) -> Placement {
    Placement {
        replicas: assignment.iter().map(|brokers| brokers.to_vec()).collect(),
        dry_run,
    }
}

impl FromClientConfig for AdminClient<DefaultClientContext> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultClientContext)
    }
}

impl<C: ClientContext + 'static> FromClientConfigAndContext<C> for AdminClient<C> {
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let client = Arc::new(Client::start(
            config,
            Arc::new(context),
            None,
            |builder, _| builder,
        )?);
        Ok(Self {
            _poller: Poller::start(client.clone())?,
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

    /// Only asks whether topics could be created or grown.
    pub fn validate_only(self, validate_only: bool) -> Self {
        Self {
            validate_only,
            ..self
        }
    }

    /// It has no effect: a call always waits until its change shows in metadata.
    pub fn operation_timeout<T: Into<Timeout>>(self, _timeout: Option<T>) -> Self {
        self
    }

    /// It has no effect: changes to topics go to the controller.
    pub fn broker_id<T: Into<Option<i32>>>(self, _broker_id: T) -> Self {
        self
    }
}

/// Who holds a new topic's partitions.
#[derive(Debug)]
pub enum TopicReplication<'a> {
    /// This many brokers, of the cluster's choosing. -1 is its default.
    Fixed(i32),
    /// These.
    Variable(PartitionAssignment<'a>),
}

/// A topic to create.
#[derive(Debug)]
pub struct NewTopic<'a> {
    /// Its name.
    pub name: &'a str,
    /// How many partitions it has. -1 is the cluster's default.
    pub num_partitions: i32,
    /// Who holds them.
    pub replication: TopicReplication<'a>,
    /// Its settings.
    pub config: Vec<(&'a str, &'a str)>,
}

impl<'a> NewTopic<'a> {
    /// A topic with no settings of its own.
    pub fn new(name: &'a str, num_partitions: i32, replication: TopicReplication<'a>) -> Self {
        Self {
            name,
            num_partitions,
            replication,
            config: Vec::new(),
        }
    }

    /// Adds a setting.
    pub fn set(mut self, key: &'a str, value: &'a str) -> Self {
        self.config.push((key, value));
        self
    }

    fn to_native(&self, dry_run: bool) -> KafkaResult<kurier::NewTopic> {
        let wrong =
            |what| KafkaError::AdminOpCreation(format!("topic {:?} needs {what}", self.name));
        let mut topic = kurier::NewTopic::new(self.name);
        topic = self
            .config
            .iter()
            .fold(topic, |topic, &(key, value)| topic.config(key, value));
        let replicas = match self.replication {
            TopicReplication::Fixed(replicas) => replicas,
            TopicReplication::Variable(assignment)
                if assignment.len() as i32 == self.num_partitions =>
            {
                return Ok(topic.placement(placement(assignment, dry_run)));
            }
            TopicReplication::Variable(_) => {
                return Err(wrong("one list of brokers for each partition"));
            }
        };
        topic = match self.num_partitions {
            -1 => topic,
            count @ 1.. => topic.partitions(count as u32),
            _ => return Err(wrong("at least 1 partition, or -1")),
        };
        if replicas != -1 {
            let replicas = replicas
                .try_into()
                .map_err(|_| wrong("a replication factor from 1, or -1"))?;
            topic = topic.replication_factor(replicas);
        }
        Ok(topic.placement(placement(&[], dry_run)))
    }
}

/// A topic to grow.
pub struct NewPartitions<'a> {
    /// Its name.
    pub topic_name: &'a str,
    /// How many partitions it is to have in all.
    pub new_partition_count: usize,
    /// Who holds the new ones, if not brokers of the cluster's choosing.
    pub assignment: Option<PartitionAssignment<'a>>,
}

impl<'a> NewPartitions<'a> {
    /// Up to this many partitions.
    pub fn new(topic_name: &'a str, new_partition_count: usize) -> Self {
        Self {
            topic_name,
            new_partition_count,
            assignment: None,
        }
    }

    /// Says who holds the new ones.
    pub fn assign(self, assignment: PartitionAssignment<'a>) -> Self {
        Self {
            assignment: Some(assignment),
            ..self
        }
    }
}
