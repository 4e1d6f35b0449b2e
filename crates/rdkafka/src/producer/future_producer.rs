//! The producer that gives a future for each record.

use std::error::Error;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_channel::oneshot::{Canceled, Sender};
use kurier::{Receipt, Topic};

use super::engine::Engine;
pub use super::records::FutureRecord;
use super::records::draft;
use super::threaded::Threaded;
use super::{
    DeliveryResult, NoCustomPartitioner, PARTITION_UA, Partitioner, Producer, ProducerContext,
    producer_calls,
};
use crate::client::{Client, ClientContext, DefaultClientContext, OAuthToken};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use crate::message::{BorrowedMessage, Message, OwnedMessage, Timestamp, ToBytes};
use crate::sentinels::OFFSET_INVALID;
use crate::statistics::Statistics;
use crate::translate;
use crate::util::{AsyncRuntime, DefaultRuntime, Timeout};

/// The wait between tries at a full queue doubles from the first of these to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(100));
const QUEUE_FULL: KafkaError = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);

/// Where a record was stored.
#[derive(Debug, Eq, PartialEq)]
pub struct Delivery {
    /// Its partition.
    pub partition: i32,
    /// Its offset, which is negative if it is not known, as with `acks=0`.
    pub offset: i64,
    /// Its time.
    pub timestamp: Timestamp,
}

/// A record's outcome. A failure hands the record back.
pub type OwnedDeliveryResult = Result<Delivery, (KafkaError, OwnedMessage)>;

/// A queued record's outcome. It is never [`Canceled`], and dropping it withdraws nothing.
pub struct DeliveryFuture {
    receipt: Receipt,
    timestamp: i64,
}

impl DeliveryFuture {
    #[inline]
    fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<OwnedDeliveryResult> {
        Pin::new(&mut self.receipt)
            .poll(cx)
            .map(|outcome| match outcome {
                Ok(ack) => Ok(Delivery {
                    partition: ack.partition() as i32,
                    offset: ack.offset().unwrap_or(OFFSET_INVALID),
                    timestamp: Timestamp::of(&ack, self.timestamp),
                }),
                Err(failure) => Err((
                    translate::delivery(&failure),
                    BorrowedMessage::failed(failure).detach(),
                )),
            })
    }
}

impl Future for DeliveryFuture {
    type Output = Result<OwnedDeliveryResult, Canceled>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().poll_outcome(cx).map(Ok)
    }
}

/// A producer for async code. Clones share its queue, and a thread that runs its callbacks.
///
/// Dropping the last clone fails the records that are queued or in flight. Flush first.
#[must_use = "dropping it fails what it has queued"]
pub struct FutureProducer<C = DefaultClientContext, R = DefaultRuntime, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ClientContext + 'static,
{
    shared: Arc<Shared<FutureProducerContext<C>>>,
    _parameters: PhantomData<(R, Part)>,
}

/// The thread ends before the queue is discarded.
type Shared<C> = (Threaded<C>, Engine<C>);

impl<C: ClientContext + 'static, R: AsyncRuntime> FutureProducer<C, R> {
    /// Queues a record when it is first polled, and waits for the outcome. While the queue is full it
    /// tries again, for up to `queue_timeout`.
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
        let (timeout, mut deadline, mut pause) = (queue_timeout.into(), None, PAUSES.0);
        let error = loop {
            let left = match self.queue(&record) {
                Ok(mut queued) => return std::future::poll_fn(|cx| queued.poll_outcome(cx)).await,
                Err(QUEUE_FULL) => {
                    *deadline.get_or_insert_with(|| timeout.deadline()) - Instant::now()
                }
                Err(error) => break error,
            };
            if left.is_zero() {
                break QUEUE_FULL;
            }
            R::delay_for(pause.min(left)).await;
            pause = PAUSES.1.min(pause * 2);
        };
        let draft = draft!(record);
        let [payload, key] = [draft.payload, draft.key].map(|bytes| bytes.map(<[u8]>::to_vec));
        let timestamp = record
            .timestamp
            .map_or(Timestamp::NotAvailable, Timestamp::from);
        let (topic, partition) = (
            record.topic.to_owned(),
            record.partition.unwrap_or(PARTITION_UA),
        );
        Err((
            error,
            OwnedMessage::new(payload, key, topic, timestamp, partition, 0, record.headers),
        ))
    }

    /// Copies a record into the queue, or hands it back. It never waits.
    #[inline]
    pub fn send_result<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: FutureRecord<'a, K, P>,
    ) -> Result<DeliveryFuture, (KafkaError, FutureRecord<'a, K, P>)> {
        self.queue(&record).map_err(|error| (error, record))
    }

    /// Runs callbacks on this thread too, for the whole of this time. It is never needed.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.shared.1.poll(timeout.into());
    }

    #[inline]
    fn queue<K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: &FutureRecord<'_, K, P>,
    ) -> KafkaResult<DeliveryFuture> {
        let (receipt, timestamp) = self.shared.1.send(draft!(record), Topic::try_send_timed)?;
        Ok(DeliveryFuture { receipt, timestamp })
    }
}

impl<R: AsyncRuntime> FromClientConfig for FutureProducer<DefaultClientContext, R> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultClientContext)
    }
}

impl<C: ClientContext + 'static, R: AsyncRuntime> FromClientConfigAndContext<C>
    for FutureProducer<C, R>
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let context = Arc::new(FutureProducerContext(context));
        let engine = Engine::new(Client::start(config, context, None, |builder, _| builder)?);
        Ok(Self {
            shared: Arc::new((Threaded::start(&engine)?, engine)),
            _parameters: PhantomData,
        })
    }
}

impl<C, R, Part> Producer<FutureProducerContext<C>, Part> for FutureProducer<C, R, Part>
where
    C: ClientContext + 'static,
    R: AsyncRuntime,
    Part: Partitioner,
{
    producer_calls!(FutureProducerContext<C>, |this| this.shared.1);
}

impl<C: ClientContext + 'static, R> Clone for FutureProducer<C, R> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            _parameters: PhantomData,
        }
    }
}

/// The context of a [`FutureProducer`]. It passes each callback on to yours.
#[derive(Clone)]
pub struct FutureProducerContext<C: ClientContext + 'static>(C);

impl<C: ClientContext + 'static> ClientContext for FutureProducerContext<C> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = C::ENABLE_REFRESH_OAUTH_TOKEN;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        C::log(&self.0, level, facility, line);
    }

    fn stats(&self, statistics: Statistics) {
        C::stats(&self.0, statistics);
    }

    fn stats_raw(&self, json: &[u8]) {
        C::stats_raw(&self.0, json);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        C::error(&self.0, error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        C::generate_oauth_token(&self.0, config)
    }
}

/// [`Producer`] asks for it. A [`FutureProducer`] itself needs no callback and no channel.
impl<C: ClientContext + 'static, Part: Partitioner> ProducerContext<Part>
    for FutureProducerContext<C>
{
    type DeliveryOpaque = Box<Sender<OwnedDeliveryResult>>;

    fn delivery(&self, result: &DeliveryResult<'_>, reply: Self::DeliveryOpaque) {
        let stored = |at: &BorrowedMessage<'_>| Delivery {
            partition: at.partition(),
            offset: at.offset(),
            timestamp: at.timestamp(),
        };
        let _ = reply.send(
            result
                .as_ref()
                .map(stored)
                .map_err(|(why, what)| (why.clone(), what.detach())),
        );
    }
}
