//! The producers that report to a callback.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use kurier_producer::internal::CompletedBatch;

use super::engine::{Engine, REPORTING_FOR};
use super::partitioner::Loan;
pub use super::records::BaseRecord;
use super::records::draft;
use super::threaded::Threaded;
use super::{
    DefaultProducerContext, NoCustomPartitioner, Partitioner, Producer, ProducerContext,
    producer_calls,
};
use crate::client::{Client, Panics};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::{KafkaError, KafkaResult};
pub use crate::message::DeliveryResult;
use crate::message::{BorrowedMessage, ToBytes};
use crate::util::{IntoOpaque, Timeout};

type Sent<'a, K, P, D> = Result<(), (KafkaError, BaseRecord<'a, K, P, D>)>;

/// A producer whose callbacks run only on your thread, in [`BaseProducer::poll`], a flush, a
/// transactional call or its drop. A record keeps its place in the queue until its callback has run.
///
/// Dropping it fails the records that are queued or in flight. Flush first.
pub struct BaseProducer<C = DefaultProducerContext, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    engine: Engine<C>,
    _loan: Option<Loan>,
    _partitioner: PhantomData<Part>,
}

impl<C: ProducerContext<Part>, Part: Partitioner> BaseProducer<C, Part> {
    /// Copies a record into the queue, or hands it back. It never waits.
    #[inline]
    pub fn send<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
    ) -> Sent<'a, K, P, C::DeliveryOpaque> {
        let draft = draft!(record);
        let opaque = record.delivery_opaque.into_ptr();
        let token = opaque.expose_provenance() as u64;
        match self.engine.send(draft, |topic, record| {
            topic.try_send_with_token(record, token)
        }) {
            Ok(()) => Ok(()),
            Err(error) => {
                // SAFETY: it has just come from `into_ptr`, and a refused record gets no report.
                #[allow(unsafe_code)]
                let delivery_opaque = unsafe { C::DeliveryOpaque::from_ptr(opaque) };
                Err((
                    error,
                    BaseRecord {
                        delivery_opaque,
                        ..record
                    },
                ))
            }
        }
    }

    /// Runs callbacks for the whole of this time. Zero runs those that are waiting.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.engine.poll(timeout.into());
    }
}

fn report<C, Part>(client: &Client<C>, batch: &CompletedBatch, panics: &mut Panics)
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    let outer = REPORTING_FOR.replace(std::ptr::from_ref(client).addr());
    for index in 0..batch.len() {
        panics.catch(|| {
            let pointer = std::ptr::with_exposed_provenance_mut(batch.token(index) as usize);
            // SAFETY: `send` made the token from this type, and a record is in one completed batch.
            #[allow(unsafe_code)]
            let opaque = unsafe { C::DeliveryOpaque::from_ptr(pointer) };
            let result = BorrowedMessage::report(batch, index);
            if client.reports_successes || result.is_err() {
                client.context().delivery(&result, opaque);
            }
        });
    }
    REPORTING_FOR.set(outer);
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
        let context = Arc::new(context);
        // SAFETY: the loan is dropped here or with the producer, which cannot outlive `C`'s borrows.
        // That fails only if the producer is leaked, which rdkafka's signatures leave open too.
        #[allow(unsafe_code)]
        let loan = unsafe { Loan::new(context.clone()) };
        let client = Client::start(
            config,
            context,
            Some(report::<C, Part>),
            |builder, settings| match &loan {
                // Under this hash, a null key that the partitioner is not asked about goes the sticky way.
                Some(loan) => builder
                    .set("partitioner", "consistent_random")
                    .partitioner(loan.lend(settings)),
                None => builder,
            },
        )?;
        Ok(Self {
            engine: Engine::new(client),
            _loan: loan,
            _partitioner: PhantomData,
        })
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> Producer<C, Part> for BaseProducer<C, Part> {
    producer_calls!(C, |this| this.engine);
}

impl<C: ProducerContext<Part>, Part: Partitioner> fmt::Debug for BaseProducer<C, Part> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BaseProducer")
            .field(&self.engine.client.producer)
            .finish()
    }
}

/// A [`BaseProducer`] with a thread that runs its callbacks. Clones share both.
#[must_use = "dropping it fails what it has queued"]
pub struct ThreadedProducer<C, Part: Partitioner = NoCustomPartitioner>
where
    C: ProducerContext<Part> + 'static,
{
    /// The thread ends before the queue is discarded.
    shared: Arc<(Threaded<C>, BaseProducer<C, Part>)>,
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> ThreadedProducer<C, Part> {
    /// Copies a record into the queue, or hands it back. It never waits.
    #[inline]
    pub fn send<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
    ) -> Sent<'a, K, P, C::DeliveryOpaque> {
        self.shared.1.send(record)
    }

    /// Runs callbacks on this thread too, for the whole of this time. It is never needed.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.shared.1.poll(timeout);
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
        let base = BaseProducer::from_config_and_context(config, context)?;
        Ok(Self {
            shared: Arc::new((Threaded::start(&base.engine)?, base)),
        })
    }
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> Producer<C, Part>
    for ThreadedProducer<C, Part>
{
    producer_calls!(C, |this| this.shared.1.engine);
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> Clone for ThreadedProducer<C, Part> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
        }
    }
}
