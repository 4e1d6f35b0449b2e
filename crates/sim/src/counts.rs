//! What runs have reached, so that a pass cannot be for want of trying.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use kurier::ErrorCode;
use kurier_checker::{Excuse, Promise};
use kurier_producer::internal::RecoveryPath;

use crate::clerk::Transacted;
use crate::faults::{AFTER_APPEND, BEFORE_APPEND, ClusterFault, RequestFault};

/// An enum with a list of its variants.
macro_rules! listed {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}
pub(crate) use listed;

listed! {
    /// Something that came about, though no one fault orders it.
    Seen {
        RecordWritten,
        RecordNotWritten,
        RecordMaybeWritten,
        Request,
        RequestOutlivedItsConnection,
        RequestCutUnsent,
        UnreplicatedBatchLost,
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
        LoginRenewed,
        Recovered,
    }
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Count {
    Promise(Promise),
    Seen(Seen),
    Cluster(ClusterFault),
    Request(RequestFault),
    BeforeAppend(ErrorCode),
    AfterAppend(ErrorCode),
    Recovery(RecoveryPath),
    Transacted(Transacted),
    Excused(Excuse),
}

/// How often each fault struck and each way of recovering was taken.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Counts(BTreeMap<Count, u64>);

impl Counts {
    pub(crate) fn add(&mut self, what: Count, times: u64) {
        if times > 0 {
            *self.0.entry(what).or_default() += times;
        }
    }

    pub(crate) fn note(&mut self, what: Seen) {
        self.add(Count::Seen(what), 1);
    }

    pub(crate) fn of(&self, what: Seen) -> u64 {
        self.0.get(&Count::Seen(what)).copied().unwrap_or(0)
    }

    /// The faults and the ways of recovering that never came up.
    pub fn missed(&self, transactions: bool) -> Vec<String> {
        let of_transactions = Transacted::ALL.iter().copied().map(Count::Transacted);
        let (cluster, request) = (
            ClusterFault::all(transactions),
            RequestFault::all(transactions),
        );
        let plain = (Seen::ALL.iter().copied().map(Count::Seen))
            .chain(
                BEFORE_APPEND
                    .iter()
                    .map(|&code| Count::BeforeAppend(ErrorCode::new(code))),
            )
            .chain(
                AFTER_APPEND
                    .iter()
                    .map(|&code| Count::AfterAppend(ErrorCode::new(code))),
            )
            .chain(RecoveryPath::ALL.iter().copied().map(Count::Recovery));
        (plain
            .filter(|_| !transactions)
            .chain(of_transactions.filter(|_| transactions)))
        .chain(cluster.map(Count::Cluster))
        .chain(request.map(Count::Request))
        .filter(|count| !self.0.contains_key(count))
        .map(|count| format!("{count:?}"))
        .collect()
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        other
            .0
            .into_iter()
            .for_each(|(what, times)| self.add(what, times));
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(what, times)| writeln!(f, "{times:>12}  {what:?}"))
    }
}
