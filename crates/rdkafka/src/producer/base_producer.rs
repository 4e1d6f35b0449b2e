//! The producers that report to a callback.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::dropping::is_in_async_code;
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
/// Dropping it sends what is queued and runs the callbacks, so it blocks as a flush does. After 5 s
/// without progress the rest fail, and their number goes to standard error. In a Tokio task, the
/// drop of a producer from [`ClientConfig::create`] does not block, as it has no callbacks of yours.
pub struct BaseProducer<C = DefaultProducerContext, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    engine: Arc<Engine<C>>,
    /// Present for the default context. A user's context may borrow, and its callbacks must run on
    /// the user's thread.
    drain_in_background: Option<fn(&Arc<Engine<C>>)>,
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

impl<C: ProducerContext<Part>, Part: Partitioner> Drop for BaseProducer<C, Part> {
    fn drop(&mut self) {
        self.engine.producer().note_drop();
        if let Some(drain_in_background) = self.drain_in_background
            && self.in_flight_count() > 0
            && is_in_async_code()
        {
            drain_in_background(&self.engine);
        } else {
            self.engine.drain();
        }
    }
}

impl FromClientConfig for BaseProducer {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Ok(Self {
            engine: Arc::new(start_default_engine(config)?),
            drain_in_background: Some(Engine::drain_in_background),
            _partitioner: PhantomData,
        })
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> FromClientConfigAndContext<C>
    for BaseProducer<C, Part>
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        Ok(Self {
            engine: Arc::new(start_engine(config, context)?),
            drain_in_background: None,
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
///
/// Dropping the last clone sends what is queued, as for a [`BaseProducer`]. In a Tokio task the drop
/// does not wait for that, and the callbacks run after it.
#[must_use = "dropping it closes it"]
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
        Ok(Self {
            shared: Arc::new(Threaded::start(start_default_engine(config)?)?),
            _partitioner: PhantomData,
        })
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

fn start_default_engine(config: &ClientConfig) -> KafkaResult<Engine<DefaultProducerContext>> {
    let engine = start_engine(config, DefaultProducerContext)?;
    // This context ignores delivery reports, so only a commit could tell the program of a failure.
    if !engine.client.settings.is_transactional() {
        engine.producer().count_failures_as_losses();
    }
    Ok(engine)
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
    let (setup, builder) = Setup::with_builder(config, context)?;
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
