//! The producers that report to a callback.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::engine::Engine;
use super::partitioner::Loan;
pub use super::records::BaseRecord;
use super::records::record_fields;
use super::reports::Reports;
use super::threaded::Threaded;
use super::{NoCustomPartitioner, Partitioner, Producer, ProducerContext, forward_to_engine};
use crate::client::{Client, Setup};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::context::DefaultProducerContext;
use crate::error::{KafkaError, KafkaResult};
pub use crate::message::DeliveryResult;
use crate::message::ToBytes;
use crate::util::{IntoOpaque, Timeout};

type SendResult<'a, K, P, D> = Result<(), (KafkaError, BaseRecord<'a, K, P, D>)>;

/// A producer whose callbacks run only on your thread, in [`BaseProducer::poll`], a flush, a
/// transactional call or its drop. A record keeps its place in the queue until its callback has run.
///
/// Dropping it fails the records that are queued or in flight. Flush first.
pub struct BaseProducer<C = DefaultProducerContext, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    engine: Arc<Engine<C>>,
    _partitioner: PhantomData<Part>,
}

impl<C: ProducerContext<Part>, Part: Partitioner> BaseProducer<C, Part> {
    /// Copies a record into the queue, or hands it back. It never waits.
    #[inline]
    pub fn send<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
    ) -> SendResult<'a, K, P, C::DeliveryOpaque> {
        send::<C, Part, K, P>(self.engine(), record)
    }

    /// Runs callbacks for the whole of this time. Zero runs those that are waiting.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.engine().poll(timeout.into());
    }

    fn engine(&self) -> &Engine<C> {
        &self.engine
    }
}

impl FromClientConfig for BaseProducer {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultProducerContext)
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> FromClientConfigAndContext<C>
    for BaseProducer<C, Part>
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        Ok(Self {
            engine: Arc::new(start_engine(config, context)?),
            _partitioner: PhantomData,
        })
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> Producer<C, Part> for BaseProducer<C, Part> {
    forward_to_engine!(C);
}

impl<C: ProducerContext<Part>, Part: Partitioner> fmt::Debug for BaseProducer<C, Part> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BaseProducer")
            .field(self.engine().producer())
            .finish()
    }
}

/// A [`BaseProducer`] with a thread that runs its callbacks. Clones share both.
#[must_use = "dropping it fails what it has queued"]
pub struct ThreadedProducer<C, Part: Partitioner = NoCustomPartitioner>
where
    C: ProducerContext<Part> + 'static,
{
    shared: Arc<Threaded<C>>,
    _partitioner: PhantomData<Arc<Part>>,
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> ThreadedProducer<C, Part> {
    /// Copies a record into the queue, or hands it back. It never waits.
    #[inline]
    pub fn send<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
    ) -> SendResult<'a, K, P, C::DeliveryOpaque> {
        send::<C, Part, K, P>(self.engine(), record)
    }

    /// Runs callbacks on this thread too, for the whole of this time. It is never needed.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.engine().poll(timeout.into());
    }

    fn engine(&self) -> &Engine<C> {
        &self.shared.engine
    }
}

impl FromClientConfig for ThreadedProducer<DefaultProducerContext> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultProducerContext)
    }
}

impl<C, Part> FromClientConfigAndContext<C> for ThreadedProducer<C, Part>
where
    Part: Partitioner + Send + Sync + 'static,
    C: ProducerContext<Part> + 'static,
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let engine = start_engine(config, context)?;
        Ok(Self {
            shared: Arc::new(Threaded::start(engine)?),
            _partitioner: PhantomData,
        })
    }
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> Producer<C, Part>
    for ThreadedProducer<C, Part>
{
    forward_to_engine!(C);
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> Clone for ThreadedProducer<C, Part> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            _partitioner: PhantomData,
        }
    }
}

fn start_engine<C: ProducerContext<Part>, Part: Partitioner>(
    config: &ClientConfig,
    context: C,
) -> KafkaResult<Engine<C>> {
    let context = Arc::new(context);
    // SAFETY: the loan is dropped here or with the engine, which cannot outlive `C`'s borrows. That
    // fails only if the producer is leaked, which rdkafka's signatures leave open too.
    #[allow(unsafe_code)]
    let partitioner = unsafe { Loan::new(context.clone()) };
    let (setup, builder) = Setup::new(config, context)?;
    let reports = Reports::new::<Part>(&setup.settings);
    Engine::start(setup, builder, Some(reports), partitioner)
}

/// Queues a record, with its opaque value as the token that comes back in its delivery report.
#[inline]
fn send<'a, C, Part, K, P>(
    engine: &Engine<C>,
    mut record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
) -> SendResult<'a, K, P, C::DeliveryOpaque>
where
    C: ProducerContext<Part>,
    Part: Partitioner,
    K: ToBytes + ?Sized,
    P: ToBytes + ?Sized,
{
    let fields = record_fields!(record);
    let opaque = record.delivery_opaque.into_ptr();
    let token = opaque.expose_provenance() as u64;
    let sent = engine.send(fields, |topic, record| {
        topic.try_send_with_token(record, token)
    });
    let Err(error) = sent else {
        return Ok(());
    };
    // SAFETY: the pointer has just come from `into_ptr`, and a refused record gets no report.
    #[allow(unsafe_code)]
    let opaque = unsafe { C::DeliveryOpaque::from_ptr(opaque) };
    record.delivery_opaque = opaque;
    Err((error, record))
}
