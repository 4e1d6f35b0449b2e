//! What runs with readers must reach.

use crate::counts::{Counts, listed};
use crate::net::{ClusterFault, NetEvent, RequestFault};

listed! {
    /// Something that a reader did or met.
    Reading {
        Opened,
        Record,
        Crashed,
        Froze,
        Resumed,
        CheckpointWithinBatch,
        BufferFilled,
        EndReached,
        CaughtUp,
    }
}

listed! {
    /// Something that a reader did because of transactions.
    ReadingTransactions {
        AbortedRecordLeftOut,
        EndMovedOutForTransaction,
        TimedOutBehindTransaction,
    }
}

listed! {
    /// The fault that justified a reader's error.
    ReaderError {
        Gap,
        OffsetPastEnd,
        Truncation,
        TopicRecreated,
        TopicMissing,
        StaleMetadata,
        Refused,
        UnreachableAtStart,
        TimedOut,
    }
}

/// Why a reader was not blamed for reading what no one log held.
#[derive(Clone, Copy, Debug)]
pub enum Exemption {
    /// Before Kafka 3.1, a Fetch names its topic, and so reads on in a new one of that name.
    RecreatedWithoutFetchById,
    /// Before Kafka 2.4, metadata has no leader epochs by which to notice a truncation.
    TruncatedWithoutEpochs,
    /// A broker that was behind did not list a new partition, so `stop_at_end` left it out.
    PartitionHiddenByStaleMetadata,
    /// Replies were garbled. Only a panic or a busy loop fails such a run.
    BrokersLied,
}

/// The faults and the ways of recovering that never came up.
pub fn missed(counts: &Counts, transactions: bool) -> Vec<String> {
    let mut missed = counts.missing(Reading::ALL.iter().copied());
    missed.extend(counts.missing([ClusterFault::RecordsDeleted]));
    missed.extend(counts.missing([RequestFault::ReadError]));
    missed.extend(counts.missing([NetEvent::RequestHeld, NetEvent::HeldRequestAnsweredEarly]));
    if transactions {
        missed.extend(counts.missing(ReadingTransactions::ALL.iter().copied()));
    } else {
        // This error needs three stale answers in a row, which too few seeds bring about.
        let errors = ReaderError::ALL.iter().copied();
        missed.extend(counts.missing(errors.filter(|&error| error != ReaderError::StaleMetadata)));
    }
    missed
}
