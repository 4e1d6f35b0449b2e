//! What runs with a group must reach.

use super::plan::{CLUSTER_FAULTS, Protocol, REQUEST_FAULTS};
use crate::counts::{Counts, listed};

listed! {
    /// Something that a member did or met.
    Membership {
        Started,
        StaticStarted,
        Closed,
        CloseFailed,
        Crashed,
        Froze,
        Stalled,
        Lost,
        Fenced,
        CommitAwaited,
        Record,
        RecordDropped,
        RecordRepeated,
        FinishedRecordLeftOut,
        CleanHandover,
        MovedKeyInOrder,
        Settled,
    }
}

/// Why a member was not blamed.
#[derive(Clone, Copy, Debug)]
pub enum GroupExemption {
    /// Another member took over from one whose process was frozen.
    OwnerFrozen,
    /// The coordinator removed a member before its session had ended, and it had yet to hear.
    OwnerNotYetTold,
    /// A request arrived after its connection had been given up, and undid a later one.
    LateRequest,
    /// Replies were garbled. Only a panic or a busy loop fails such a run.
    BrokersLied,
}

/// The faults and the ways of recovering that never came up.
pub fn missed(counts: &Counts) -> Vec<String> {
    use Protocol::*;
    let mut missed = counts.missing(Membership::ALL.iter().copied());
    missed.extend(counts.missing([Eager, Cooperative, Mixed, BrokerSide]));
    missed.extend(counts.missing(CLUSTER_FAULTS));
    missed.extend(counts.missing(REQUEST_FAULTS));
    missed.extend(counts.missing([GroupExemption::BrokersLied]));
    missed
}
