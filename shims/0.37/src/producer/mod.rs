//! The producers. Only [`FutureProducer`] differs from that of later versions.

pub mod future_producer;

pub use future_producer::{DeliveryFuture, FutureProducer};
pub use kurier_rdkafka::producer::*;
