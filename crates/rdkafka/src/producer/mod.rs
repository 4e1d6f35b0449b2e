//! The producers: [`FutureProducer`] for async code, [`ThreadedProducer`] for a callback on a thread
//! of its own, and [`BaseProducer`] for a callback on yours.

mod backend;
pub mod base_producer;
mod dropping;
mod engine;
pub mod future_producer;
mod partitioner;
mod records;
mod reports;
mod sending;
mod statistics;
mod threaded;
mod transactions;

use std::sync::Arc;

#[doc(inline)]
pub use base_producer::{BaseProducer, BaseRecord, DeliveryResult, ThreadedProducer};
#[doc(inline)]
pub use future_producer::{DeliveryFuture, FutureProducer, FutureRecord};
pub use partitioner::{NoCustomPartitioner, Partitioner};

use crate::client::Client;
use crate::consumer::ConsumerGroupMetadata;
use crate::context::ClientContext;
pub use crate::context::DefaultProducerContext;
use crate::error::KafkaResult;
pub use crate::sentinels::PARTITION_UA;
use crate::topic_partition_list::TopicPartitionList;
use crate::util::{IntoOpaque, Timeout};

/// A producer's callbacks.
pub trait ProducerContext<Part: Partitioner = NoCustomPartitioner>: ClientContext {
    /// What travels with each record to [`ProducerContext::delivery`].
    type DeliveryOpaque: IntoOpaque;

    /// Is called once for each record that was accepted.
    fn delivery(&self, delivery_result: &DeliveryResult<'_>, delivery_opaque: Self::DeliveryOpaque);

    /// A partitioner of your own.
    fn get_custom_partitioner(&self) -> Option<&Part> {
        None
    }
}

impl ProducerContext for DefaultProducerContext {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

/// What every producer can do. The calls block, and may be made inside an async task.
pub trait Producer<C = DefaultProducerContext, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    /// The client, for queries about the cluster.
    fn client(&self) -> &Client<C>;

    /// The producer's callbacks.
    fn context(&self) -> &Arc<C> {
        self.client().context()
    }

    /// The records that were accepted and have not yet been reported.
    fn in_flight_count(&self) -> i32;

    /// Sends what is lingering, and waits until every record has been reported.
    fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Fails queued records with `PurgeQueue` and, if asked, those in flight with `PurgeInflight`.
    fn purge(&self, flags: PurgeConfig);

    /// Fences off earlier producers with this `transactional.id`. Call it once, first.
    fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Opens a transaction.
    fn begin_transaction(&self) -> KafkaResult<()>;

    /// Makes a group's offsets part of the open transaction. Each is that of the next record to read.
    fn send_offsets_to_transaction<T: Into<Timeout>>(
        &self,
        offsets: &TopicPartitionList,
        cgm: &ConsumerGroupMetadata,
        timeout: T,
    ) -> KafkaResult<()>;

    /// Flushes and commits. After a timeout it may be called again.
    fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Purges the queue and aborts.
    fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;
}

/// Writes the methods of [`Producer`], for a type whose `engine` method gives its engine.
macro_rules! forward_to_engine {
    ($context:ty) => {
        fn client(&self) -> &Client<$context> {
            &self.engine().client
        }

        fn in_flight_count(&self) -> i32 {
            self.engine().in_flight_count()
        }

        fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.engine().flush(timeout.into())
        }

        fn purge(&self, flags: super::PurgeConfig) {
            self.engine().purge(flags);
        }

        fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.engine().init_transactions(timeout.into())
        }

        fn begin_transaction(&self) -> KafkaResult<()> {
            self.engine().begin_transaction()
        }

        fn send_offsets_to_transaction<T: Into<Timeout>>(
            &self,
            offsets: &crate::TopicPartitionList,
            cgm: &crate::consumer::ConsumerGroupMetadata,
            timeout: T,
        ) -> KafkaResult<()> {
            self.engine().send_offsets(offsets, cgm, timeout.into())
        }

        fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.engine().commit_transaction(timeout.into())
        }

        fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.engine().abort_transaction(timeout.into())
        }
    };
}

use forward_to_engine;

/// What [`Producer::purge`] fails. The default is nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct PurgeConfig {
    queue: bool,
    inflight: bool,
    non_blocking: bool,
}

macro_rules! switches {
    ($($(#[$doc:meta])* $on:ident / $off:ident)*) => {
        $($(#[$doc])*
        pub fn $on(self) -> Self {
            Self { $on: true, ..self }
        }

        #[doc = concat!("Undoes [`PurgeConfig::", stringify!($on), "`].")]
        pub fn $off(self) -> Self {
            Self { $on: false, ..self }
        })*
    };
}

impl PurgeConfig {
    switches! {
        /// The records that are queued.
        queue / no_queue
        /// With [`PurgeConfig::queue`], also those in flight, which may yet be written.
        inflight / no_inflight
        /// Returns before the purge has happened.
        non_blocking / blocking
    }
}
