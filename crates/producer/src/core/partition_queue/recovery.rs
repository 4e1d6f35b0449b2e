//! What an answer, or the lack of one, does to a lane.

use std::collections::BTreeSet;

use kurier_cluster::{Error, ErrorKind, Stage, Time};

use super::{BatchId, Entry, Env, Epoch, PartitionQueue, Phase, TRUST_FOR};
use crate::accumulator::{Account, SealedBatch};
use crate::core::recovery_path::RecoveryPath;
use crate::core::verdict::{Remedy, Verdict};
use crate::outcome::Written;

/// An attempt that did not succeed.
pub(in crate::core) struct Refusal {
    pub(in crate::core) verdict: Verdict,
    pub(in crate::core) error: Error,
    /// False if the request never left, which uses up no retry.
    pub(in crate::core) sent: bool,
    /// The records that the broker named as invalid.
    pub(in crate::core) culprits: BTreeSet<u32>,
}

impl PartitionQueue {
    pub(in crate::core) fn acknowledge(
        &mut self,
        id: BatchId,
        written: Written,
        env: &mut Env<'_>,
    ) {
        let Some(mut index) = self.land(id) else {
            return;
        };
        let stamped = self.queue[index].is_stamped();
        if stamped {
            self.settle_predecessors(index, written.base_offset, env);
            index = 0;
            if let Epoch::Open { established, .. } = &mut self.epoch {
                *established = true;
            }
        }
        let Some(entry) = self.queue.remove(index) else {
            return;
        };
        let start = written.base_offset.or(self.log_end);
        self.log_end = start.map(|start| start.saturating_add(entry.records.into()));
        if let Some(batch) = entry.batch {
            env.accumulator.acknowledge(env.topic, batch, written);
        }

        (self.failures, self.last_error) = (0, None);
        // Batches behind a hole in the sequence would only be refused.
        let whole = self.stamped().all(|entry| entry.phase != Phase::Stuck);
        if self.flying_to_leader && whole && (stamped || env.tolerates_duplicates) {
            self.trusted_until = env.now + TRUST_FOR;
        }
    }

    /// A broker that checks sequences takes a batch only after all before it, so their own answers
    /// are not needed. One that had forgotten the producer checked nothing; that shows as a
    /// predecessor that it surely refused, or as an offset too low to leave room for them all.
    fn settle_predecessors(&mut self, count: usize, offset: Option<i64>, env: &mut Env<'_>) {
        if count == 0 {
            return;
        }
        let records: i64 = self
            .queue
            .range(..count)
            .map(|entry| i64::from(entry.records))
            .sum();
        let room = self
            .log_end
            .zip(offset)
            .is_none_or(|(end, at)| end.saturating_add(records) <= at);
        let proved =
            room && matches!(
                self.epoch,
                Epoch::Open {
                    established: true,
                    ..
                }
            ) && self.queue.range(..count).all(|entry| entry.in_doubt);
        for _ in 0..count {
            let Some(mut entry) = self.queue.pop_front() else {
                break;
            };
            debug_assert_ne!(entry.phase, Phase::InFlight, "answers come in order");
            env.recoveries.note(if proved {
                RecoveryPath::ProvedByLaterBatch
            } else {
                RecoveryPath::Overtaken
            });
            match entry.batch.take() {
                None => {}
                Some(batch) if proved => {
                    let written = Written {
                        partition: self.partition,
                        base_offset: None,
                        log_append_time: None,
                    };
                    env.accumulator.acknowledge(env.topic, batch, written);
                }
                Some(batch) => {
                    let message = "the broker had lost track of this producer and took a later \
                                   batch first, so a retry would break the order";
                    let error =
                        Error::new(ErrorKind::Rejected, message).caused_by(entry.error.take());
                    self.report(
                        entry.id,
                        batch,
                        entry.in_doubt,
                        error.at(Stage::Produce),
                        env,
                    );
                }
            }
        }
    }

    pub(in crate::core) fn refuse(&mut self, id: BatchId, refusal: Refusal, env: &mut Env<'_>) {
        let Some(index) = self.land(id) else { return };
        let Refusal {
            verdict,
            error,
            sent,
            culprits,
        } = refusal;
        self.trusted_until = Time::ZERO;
        let follows_failure = self
            .queue
            .range(..index)
            .any(|entry| entry.phase != Phase::Stuck);
        let entry = &mut self.queue[index];
        entry.in_doubt |= verdict.in_doubt;
        if entry.batch.is_none() {
            return self.retire(index);
        }

        match verdict.remedy {
            Remedy::Resequence | Remedy::NewProducerId if entry.is_stamped() => {
                self.id_refused |= verdict.remedy == Remedy::NewProducerId;
                if follows_failure {
                    return env.recoveries.note(RecoveryPath::FollowedFailure);
                }
                entry.phase = Phase::Stuck;
                entry.error = Some(
                    error
                        .clone()
                        .caused_by(entry.error.take().filter(|e| e.cause().is_none())),
                );
                if index == 0 {
                    self.back_off(error, env);
                }
            }
            Remedy::Retry | Remedy::RefreshAndRetry => {
                entry.failures += u32::from(sent);
                if entry.failures > env.accumulator.config.retries {
                    env.recoveries.note(RecoveryPath::OutOfRetries);
                    self.give_up(
                        index,
                        error.clone().advising("no retry is left (retries)"),
                        env,
                    );
                } else if entry.in_doubt && !entry.is_stamped() && !env.tolerates_duplicates {
                    self.give_up(
                        index,
                        error.clone().advising("a retry could double it"),
                        env,
                    );
                } else {
                    env.recoveries.note(if entry.in_doubt {
                        RecoveryPath::RetriedInDoubt
                    } else {
                        RecoveryPath::Retried
                    });
                    entry.error = Some(error.clone());
                }
                self.back_off(error, env);
            }
            Remedy::Split if entry.records > 1 => self.split(index, error, env),
            Remedy::RemoveCulprits if !entry.in_doubt && !culprits.is_empty() => {
                self.remove_culprits(index, &culprits, error, env);
            }
            _ => {
                env.recoveries.note(RecoveryPath::Rejected);
                self.give_up(index, error, env);
            }
        }
    }

    /// Takes a batch out of flight.
    fn land(&mut self, id: BatchId) -> Option<usize> {
        let index = self
            .position(id)
            .filter(|&index| self.queue[index].phase == Phase::InFlight)?;
        self.queue[index].phase = Phase::Ready;
        self.in_flight -= 1;
        Some(index)
    }

    fn stamped(&self) -> impl Iterator<Item = &Entry> {
        self.queue.iter().take_while(|entry| entry.is_stamped())
    }

    /// The batches of one pipeline fail together, and count as one failure.
    fn back_off(&mut self, error: Error, env: &mut Env<'_>) {
        if self.retry_at <= env.now && self.flying_to_leader {
            self.failures = self.failures.saturating_add(1);
            let backoff = env.accumulator.config.client.retry_backoff;
            self.retry_at = env.now + backoff.after(self.failures, env.random);
        }
        self.last_error = Some(error);
    }

    /// The halves keep each record's sequence. So if the whole was written after all, the broker
    /// refuses them, and nothing is doubled.
    fn split(&mut self, index: usize, error: Error, env: &mut Env<'_>) {
        let half = self.queue[index].records / 2;
        let Some([Some(first), Some(second)]) = self.divide(index, |record| record >= half, env)
        else {
            return self.give_up(index, error, env);
        };
        env.recoveries.note(RecoveryPath::Split);
        env.topic
            .lower_body_limit((first.body.len() + second.body.len()) / 2);
        let Entry {
            id,
            stamp,
            in_doubt,
            failures,
            ..
        } = self.queue[index];
        let piece = |batch, skipped| Entry {
            stamp: stamp.map(|stamp| kurier_protocol::Stamp {
                sequence: stamp.sequence.after(skipped),
                ..stamp
            }),
            in_doubt,
            failures,
            error: Some(error.clone()),
            ..Entry::new(
                BatchId {
                    first_record: id.first_record + skipped,
                    ..id
                },
                batch,
                Phase::Compressing,
            )
        };
        self.queue[index] = piece(first, 0);
        self.queue.insert(index + 1, piece(second, half));
    }

    /// The innocent records keep the batch's place, and go out under the lane's next epoch.
    fn remove_culprits(
        &mut self,
        index: usize,
        culprits: &BTreeSet<u32>,
        error: Error,
        env: &mut Env<'_>,
    ) {
        let Entry {
            id, stamp, records, ..
        } = self.queue[index];
        let first = culprits.first().copied().unwrap_or(records);
        let stops = env.accumulator.config.stop_on_failure;
        let fails = |record| culprits.contains(&record) || stops && record > first;
        let pieces = (first < records).then(|| self.divide(index, fails, env));
        let Some([innocent, Some(guilty)]) = pieces.flatten() else {
            return self.give_up(index, error, env);
        };
        env.recoveries.note(RecoveryPath::CulpritsRemoved);
        self.report(
            BatchId {
                first_record: id.first_record + first,
                ..id
            },
            guilty,
            false,
            error,
            env,
        );
        let Some(innocent) = innocent else {
            return self.retire(index);
        };
        let phase = if stamp.is_some() {
            Phase::Stuck
        } else {
            Phase::Compressing
        };
        self.queue[index] = Entry {
            stamp,
            ..Entry::new(id, innocent, phase)
        };
    }

    /// `None` leaves the entry as it was.
    fn divide(
        &mut self,
        index: usize,
        in_second: impl Fn(u32) -> bool,
        env: &Env<'_>,
    ) -> Option<[Option<SealedBatch>; 2]> {
        let slot = &mut self.queue[index].batch;
        let divided = env
            .accumulator
            .divide(slot.take()?, Account::Broker(self.leader), in_second);
        divided.map_err(|whole| *slot = Some(*whole)).ok()
    }

    /// If the oldest batch is stuck, and no later batch is left whose answer could settle a doubt,
    /// ends the epoch: batches in doubt fail, and the rest lose their stamps.
    pub(in crate::core) fn unstick(&mut self, env: &mut Env<'_>) {
        if self.in_flight > 0
            || self
                .queue
                .front()
                .is_none_or(|head| head.phase != Phase::Stuck)
        {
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
        if established
            && self
                .stamped()
                .any(|entry| entry.in_doubt && entry.batch.is_some())
            && self.stamped().any(|entry| entry.phase != Phase::Stuck)
        {
            return;
        }
        tracing::debug!(topic = %env.topic.name, partition = self.partition, id_and_epoch.epoch, "epoch ended");
        let refused = std::mem::take(&mut self.id_refused);
        self.epoch = if refused {
            Epoch::Refused(id_and_epoch)
        } else {
            Epoch::Broken(id_and_epoch)
        };
        let mut index = 0;
        while let Some(entry) = self.queue.get_mut(index).filter(|entry| entry.is_stamped()) {
            if entry.batch.is_some() && !entry.in_doubt {
                env.recoveries.note(RecoveryPath::Restamped);
                (entry.stamp, entry.header) = (None, None);
                if entry.phase == Phase::Stuck {
                    entry.phase = Phase::Ready;
                }
                index += 1;
            } else if let Some(Entry {
                id,
                batch: Some(batch),
                error,
                ..
            }) = self.queue.remove(index)
            {
                env.recoveries.note(RecoveryPath::FailedInDoubt);
                let error = error
                    .unwrap_or_else(|| Error::new(ErrorKind::Rejected, "an earlier batch failed"));
                self.report(
                    id,
                    batch,
                    true,
                    error.within("no answer showed whether it was stored"),
                    env,
                );
            }
        }
    }
}
