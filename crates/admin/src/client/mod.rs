//! The handle through which a program makes admin calls.

mod access;
mod group_calls;
mod log_calls;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kurier_cluster::io::{Driver, IoThread};
use kurier_cluster::machine::LinkBoard;
use kurier_cluster::state::{MetadataQuery, MetadataSnapshot};
use kurier_cluster::{Address, ClientConfig, Clock, Error, ErrorKind, TopicPartition};
use kurier_protocol::check_topic_name;
use kurier_protocol::list_offsets::{IsolationLevel, LogPoint};

use crate::check::{self, Step, TopicAccess};
use crate::configs::{self, ConfigChange, ConfigEntry, ConfigResource};
use crate::core::{AdminCore, Inbox, Requester};
use crate::description::{BrokerDescription, ClusterDescription, TopicDescription};
use crate::leaders::{self, ByPartition};
use crate::offsets;
use crate::pending::Pending;
use crate::topics::{self, NewTopic, Placement};

/// Manages topics, configs, groups and ACLs.
///
/// Each call starts at once, on the client's own thread, and returns a [`Pending`] result. A call
/// fails as soon as every bootstrap server has been tried. The client connects when it is first
/// called, and clones share its thread and its connections.
#[derive(Clone, Debug)]
pub struct Client {
    shared: Arc<Shared>,
    /// See [`Client::with_timeout`].
    timeout: Option<Duration>,
}

#[derive(Debug)]
struct Shared {
    config: Arc<ClientConfig>,
    thread: Arc<IoThread>,
    inbox: Arc<Inbox>,
    board: LinkBoard,
    /// The brokers that the client was started with.
    first_brokers: Vec<Address>,
}

impl Client {
    /// The brokers that the cluster lists, by id.
    pub fn brokers(&self) -> Pending<Vec<BrokerDescription>> {
        self.call(async |mut requester| {
            let metadata = requester.metadata(&MetadataQuery::brokers()).await?;
            Ok(BrokerDescription::list(&metadata))
        })
    }

    /// The cluster's id, its controller and its brokers.
    pub fn describe_cluster(&self) -> Pending<ClusterDescription> {
        self.call(async |mut requester| {
            let metadata = requester.metadata(&MetadataQuery::brokers()).await?;
            Ok(ClusterDescription::new(&metadata))
        })
    }

    /// Every topic that this principal may describe, by name.
    pub fn list_topics(&self) -> Pending<Vec<TopicDescription>> {
        self.call(async |mut requester| {
            let metadata = requester.metadata(&MetadataQuery::all_topics()).await?;
            Ok(metadata.topics.iter().map(TopicDescription::new).collect())
        })
    }

    /// Creates a topic, and waits until its partitions have leaders.
    pub fn create_topic(&self, topic: NewTopic) -> Pending<()> {
        let name = topic.name().to_owned();
        self.call_about(&name, |requester, _| topics::create(requester, topic))
    }

    /// A topic's partitions and their replicas. It never creates the topic.
    pub fn describe_topic(&self, name: &str) -> Pending<TopicDescription> {
        self.call_about(name, async |mut requester, name| {
            topics::describe(&mut requester, &name).await
        })
    }

    /// Adds partitions until the topic has `partitions` in all. Most keys then move to another
    /// partition, so a key's new records can be read before its old ones.
    pub fn grow_topic(&self, name: &str, partitions: u32) -> Pending<()> {
        self.grow_topic_with(name, partitions, Placement::default())
    }

    /// From a partition's oldest offset to the one that its next record will get.
    pub fn offsets(&self, topic: &str, partition: u32) -> Pending<Range<i64>> {
        self.offsets_at(topic, partition, IsolationLevel::ReadUncommitted)
    }

    /// Deletes a topic and its records.
    pub fn delete_topic(&self, name: &str) -> Pending<()> {
        self.call_about(name, topics::delete)
    }

    /// Every key of a config.
    pub fn describe_config(&self, resource: ConfigResource) -> Pending<Vec<ConfigEntry>> {
        self.call(|requester| configs::describe(requester, resource))
    }

    /// Changes some keys of a config, and leaves the others alone. Either all the changes are made or
    /// none is. It needs Kafka 2.3.
    pub fn alter_config(
        &self,
        resource: ConfigResource,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Pending<()> {
        let changes = changes.into_iter().collect();
        self.call(|requester| configs::alter(requester, resource, changes))
    }

    fn call<T, F>(&self, call: impl FnOnce(Requester) -> F + Send + 'static) -> Pending<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send,
    {
        let (result, pending) = Pending::channel();
        let inbox = self.shared.inbox.clone();
        let config = self.shared.config.clone();
        let timeout = self.timeout;
        self.shared.inbox.start(async move {
            let requester = Requester::new(inbox, config, timeout);
            let _ = result.send(call(requester).await);
        });
        pending
    }

    /// [`Client::call`], unless the topic's name is illegal.
    fn call_about<T, F>(
        &self,
        topic: &str,
        call: impl FnOnce(Requester, Arc<str>) -> F + Send + 'static,
    ) -> Pending<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send,
    {
        if let Err(why) = check_topic_name(topic) {
            return Pending::failed(Error::new(ErrorKind::InvalidTopic, why));
        }
        let topic = Arc::from(topic);
        self.call(|requester| call(requester, topic))
    }
}

#[doc(hidden)]
impl Client {
    /// `known_brokers` are tried beside the bootstrap servers, which may have gone since another
    /// client learned of those brokers.
    pub fn start(config: Arc<ClientConfig>, known_brokers: Vec<Address>) -> Result<Self, Error> {
        let shared = Shared {
            config,
            thread: Arc::new(IoThread::start("kurier-client")?),
            inbox: Arc::default(),
            board: LinkBoard::default(),
            first_brokers: known_brokers,
        };
        let core = AdminCore::new(
            shared.inbox.clone(),
            shared.config.clone(),
            shared.board.clone(),
            shared.first_brokers.clone(),
            fastrand::u64(..),
        );
        let clock = Clock::System(Instant::now());
        Driver::new(core, shared.config.clone(), clock).spawn_on(shared.thread.clone());
        Ok(Self {
            shared: Arc::new(shared),
            timeout: None,
        })
    }

    /// A clone whose calls wait for a cluster that cannot be reached, and end after `timeout`
    /// whatever happens. Such a call gives its last failure, or [`ErrorKind::TimedOut`].
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            shared: self.shared.clone(),
            timeout: Some(timeout),
        }
    }

    /// One broker's whole answer to a Metadata request.
    pub fn metadata(&self, query: MetadataQuery) -> Pending<MetadataSnapshot> {
        self.call(async move |mut requester| requester.metadata(&query).await)
    }

    /// [`Client::grow_topic`], with the replicas chosen or as a dry run.
    pub fn grow_topic_with(
        &self,
        name: &str,
        partitions: u32,
        placement: Placement,
    ) -> Pending<()> {
        self.call_about(name, move |requester, name| {
            topics::grow(requester, name, partitions, placement)
        })
    }

    /// [`Client::offsets`], as a reader at this isolation level sees them.
    pub fn offsets_at(
        &self,
        topic: &str,
        partition: u32,
        isolation: IsolationLevel,
    ) -> Pending<Range<i64>> {
        self.call_about(topic, move |requester, topic| {
            offsets::range(requester, TopicPartition { topic, partition }, isolation)
        })
    }

    /// The offset of a place in each partition, or `None` where no record is as late as the time.
    pub fn offsets_of(
        &self,
        points: BTreeMap<TopicPartition, LogPoint>,
        isolation: IsolationLevel,
    ) -> Pending<ByPartition<Option<i64>>> {
        self.call(async move |mut requester| {
            leaders::offsets_of(&mut requester, points, isolation).await
        })
    }

    /// Replaces a whole config.
    pub fn replace_config(
        &self,
        resource: ConfigResource,
        entries: Vec<(String, String)>,
        dry_run: bool,
    ) -> Pending<()> {
        self.call(move |requester| configs::replace(requester, resource, entries, dry_run))
    }

    /// Tries every stage, for the cluster and for a topic.
    pub fn check(&self, topic: Option<(&str, TopicAccess)>) -> Pending<Vec<Step>> {
        let steps = self.check_steps(topic);
        self.spawn(async { Ok(steps.await) })
    }

    /// The first failure of [`Client::check`] that would hinder a producer.
    pub fn ready(&self, topic: Option<&str>) -> Pending<()> {
        let steps = self.check_steps(topic.map(|name| (name, TopicAccess::Write)));
        self.spawn(async {
            let mut required = steps.await.into_iter().filter(|step| step.required);
            required.try_for_each(|step| step.result.map(drop))
        })
    }

    fn check_steps(
        &self,
        topic: Option<(&str, TopicAccess)>,
    ) -> impl Future<Output = Vec<Step>> + use<> {
        let topic = topic.map(|(name, access)| (name.to_owned(), access));
        let client = self.clone();
        check::run(self.shared.config.clone(), topic, move |query| {
            client.metadata(query)
        })
    }

    /// Runs I/O that is not the core's on the client's thread, which lives until it ends.
    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Pending<T> {
        let (result, pending) = Pending::channel();
        let thread = self.shared.thread.clone();
        self.shared.thread.handle().spawn(async move {
            let _ = result.send(work.await);
            drop(thread);
        });
        pending
    }

    /// The settings in force.
    pub fn config(&self) -> &Arc<ClientConfig> {
        &self.shared.config
    }

    /// The client's thread, on which readers run too.
    pub fn thread(&self) -> &Arc<IoThread> {
        &self.shared.thread
    }

    /// The brokers that the client has last heard of.
    pub fn known_brokers(&self) -> Vec<Address> {
        let listed = self.shared.board.known_brokers();
        if listed.is_empty() {
            return self.shared.first_brokers.clone();
        }
        listed
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.inbox.end_when_idle();
    }
}
