//! One partition's batches, from sealed to settled, and the rules that keep them in order.
//!
//! - Until the leader has accepted a batch, only one is in flight: a broker with no record of the
//!   producer takes any sequence, so a second could pass a refused first.
//! - Nothing goes to a new leader while the old one owes an answer.
//! - A batch that may have been written stays in doubt until it is acknowledged. It never gets a
//!   new stamp, and its sequences never go to other records.

mod failing;
mod recovery;

use std::collections::VecDeque;
use std::time::Duration;

use kurier_cluster::{Error, Time};
use kurier_protocol::{BATCH_HEADER_LEN, ProduceBatch, Sequence, Stamp};

pub(super) use recovery::Refusal;

use super::recovery_path::{RecoveryCounts, RecoveryPath};
use super::sequencing::{ProducerIdAndEpoch, SequenceState};
use super::snapshot::Amount;
use crate::accumulator::{RecordAccumulator, SealedBatch, TopicBuffer};
use crate::cache::prefetch;

/// Past this, the CPU sees for itself that the checksum reads straight on.
const PREFETCHED_BODY: usize = 2048;
/// A broker forgets a producer that has been quiet for long, so trust in a leader lapses.
const TRUST_FOR: Duration = Duration::from_secs(10);

/// What a lane needs from the core around it.
pub(super) struct Env<'a> {
    pub(super) accumulator: &'a RecordAccumulator,
    pub(super) topic: &'a TopicBuffer,
    pub(super) now: Time,
    pub(super) random: &'a mut fastrand::Rng,
    pub(super) recoveries: &'a mut RecoveryCounts,
    pub(super) tolerates_duplicates: bool,
}

/// Orders a lane's batches. Unlike a sequence it never wraps, and pieces sort where the whole did.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct BatchId {
    pub(super) serial: u64,
    pub(super) first_record: u32,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Phase {
    Compressing,
    Ready,
    InFlight,
    /// It cannot succeed under its stamp, and keeps its place until the lane takes a new epoch or
    /// a later batch's acknowledgement settles it.
    Stuck,
}

pub(super) struct Entry {
    pub(super) id: BatchId,
    /// `None` once it has its outcome, while its sequences or its request still matter.
    pub(super) batch: Option<SealedBatch>,
    pub(super) phase: Phase,
    pub(super) was_sent: bool,
    pub(super) records: u32,
    stamp: Option<Stamp>,
    /// Kept for retries, so that the checksum is taken once.
    header: Option<[u8; BATCH_HEADER_LEN]>,
    in_doubt: bool,
    failures: u32,
    /// Why it is stuck, or was last refused.
    error: Option<Error>,
}

impl Entry {
    fn new(id: BatchId, batch: SealedBatch, phase: Phase) -> Self {
        let records = batch.info.header.count;
        Self {
            id,
            batch: Some(batch),
            phase,
            was_sent: false,
            records,
            stamp: None,
            header: None,
            in_doubt: false,
            failures: 0,
            error: None,
        }
    }

    pub(super) fn is_stamped(&self) -> bool {
        self.stamp.is_some()
    }

    /// The batch's latest timestamp, if an earlier attempt may have been written.
    pub(super) fn time_if_resent(&self) -> Option<i64> {
        Some(
            self.batch
                .as_ref()
                .filter(|_| self.in_doubt)?
                .info
                .header
                .max_timestamp,
        )
    }
}

/// The lane's place in its sequence.
#[derive(Clone, Copy, Debug)]
enum Epoch {
    New,
    /// `established` says that the broker has acknowledged a batch of this epoch, and so checks
    /// the sequences of the rest.
    Open {
        id_and_epoch: ProducerIdAndEpoch,
        next: Sequence,
        established: bool,
    },
    Broken(ProducerIdAndEpoch),
    Refused(ProducerIdAndEpoch),
}

/// What the lane could send.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Next {
    Nothing,
    BackingOff(Time),
    Queued(usize),
    /// The open batch, which was begun at this time.
    Open(Time),
}

pub(super) struct PartitionQueue {
    pub(super) partition: u32,
    /// In order of acceptance. Those with stamps come first.
    pub(super) queue: VecDeque<Entry>,
    /// When the slot's open batch was begun, as last seen.
    pub(super) open_created_at: Option<Time>,
    last_serial: u64,
    leader: Option<i32>,
    in_flight: usize,
    /// Whether the batches in flight went to the present leader.
    flying_to_leader: bool,
    /// Until when batches may be pipelined.
    trusted_until: Time,
    retry_at: Time,
    failures: u32,
    pub(super) last_error: Option<Error>,
    epoch: Epoch,
    /// Whether a batch was refused in a way that a new epoch would not mend.
    id_refused: bool,
    /// The log is known to reach at least this offset.
    log_end: Option<i64>,
    halts: Vec<failing::Halt>,
    /// The broker whose queue names this lane.
    pub(super) listed_on: Option<i32>,
    pub(super) parked: bool,
    pub(super) sent: Amount,
    /// Its earliest entry among the core's timers.
    pub(super) timer: Time,
}

impl PartitionQueue {
    pub(super) fn new(partition: u32, leader: Option<i32>, last_serial: u64) -> Self {
        Self {
            partition,
            last_serial,
            queue: VecDeque::new(),
            open_created_at: None,
            leader,
            in_flight: 0,
            flying_to_leader: true,
            trusted_until: Time::ZERO,
            retry_at: Time::ZERO,
            failures: 0,
            last_error: None,
            epoch: Epoch::New,
            id_refused: false,
            log_end: None,
            halts: Vec::new(),
            listed_on: None,
            parked: false,
            sent: Amount::default(),
            timer: Time::NEVER,
        }
    }

    pub(super) fn leader(&self) -> Option<i32> {
        self.leader
    }

    pub(super) fn has_work(&self) -> bool {
        !self.queue.is_empty() || self.open_created_at.is_some()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Batches that are not in flight, the open one included.
    pub(super) fn queued(&self) -> usize {
        self.queue.len() - self.in_flight + usize::from(self.open_created_at.is_some())
    }

    /// When the oldest batch without an outcome was begun.
    pub(super) fn oldest(&self) -> Option<Time> {
        let sealed = self.queue.iter().find_map(|entry| entry.batch.as_ref());
        sealed
            .map(|batch| batch.info.created_at)
            .or(self.open_created_at)
    }

    pub(super) fn push(&mut self, batch: SealedBatch, phase: Phase) -> BatchId {
        self.last_serial += 1;
        let id = BatchId {
            serial: self.last_serial,
            first_record: 0,
        };
        if self.queue.capacity() == 0 {
            // Most lanes of a wide topic never hold a second.
            self.queue.reserve_exact(1);
        }
        self.queue.push_back(Entry::new(id, batch, phase));
        id
    }

    /// Gives back the room that a backlog took.
    pub(super) fn shrink(&mut self) {
        if self.queue.capacity() > 4 * self.queue.len().max(2) {
            self.queue.shrink_to(2 * self.queue.len());
        }
    }

    pub(super) fn position(&self, id: BatchId) -> Option<usize> {
        // Serials follow on within a lane, so unless one was split or taken out, this is its place.
        let guess = id.serial.wrapping_sub(self.queue.front()?.id.serial) as usize;
        if self.queue.get(guess).is_some_and(|entry| entry.id == id) {
            return Some(guess);
        }
        self.queue.binary_search_by_key(&id, |entry| entry.id).ok()
    }

    /// A new leader needs no backoff, and has yet to earn trust.
    pub(super) fn set_leader(&mut self, leader: Option<i32>, recoveries: &mut RecoveryCounts) {
        if std::mem::replace(&mut self.leader, leader) != leader {
            (self.trusted_until, self.retry_at) = (Time::ZERO, Time::ZERO);
            self.flying_to_leader = false;
            if self.in_flight > 0 {
                recoveries.note(RecoveryPath::AwaitedOldLeader);
            }
        }
    }

    /// The topic was made again, so its broker knows nothing of this lane. Batches keep their
    /// stamps, because some may already have reached the new topic.
    pub(super) fn forget_log(&mut self) {
        (self.trusted_until, self.log_end, self.flying_to_leader) = (Time::ZERO, None, false);
        if let Epoch::Open { established, .. } = &mut self.epoch {
            *established = false;
        }
    }

    /// `window` counts from the oldest unsettled batch, as the broker's memory of duplicates does.
    pub(super) fn next(&self, window: usize, now: Time) -> Next {
        let pipelining = self.in_flight > 0;
        if self.leader.is_none() || self.parked || pipelining && self.trusted_until <= now {
            return Next::Nothing;
        }
        let waiting = |entry: &Entry| matches!(entry.phase, Phase::Compressing | Phase::Ready);
        let index = self
            .queue
            .iter()
            .position(waiting)
            .unwrap_or(self.queue.len());
        let next = match (self.queue.get(index), self.open_created_at) {
            _ if pipelining && index >= window => return Next::Nothing,
            (Some(entry), _) if entry.phase == Phase::Ready => Next::Queued(index),
            (None, Some(created_at)) => Next::Open(created_at),
            _ => return Next::Nothing,
        };
        if now < self.retry_at {
            Next::BackingOff(self.retry_at)
        } else {
            next
        }
    }

    /// For the batch at `index`, which has no stamp yet.
    pub(super) fn sequence_state(&self, index: usize) -> SequenceState {
        match self.epoch {
            Epoch::New => SequenceState::New,
            Epoch::Open {
                id_and_epoch,
                established,
                ..
            } => SequenceState::Current {
                id_and_epoch,
                settled: established && index == 0,
            },
            Epoch::Broken(id_and_epoch) => SequenceState::Broken(id_and_epoch),
            Epoch::Refused(id_and_epoch) => SequenceState::Refused(id_and_epoch),
        }
    }

    pub(super) fn stamp(
        &mut self,
        index: usize,
        id_and_epoch: ProducerIdAndEpoch,
        (first, transactional): (Sequence, bool),
        recoveries: &mut RecoveryCounts,
    ) {
        let (sequence, established) = match self.epoch {
            Epoch::Open {
                id_and_epoch: current,
                next,
                established,
            } if current == id_and_epoch => (next, established),
            Epoch::New if id_and_epoch.epoch == 0 => (first, false),
            _ => (Sequence(0), false),
        };
        if let Some(old) = self
            .sequence_state(index)
            .id_and_epoch()
            .filter(|&old| old != id_and_epoch)
        {
            let same_id = old.producer_id == id_and_epoch.producer_id;
            recoveries.note(if same_id {
                RecoveryPath::EpochBumped
            } else {
                RecoveryPath::ProducerIdChanged
            });
            self.trusted_until = Time::ZERO;
        }
        let entry = &mut self.queue[index];
        debug_assert!(!entry.in_doubt, "a batch in doubt never gets a new stamp");
        let ProducerIdAndEpoch { producer_id, epoch } = id_and_epoch;
        (entry.stamp, entry.header) = (
            Some(Stamp {
                producer_id,
                epoch,
                sequence,
                transactional,
            }),
            None,
        );
        self.epoch = Epoch::Open {
            id_and_epoch,
            next: sequence.after(entry.records),
            established,
        };
    }

    /// Marks the batch at `index` as in flight, and gives what goes in the request.
    pub(super) fn launch(
        &mut self,
        index: usize,
        recoveries: &mut RecoveryCounts,
    ) -> Option<(BatchId, ProduceBatch)> {
        if self.queue.front()?.phase == Phase::Stuck {
            recoveries.note(RecoveryPath::Probed);
        }
        let entry = self.queue.get_mut(index)?;
        let SealedBatch { body, info } = entry.batch.as_mut()?;
        info.header.stamp = entry.stamp;
        prefetch(body.as_ptr(), body.len().min(PREFETCHED_BODY));
        let header = *entry.header.get_or_insert_with(|| info.header.encode(body));
        (entry.phase, entry.was_sent) = (Phase::InFlight, true);
        self.flying_to_leader |= self.in_flight == 0;
        self.in_flight += 1;
        Some((
            entry.id,
            ProduceBatch {
                partition: self.partition,
                header,
                body: body.clone(),
            },
        ))
    }
}
