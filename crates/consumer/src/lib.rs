//! Reading a topic's partitions, and processing each key's records in order.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod fetcher;
mod message;
mod processor;
mod reader;
mod round;

pub use message::{FetchedBatch, Message};
pub use processor::{Checkpoint, Processor};
pub use reader::{Position, Reader, ReaderBuilder};
