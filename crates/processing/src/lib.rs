//! Loops that run a user's code over records: the key-ordered processor, and the exactly-once loop.
//! They stand above both the consumer and the producer.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod exactly_once;
mod processor;
mod running;

pub use exactly_once::ExactlyOnce;
pub use processor::Processor;
