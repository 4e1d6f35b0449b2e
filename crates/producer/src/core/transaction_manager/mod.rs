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
use crate::accumulator::RecordAccumulator;
use crate::transaction::{Ending, OffsetsJob, Phase, SharedTransaction};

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
    wanted: Partitions,
    added: Partitions,
    groups: BTreeSet<String>,
    /// Whether the coordinator may know of it.
    touched: bool,
    /// Whether it has no batch left, and no Produce request.
    quiet: bool,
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
    /// Whether that will be so when the open transaction has ended.
    epoch_is_tainted: bool,
    has_kip_890: bool,
    progress: Progress,
    /// The request that awaits a reply.
    asked: Option<TransactionRequest>,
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
            epoch_is_tainted: false,
            has_kip_890: false,
            progress: Progress::default(),
            asked: None,
            retry_at: Time::ZERO,

            failures: 0,
            last_error: None,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn next_request(&self) -> Option<TransactionRequest> {
        let (state, progress) = (self.shared.lock(), &self.progress);
        let is_live = matches!(state.phase, Phase::Open | Phase::Committing);
        Some(match (state.phase, state.jobs.front().cloned()) {
            (Phase::Uninitialized | Phase::FatalError, _) => return None,
            _ if self.needs_epoch => TransactionRequest::Init,
            _ if is_live && !progress.wanted.is_empty() => TransactionRequest::AddPartitions,
            (_, Some(job)) if self.has_kip_890 || progress.groups.contains(&job.offsets.group) => {
                TransactionRequest::StoreOffsets(job)
            }
            (_, Some(job)) => TransactionRequest::AddGroup(job),
            (Phase::Committing, _) if progress.quiet => TransactionRequest::End(Ending::Committed),
            (Phase::Aborting, _) if progress.quiet => TransactionRequest::End(Ending::Aborted),
            _ => return None,
        })
    }

    /// A request that tells the coordinator of the open transaction is about to leave.
    fn announce(&mut self, now: Time) {
        if !self.progress.touched {
            self.progress.touched = true;
            self.shared.lock().announced_at = Some(now);
        }
    }

    fn conclude(&mut self, ending: Ending) {
        self.needs_epoch |= std::mem::take(&mut self.epoch_is_tainted) && !self.has_kip_890;
        self.progress = Progress::default();
        self.shared.ended(&self.accumulator, ending);
    }

    fn set_last_error(&mut self, last_error: Option<Error>) {
        self.shared.lock().last_error.clone_from(&last_error);
        self.last_error = last_error;
    }
}

impl Sequencing for TransactionManager {
    fn clear(
        &mut self,
        (topic, partition): (&Arc<str>, u32),
        sequence_state: SequenceState,
        now: Time,
    ) -> SendDecision {
        let Some(id_and_epoch) = self.id_and_epoch.filter(|_| !self.needs_epoch) else {
            return SendDecision::Wait;
        };
        if matches!(sequence_state, SequenceState::Broken(old) | SequenceState::Refused(old) if old == id_and_epoch)
        {
            let message = "the partition takes nothing more in this transaction";
            return SendDecision::Refuse(
                Error::new(ErrorKind::Rejected, message).at(Stage::Produce),
            );
        }
        if self.has_kip_890
            || self
                .progress
                .added
                .get(topic)
                .is_some_and(|all| all.contains(&partition))
        {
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
        match state.phase {
            Phase::Committing | Phase::Aborting if self.progress.quiet => DrainRequest::Nothing,
            Phase::Committing => DrainRequest::Quiet(None),
            Phase::Aborting => DrainRequest::Quiet(Some(state.refusal())),
            Phase::AbortableError | Phase::FatalError => DrainRequest::Discard(state.refusal()),
            _ => DrainRequest::Nothing,
        }
    }

    fn take_quiet(&mut self, sequence_states: &mut dyn Iterator<Item = SequenceState>) {
        let mut holes = sequence_states
            .filter(|s| matches!(s, SequenceState::Broken(_) | SequenceState::Refused(_)));
        self.epoch_is_tainted |=
            holes.any(|sequence_state| sequence_state.id_and_epoch() == self.id_and_epoch);
        self.progress.quiet = true;
    }

    fn is_settled(&self) -> bool {
        !self.shared.is_ending()
    }

    fn request(&mut self, cluster: &mut Cluster<Completed>, now: Time) {
        match self.next_request().filter(|_| self.asked.is_none()) {
            Some(TransactionRequest::End(ending)) if !self.progress.touched => {
                self.conclude(ending)
            }
            Some(ask) if self.retry_at <= now => self.pursue(ask, cluster, now),
            _ => {}
        }
        self.shared.run_timers(now);
    }

    fn take_reply(&mut self, cluster: &mut Cluster<Completed>, reply: SequencingReply, now: Time) {
        if let SequencingReply::Transaction(reply) = reply
            && let Some(ask) = self.asked.take()
        {
            self.take_answer(&ask, cluster, reply, now);
        }
    }

    fn take_lookup_failure(&mut self, key: &CoordinatorKey, error: Error, now: Time) {
        if self.asked.is_none()
            && let Some(ask) = self.next_request()
            && self.coordinator_of(&ask) == *key
        {
            // The cluster paces its look-ups, so only an error that will not pass needs more.
            self.take_error(&ask, error.at(Stage::Transaction), now);
        }
    }

    fn take_refusal(&mut self, error: &Error) {
        if self.shared.lock().phase == Phase::Initializing {
            self.shared.die(&self.accumulator, error.clone());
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
