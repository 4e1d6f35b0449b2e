//! What an answer, or the lack of one, does to a partition's queue.

use std::collections::BTreeSet;
use std::time::Duration;

use kurier_cluster::{Error, ErrorKind, Stage, Time};

use super::{Entry, Env, Epoch, PartitionQueue, Phase};
use crate::accumulator::{Account, BatchId, SealedBatch};
use crate::core::recovery_path::RecoveryPath;
use crate::core::verdict::{Remedy, Verdict};
use crate::outcome::Written;

/// A broker forgets a producer that has been quiet for long, so trust in a leader lapses.
const TRUST_FOR: Duration = Duration::from_secs(10);

/// An attempt that did not succeed.
pub(in crate::core) struct Refusal {
    pub(in crate::core) verdict: Verdict,
    pub(in crate::core) error: Error,
    /// False if the request never left, which uses up no retry.
    pub(in crate::core) was_sent: bool,
    /// The indexes of the records that the broker named as invalid.
    pub(in crate::core) invalid_records: BTreeSet<u32>,
}

impl Refusal {
    /// A batch that got no answer is retried, and is in doubt if its request was sent.
    pub(in crate::core) fn unanswered(error: Error, was_sent: bool) -> Self {
        Self {
            verdict: Verdict {
                remedy: Remedy::Retry,
                in_doubt: was_sent,
            },
            error,
            was_sent,
            invalid_records: BTreeSet::new(),
        }
    }
}

impl PartitionQueue {
    /// The batch's latest timestamp, if an earlier attempt may have been written.
    pub(in crate::core) fn timestamp_if_resent(&self, id: BatchId) -> Option<i64> {
        let entry = &self.entries[self.position(id)?];
        let batch = entry.batch.as_ref()?;
        entry.in_doubt.then_some(batch.info.header.max_timestamp)
    }

    pub(in crate::core) fn acknowledge(
        &mut self,
        id: BatchId,
        written: Written,
        env: &mut Env<'_>,
    ) {
        let Some(mut index) = self.end_flight(id) else {
            return;
        };
        let is_stamped = self.entries[index].is_stamped();
        if is_stamped {
            self.settle_earlier_batches(index, written.base_offset, env);
            index = 0;
            if let Epoch::Open { established, .. } = &mut self.epoch {
                *established = true;
            }
        }
        let Some(entry) = self.entries.remove(index) else {
            return;
        };
        let start = written.base_offset.or(self.log_end);
        self.log_end = start.map(|start| start.saturating_add(entry.records.into()));
        if let Some(batch) = entry.batch {
            env.accumulator.acknowledge(env.topic, batch, written);
        }

        self.failures = 0;
        self.last_error = None;
        // Batches behind a hole in the sequence would only be refused.
        let has_hole = self.stamped().any(|entry| entry.phase == Phase::Stuck);
        if self.flying_to_leader && !has_hole && (is_stamped || env.tolerates_duplicates) {
            self.trusted_until = env.now + TRUST_FOR;
        }
    }

    /// Gives an outcome to the `count` batches before one that was stored at `offset`.
    fn settle_earlier_batches(&mut self, count: usize, offset: Option<i64>, env: &mut Env<'_>) {
        if count == 0 {
            return;
        }
        let are_proved = self.are_proved_written(count, offset);
        for _ in 0..count {
            let Some(entry) = self.entries.pop_front() else {
                break;
            };
            debug_assert_ne!(entry.phase, Phase::InFlight, "answers come in order");
            if are_proved {
                env.recoveries.note(RecoveryPath::ProvedByLaterBatch);
            } else {
                env.recoveries.note(RecoveryPath::Overtaken);
            }
            let Some(batch) = entry.batch else { continue };
            if are_proved {
                let written = Written {
                    partition: self.partition,
                    base_offset: None,
                    log_append_time: None,
                };
                env.accumulator.acknowledge(env.topic, batch, written);
            } else {
                let message = "the broker had lost track of this producer and took a later batch \
                               first, so a retry would break the order";
                let error = Error::new(ErrorKind::Rejected, message)
                    .caused_by(entry.error)
                    .at(Stage::Produce);
                self.report(entry.id, batch, entry.in_doubt, error, env);
            }
        }
    }

    /// A broker that checks sequences takes a batch only after all before it, so their own answers
    /// are not needed. A broker that had forgotten the producer checked nothing. That shows as an
    /// earlier batch that it surely refused, or as an offset too low to leave room for them all.
    fn are_proved_written(&self, count: usize, offset: Option<i64>) -> bool {
        let earlier = || self.entries.range(..count);
        let records: i64 = earlier().map(|entry| i64::from(entry.records)).sum();
        let leaves_room = match (self.log_end, offset) {
            (Some(log_end), Some(offset)) => log_end.saturating_add(records) <= offset,
            _ => true,
        };
        let checks_sequences = matches!(
            self.epoch,
            Epoch::Open {
                established: true,
                ..
            }
        );
        leaves_room && checks_sequences && earlier().all(|entry| entry.in_doubt)
    }

    pub(in crate::core) fn refuse(&mut self, id: BatchId, refusal: Refusal, env: &mut Env<'_>) {
        let Some(index) = self.end_flight(id) else {
            return;
        };
        let Refusal {
            verdict,
            error,
            was_sent,
            invalid_records,
        } = refusal;
        self.trusted_until = Time::ZERO;
        let entry = &mut self.entries[index];
        entry.in_doubt |= verdict.in_doubt;
        if entry.batch.is_none() {
            return self.retire(index);
        }

        match verdict.remedy {
            Remedy::Resequence | Remedy::NewProducerId if entry.is_stamped() => {
                self.id_refused |= verdict.remedy == Remedy::NewProducerId;
                self.take_sequence_error(index, error, env);
            }
            Remedy::Retry | Remedy::RefreshAndRetry => {
                entry.failures += u32::from(was_sent);
                self.retry_if_allowed(index, error.clone(), env);
                self.back_off(error, env);
            }
            Remedy::Split if entry.records > 1 => self.split(index, error, env),
            Remedy::RemoveInvalidRecords if !entry.in_doubt && !invalid_records.is_empty() => {
                self.remove_invalid_records(index, &invalid_records, error, env);
            }
            _ => {
                env.recoveries.note(RecoveryPath::Rejected);
                self.give_up(index, error, env);
            }
        }
    }

    fn take_sequence_error(&mut self, index: usize, error: Error, env: &mut Env<'_>) {
        // If an earlier batch is to be retried, that explains the error, and this one follows it.
        if self
            .entries
            .range(..index)
            .any(|entry| entry.phase != Phase::Stuck)
        {
            env.recoveries.note(RecoveryPath::FollowedFailure);
            return;
        }
        let entry = &mut self.entries[index];
        entry.phase = Phase::Stuck;
        // Only an error with no cause is kept as the cause, so that the chain cannot grow.
        let earlier_error = entry
            .error
            .take()
            .filter(|earlier| earlier.cause().is_none());
        entry.error = Some(error.clone().caused_by(earlier_error));
        if index == 0 {
            self.back_off(error, env);
        }
    }

    fn retry_if_allowed(&mut self, index: usize, error: Error, env: &mut Env<'_>) {
        let entry = &mut self.entries[index];
        if entry.failures > env.accumulator.config.retries {
            env.recoveries.note(RecoveryPath::OutOfRetries);
            self.give_up(index, error.advising("no retry is left (retries)"), env);
        } else if !entry.in_doubt {
            env.recoveries.note(RecoveryPath::Retried);
            entry.error = Some(error);
        } else if entry.is_stamped() || env.tolerates_duplicates {
            env.recoveries.note(RecoveryPath::RetriedInDoubt);
            entry.error = Some(error);
        } else {
            self.give_up(index, error.advising("a retry could double it"), env);
        }
    }

    /// Takes a batch out of flight, and returns its index.
    fn end_flight(&mut self, id: BatchId) -> Option<usize> {
        let index = self.position(id)?;
        if self.entries[index].phase != Phase::InFlight {
            return None;
        }
        self.entries[index].phase = Phase::Ready;
        self.in_flight -= 1;
        Some(index)
    }

    fn stamped(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().take_while(|entry| entry.is_stamped())
    }

    /// Batches that were in flight together fail together, and count as one failure.
    fn back_off(&mut self, error: Error, env: &mut Env<'_>) {
        if self.retry_at <= env.now && self.flying_to_leader {
            self.failures = self.failures.saturating_add(1);
            let backoff = env.accumulator.config.client.retry_backoff;
            self.retry_at = env.now + backoff.after(self.failures, env.random);
        }
        self.last_error = Some(error);
    }

    /// Halves a batch that is too large. The halves keep each record's sequence, so if the whole
    /// was written after all, the broker refuses them and nothing is doubled.
    fn split(&mut self, index: usize, error: Error, env: &mut Env<'_>) {
        let half = self.entries[index].records / 2;
        let Some([Some(first), Some(second)]) = self.divide(index, |record| record >= half, env)
        else {
            return self.give_up(index, error, env);
        };
        env.recoveries.note(RecoveryPath::Split);
        env.topic
            .lower_body_limit((first.body.len() + second.body.len()) / 2);
        let whole = &self.entries[index];
        let piece = |batch, skipped| {
            let mut piece = Entry::new(whole.id.skipping(skipped), batch, Phase::Compressing);
            piece.stamp = whole.stamp;
            if let Some(stamp) = &mut piece.stamp {
                stamp.sequence = stamp.sequence.after(skipped);
            }
            piece.in_doubt = whole.in_doubt;
            piece.failures = whole.failures;
            piece.error = Some(error.clone());
            piece
        };
        let first = piece(first, 0);
        let second = piece(second, half);
        self.entries[index] = first;
        self.entries.insert(index + 1, second);
    }

    /// Fails the records that the broker named. The others keep the batch's place, and go out under
    /// the partition's next epoch.
    fn remove_invalid_records(
        &mut self,
        index: usize,
        invalid: &BTreeSet<u32>,
        error: Error,
        env: &mut Env<'_>,
    ) {
        let Entry {
            id, stamp, records, ..
        } = self.entries[index];
        let first_invalid = invalid.first().copied().unwrap_or(records);
        if first_invalid >= records {
            return self.give_up(index, error, env);
        }
        let stops = env.accumulator.config.stop_on_failure;
        let fails = |record| invalid.contains(&record) || (stops && record > first_invalid);
        let Some([kept, Some(failed)]) = self.divide(index, fails, env) else {
            return self.give_up(index, error, env);
        };
        env.recoveries.note(RecoveryPath::CulpritsRemoved);
        self.report(id.skipping(first_invalid), failed, false, error, env);
        let Some(kept) = kept else {
            return self.retire(index);
        };
        let phase = match stamp {
            Some(_) => Phase::Stuck,
            None => Phase::Compressing,
        };
        self.entries[index] = Entry::new(id, kept, phase);
        self.entries[index].stamp = stamp;
    }

    /// Takes the batch out of its entry, in two pieces. `None` leaves the entry as it was.
    fn divide(
        &mut self,
        index: usize,
        in_second: impl Fn(u32) -> bool,
        env: &Env<'_>,
    ) -> Option<[Option<SealedBatch>; 2]> {
        let whole = self.entries[index].batch.take()?;
        match env
            .accumulator
            .divide(whole, Account::Broker(self.leader), in_second)
        {
            Ok(pieces) => Some(pieces),
            Err(whole) => {
                self.entries[index].batch = Some(*whole);
                None
            }
        }
    }

    /// Ends the epoch if the oldest batch is stuck, and no later batch is left whose answer could
    /// settle a doubt. Batches in doubt fail, and the rest lose their stamps.
    pub(super) fn end_stuck_epoch(&mut self, env: &mut Env<'_>) {
        let is_stuck = self
            .entries
            .front()
            .is_some_and(|oldest| oldest.phase == Phase::Stuck);
        if !is_stuck || self.in_flight > 0 {
            return;
        }
        let Epoch::Open {
            id_and_epoch,
            established,
            ..
        } = self.epoch
        else {
            return;
        };
        let has_doubt = self
            .stamped()
            .any(|entry| entry.in_doubt && entry.batch.is_some());
        let can_probe = self.stamped().any(|entry| entry.phase != Phase::Stuck);
        if established && has_doubt && can_probe {
            return;
        }
        tracing::debug!(topic = %env.topic.name, partition = self.partition, epoch = id_and_epoch.epoch, "epoch ended");
        self.epoch = if self.id_refused {
            Epoch::Refused(id_and_epoch)
        } else {
            Epoch::Broken(id_and_epoch)
        };
        self.id_refused = false;

        let mut index = 0;
        while let Some(entry) = self.entries.get_mut(index)
            && entry.is_stamped()
        {
            if entry.batch.is_some() && !entry.in_doubt {
                env.recoveries.note(RecoveryPath::Restamped);
                entry.stamp = None;
                entry.header = None;
                if entry.phase == Phase::Stuck {
                    entry.phase = Phase::Ready;
                }
                index += 1;
            } else if let Some(entry) = self.entries.remove(index)
                && let Some(batch) = entry.batch
            {
                env.recoveries.note(RecoveryPath::FailedInDoubt);
                let earlier_failed = || Error::new(ErrorKind::Rejected, "an earlier batch failed");
                let error = entry.error.unwrap_or_else(earlier_failed);
                let error = error.within("no answer showed whether it was stored");
                self.report(entry.id, batch, true, error, env);
            }
        }
    }
}
