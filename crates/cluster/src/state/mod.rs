//! What a client knows of its cluster, and when it should ask again.

mod coordinators;
mod metadata;
mod refresh;
mod snapshot;

pub(crate) use coordinators::Coordinators;
pub use coordinators::{CoordinatorKey, CoordinatorKind};
pub(crate) use metadata::TopicUpdate;
pub use metadata::{Leader, MAX_PARTITIONS, Metadata, TopicMetadata};
pub(crate) use refresh::{Refresh, RefreshRequest};
pub use snapshot::{BrokerInfo, MetadataQuery, MetadataSnapshot, PartitionInfo, TopicInfo};
