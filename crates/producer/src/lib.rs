//! The producer: a record accumulator on callers' threads, and a core that decides without I/O.
//!
//! Imports point one way. Each module uses only those on earlier lines:
//!
//! 1. `sync`, `cache`, `partitioner`, `group_offsets`
//! 2. `config`, `blocking`
//! 3. `outcome`, `keys`
//! 4. `metrics`
//! 5. `accumulator`, which callers and the core share
//! 6. `core`, and then `exit`
//! 7. the public types: `producer`, `topic`, `transaction` and `builder`, in that order
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod accumulator;
mod blocking;
mod builder;
mod cache;
mod config;
mod core;
mod exit;
mod group_offsets;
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
pub use group_offsets::GroupOffsets;
pub use keys::{HotKey, KeyLoad, Spreader};
pub use metrics::{BrokerMetrics, Metrics, RecordMetrics};
pub use outcome::{
    Ack, DeliveryError, Fate, FlushError, Receipt, Receipts, ReceiptsIter, Recovery, SendAllError,
    TransactionError, WaitError,
};
pub use partitioner::{KeylessStrategy, Partitioner, ResizePolicy, TopicView};
pub use producer::Producer;
pub use topic::Topic;
pub use transaction::{CommitError, Transaction, UnknownCommit};

/// What sibling crates and the simulator need, and users do not.
#[doc(hidden)]
pub mod internal {
    pub use crate::accumulator::{
        Amount, CompletedBatch, IdentitySnapshot, PartitionSnapshot, Phase, QueueSnapshot,
    };
    pub use crate::config::Config;
    pub use crate::core::{Core, RecoveryPath};
    pub use crate::exit::STALL_TIMEOUT;
    pub use crate::producer::ORPHAN_TIMEOUT;
}
