//! A transactional producer's dealings with its coordinator, in both of Kafka's protocols.
//!
//! - One request is under way at a time, and none ends a transaction while a batch is in flight.
//! - Under KIP-890 each transaction has an epoch of its own, and Produce adds the partition.
//! - Before it, nothing ties a request to one transaction. So after a request that got no answer, or
//!   a hole in a sequence, the epoch is bumped before the next transaction sends anything.

mod requests;
mod responses;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use kurier_cluster::machine::Cluster;
use kurier_cluster::state::CoordinatorKey;
use kurier_cluster::{Error, ErrorKind, Stage, Time};

pub(super) use responses::TransactionResponse;

use super::Completed;
use super::sequencing::{
    DrainRequest, ProducerIdAndEpoch, SendDecision, SequenceState, Sequencing, SequencingReply,
};
use crate::accumulator::{
    Ending, IdentitySnapshot, OffsetsJob, Phase, RecordAccumulator, SharedTransaction,
};

/// The first Produce version that adds its partitions to the transaction.
const IMPLICIT_ADD_SINCE: i16 = 12;

type Partitions = BTreeMap<Arc<str>, BTreeSet<u32>>;

/// A request that is due, or under way.
#[derive(Clone)]
enum TransactionRequest {
    Init,
    AddPartitions,
    AddGroup(Arc<OffsetsJob>),
    StoreOffsets(Arc<OffsetsJob>),
    End(Ending),
}

/// What is known of the open transaction.
#[derive(Default)]
struct Progress {
    /// Partitions that wait to be added to the transaction.
    wanted: Partitions,
    added: Partitions,
    groups: BTreeSet<String>,
    /// Whether the coordinator may know of the transaction.
    is_announced: bool,
    /// Whether the transaction has no batch left, and no Produce request.
    is_drained: bool,
    /// Whether an earlier attempt at its commit may have taken effect.
    commit_in_doubt: bool,
}

pub(super) struct TransactionManager {
    accumulator: Arc<RecordAccumulator>,
    shared: Arc<SharedTransaction>,
    id: String,
    id_and_epoch: Option<ProducerIdAndEpoch>,
    /// Whether nothing may be sent until InitProducerId has given a new epoch.
    needs_epoch: bool,
    /// Whether a new epoch is needed once the open transaction has ended.
    needs_epoch_after_end: bool,
    has_kip_890: bool,
    progress: Progress,
    /// The request that awaits a reply.
    in_flight: Option<TransactionRequest>,
    retry_at: Time,
    failures: u32,
    last_error: Option<Error>,
    random: fastrand::Rng,
}

impl TransactionManager {
    pub(super) fn new(
        accumulator: Arc<RecordAccumulator>,
        shared: Arc<SharedTransaction>,
        seed: u64,
    ) -> Self {
        Self {
            id: accumulator
                .config
                .transactional_id
                .clone()
                .unwrap_or_default(),
            accumulator,
            shared,
            id_and_epoch: None,
            needs_epoch: true,
            needs_epoch_after_end: false,
            has_kip_890: false,
            progress: Progress::default(),
            in_flight: None,
            retry_at: Time::ZERO,

            failures: 0,
            last_error: None,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn next_request(&self) -> Option<TransactionRequest> {
        let state = self.shared.lock();
        let progress = &self.progress;
        if matches!(state.phase, Phase::Uninitialized | Phase::FatalError) {
            return None;
        }
        if self.needs_epoch {
            return Some(TransactionRequest::Init);
        }
        if matches!(state.phase, Phase::Open | Phase::Committing) && !progress.wanted.is_empty() {
            return Some(TransactionRequest::AddPartitions);
        }
        if let Some(job) = state.jobs.front().cloned() {
            if self.has_kip_890 || progress.groups.contains(&job.offsets.group) {
                return Some(TransactionRequest::StoreOffsets(job));
            }
            return Some(TransactionRequest::AddGroup(job));
        }
        match state.phase {
            Phase::Committing if progress.is_drained => {
                Some(TransactionRequest::End(Ending::Committed))
            }
            Phase::Aborting if progress.is_drained => {
                Some(TransactionRequest::End(Ending::Aborted))
            }
            _ => None,
        }
    }

    /// A request that tells the coordinator of the open transaction is about to leave.
    fn announce(&mut self, now: Time) {
        if !self.progress.is_announced {
            self.progress.is_announced = true;
            self.shared.lock().announced_at = Some(now);
        }
    }

    fn conclude(&mut self, ending: Ending) {
        // Under KIP-890, ending the transaction has already given a new epoch.
        if self.needs_epoch_after_end && !self.has_kip_890 {
            self.needs_epoch = true;
        }
        self.needs_epoch_after_end = false;
        self.progress = Progress::default();
        self.shared.ended(&self.accumulator, ending);
    }

    fn set_last_error(&mut self, last_error: Option<Error>) {
        self.shared.lock().last_error.clone_from(&last_error);
        self.last_error = last_error;
    }
}

impl Sequencing for TransactionManager {
    fn identity(&self) -> Option<IdentitySnapshot> {
        Some(IdentitySnapshot {
            id_and_epoch: self.id_and_epoch.map(|held| (held.producer_id, held.epoch)),
            transaction: Some(self.shared.lock().phase),
        })
    }

    fn decide(
        &mut self,
        topic: &Arc<str>,
        partition: u32,
        sequence_state: SequenceState,
        now: Time,
    ) -> SendDecision {
        if self.needs_epoch {
            return SendDecision::Wait;
        }
        let Some(id_and_epoch) = self.id_and_epoch else {
            return SendDecision::Wait;
        };
        if matches!(sequence_state, SequenceState::Broken(old) | SequenceState::Refused(old) if old == id_and_epoch)
        {
            let message = "the partition takes nothing more in this transaction";
            return SendDecision::Refuse(
                Error::new(ErrorKind::Rejected, message).at(Stage::Produce),
            );
        }
        let added = self.progress.added.get(topic);
        if self.has_kip_890 || added.is_some_and(|added| added.contains(&partition)) {
            self.announce(now);
            return SendDecision::Stamped(id_and_epoch);
        }
        self.progress
            .wanted
            .entry(topic.clone())
            .or_default()
            .insert(partition);
        SendDecision::Wait
    }

    /// Sequences go on from one transaction to the next for as long as the epoch does.
    fn may_retire(&self, sequence_state: SequenceState) -> bool {
        sequence_state
            .id_and_epoch()
            .is_none_or(|used| Some(used) != self.id_and_epoch)
    }

    fn transactional_id(&self) -> Option<&str> {
        Some(&self.id)
    }

    fn produce_versions(&self) -> RangeInclusive<i16> {
        match self.id_and_epoch {
            // Nothing is stamped yet, so any will do.
            None => 0..=i16::MAX,
            Some(_) if self.has_kip_890 => IMPLICIT_ADD_SINCE..=i16::MAX,
            Some(_) => 0..=IMPLICIT_ADD_SINCE - 1,
        }
    }

    fn drain_request(&self) -> DrainRequest {
        let state = self.shared.lock();
        let (discards, wants_notice) = match state.phase {
            Phase::Committing | Phase::Aborting if self.progress.is_drained => (false, false),
            Phase::Committing => (false, true),
            Phase::Aborting => (true, true),
            Phase::AbortableError | Phase::FatalError => (true, false),
            _ => (false, false),
        };
        DrainRequest {
            discard_with: discards.then(|| state.refusal()),
            wants_notice,
        }
    }

    fn note_drained(&mut self, states: &mut dyn Iterator<Item = SequenceState>) {
        for state in states {
            let has_hole = matches!(state, SequenceState::Broken(_) | SequenceState::Refused(_));
            if has_hole && state.id_and_epoch() == self.id_and_epoch {
                self.needs_epoch_after_end = true;
            }
        }
        self.progress.is_drained = true;
    }

    fn is_settled(&self) -> bool {
        !self.shared.is_ending()
    }

    fn request(&mut self, cluster: &mut Cluster<Completed>, now: Time) {
        if self.in_flight.is_none() {
            match self.next_request() {
                // The coordinator has never heard of this transaction, so there is nothing to end.
                Some(TransactionRequest::End(ending)) if !self.progress.is_announced => {
                    self.conclude(ending)
                }
                Some(request) if self.retry_at <= now => {
                    self.send_when_reached(request, cluster, now)
                }
                _ => {}
            }
        }
        self.shared.run_timers(now);
    }

    fn take_reply(&mut self, cluster: &mut Cluster<Completed>, reply: SequencingReply, now: Time) {
        if let SequencingReply::Transaction(reply) = reply
            && let Some(request) = self.in_flight.take()
        {
            self.take_answer(&request, cluster, reply, now);
        }
    }

    fn take_lookup_failure(&mut self, key: &CoordinatorKey, error: Error, now: Time) {
        if self.in_flight.is_none()
            && let Some(request) = self.next_request()
            && self.coordinator_of(&request) == *key
        {
            // The cluster paces its look-ups, so only an error that will not pass needs more.
            self.take_error(&request, error.at(Stage::Transaction), now);
        }
    }

    fn take_refusal(&mut self, error: &Error) {
        if self.shared.lock().phase == Phase::Initializing {
            self.shared
                .set_fatal_error(&self.accumulator, error.clone());
        }
    }

    fn due(&self, now: Time) -> Time {
        let timers = [self.retry_at, self.shared.lock().next_deadline()];
        timers
            .into_iter()
            .filter(|&at| at > now)
            .min()
            .unwrap_or(Time::NEVER)
    }

    fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }
}
