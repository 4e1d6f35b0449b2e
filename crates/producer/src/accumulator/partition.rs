//! One partition's open and full batches, on the callers' side.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use kurier_cluster::{BrokerId, Time};

use super::batch::OpenBatch;
use super::{Amount, STAGING, SealedBatch};
use crate::sync::{AtomicI32, AtomicU32, Mutex, MutexGuard};

/// One partition's side of the accumulator. It has cache lines of its own, so that senders to
/// neighbouring partitions do not slow each other.
#[repr(align(64))]
pub(crate) struct PartitionBuffer {
    pub(super) state: Mutex<Batches>,
    pub(crate) partition: u32,
    /// The leader's id, or -1 if there is no leader.
    leader: AtomicI32,
    /// Batches not yet sent, which the adaptive strategy weighs.
    pub(crate) queued: AtomicU32,
    /// How many senders wait in this partition's own queue, whom a newcomer must not pass.
    pub(super) held: AtomicU32,
}

#[derive(Default)]
pub(crate) struct Batches {
    /// It is not boxed, because on a wide topic each pointer that a record follows is a wait for
    /// memory.
    pub(super) open: Option<OpenBatch>,
    /// Batches that take no more records, until the core collects them. They are boxed, because the
    /// list keeps its capacity.
    full: VecDeque<Box<OpenBatch>>,
    /// Whether the inbox already names this partition.
    pub(super) noticed: bool,
    /// The size of the last batch, which is the best guess at the next.
    pub(super) last_len: usize,
    /// The bytes that keyless records have added in the partition's present turn.
    pub(super) sticky_bytes: usize,
    /// The thread that last added a keyless record.
    pub(super) last_caller: u32,
}

impl PartitionBuffer {
    pub(super) fn new(partition: u32) -> Self {
        Self {
            state: Mutex::default(),
            partition,
            leader: AtomicI32::new(-1),
            queued: AtomicU32::new(0),
            held: AtomicU32::new(0),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Batches> {
        self.state.lock()
    }

    #[inline]
    pub(crate) fn leader(&self) -> Option<BrokerId> {
        let id = self.leader.load(Relaxed);
        (id >= 0).then_some(BrokerId(id))
    }

    /// The partition's number, or `None` for the staging buffer.
    pub(crate) fn number(&self) -> Option<u32> {
        (self.partition != STAGING).then_some(self.partition)
    }

    pub(crate) fn set_leader(&self, leader: Option<BrokerId>) {
        self.leader.store(leader.map_or(-1, |id| id.0), Relaxed);
    }
}

impl Batches {
    /// Ends the open batch, and returns its size.
    pub(crate) fn close_open(&mut self) -> Option<usize> {
        let batch = self.take_open()?;
        self.full.push_back(Box::new(batch));
        Some(self.last_len)
    }

    fn take_open(&mut self) -> Option<OpenBatch> {
        let batch = self.open.take()?;
        self.last_len = batch.len();
        Some(batch)
    }

    /// When the open batch got its first record.
    pub(crate) fn open_created_at(&self) -> Option<Time> {
        self.open.as_ref().map(|batch| batch.info.created_at)
    }

    /// When the oldest batch here got its first record.
    pub(crate) fn oldest(&self) -> Option<Time> {
        self.full
            .front()
            .map(|batch| batch.info.created_at)
            .or(self.open_created_at())
    }

    pub(crate) fn amount(&self) -> Amount {
        let mut amount = Amount::default();
        let batches = self.full.iter().map(|batch| &**batch).chain(&self.open);
        for batch in batches {
            amount.add(batch.count(), batch.len());
        }
        amount
    }

    pub(crate) fn pop_full(&mut self) -> Option<SealedBatch> {
        self.full.pop_front().map(|batch| batch.seal())
    }

    /// The oldest batch, open or not.
    pub(crate) fn pop_oldest(&mut self) -> Option<SealedBatch> {
        self.pop_full()
            .or_else(|| self.take_open().map(OpenBatch::seal))
    }

    /// The core has seen the partition buffer as it is now; the next change must tell it again.
    pub(crate) fn mark_seen(&mut self) {
        self.noticed = false;
    }
}
