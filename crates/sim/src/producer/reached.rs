//! What runs of the producer must reach.

use kurier::ErrorCode;
use kurier_producer::internal::RecoveryPath;

use super::plan::{cluster_faults, request_faults};
use crate::counts::{Counts, listed};
use crate::net::{AFTER_APPEND, BEFORE_APPEND, InjectedError, NetEvent};

listed! {
    /// Something that came about, though no one fault orders it.
    Seen {
        RecordWritten,
        RecordNotWritten,
        RecordMaybeWritten,
        SequenceWrapped,
        BufferFull,
        SendWaited,
        SendCancelled,
        Flush,
        FlushCancelled,
        CloseInStorm,
        DropInStorm,
        Purge,
        PartitionStopped,
        Recovered,
    }
}

listed! {
    /// What came of a transactional call.
    Transacted {
        Committed,
        Aborted,
        OffsetsStored,
        ToldToRetry,
        ToldToAbort,
        Fenced,
        GaveUpInDoubt,
        Kip890,
        BeforeKip890,
    }
}

/// The faults and the ways of recovering that never came up.
pub fn missed(counts: &Counts, transactions: bool) -> Vec<String> {
    let mut missed = counts.missing(cluster_faults(transactions));
    missed.extend(counts.missing(request_faults(transactions)));
    if transactions {
        missed.extend(counts.missing(Transacted::ALL.iter().copied()));
        missed.extend(counts.missing([NetEvent::EndTxnOutlivedItsConnection]));
        return missed;
    }
    let codes = |numbers: &'static [i16]| numbers.iter().copied().map(ErrorCode::new);
    missed.extend(counts.missing(codes(BEFORE_APPEND).map(InjectedError::BeforeAppend)));
    missed.extend(counts.missing(codes(AFTER_APPEND).map(InjectedError::AfterAppend)));
    missed.extend(counts.missing(Seen::ALL.iter().copied()));
    missed.extend(counts.missing(RecoveryPath::ALL.iter().copied()));
    missed.extend(counts.missing([
        NetEvent::RequestOutlivedItsConnection,
        NetEvent::RequestCutUnsent,
        NetEvent::UnreplicatedBatchLost,
        NetEvent::LoginRenewed,
    ]));
    missed
}
