//! Where producer ids and epochs come from. A transactional producer is one more implementation.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kurier_cluster::machine::{Cluster, NoAnswer, Reply};
use kurier_cluster::state::CoordinatorKey;
use kurier_cluster::{Error, Time};
use kurier_protocol::messages::InitProducerIdResponse;

use super::Completed;
use super::transaction_manager::TransactionResponse;
use crate::accumulator::IdentitySnapshot;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct ProducerIdAndEpoch {
    pub(super) producer_id: i64,
    pub(super) epoch: i16,
}

/// A partition's history, for the choice of its next epoch.
#[derive(Clone, Copy, Debug)]
pub(super) enum SequenceState {
    /// The partition has stamped nothing yet.
    New,
    /// The sequence can go on. `settled` says that all that was ever sent is acknowledged or fenced
    /// off.
    Current {
        id_and_epoch: ProducerIdAndEpoch,
        settled: bool,
    },
    /// The sequence has a hole, or the broker disagrees with it.
    Broken(ProducerIdAndEpoch),
    /// The broker refuses the producer id itself.
    Refused(ProducerIdAndEpoch),
}

impl SequenceState {
    /// Whether no request that the partition has sent can still be appended.
    pub(super) fn is_fenced(self) -> bool {
        matches!(self, Self::New | Self::Current { settled: true, .. })
    }

    pub(super) fn id_and_epoch(self) -> Option<ProducerIdAndEpoch> {
        match self {
            Self::New => None,
            Self::Current { id_and_epoch, .. }
            | Self::Broken(id_and_epoch)
            | Self::Refused(id_and_epoch) => Some(id_and_epoch),
        }
    }
}

/// What a transaction needs done with the queued batches.
#[derive(Default)]
pub(super) struct DrainRequest {
    /// Fail the batches that are not in flight, with this reason.
    pub(super) discard_with: Option<Error>,
    /// Call [`Sequencing::note_drained`] when no batch and no request is left.
    pub(super) wants_notice: bool,
}

/// Whether a partition's next batch may go, and under what stamp.
#[derive(Debug)]
pub(super) enum SendDecision {
    Unstamped,
    /// If the partition last used another id or epoch, its sequence starts again.
    Stamped(ProducerIdAndEpoch),
    /// TransactionRequest again after the next reply.
    Wait,
    Refuse(Error),
}

/// How a request of a [`Sequencing`] ended.
#[derive(Debug)]
pub(super) enum SequencingReply {
    ProducerId(Reply<InitProducerIdResponse>),
    Transaction(Result<TransactionResponse, NoAnswer>),
}

pub(super) trait Sequencing: Send {
    /// Decides whether a partition's next batch may go. It is asked before a batch is first stamped.
    fn decide(
        &mut self,
        topic: &Arc<str>,
        partition: u32,
        state: SequenceState,
        now: Time,
    ) -> SendDecision;

    /// Whether an idle partition may be forgotten.
    fn may_retire(&self, _standing: SequenceState) -> bool {
        true
    }

    /// A partition is being forgotten.
    fn retire(&mut self, _standing: SequenceState) {}

    /// Whether the user has accepted that an unstamped retry can double or reorder records.
    fn tolerates_duplicates(&self) -> bool {
        false
    }

    /// If there is an id, it goes in each request, and batches get the transactional bit.
    fn transactional_id(&self) -> Option<&str> {
        None
    }

    fn produce_versions(&self) -> RangeInclusive<i16> {
        0..=i16::MAX
    }

    fn drain_request(&self) -> DrainRequest {
        DrainRequest::default()
    }

    /// No batch and no request is left, and this is how each partition's sequence stands.
    fn note_drained(&mut self, _standings: &mut dyn Iterator<Item = SequenceState>) {}

    /// False while a close must wait for a commit or an abort.
    fn is_settled(&self) -> bool {
        true
    }

    /// Sends a request of its own, if one is due.
    fn request(&mut self, _cluster: &mut Cluster<Completed>, _now: Time) {}

    fn take_reply(
        &mut self,
        _cluster: &mut Cluster<Completed>,
        _reply: SequencingReply,
        _now: Time,
    ) {
    }

    /// A coordinator was not found.
    fn take_lookup_failure(&mut self, _key: &CoordinatorKey, _error: Error, _now: Time) {}

    /// TLS or the login has failed with settings that have never worked.
    fn take_refusal(&mut self, _error: &Error) {}

    /// When [`Sequencing::request`] must next be called.
    fn due(&self, _now: Time) -> Time {
        Time::NEVER
    }

    /// `None` if batches carry no producer id.
    fn identity(&self) -> Option<IdentitySnapshot> {
        None
    }

    /// Why partitions are waiting.
    fn last_error(&self) -> Option<&Error> {
        None
    }
}
