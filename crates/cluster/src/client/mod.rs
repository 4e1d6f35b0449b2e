//! Requests to a cluster that are not part of a stream of records.

mod admin;
mod check;
mod description;
mod offsets;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use kurier_protocol::check_topic_name;
use tokio::sync::oneshot;

pub use admin::{NewTopic, Placement};
pub use check::Step;
pub use description::{BrokerDescription, PartitionDescription, TopicDescription};

use crate::config::ClientConfig;
use crate::io::{IoThread, block_on, bootstrap};
use crate::types::{Error, ErrorKind};

/// Creates, describes, grows and deletes topics.
///
/// Each call starts at once, on the client's own thread, and returns a [`Pending`] result. A call
/// fails as soon as every bootstrap server has been tried. Clones share the thread.
#[derive(Clone, Debug)]
pub struct Client {
    config: Arc<ClientConfig>,
    thread: Arc<IoThread>,
}

impl Client {
    #[doc(hidden)]
    pub fn start(config: Arc<ClientConfig>) -> Result<Self, Error> {
        Ok(Self {
            config,
            thread: Arc::new(IoThread::start("kurier-client")?),
        })
    }

    /// The brokers that the cluster lists, by id.
    pub fn brokers(&self) -> Pending<Vec<BrokerDescription>> {
        let config = self.config.clone();
        self.spawn(async move {
            Ok(BrokerDescription::list(
                &bootstrap(&config).await?.metadata(&[]).await?,
            ))
        })
    }

    /// Creates a topic, and waits until its partitions have leaders.
    pub fn create_topic(&self, topic: NewTopic) -> Pending<()> {
        self.about_topic(&topic.name.clone(), move |admin| admin.create(topic))
    }

    /// A topic's partitions and their replicas. It never creates the topic.
    pub fn describe_topic(&self, name: &str) -> Pending<TopicDescription> {
        self.about_topic(name, admin::Admin::describe)
    }

    /// Adds partitions until the topic has `partitions` in all. Most keys then move to another
    /// partition, so a key's new records can be read before its old ones.
    pub fn grow_topic(&self, name: &str, partitions: u32) -> Pending<()> {
        self.grow_topic_with(name, partitions, Placement::default())
    }

    #[doc(hidden)]
    pub fn grow_topic_with(
        &self,
        name: &str,
        partitions: u32,
        placement: Placement,
    ) -> Pending<()> {
        self.about_topic(name, move |admin| admin.grow(partitions, placement))
    }

    /// From a partition's oldest offset to the one that its next record will get.
    pub fn offsets(&self, topic: &str, partition: u32) -> Pending<std::ops::Range<i64>> {
        self.about_topic(topic, move |admin| admin.offsets(partition))
    }

    /// Deletes a topic and its records.
    pub fn delete_topic(&self, name: &str) -> Pending<()> {
        self.about_topic(name, admin::Admin::delete)
    }

    fn about_topic<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
        &self,
        name: &str,
        work: impl FnOnce(admin::Admin) -> F + Send + 'static,
    ) -> Pending<T> {
        let (config, topic) = (self.config.clone(), name.to_owned());
        self.spawn(async move {
            check_topic_name(&topic).map_err(|why| Error::new(ErrorKind::InvalidTopic, why))?;
            let entry = bootstrap(&config).await?;
            work(admin::Admin {
                config,
                entry,
                topic,
            })
            .await
        })
    }

    /// Tries every stage, for the cluster and for `topic`.
    #[doc(hidden)]
    pub fn check(&self, topic: Option<&str>) -> Pending<Vec<Step>> {
        let checking = check::run(self.config.clone(), topic.map(str::to_owned));
        self.spawn(async { Ok(checking.await) })
    }

    /// The first failure of [`Client::check`] that would hinder a producer.
    #[doc(hidden)]
    pub fn ready(&self, topic: Option<&str>) -> Pending<()> {
        let checking = self.check(topic);
        self.spawn(async {
            let mut required = checking.await?.into_iter().filter(|step| step.required);
            required.try_for_each(|step| step.result.map(drop))
        })
    }

    #[doc(hidden)]
    pub fn config(&self) -> &Arc<ClientConfig> {
        &self.config
    }

    /// Runs `work` on the client's thread, which lives until it ends.
    #[doc(hidden)]
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Pending<T> {
        let (sender, receiver) = oneshot::channel();
        let thread = self.thread.clone();
        self.thread.handle().spawn(async move {
            let _ = sender.send(work.await);
            drop(thread);
        });
        Pending(receiver)
    }
}

/// The result of a call that has already started: await it, or [`wait`](Pending::wait). Dropping it does not
/// cancel the call.
#[derive(Debug)]
#[must_use = "the call can fail"]
pub struct Pending<T>(oneshot::Receiver<Result<T, Error>>);

impl<T> Pending<T> {
    #[doc(hidden)]
    pub fn failed(error: Error) -> Self {
        let (sender, receiver) = oneshot::channel();
        let _ = sender.send(Err(error));
        Self(receiver)
    }

    /// Blocks until the result is there.
    pub fn wait(self) -> Result<T, Error> {
        block_on(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let stopped = || Error::new(ErrorKind::Closed, "the call has no result left to give");
        if self.0.is_terminated() {
            return Poll::Ready(Err(stopped()));
        }
        Pin::new(&mut self.0)
            .poll(cx)
            .map(|result| result.unwrap_or_else(|_| Err(stopped())))
    }
}
