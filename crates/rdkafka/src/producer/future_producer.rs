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
use super::records::record_fields;
use super::threaded::Threaded;
use super::{
    DeliveryResult, NoCustomPartitioner, Partitioner, Producer, ProducerContext, forward_to_engine,
};
use crate::client::{Client, Setup};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use crate::context::{ClientContext, DefaultClientContext, OAuthToken};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use crate::message::{BorrowedMessage, Message, OwnedMessage, Timestamp, ToBytes};
use crate::sentinels::{OFFSET_INVALID, PARTITION_UA};
use crate::statistics::Statistics;
use crate::translate;
use crate::util::{AsyncRuntime, DefaultRuntime, Timeout};

/// The wait between tries at a full queue starts at this, and doubles up to [`LONGEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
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
/// Dropping the last clone does not wait for the queue. Its records go on being sent, and the process
/// waits for them before it exits. After 5 s without progress they fail, and so every future resolves.
#[must_use = "dropping it closes it"]
pub struct FutureProducer<C = DefaultClientContext, R = DefaultRuntime, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ClientContext + 'static,
{
    shared: Arc<Threaded<FutureProducerContext<C>>>,
    _parameters: PhantomData<(R, Part)>,
}

impl<C: ClientContext + 'static, R, Part: Partitioner> FutureProducer<C, R, Part> {
    fn engine(&self) -> &Engine<FutureProducerContext<C>> {
        &self.shared.engine
    }
}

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
        let timeout = queue_timeout.into();
        // The clock is read only once the queue has been found full.
        let mut deadline = None;
        let mut pause = FIRST_PAUSE;
        loop {
            let error = match self.enqueue(&record) {
                Ok(mut queued) => return std::future::poll_fn(|cx| queued.poll_outcome(cx)).await,
                Err(error) => error,
            };
            let deadline = *deadline.get_or_insert_with(|| timeout.deadline());
            let time_left = deadline - Instant::now();
            if error != QUEUE_FULL || time_left.is_zero() {
                return Err((error, refused_message(record)));
            }
            R::delay_for(pause.min(time_left)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Copies a record into the queue, or hands it back. It never waits.
    #[inline]
    pub fn send_result<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: FutureRecord<'a, K, P>,
    ) -> Result<DeliveryFuture, (KafkaError, FutureRecord<'a, K, P>)> {
        self.enqueue(&record).map_err(|error| (error, record))
    }

    /// Runs callbacks on this thread too, for the whole of this time. It is never needed.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.engine().poll(timeout.into());
    }

    #[inline]
    fn enqueue<K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: &FutureRecord<'_, K, P>,
    ) -> KafkaResult<DeliveryFuture> {
        let (receipt, timestamp) = self
            .engine()
            .send(record_fields!(record), Topic::try_send_timed)?;
        Ok(DeliveryFuture { receipt, timestamp })
    }
}

/// A record that was not queued, as the message that hands it back.
fn refused_message<K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
    record: FutureRecord<'_, K, P>,
) -> OwnedMessage {
    OwnedMessage::new(
        record.payload.map(|payload| payload.to_bytes().to_vec()),
        record.key.map(|key| key.to_bytes().to_vec()),
        record.topic.to_owned(),
        record
            .timestamp
            .map_or(Timestamp::NotAvailable, Timestamp::from),
        record.partition.unwrap_or(PARTITION_UA),
        0,
        record.headers,
    )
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
        let (setup, builder) = Setup::with_builder(config, context)?;
        let engine = Engine::start(setup, builder, None, None)?;
        Ok(Self {
            shared: Arc::new(Threaded::start(engine)?),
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
    forward_to_engine!(FutureProducerContext<C>);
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

/// The [`Producer`] trait requires this. A [`FutureProducer`] itself uses no callback and no channel.
impl<C: ClientContext + 'static, Part: Partitioner> ProducerContext<Part>
    for FutureProducerContext<C>
{
    type DeliveryOpaque = Box<Sender<OwnedDeliveryResult>>;

    fn delivery(&self, result: &DeliveryResult<'_>, reply: Self::DeliveryOpaque) {
        let outcome = match result {
            Ok(message) => Ok(Delivery {
                partition: message.partition(),
                offset: message.offset(),
                timestamp: message.timestamp(),
            }),
            Err((error, message)) => Err((error.clone(), message.detach())),
        };
        let _ = reply.send(outcome);
    }
}
