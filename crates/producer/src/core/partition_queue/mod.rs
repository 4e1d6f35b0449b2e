//! One partition's batches, from sealed to settled, and the rules that keep them in order.
//!
//! - Until the leader has accepted a batch, only one is in flight. A broker with no record of the
//!   producer takes any sequence, so a second batch could pass a first that was refused.
//! - Nothing goes to a new leader while the old one owes an answer.
//! - A batch that may have been written stays in doubt until it is acknowledged. It never gets a
//!   new stamp, and its sequences never go to other records.

mod failing;
mod recovery;
mod sending;

use std::collections::VecDeque;

use bytes::Bytes;
use kurier_cluster::{BrokerId, Error, Time};
use kurier_protocol::{BATCH_HEADER_LEN, Compression, Sequence, Stamp};

pub(super) use failing::InFlight;
pub(super) use recovery::Refusal;
pub(super) use sending::Next;

use super::recovery_path::{RecoveryCounts, RecoveryPath};
use super::sequencing::ProducerIdAndEpoch;
use crate::accumulator::{
    Amount, BatchId, PartitionSnapshot, RecordAccumulator, SealedBatch, TopicBuffer,
};
use crate::cache::prefetch_whole;

/// What a queue needs from the core around it.
pub(super) struct Env<'a> {
    pub(super) accumulator: &'a RecordAccumulator,
    pub(super) topic: &'a TopicBuffer,
    pub(super) now: Time,
    pub(super) random: &'a mut fastrand::Rng,
    pub(super) recoveries: &'a mut RecoveryCounts,
    pub(super) tolerates_duplicates: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Phase {
    Compressing,
    Ready,
    InFlight,
    /// The batch cannot succeed under its stamp. It keeps its place until the partition takes a new
    /// epoch, or a later batch's acknowledgement settles it.
    Stuck,
}

struct Entry {
    id: BatchId,
    /// `None` once the batch has its outcome. The entry stays while its sequences or its request
    /// still matter.
    batch: Option<SealedBatch>,
    phase: Phase,
    was_sent: bool,
    records: u32,
    stamp: Option<Stamp>,
    /// The encoded header is kept for retries, so that the checksum is taken once.
    header: Option<[u8; BATCH_HEADER_LEN]>,
    /// Whether some attempt may have been written.
    in_doubt: bool,
    failures: u32,
    /// Why the batch is stuck, or was last refused.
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

    fn is_stamped(&self) -> bool {
        self.stamp.is_some()
    }
}

/// The partition's place in its sequence.
#[derive(Clone, Copy, Debug)]
enum Epoch {
    /// Nothing has been stamped yet.
    New,
    Open {
        id_and_epoch: ProducerIdAndEpoch,
        next: Sequence,
        /// Whether the broker has acknowledged a batch of this epoch, and so checks the sequences
        /// of the rest.
        established: bool,
    },
    /// The sequence has a hole, or the broker disagrees with it.
    Broken(ProducerIdAndEpoch),
    /// The broker refuses the producer id itself.
    Refused(ProducerIdAndEpoch),
}

pub(super) struct PartitionQueue {
    partition: u32,
    /// In order of acceptance. Those with stamps come first.
    entries: VecDeque<Entry>,
    last_serial: u64,
    leader: Option<BrokerId>,
    in_flight: usize,
    /// Whether the batches in flight went to the present leader.
    flying_to_leader: bool,
    /// Until when more than one batch may be in flight.
    trusted_until: Time,
    retry_at: Time,
    failures: u32,
    last_error: Option<Error>,
    epoch: Epoch,
    /// Whether a batch was refused in a way that a new epoch would not mend.
    id_refused: bool,
    /// The log is known to reach at least this offset.
    log_end: Option<i64>,
    halts: Vec<failing::Halt>,
    /// What has been sent at least once.
    sent: Amount,

    // The other parts of the core keep these here, to save a look-up.
    /// When the accumulator's open batch was created, as last seen.
    pub(super) open_created_at: Option<Time>,
    /// The broker whose ready partitions include this one.
    pub(super) listed_on: Option<BrokerId>,
    /// Whether the partition waits for a producer id, to be added to a transaction, or for the
    /// batches from before a growth.
    pub(super) is_parked: bool,
    /// When the partition is next reviewed.
    pub(super) timer: Time,
}

impl PartitionQueue {
    pub(super) fn new(partition: u32, leader: Option<BrokerId>, last_serial: u64) -> Self {
        Self {
            partition,
            entries: VecDeque::new(),
            last_serial,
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
            sent: Amount::default(),
            open_created_at: None,
            listed_on: None,
            is_parked: false,
            timer: Time::NEVER,
        }
    }

    pub(super) fn partition(&self) -> u32 {
        self.partition
    }

    pub(super) fn leader(&self) -> Option<BrokerId> {
        self.leader
    }

    /// Why the latest attempt failed, unless a batch has been acknowledged since.
    pub(super) fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    /// Whether no sealed batch and no request is left.
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn has_work(&self) -> bool {
        !self.is_empty() || self.open_created_at.is_some()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// How many batches are not in flight, the open one included.
    pub(super) fn queued(&self) -> usize {
        self.entries.len() - self.in_flight + usize::from(self.open_created_at.is_some())
    }

    /// When the oldest batch without an outcome was created.
    pub(super) fn oldest(&self) -> Option<Time> {
        let sealed = self.entries.iter().find_map(|entry| entry.batch.as_ref());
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
        if self.entries.capacity() == 0 {
            // Most partitions of a wide topic never hold a second batch.
            self.entries.reserve_exact(1);
        }
        self.entries.push_back(Entry::new(id, batch, phase));
        id
    }

    /// Does what the latest event has made possible, and gives back the room that a backlog took.
    pub(super) fn tidy(&mut self, env: &mut Env<'_>) {
        self.fail_halted(env);
        self.end_stuck_epoch(env);
        // Ending the epoch can fail a batch, which halts those behind it.
        self.fail_halted(env);
        if self.entries.capacity() > 4 * self.entries.len().max(2) {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }

    fn position(&self, id: BatchId) -> Option<usize> {
        // Serials follow on, so this is the batch's place unless one was split or taken out.
        let guess = id.serial.wrapping_sub(self.entries.front()?.id.serial) as usize;
        if self.entries.get(guess).is_some_and(|entry| entry.id == id) {
            return Some(guess);
        }
        self.entries
            .binary_search_by_key(&id, |entry| entry.id)
            .ok()
    }

    /// A new leader needs no backoff, and has yet to earn trust.
    pub(super) fn set_leader(&mut self, leader: Option<BrokerId>, recoveries: &mut RecoveryCounts) {
        if self.leader == leader {
            return;
        }
        self.leader = leader;
        self.trusted_until = Time::ZERO;
        self.retry_at = Time::ZERO;
        self.flying_to_leader = false;
        if self.in_flight > 0 {
            recoveries.note(RecoveryPath::AwaitedOldLeader);
        }
    }

    /// The topic was created again, so its broker knows nothing of this producer. Batches keep
    /// their stamps, because some may already have reached the new topic.
    pub(super) fn forget_log(&mut self) {
        self.trusted_until = Time::ZERO;
        self.log_end = None;
        self.flying_to_leader = false;
        if let Epoch::Open { established, .. } = &mut self.epoch {
            *established = false;
        }
    }

    fn compressing(&mut self, id: BatchId) -> Option<&mut Entry> {
        let index = self.position(id)?;
        let entry = &mut self.entries[index];
        (entry.phase == Phase::Compressing).then_some(entry)
    }

    /// `None` if the batch no longer waits to be compressed.
    pub(super) fn body_to_compress(&mut self, id: BatchId) -> Option<Bytes> {
        Some(self.compressing(id)?.batch.as_ref()?.body.clone())
    }

    /// Makes a batch ready. `body` is `None` if the batch goes out as it is.
    pub(super) fn finish_compressing(
        &mut self,
        id: BatchId,
        body: Option<Bytes>,
        codec: Compression,
    ) {
        let Some(entry) = self.compressing(id) else {
            return;
        };
        entry.phase = Phase::Ready;
        if let Some(batch) = &mut entry.batch
            && let Some(body) = body
        {
            batch.body = body;
            batch.info.header.compression = codec;
        }
    }

    /// What a refusal has left of a batch, if it was encoded afresh and must be compressed again.
    pub(super) fn uncompressed_pieces(&self, id: BatchId) -> impl Iterator<Item = BatchId> {
        let start = self.position(id).unwrap_or(self.entries.len());
        let pieces = self.entries.range(start..).take(2);
        pieces
            .filter(move |entry| entry.id.serial == id.serial && entry.phase == Phase::Compressing)
            .map(|entry| entry.id)
    }

    pub(super) fn add_to_snapshot(&self, snapshot: &mut PartitionSnapshot) {
        snapshot.sent = self.sent;
        for entry in &self.entries {
            let Some(batch) = &entry.batch else { continue };
            match entry.phase {
                Phase::InFlight => snapshot.in_flight.add_batch(batch),
                _ => snapshot.waiting.add_batch(batch),
            }
        }
    }

    #[inline]
    pub(super) fn prefetch_first_entry(&self) {
        if let Some(entry) = self.entries.front() {
            prefetch_whole(entry);
        }
    }

    #[inline]
    pub(super) fn prefetch_first_cell(&self) {
        if let Some(entry) = self.entries.front()
            && let Some(batch) = &entry.batch
        {
            batch.prefetch_cell();
        }
    }
}
