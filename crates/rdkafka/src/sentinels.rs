//! The numbers by which librdkafka says that a value is missing.

/// Stands for no partition.
pub const PARTITION_UA: i32 = -1;

/// Stands for no offset.
pub(crate) const OFFSET_INVALID: i64 = -1001;
