//! What a client knows of its cluster, and when it should ask again.

mod metadata;
mod refresh;

pub(crate) use metadata::News;
pub use metadata::{MAX_PARTITIONS, Metadata, TopicMetadata};
pub(crate) use refresh::{Question, Refresh, metadata_request};
