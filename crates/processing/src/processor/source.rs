//! What a processor hears from its reader or its consumer.

use kurier_cluster::Error;

use super::pending::PendingRecord;

pub(super) enum Arrival {
    Record(PendingRecord),
    /// A reader has come further without a record.
    Position,
    /// A partition is being given up, and its handover waits for its records to be let go.
    Revoked,
    /// The consumer has been closed.
    Closed,
    Failed(Error),
}
