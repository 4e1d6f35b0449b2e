//! Records, from the batches that a broker sends to the messages that a caller holds.

mod fetched;
mod message;
mod set;

pub(crate) use fetched::Fetched;
pub use fetched::PartitionBatch;
pub use message::{Batch, Message};
pub(crate) use set::{Origin, RecordSet, Unpacker};
