//! The consumer for async code.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use kurier_cluster::TopicPartition;

use super::base_consumer::PartitionQueue;
use super::polling::{Item, Served, to_result};
use super::{
    BaseConsumer, CommitMode, Consumer, ConsumerContext, ConsumerGroupMetadata,
    DefaultConsumerContext, RebalanceProtocol,
};
use crate::client::Client;
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::KafkaResult;
use crate::message::BorrowedMessage;
use crate::topic_partition_list::{Offset, TopicPartitionList};
use crate::util::{AsyncRuntime, DefaultRuntime, Timeout};

/// A consumer whose records are awaited. It works on any executor, and its callbacks run within the
/// task that awaits it. Dropping it blocks, as dropping a [`BaseConsumer`] does.
#[must_use = "dropping it closes it"]
pub struct StreamConsumer<C: ConsumerContext = DefaultConsumerContext, R = DefaultRuntime> {
    base: Arc<BaseConsumer<C>>,
    _runtime: PhantomData<R>,
}

impl<C: ConsumerContext + 'static, R> StreamConsumer<C, R> {
    /// The records and errors of the main queue. With several streams, each goes to one of them.
    pub fn stream(&self) -> MessageStream<'_, C> {
        MessageStream {
            base: &self.base,
            queue: None,
        }
    }

    /// The next record. Dropped before it returns, it has taken nothing.
    pub async fn recv(&self) -> KafkaResult<BorrowedMessage<'_>> {
        to_result(poll_fn(|cx| self.stream().poll_item(cx)).await)
    }

    /// See [`BaseConsumer::split_partition_queue`].
    pub fn split_partition_queue(
        self: &Arc<Self>,
        topic: &str,
        partition: i32,
    ) -> Option<StreamPartitionQueue<C, R>> {
        Some(StreamPartitionQueue {
            queue: self.base.split_partition_queue(topic, partition)?,
            _consumer: self.clone(),
        })
    }
}

impl<R: AsyncRuntime> FromClientConfig for StreamConsumer<DefaultConsumerContext, R> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultConsumerContext)
    }
}

impl<C: ConsumerContext + 'static, R: AsyncRuntime> FromClientConfigAndContext<C>
    for StreamConsumer<C, R>
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        Ok(Self {
            base: Arc::new(config.create_with_context(context)?),
            _runtime: PhantomData,
        })
    }
}

/// One partition's records, for async code.
pub struct StreamPartitionQueue<C: ConsumerContext, R = DefaultRuntime> {
    queue: PartitionQueue<C>,
    /// A `Weak` to the consumer upgrades for as long as a queue exists.
    _consumer: Arc<StreamConsumer<C, R>>,
}

impl<C: ConsumerContext, R> StreamPartitionQueue<C, R> {
    /// The partition's records and errors.
    pub fn stream(&self) -> MessageStream<'_, C> {
        MessageStream {
            base: &self.queue.base,
            queue: Some(&self.queue.id),
        }
    }

    /// The next record. Dropped before it returns, it has taken nothing.
    pub async fn recv(&self) -> KafkaResult<BorrowedMessage<'_>> {
        to_result(poll_fn(|cx| self.stream().poll_item(cx)).await)
    }
}

/// A queue's records and errors. It never ends, and while it waits the member keeps its place.
pub struct MessageStream<'a, C: ConsumerContext> {
    base: &'a BaseConsumer<C>,
    queue: Option<&'a TopicPartition>,
}

impl<C: ConsumerContext> MessageStream<'_, C> {
    #[inline]
    fn poll_item(&self, cx: &mut Context<'_>) -> Poll<Item> {
        match self.base.consumer.take_unpacked(self.queue) {
            Some(message) => Poll::Ready(Ok(message)),
            None => self.serve(cx),
        }
    }

    #[inline(never)]
    fn serve(&self, cx: &mut Context<'_>) -> Poll<Item> {
        if let Served::Item(item) = ready!(self.base.serve(self.queue, Some(cx.waker()))) {
            return Poll::Ready(item);
        }
        // A callback has run, and the task may have something of its own to do about it.
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<'a, C: ConsumerContext> Stream for MessageStream<'a, C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_item(cx).map(|item| Some(to_result(item)))
    }
}

/// Writes each method as a call of the same method of the [`BaseConsumer`].
macro_rules! forward_to_base {
    ($(fn $name:ident $(<$timeout:ident>)? ($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {
        $(fn $name $(<$timeout: Into<Timeout>>)? (&self, $($argument: $type),*) $(-> $output)? {
            self.base.$name($($argument),*)
        })*
    };
}

impl<C: ConsumerContext, R> Consumer<C> for StreamConsumer<C, R> {
    forward_to_base! {
        fn client() -> &Client<C>;
        fn group_metadata() -> Option<ConsumerGroupMetadata>;
        fn subscribe(topics: &[&str]) -> KafkaResult<()>;
        fn unsubscribe();
        fn assign(list: &TopicPartitionList) -> KafkaResult<()>;
        fn unassign() -> KafkaResult<()>;
        fn incremental_assign(list: &TopicPartitionList) -> KafkaResult<()>;
        fn incremental_unassign(list: &TopicPartitionList) -> KafkaResult<()>;
        fn seek<T>(topic: &str, partition: i32, offset: Offset, timeout: T) -> KafkaResult<()>;
        fn seek_partitions<T>(list: TopicPartitionList, timeout: T) -> KafkaResult<TopicPartitionList>;
        fn commit(list: &TopicPartitionList, mode: CommitMode) -> KafkaResult<()>;
        fn commit_consumer_state(mode: CommitMode) -> KafkaResult<()>;
        fn commit_message(message: &BorrowedMessage<'_>, mode: CommitMode) -> KafkaResult<()>;
        fn store_offset(topic: &str, partition: i32, offset: i64) -> KafkaResult<()>;
        fn store_offset_from_message(message: &BorrowedMessage<'_>) -> KafkaResult<()>;
        fn store_offsets(list: &TopicPartitionList) -> KafkaResult<()>;
        fn subscription() -> KafkaResult<TopicPartitionList>;
        fn assignment() -> KafkaResult<TopicPartitionList>;
        fn assignment_lost() -> bool;
        fn committed<T>(timeout: T) -> KafkaResult<TopicPartitionList>;
        fn committed_offsets<T>(list: TopicPartitionList, timeout: T) -> KafkaResult<TopicPartitionList>;
        fn offsets_for_timestamp<T>(timestamp: i64, timeout: T) -> KafkaResult<TopicPartitionList>;
        fn offsets_for_times<T>(list: TopicPartitionList, timeout: T) -> KafkaResult<TopicPartitionList>;
        fn position() -> KafkaResult<TopicPartitionList>;
        fn pause(list: &TopicPartitionList) -> KafkaResult<()>;
        fn resume(list: &TopicPartitionList) -> KafkaResult<()>;
        fn rebalance_protocol() -> RebalanceProtocol;
    }
}
