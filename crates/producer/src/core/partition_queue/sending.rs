//! Choosing a partition's next batch, stamping it, and putting it in flight.

use kurier_cluster::Time;
use kurier_protocol::{BATCH_HEADER_LEN, ProduceBatch, Sequence, Stamp};

use super::{Entry, Epoch, PartitionQueue, Phase};
use crate::accumulator::{PartitionId, SealedBatch};
use crate::cache::prefetch;
use crate::core::produce_request::OutgoingBatch;
use crate::core::recovery_path::{RecoveryCounts, RecoveryPath};
use crate::core::sequencing::{ProducerIdAndEpoch, SequenceState};
use crate::metrics::Attempt;

/// Past this many bytes, the CPU sees for itself that the checksum reads straight on.
const PREFETCHED_BODY: usize = 2048;

/// What a partition could send.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(in crate::core) enum Next {
    Nothing,
    /// A batch, once its backoff ends at this time.
    BackingOff(Time),
    /// The sealed batch at this index.
    Queued(usize),
    /// The open batch, which was created at this time.
    Open(Time),
}

impl PartitionQueue {
    /// `max_in_flight` counts from the oldest unsettled batch, as the broker's memory of
    /// duplicates does.
    pub(in crate::core) fn next(&self, max_in_flight: usize, now: Time) -> Next {
        let is_pipelining = self.in_flight > 0;
        if self.leader.is_none() || self.is_parked || (is_pipelining && self.trusted_until <= now) {
            return Next::Nothing;
        }
        let is_waiting = |entry: &Entry| matches!(entry.phase, Phase::Compressing | Phase::Ready);
        let first_waiting = self.entries.iter().position(is_waiting);
        let index = first_waiting.unwrap_or(self.entries.len());
        if is_pipelining && index >= max_in_flight {
            return Next::Nothing;
        }
        let next = match (self.entries.get(index), self.open_created_at) {
            (Some(entry), _) if entry.phase == Phase::Ready => Next::Queued(index),
            (None, Some(created_at)) => Next::Open(created_at),
            _ => return Next::Nothing,
        };
        if now < self.retry_at {
            return Next::BackingOff(self.retry_at);
        }
        next
    }

    /// The size of the batch at `index` in a request.
    pub(in crate::core) fn wire_len(&self, index: usize) -> usize {
        let batch = self.entries[index].batch.as_ref();
        BATCH_HEADER_LEN + batch.map_or(0, |batch| batch.body.len())
    }

    pub(in crate::core) fn is_stamped(&self, index: usize) -> bool {
        self.entries[index].is_stamped()
    }

    /// How the sequence stands for the batch at `index`, which has no stamp yet.
    pub(in crate::core) fn sequence_state(&self, index: usize) -> SequenceState {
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

    /// Gives the batch at `index` the next sequence. A new id or epoch starts the sequence again.
    pub(in crate::core) fn stamp(
        &mut self,
        index: usize,
        id_and_epoch: ProducerIdAndEpoch,
        first_sequence: Sequence,
        transactional: bool,
        recoveries: &mut RecoveryCounts,
    ) {
        let (sequence, established) = match self.epoch {
            Epoch::Open {
                id_and_epoch: current,
                next,
                established,
            } if current == id_and_epoch => (next, established),
            Epoch::New if id_and_epoch.epoch == 0 => (first_sequence, false),
            _ => (Sequence(0), false),
        };
        if let Some(old) = self.sequence_state(index).id_and_epoch()
            && old != id_and_epoch
        {
            if old.producer_id == id_and_epoch.producer_id {
                recoveries.note(RecoveryPath::EpochBumped);
            } else {
                recoveries.note(RecoveryPath::ProducerIdChanged);
            }
            self.trusted_until = Time::ZERO;
        }
        let entry = &mut self.entries[index];
        debug_assert!(!entry.in_doubt, "a batch in doubt never gets a new stamp");
        entry.stamp = Some(Stamp {
            producer_id: id_and_epoch.producer_id,
            epoch: id_and_epoch.epoch,
            sequence,
            transactional,
        });
        entry.header = None;
        self.epoch = Epoch::Open {
            id_and_epoch,
            next: sequence.after(entry.records),
            established,
        };
    }

    /// Counts the batch at `index` as sent, and describes the attempt for the metrics.
    pub(in crate::core) fn count_attempt(&mut self, index: usize, now: Time) -> Option<Attempt> {
        let entry = &self.entries[index];
        let batch = entry.batch.as_ref()?;
        if !entry.was_sent {
            self.sent.add_batch(batch);
        }
        Some(Attempt {
            records: entry.records.into(),
            plain_len: BATCH_HEADER_LEN + batch.info.plain_len,
            wire_len: BATCH_HEADER_LEN + batch.body.len(),
            is_retry: entry.was_sent,
            waited: now - batch.info.created_at,
        })
    }

    /// Marks the batch at `index` as in flight, and gives what goes in the request.
    pub(in crate::core) fn launch(
        &mut self,
        partition: PartitionId,
        index: usize,
        recoveries: &mut RecoveryCounts,
    ) -> Option<OutgoingBatch> {
        if self.entries.front()?.phase == Phase::Stuck {
            recoveries.note(RecoveryPath::Probed);
        }
        let entry = self.entries.get_mut(index)?;
        debug_assert_eq!(entry.phase, Phase::Ready);
        let SealedBatch { body, info } = entry.batch.as_mut()?;
        info.header.stamp = entry.stamp;
        prefetch(body.as_ptr(), body.len().min(PREFETCHED_BODY));
        let header = *entry.header.get_or_insert_with(|| info.header.encode(body));
        entry.phase = Phase::InFlight;
        entry.was_sent = true;
        if self.in_flight == 0 {
            self.flying_to_leader = true;
        }
        self.in_flight += 1;
        Some(OutgoingBatch {
            partition,
            id: entry.id,
            records: entry.records,
            wire: ProduceBatch {
                partition: self.partition,
                header,
                body: body.clone(),
            },
        })
    }
}
