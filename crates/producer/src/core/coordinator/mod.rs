//! A transactional producer's dealings with its coordinator, in both of Kafka's protocols.
//!
//! - One request is under way at a time, and none ends a transaction while a batch is in flight.
//! - Under KIP-890 each transaction has an epoch of its own, and Produce adds the partition.
//! - Before it, nothing ties a request to one transaction. So after a request that got no answer, or
//!   a hole in a sequence, the epoch is bumped before the next transaction sends anything.

mod answers;
mod asking;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use kurier_cluster::machine::Cluster;
use kurier_cluster::state::CoordinatorKey;
use kurier_cluster::{Error, ErrorKind, Stage, Time};

pub(super) use answers::TransactionResponse;

use super::Completed;
use super::sequencing::{Clearance, Identity, Sequencing, SequencingReply, Standing, Wish};
use crate::accumulator::RecordAccumulator;
use crate::transaction::{Desk, Ending, OffsetsJob, Phase};

/// The first Produce version that adds its partitions to the transaction.
const IMPLICIT_ADD_SINCE: i16 = 12;

type Partitions = BTreeMap<Arc<str>, BTreeSet<u32>>;

/// A request that is due, or under way.
#[derive(Clone)]
enum Ask {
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

pub(super) struct Coordinator {
    accumulator: Arc<RecordAccumulator>,
    desk: Arc<Desk>,
    id: String,
    identity: Option<Identity>,
    /// Whether nothing may be sent until InitProducerId has given a new epoch.
    needs_epoch: bool,
    /// Whether that will be so when the open transaction has ended.
    epoch_is_tainted: bool,
    has_kip_890: bool,
    progress: Progress,
    /// The request that awaits a reply.
    asked: Option<Ask>,
    retry_at: Time,
    failures: u32,
    trouble: Option<Error>,
    random: fastrand::Rng,
}

impl Coordinator {
    pub(super) fn new(accumulator: Arc<RecordAccumulator>, desk: Arc<Desk>, seed: u64) -> Self {
        Self {
            id: accumulator
                .config
                .transactional_id
                .clone()
                .unwrap_or_default(),
            accumulator,
            desk,
            identity: None,
            needs_epoch: true,
            epoch_is_tainted: false,
            has_kip_890: false,
            progress: Progress::default(),
            asked: None,
            retry_at: Time::ZERO,

            failures: 0,
            trouble: None,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn next_ask(&self) -> Option<Ask> {
        let (state, progress) = (self.desk.lock(), &self.progress);
        let is_live = matches!(state.phase, Phase::Open | Phase::Committing);
        Some(match (state.phase, state.jobs.front().cloned()) {
            (Phase::Uninitialized | Phase::Dead, _) => return None,
            _ if self.needs_epoch => Ask::Init,
            _ if is_live && !progress.wanted.is_empty() => Ask::AddPartitions,
            (_, Some(job)) if self.has_kip_890 || progress.groups.contains(&job.offsets.group) => {
                Ask::StoreOffsets(job)
            }
            (_, Some(job)) => Ask::AddGroup(job),
            (Phase::Committing, _) if progress.quiet => Ask::End(Ending::Committed),
            (Phase::Aborting, _) if progress.quiet => Ask::End(Ending::Aborted),
            _ => return None,
        })
    }

    fn conclude(&mut self, ending: Ending) {
        self.needs_epoch |= std::mem::take(&mut self.epoch_is_tainted) && !self.has_kip_890;
        self.progress = Progress::default();
        self.desk.ended(&self.accumulator, ending);
    }

    fn set_trouble(&mut self, trouble: Option<Error>) {
        self.desk.lock().trouble.clone_from(&trouble);
        self.trouble = trouble;
    }
}

impl Sequencing for Coordinator {
    fn clear(
        &mut self,
        (topic, partition): (&Arc<str>, u32),
        standing: Standing,
        _: Time,
    ) -> Clearance {
        let Some(identity) = self.identity.filter(|_| !self.needs_epoch) else {
            return Clearance::Wait;
        };
        if matches!(standing, Standing::Broken(old) | Standing::Refused(old) if old == identity) {
            let message = "the partition takes nothing more in this transaction";
            return Clearance::Refuse(Error::new(ErrorKind::Rejected, message).at(Stage::Produce));
        }
        if self.has_kip_890
            || self
                .progress
                .added
                .get(topic)
                .is_some_and(|all| all.contains(&partition))
        {
            self.progress.touched = true;
            return Clearance::Stamped(identity);
        }
        self.progress
            .wanted
            .entry(topic.clone())
            .or_default()
            .insert(partition);
        Clearance::Wait
    }

    /// Sequences go on from one transaction to the next for as long as the epoch does.
    fn may_retire(&self, standing: Standing) -> bool {
        standing
            .identity()
            .is_none_or(|used| Some(used) != self.identity)
    }

    fn transactional_id(&self) -> Option<&str> {
        Some(&self.id)
    }

    fn produce_versions(&self) -> RangeInclusive<i16> {
        match self.identity {
            // Nothing is stamped yet, so any will do.
            None => 0..=i16::MAX,
            Some(_) if self.has_kip_890 => IMPLICIT_ADD_SINCE..=i16::MAX,
            Some(_) => 0..=IMPLICIT_ADD_SINCE - 1,
        }
    }

    fn wish(&self) -> Wish {
        let state = self.desk.lock();
        match state.phase {
            Phase::Committing | Phase::Aborting if self.progress.quiet => Wish::Nothing,
            Phase::Committing => Wish::Quiet(None),
            Phase::Aborting => Wish::Quiet(Some(state.refusal())),
            Phase::Spoiled | Phase::Dead => Wish::Discard(state.refusal()),
            _ => Wish::Nothing,
        }
    }

    fn take_quiet(&mut self, standings: &mut dyn Iterator<Item = Standing>) {
        let mut holes =
            standings.filter(|s| matches!(s, Standing::Broken(_) | Standing::Refused(_)));
        self.epoch_is_tainted |= holes.any(|standing| standing.identity() == self.identity);
        self.progress.quiet = true;
    }

    fn is_settled(&self) -> bool {
        !matches!(self.desk.lock().phase, Phase::Committing | Phase::Aborting)
    }

    fn request(&mut self, cluster: &mut Cluster<Completed>, now: Time) {
        match self.next_ask().filter(|_| self.asked.is_none()) {
            Some(Ask::End(ending)) if !self.progress.touched => self.conclude(ending),
            Some(ask) if self.retry_at <= now => self.pursue(ask, cluster, now),
            _ => {}
        }
        self.desk.run_timers(now);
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
            && let Some(ask) = self.next_ask()
            && self.coordinator_of(&ask) == *key
        {
            // The cluster paces its look-ups, so only an error that will not pass needs more.
            self.take_error(&ask, error.at(Stage::Transaction), now);
        }
    }

    fn take_refusal(&mut self, error: &Error) {
        if self.desk.lock().phase == Phase::Initializing {
            self.desk.die(&self.accumulator, error.clone());
        }
    }

    fn due(&self, now: Time) -> Time {
        let timers = [self.retry_at, self.desk.lock().next_deadline()];
        timers
            .into_iter()
            .filter(|&at| at > now)
            .min()
            .unwrap_or(Time::NEVER)
    }

    fn trouble(&self) -> Option<&Error> {
        self.trouble.as_ref()
    }
}
