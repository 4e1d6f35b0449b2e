//! What is queued where. It is worked out on request, so that it costs the send path nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Phase, SealedBatch};

/// Some records, and their size as encoded.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Amount {
    pub records: u64,
    pub bytes: u64,
}

impl Amount {
    pub(crate) fn add(&mut self, records: u32, bytes: usize) {
        self.records += u64::from(records);
        self.bytes += bytes as u64;
    }

    pub(crate) fn add_batch(&mut self, batch: &SealedBatch) {
        self.add(batch.info.header.count, batch.info.plain_len);
    }
}

/// One partition's records, by how far they have come.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartitionSnapshot {
    /// `None` stands for the records that wait for metadata.
    pub partition: Option<u32>,
    /// The broker that leads the partition.
    pub leader: Option<i32>,
    /// In batches that the core has yet to take.
    pub gathering: Amount,
    /// Sealed, and not in flight.
    pub waiting: Amount,
    /// Awaiting an answer.
    pub in_flight: Amount,
    /// Sent at least once, since the topic was last idle.
    pub sent: Amount,
}

/// An idempotent producer's identity.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct IdentitySnapshot {
    /// The producer id and its epoch, once there is one.
    pub id_and_epoch: Option<(i64, i16)>,
    /// How far its transaction has come, if it has transactions.
    pub transaction: Option<Phase>,
}

/// The producer's queues at one moment.
#[derive(Clone, Debug, Default)]
pub struct QueueSnapshot {
    /// By topic.
    pub partitions: BTreeMap<Arc<str>, Vec<PartitionSnapshot>>,
    /// By broker, the records of requests that have not wholly left.
    pub unwritten_records: BTreeMap<i32, u64>,
    /// `None` without idempotence.
    pub identity: Option<IdentitySnapshot>,
}
