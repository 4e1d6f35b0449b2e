//! The API of [rust-rdkafka](https://docs.rs/rdkafka) 0.40, on kurier. It needs no C.
//!
//! Depend on it under rdkafka's name, and keep your code, your features and your settings:
//!
//! ```toml
//! rdkafka = { package = "kurier-rdkafka", version = "0.1" }
//! ```
//!
//! ```
//! # use kurier_rdkafka as rdkafka;
//! use std::time::Duration;
//! use rdkafka::producer::{FutureProducer, FutureRecord};
//! use rdkafka::{ClientConfig, mocking::MockCluster};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> rdkafka::error::KafkaResult<()> {
//! let cluster = MockCluster::new(3)?;
//! let producer: FutureProducer =
//!     ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create()?;
//!
//! let record = FutureRecord::to("orders").key("order-1001").payload("PAID");
//! let delivery = producer.send(record, Duration::ZERO).await.map_err(|(error, _)| error)?;
//! assert_eq!(delivery.offset, 0);
//! # Ok(()) }
//! ```
//!
//! The defaults are librdkafka's: keys are hashed with CRC32, for one. The exceptions keep records
//! safe: a producer is idempotent, and dropping it sends its queue.
//! `docs/migrating.md` lists what differs.

#![allow(clippy::result_large_err, reason = "the signatures are rdkafka's")]
#![allow(missing_debug_implementations, reason = "rdkafka's types lack it too")]

pub mod admin;
pub mod bindings;
pub mod client;
pub mod config;
pub mod consumer;
mod context;
pub mod error;
pub mod groups;
mod logging;
pub mod message;
pub mod metadata;
pub mod mocking;
pub mod producer;
mod reporting;
mod sentinels;
pub mod statistics;
mod sync;
pub mod topic_partition_list;
mod translate;
pub mod types;
pub mod util;

pub use client::ClientContext;
pub use config::ClientConfig;
pub use message::{Message, Timestamp};
pub use statistics::Statistics;
pub use topic_partition_list::{Offset, TopicPartitionList};
pub use util::IntoOpaque;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/migrating.md")]
struct Manual;
