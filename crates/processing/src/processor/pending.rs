//! The records that have been read and are not done, and the limit on them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use kurier_consumer::{Batch, Message};
use tokio::sync::Notify;

/// A number of records, and the bytes that they keep in memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Amount {
    pub(super) records: usize,
    pub(super) bytes: usize,
}

impl Amount {
    pub(super) fn divided_by(self, parts: usize) -> Self {
        Self {
            records: self.records / parts,
            bytes: self.bytes / parts,
        }
    }
}

/// Counts the pending records of a reader, or of one ownership of one partition.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    records: AtomicUsize,
    bytes: AtomicUsize,
    /// Whether the partition is being given up, so that its records are for the next owner.
    is_revoked: AtomicBool,
    pub(super) shrunk: Notify,
}

impl Backlog {
    /// An empty backlog is below any limit, so that every partition can move.
    pub(super) fn is_below(&self, limit: Amount) -> bool {
        self.records.load(Relaxed) < limit.records.max(1)
            && self.bytes.load(Relaxed) < limit.bytes.max(1)
    }

    pub(super) fn records(&self) -> usize {
        self.records.load(Relaxed)
    }

    pub(super) fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
    }

    fn count(self: &Arc<Self>, records: usize, bytes: usize) -> Counted {
        self.records.fetch_add(records, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        Counted {
            backlog: self.clone(),
            amount: Amount { records, bytes },
        }
    }
}

/// An amount that is part of a backlog until this is dropped.
struct Counted {
    backlog: Arc<Backlog>,
    amount: Amount,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.backlog.records.fetch_sub(self.amount.records, Relaxed);
        self.backlog.bytes.fetch_sub(self.amount.bytes, Relaxed);
        self.backlog.shrunk.notify_one();
    }
}

/// A record that is not done.
pub(super) struct PendingRecord {
    pub(super) message: Message,
    /// A reader's records are numbered as they are read, since a log that is cut back repeats offsets.
    pub(super) serial: u64,
    counted: Counted,
    /// For a consumer's message, the bytes that it shares with the rest of its batch.
    batch: Option<Arc<Counted>>,
}

impl PendingRecord {
    /// It takes a copy, so that one waiting record does not keep a whole batch in memory.
    pub(super) fn from_reader(message: &Message, serial: u64, backlog: &Arc<Backlog>) -> Self {
        let (message, bytes) = message.detached();
        Self {
            message,
            serial,
            counted: backlog.count(1, bytes),
            batch: None,
        }
    }

    /// A copy could not be marked done, so the batch's bytes count until its last record is gone.
    pub(super) fn from_batch(batch: &Batch, backlog: &Arc<Backlog>) -> impl Iterator<Item = Self> {
        let bytes = Arc::new(backlog.count(0, batch.memory()));
        batch.messages().map(move |message| Self {
            message,
            serial: 0,
            counted: backlog.count(1, 0),
            batch: Some(bytes.clone()),
        })
    }

    /// The size of a reader's record.
    pub(super) fn bytes(&self) -> usize {
        self.counted.amount.bytes
    }

    /// Whether the record's partition has been revoked or sought. The same then holds for the
    /// records that were read after it, so leaving them all out breaks no key's order.
    pub(super) fn is_withdrawn(&self) -> bool {
        self.batch.is_some()
            && (self.counted.backlog.is_revoked.load(Relaxed) || !self.message.is_current())
    }
}
