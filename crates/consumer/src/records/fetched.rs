//! Batches as they were fetched.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use kurier_protocol::{BatchHeader, Uuid};

use crate::memory::{Charge, Memory, Pool};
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
    /// Whether the caller is to be told that the log ends there.
    pub(crate) is_log_end: bool,
    pub(crate) topic_id: Option<Uuid>,
    /// The memory that the batches lie in, which may be shared with the response's other partitions.
    pub(crate) response: Option<Arc<Charge>>,
}

impl Fetched {
    /// Gives the batches bytes of their own, so that they no longer keep the response in memory.
    pub(crate) fn copy_out(&mut self, memory: &Arc<Memory>) {
        let bodies = self.batches.iter().map(|batch| &batch.body[..]);
        let mut own = Bytes::from(Vec::from_iter(bodies).concat());
        for batch in &mut self.batches {
            batch.body = own.split_to(batch.body.len());
        }
        let size = self.batches.iter().map(PartitionBatch::size).sum();
        self.response = Some(Arc::new(memory.charge(Pool::Fetched, size)));
    }

    pub(crate) fn records_and_bytes(&self) -> (u64, u64) {
        let records = self
            .batches
            .iter()
            .map(|batch| u64::from(batch.header.count));
        let bytes = self.batches.iter().map(|batch| batch.body.len() as u64);
        (records.sum(), bytes.sum())
    }

    /// Ends this at its last batch, and returns the rest of its way, if there is any.
    pub(crate) fn split_off_markers(&mut self) -> Option<Self> {
        let last = self.batches.back()?.header;
        let offset = last
            .base_offset
            .saturating_add(i64::from(last.last_offset_delta) + 1);
        if offset >= self.end.offset {
            return None;
        }
        let rest = Self::position_only(self.end, self.topic_id);
        self.end = LogPosition {
            offset,
            epoch: last.leader_epoch,
        };
        Some(rest)
    }

    /// The partition has come this far with no record to show for it.
    pub(crate) fn position_only(end: LogPosition, topic_id: Option<Uuid>) -> Self {
        Self {
            batches: VecDeque::new(),
            end,
            is_log_end: false,
            topic_id,
            response: None,
        }
    }
}
