//! In rdkafka 0.37 a delivery is a partition and an offset, where later versions have a struct.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_channel::oneshot::Canceled;
use kurier_rdkafka::producer::future_producer as newer;
pub use newer::{FutureProducerContext, FutureRecord};

use super::{NoCustomPartitioner, Partitioner, Producer, PurgeConfig};
use crate::TopicPartitionList;
use crate::client::{Client, ClientContext, DefaultClientContext};
use crate::consumer::ConsumerGroupMetadata;
use crate::error::{KafkaError, KafkaResult};
use crate::message::{OwnedMessage, ToBytes};
use crate::util::{AsyncRuntime, DefaultRuntime, Timeout};
use kurier_rdkafka::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};

/// A record's partition and offset. A failure hands the record back.
pub type OwnedDeliveryResult = Result<(i32, i64), (KafkaError, OwnedMessage)>;

fn as_pair(delivery: newer::Delivery) -> (i32, i64) {
    (delivery.partition, delivery.offset)
}

/// A queued record's outcome.
pub struct DeliveryFuture(newer::DeliveryFuture);

impl Future for DeliveryFuture {
    type Output = Result<OwnedDeliveryResult, Canceled>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let polled = Pin::new(&mut self.0).poll(cx);
        polled.map_ok(|outcome| outcome.map(as_pair))
    }
}

/// See [`newer::FutureProducer`].
#[must_use = "dropping it closes it"]
pub struct FutureProducer<C = DefaultClientContext, R = DefaultRuntime, Part = NoCustomPartitioner>(
    newer::FutureProducer<C, R, Part>,
)
where
    C: ClientContext + 'static,
    Part: Partitioner;

impl<C: ClientContext + 'static, R: AsyncRuntime> FutureProducer<C, R> {
    /// See [`newer::FutureProducer::send`].
    pub async fn send<K, P, T>(
        &self,
        record: FutureRecord<'_, K, P>,
        queue_timeout: T,
    ) -> OwnedDeliveryResult
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
        T: Into<Timeout>,
    {
        self.0.send(record, queue_timeout).await.map(as_pair)
    }

    /// See [`newer::FutureProducer::send_result`].
    #[allow(clippy::result_large_err, reason = "the signature is rdkafka's")]
    pub fn send_result<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: FutureRecord<'a, K, P>,
    ) -> Result<DeliveryFuture, (KafkaError, FutureRecord<'a, K, P>)> {
        self.0.send_result(record).map(DeliveryFuture)
    }

    /// See [`newer::FutureProducer::poll`].
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.0.poll(timeout);
    }
}

impl<R: AsyncRuntime> FromClientConfig for FutureProducer<DefaultClientContext, R> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create().map(Self)
    }
}

impl<C: ClientContext + 'static, R: AsyncRuntime> FromClientConfigAndContext<C>
    for FutureProducer<C, R>
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        config.create_with_context(context).map(Self)
    }
}

impl<C: ClientContext + 'static, R> Clone for FutureProducer<C, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C, R, Part> Producer<FutureProducerContext<C>, Part> for FutureProducer<C, R, Part>
where
    C: ClientContext + 'static,
    R: AsyncRuntime,
    Part: Partitioner,
{
    fn client(&self) -> &Client<FutureProducerContext<C>> {
        self.0.client()
    }

    fn in_flight_count(&self) -> i32 {
        self.0.in_flight_count()
    }

    fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        self.0.flush(timeout)
    }

    fn purge(&self, flags: PurgeConfig) {
        self.0.purge(flags);
    }

    fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        self.0.init_transactions(timeout)
    }

    fn begin_transaction(&self) -> KafkaResult<()> {
        self.0.begin_transaction()
    }

    fn send_offsets_to_transaction<T: Into<Timeout>>(
        &self,
        offsets: &TopicPartitionList,
        cgm: &ConsumerGroupMetadata,
        timeout: T,
    ) -> KafkaResult<()> {
        self.0.send_offsets_to_transaction(offsets, cgm, timeout)
    }

    fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        self.0.commit_transaction(timeout)
    }

    fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        self.0.abort_transaction(timeout)
    }
}
