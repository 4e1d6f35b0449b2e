//! Reading a topic's partitions.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod fetcher;
mod message;
mod reader;
mod round;

pub use message::{FetchedBatch, Message};
pub use reader::{Position, Reader, ReaderBuilder};
