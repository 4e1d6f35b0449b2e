//! The producer: a record accumulator on callers' threads, and a core that decides without I/O.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod accumulator;
mod blocking;
mod builder;
mod cache;
mod callback;
mod config;
mod core;
mod exit;
#[cfg(test)]
mod interleavings;
mod keys;
mod metrics;
mod outcome;
mod partitioner;
mod producer;
mod sync;
mod topic;
mod transaction;

pub use accumulator::Stop;
pub use builder::Builder;
pub use config::Acks;
pub use keys::{HotKey, KeyLoad, ResizePolicy, Spreader};
pub use metrics::{BrokerMetrics, Metrics, RecordMetrics};
pub use outcome::{
    Ack, DeliveryError, Fate, FlushError, Receipt, Receipts, ReceiptsIter, SendAllError, WaitError,
};
pub use partitioner::{KeylessStrategy, Partitioner, TopicView};
pub use producer::Producer;
pub use topic::Topic;
pub use transaction::{
    CommitError, GroupOffsets, Recovery, Transaction, TransactionError, UnknownCommit,
};

/// What sibling crates and the simulator need, and users do not.
#[doc(hidden)]
pub mod internal {
    pub use crate::accumulator::CompletedBatch;
    pub use crate::config::Config;
    pub use crate::core::{Amount, Core, PartitionSnapshot, QueueSnapshot, RecoveryPath};
    pub use crate::exit::STALL_TIMEOUT;
}
