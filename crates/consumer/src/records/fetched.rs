//! Batches as they were fetched.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use kurier_protocol::{BatchHeader, Uuid};

use crate::memory::Charge;
use crate::position::LogPosition;

/// A batch as the broker stores it.
pub struct PartitionBatch {
    /// The partition that holds the batch.
    pub partition: u32,
    /// The batch's header.
    pub header: BatchHeader,
    /// The batch's records, compressed as the header says.
    pub body: Bytes,
    /// A batch can begin before the offsets that were asked for, and end after them.
    pub(crate) wanted: Range<i64>,
}

impl PartitionBatch {
    /// The memory that the batch holds.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>() + self.body.len()
    }
}

/// Shows no bytes, because records can be personal data.
impl fmt::Debug for PartitionBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionBatch")
            .field("partition", &self.partition)
            .field("header", &self.header)
            .finish_non_exhaustive()
    }
}

/// What one Fetch response brought for one partition.
#[derive(Debug)]
pub(crate) struct Fetched {
    pub(crate) batches: VecDeque<PartitionBatch>,
    /// Where the partition stands after these batches. It can lie past the last record, since
    /// transaction markers and aborted records have offsets too.
    pub(crate) end: LogPosition,
    pub(crate) topic_id: Option<Uuid>,
    /// The batches share the response's memory with those of its other partitions.
    pub(crate) response: Option<Arc<Charge>>,
}

impl Fetched {
    /// The partition has come this far with no record to show for it.
    pub(crate) fn position_only(end: LogPosition, topic_id: Option<Uuid>) -> Self {
        Self {
            batches: VecDeque::new(),
            end,
            topic_id,
            response: None,
        }
    }
}
