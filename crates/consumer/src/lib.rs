//! Reading a topic's partitions, and processing each key's records in order.
//!
//! A core with no I/O fetches into a buffer, from which the caller's [`Reader`] takes. Each module
//! imports only those before it in this list: `position`, `config`, `message`, `buffer`, `core`,
//! `reader`, `processor`.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod buffer;
mod config;
mod core;
mod message;
mod position;
mod processor;
mod reader;

pub use message::Message;
pub use position::{Checkpoint, Position};
pub use processor::Processor;
pub use reader::{Reader, ReaderBuilder};

/// What sibling crates and the simulator need, and users do not.
#[doc(hidden)]
pub mod internal {
    pub use crate::config::ConsumerConfig;
    pub use crate::core::ConsumerCore;
    pub use crate::message::PartitionBatch;
    pub use crate::reader::Read;
}
