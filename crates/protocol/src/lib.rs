//! Kafka's wire formats: record batches, codecs, and request and response frames. No I/O.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod api;
mod batch;
mod codec;
mod compression;
pub mod consumer_protocol;
mod error;
mod error_code;
mod fetched;
pub mod frame;
pub mod growth_mark;
mod header;
mod legacy;
pub mod list_offsets;
mod log_entry;
pub mod offset_fetch;
mod produce;
mod reader;
mod record;
mod record_span;
mod shape;
mod topic_name;
mod varint;

pub use api::{Api, ApiVersions, UnsupportedApi};
pub use batch::{BATCH_HEADER_LEN, Batch, BatchHeader, Batches, Records, Sequence, Stamp};
pub use codec::{Compressor, Decompressor, MAX_DECOMPRESSED_LEN, decompress};
pub use compression::Compression;
pub use error::{DecodeError, EncodeError};
pub use error_code::ErrorCode;
pub use fetched::{FetchedBatch, FetchedBatches};
pub use header::{Header, HeaderIter};
pub use kafka_protocol::messages;
pub use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
pub use produce::{ProduceBatch, ProduceEnvelope, ProduceTopic};
pub use record::{Record, SizedRecord};
pub use record_span::RecordSpan;
#[cfg(feature = "samples")]
pub use shape::{Field, sample::Sampler};
pub use topic_name::{check_topic_name, wire_topic_name};
pub use uuid::Uuid;
