//! The consumer that a thread polls.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use kurier_cluster::TopicPartition;
use kurier_consumer::manual::ManualConsumer;

use super::backend::ConsumerBackend;
use super::nonempty::NonemptyCallback;
use super::polling::to_result;
use super::statistics::Gatherer;
use super::{ConsumerContext, DefaultConsumerContext};
use crate::client::{Client, Setup};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::logging::error;
use crate::message::BorrowedMessage;
use crate::topic_partition_list::Offset;
use crate::translate;
use crate::util::Timeout;

/// How long a close waits for the cluster, to commit and to leave.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);
/// How often a drop looks whether the consumer has closed, if nothing wakes it.
const CLOSE_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A consumer whose records and callbacks come through [`BaseConsumer::poll`].
///
/// Dropping it runs the revoke callbacks, commits if `enable.auto.commit` is on, and leaves the
/// group. That blocks, for at most 5 s beyond the callbacks' own time.
pub struct BaseConsumer<C: ConsumerContext = DefaultConsumerContext> {
    pub(super) client: Client<C>,
    pub(super) consumer: ManualConsumer,
    pub(super) backend: Arc<ConsumerBackend>,
    pub(super) asked: Mutex<Asked>,
    /// Whether the group has settled on a way to rebalance.
    pub(super) has_protocol: AtomicBool,
    pub(super) statistics: Mutex<Gatherer>,
    nonempty_callback: Option<NonemptyCallback>,
}

/// What the program has asked for, as it gave it.
#[derive(Default)]
pub(super) struct Asked {
    pub(super) subscription: Vec<String>,
    pub(super) starts: BTreeMap<TopicPartition, Offset>,
}

impl<C: ConsumerContext> BaseConsumer<C> {
    /// The next record or error, or `None` at the timeout. Callbacks run meanwhile, and after that of
    /// a rebalance or a commit it returns `None` early, unless the timeout is `Never`.
    #[inline]
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        let polled = self.poll_queue(None, timeout.into());
        if let Some(callback) = &self.nonempty_callback {
            callback.note_poll(polled.is_some());
        }
        polled.map(to_result)
    }

    /// Polls for ever.
    pub fn iter(&self) -> Iter<'_, C> {
        Iter(self)
    }

    /// Takes a partition's records out of the main queue, into one of their own. It holds through
    /// every assignment for as long as you keep the queue. Go on polling the consumer, for its callbacks.
    pub fn split_partition_queue(
        self: &Arc<Self>,
        topic: &str,
        partition: i32,
    ) -> Option<PartitionQueue<C>> {
        refuse_nul(topic).ok()?;
        let id = TopicPartition::new(topic, u32::try_from(partition).ok()?);
        self.consumer.split(&id);
        Some(PartitionQueue {
            base: self.clone(),
            id,
            nonempty_callback: None,
        })
    }

    /// Starts what a drop does, and returns at once. Go on polling until [`BaseConsumer::closed`].
    pub fn close_queue(&self) -> KafkaResult<()> {
        if self.consumer.config().group_id.is_none() {
            return Err(KafkaError::ConsumerQueueClose(Code::UnknownGroup));
        }
        self.consumer.start_closing(CLOSE_PATIENCE);
        Ok(())
    }

    /// Whether the consumer has finished closing.
    pub fn closed(&self) -> bool {
        self.consumer
            .poll_closed(&mut Context::from_waker(Waker::noop()))
            .is_ready()
    }

    /// Has `f` called when the main queue goes from empty to not empty. It runs on the consumer's own
    /// thread, so it should only wake the thread that polls.
    pub fn set_nonempty_callback<F: Fn() + Send + Sync + 'static>(&mut self, f: F) {
        self.nonempty_callback = Some(NonemptyCallback::new(&self.consumer, None, Box::new(f)));
    }
}

impl FromClientConfig for BaseConsumer {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultConsumerContext)
    }
}

impl<C: ConsumerContext> FromClientConfigAndContext<C> for BaseConsumer<C> {
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let setup = Setup::new(config, config.create_native_config()?, Arc::new(context))?;
        let consumer =
            ManualConsumer::start(setup.consumer_config()?, setup.settings.manual_settings());
        let consumer = consumer.map_err(translate::creation)?;
        let backend = Arc::new(ConsumerBackend::new(consumer.clone()));
        let mut client = setup.finish(backend.clone());
        client.native.consumer = Some(consumer.clone());
        client
            .callbacks
            .notices()
            .set_consumer(Some(consumer.clone()));
        if client.callbacks.waiting_notices() > 0 {
            consumer.nudge();
        }
        Ok(Self {
            statistics: Mutex::new(Gatherer::new(&client.settings)),
            client,
            consumer,
            backend,
            asked: Mutex::default(),
            has_protocol: AtomicBool::new(false),
            nonempty_callback: None,
        })
    }
}

impl<C: ConsumerContext> Drop for BaseConsumer<C> {
    fn drop(&mut self) {
        self.nonempty_callback = None;
        self.consumer.start_closing(CLOSE_PATIENCE);
        // The consumer's own limit is enough, unless this is the consumer's own thread.
        let mut waited = Duration::ZERO;
        loop {
            let was_closed = self.closed();
            let started = Instant::now();
            // The thread may be unwinding already, and a second panic would abort the process.
            let served = catch_unwind(AssertUnwindSafe(|| self.serve_waiting_event()));
            match served {
                Ok(true) => continue,
                Err(_panic) => error!("a callback panicked; the consumer still closes"),
                Ok(false) if was_closed || waited > 2 * CLOSE_PATIENCE => break,
                Ok(false) => {
                    std::thread::sleep(CLOSE_POLL_INTERVAL);
                    waited += started.elapsed();
                }
            }
        }
        self.consumer.abandon();
        self.client.callbacks.notices().set_consumer(None);
    }
}

impl<C: ConsumerContext> fmt::Debug for BaseConsumer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group_id = &self.consumer.config().group_id;
        f.debug_struct("BaseConsumer")
            .field("group_id", group_id)
            .finish_non_exhaustive()
    }
}

// No lock in it guards anything that a panic could leave half done.
impl<C: ConsumerContext + RefUnwindSafe> RefUnwindSafe for BaseConsumer<C> {}
impl<C: ConsumerContext + RefUnwindSafe> UnwindSafe for BaseConsumer<C> {}

/// A consumer's records and errors. It never ends.
pub struct Iter<'a, C: ConsumerContext>(&'a BaseConsumer<C>);

impl<'a, C: ConsumerContext> Iterator for Iter<'a, C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.poll(Timeout::Never)
    }
}

impl<'a, C: ConsumerContext> IntoIterator for &'a BaseConsumer<C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;
    type IntoIter = Iter<'a, C>;

    fn into_iter(self) -> Iter<'a, C> {
        self.iter()
    }
}

/// One partition's records, and its `PartitionEOF`s.
pub struct PartitionQueue<C: ConsumerContext> {
    pub(super) base: Arc<BaseConsumer<C>>,
    pub(super) id: TopicPartition,
    nonempty_callback: Option<NonemptyCallback>,
}

impl<C: ConsumerContext> PartitionQueue<C> {
    /// The next record or error, or `None` at the timeout. It counts for `max.poll.interval.ms`.
    #[inline]
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        let polled = self.base.poll_queue(Some(&self.id), timeout.into());
        if let Some(callback) = &self.nonempty_callback {
            callback.note_poll(polled.is_some());
        }
        polled.map(to_result)
    }

    /// As [`BaseConsumer::set_nonempty_callback`], for this queue.
    pub fn set_nonempty_callback<F: Fn() + Send + Sync + 'static>(&mut self, f: F) {
        let queue = Some(self.id.clone());
        self.nonempty_callback = Some(NonemptyCallback::new(
            &self.base.consumer,
            queue,
            Box::new(f),
        ));
    }
}

impl<C: ConsumerContext> Drop for PartitionQueue<C> {
    fn drop(&mut self) {
        self.nonempty_callback = None;
        self.base.consumer.drop_queue(&self.id);
    }
}
