//! Creating, growing and deleting topics.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kurier::{Error, ErrorKind, Pending, Stage};
use kurier_admin::Placement;

use crate::client::{Client, Poller, Setup, is_unreachable};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::context::{ClientContext, DefaultClientContext};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::translate;
use crate::util::Timeout;

/// A topic's name, with the error if its change was refused.
pub type TopicResult = Result<String, (String, Code)>;

/// For each partition, the brokers that hold it, its leader first.
pub type PartitionAssignment<'a> = &'a [&'a [i32]];

/// One topic's part of an admin call, whose arguments have been checked.
struct Change {
    topic: String,
    start: Box<StartChange>,
}

type StartChange = dyn FnOnce(&kurier::Client, &str) -> Pending<()>;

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
        let change = |name: &&str| deletion(name, opts.validate_only);
        self.run(topic_names.iter().map(change).collect(), opts)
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
            for (topic, call) in started? {
                results.push(topic_result(topic, call.await)?);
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
            refuse_nul(&change.topic)?;
        }
        let default_timeout =
            Duration::from_millis(self.client.settings.value("socket.timeout.ms"));
        let client = self
            .client
            .native_client(opts.request_timeout.unwrap_or(default_timeout.into()))
            .map_err(|error| KafkaError::AdminOp(translate::code(&error)))?;
        let mut calls = Vec::new();
        for change in changes {
            let call = (change.start)(&client, &change.topic);
            calls.push((change.topic, call));
        }
        Ok(calls)
    }
}

fn deletion(topic: &str, validate_only: bool) -> KafkaResult<Change> {
    if validate_only {
        let why = "a deletion cannot be validated only";
        return Err(KafkaError::AdminOpCreation(why.to_owned()));
    }
    Ok(Change {
        topic: topic.to_owned(),
        start: Box::new(|client, topic| client.delete_topic(topic)),
    })
}

/// A broker's refusal concerns one topic, and any other failure the whole call.
fn topic_result(name: String, result: Result<(), Error>) -> KafkaResult<TopicResult> {
    let Err(error) = result else {
        return Ok(Ok(name));
    };
    let was_refused = error.code().is_some() && !is_unreachable(&error);
    if was_refused || error.kind() == ErrorKind::InvalidTopic {
        return Ok(Err((name, translate::code(&error))));
    }
    // librdkafka reports a timeout for a request that it could never send.
    if is_unreachable(&error) && error.stage() != Some(Stage::Admin) {
        return Err(KafkaError::AdminOp(Code::OperationTimedOut));
    }
    Err(KafkaError::AdminOp(translate::code(&error)))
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
        let (setup, builder) = Setup::new(config, Arc::new(context))?;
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

    /// Only asks whether topics could be created or grown.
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

    /// This option has no effect: changes to topics go to the controller.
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

    fn to_change(&self, dry_run: bool) -> KafkaResult<Change> {
        let topic = self.to_native(dry_run)?;
        Ok(Change {
            topic: self.name.to_owned(),
            start: Box::new(move |client, _| client.create_topic(topic)),
        })
    }

    fn to_native(&self, dry_run: bool) -> KafkaResult<kurier::NewTopic> {
        let needs =
            |what| KafkaError::AdminOpCreation(format!("topic {:?} needs {what}", self.name));
        let mut topic = kurier::NewTopic::new(self.name);
        for &(key, value) in &self.config {
            topic = topic.config(key, value);
        }
        let replicas = match self.replication {
            TopicReplication::Fixed(replicas) => replicas,
            TopicReplication::Variable(assignment) => {
                if assignment.len() as i32 != self.num_partitions {
                    return Err(needs("one list of brokers for each partition"));
                }
                return Ok(topic.placement(placement(assignment, dry_run)));
            }
        };
        match self.num_partitions {
            -1 => {}
            count @ 1.. => topic = topic.partitions(count as u32),
            _ => return Err(needs("at least 1 partition, or -1")),
        }
        if replicas != -1 {
            let replicas = replicas
                .try_into()
                .map_err(|_| needs("a replication factor from 1, or -1"))?;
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

    fn to_change(&self, dry_run: bool) -> KafkaResult<Change> {
        let topic = self.topic_name;
        let count = self.new_partition_count;
        let placement = placement(self.assignment.unwrap_or_default(), dry_run);
        if count == 0 || placement.replicas.len() > count {
            let why = format!(
                "topic {topic:?} needs at least 1 partition, and no fewer than are assigned"
            );
            return Err(KafkaError::AdminOpCreation(why));
        }
        let count = count.try_into().unwrap_or(u32::MAX);
        Ok(Change {
            topic: topic.to_owned(),
            start: Box::new(move |client, topic| client.grow_topic_with(topic, count, placement)),
        })
    }
}
