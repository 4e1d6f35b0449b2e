//! Which senders may add records.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::sync::AtomicU64;

/// The transaction that a sender has chosen for its records.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct TransactionNumber(u64);

impl TransactionNumber {
    /// A plain send. It is also the number of a transaction from `begin_transaction`, which is
    /// open to every plain send.
    pub(crate) const NONE: Self = Self(0);

    /// For the producer's `count`th transaction, counted from 1.
    pub(crate) fn nth(count: u64) -> Self {
        Self(count)
    }
}

/// Holds the one [`TransactionNumber`] that is admitted, if any is.
///
/// A sender asks under its partition's lock. A batch of the next transaction can be opened only
/// under that lock and after the gate has changed, so a late sender can never slip into one.
/// Opening a batch is settled by [`IncompleteBatches`](super::IncompleteBatches).
pub(super) struct Gate(AtomicU64);

const SHUT: u64 = u64::MAX;

impl Gate {
    pub(super) fn new(admitted: Option<TransactionNumber>) -> Self {
        Self(AtomicU64::new(admitted.map_or(SHUT, |number| number.0)))
    }

    pub(super) fn set(&self, admitted: Option<TransactionNumber>) {
        self.0
            .store(admitted.map_or(SHUT, |number| number.0), SeqCst);
    }

    #[inline(always)]
    pub(super) fn admits(&self, transaction: TransactionNumber) -> bool {
        self.0.load(Relaxed) == transaction.0
    }

    /// For a sender that has just joined the wait queue. Either this sees the gate shut, or
    /// whoever shuts it sees the sender there.
    pub(super) fn still_admits(&self, transaction: TransactionNumber) -> bool {
        self.0.load(SeqCst) == transaction.0
    }
}
