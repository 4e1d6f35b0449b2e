//! Giving a partition's batches up.

use kurier_cluster::{Error, Time};

use super::{Env, PartitionQueue, Phase};
use crate::accumulator::{BatchId, SealedBatch, stopped_error};
use crate::core::recovery_path::RecoveryPath;
use crate::outcome::Fate;

/// What to do with a batch that is to be given up while it is in flight.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(in crate::core) enum InFlight {
    /// Leave it to its answer.
    Keep,
    /// Fail it now, as maybe written.
    Fail,
}

/// Under `stop.on.failure`, the batches that stood behind a failed one. None of them is sent again.
/// One that is in flight awaits its answer, which tells whether it was written.
pub(super) struct Halt {
    after: BatchId,
    last_serial: u64,
    error: Error,
}

impl Halt {
    fn covers(&self, id: BatchId) -> bool {
        id > self.after && id.serial <= self.last_serial
    }
}

fn fate_of(in_doubt: bool) -> Fate {
    if in_doubt {
        Fate::MaybeWritten
    } else {
        Fate::NotWritten
    }
}

impl PartitionQueue {
    /// Fails a batch. Under `stop.on.failure` it also halts the batches behind it.
    pub(super) fn report(
        &mut self,
        id: BatchId,
        batch: SealedBatch,
        in_doubt: bool,
        error: Error,
        env: &Env<'_>,
    ) {
        let fate = fate_of(in_doubt);
        let partition = Some(self.partition);
        // The user may have resumed by now, so a halted batch must not stop the partition again.
        if self.halts.iter().any(|halt| halt.covers(id)) {
            env.accumulator
                .fail(env.topic, partition, batch, fate, error);
            return;
        }
        if env.accumulator.config.stop_on_failure {
            self.open_created_at = None;
            self.halts.push(Halt {
                after: id,
                last_serial: self.entries.back().map_or(0, |last| last.id.serial),
                error: stopped_error(partition, &error),
            });
        }
        env.accumulator
            .fail_first(env.topic, partition, batch, fate, error);
    }

    /// Fails the halted batches that are not in flight.
    pub(super) fn fail_halted(&mut self, env: &mut Env<'_>) {
        if self.halts.is_empty() {
            return;
        }
        self.entries.retain_mut(|entry| {
            if entry.phase == Phase::InFlight {
                return true;
            }
            let Some(halt) = self.halts.iter().find(|halt| halt.covers(entry.id)) else {
                return true;
            };
            if let Some(batch) = entry.batch.take() {
                env.recoveries.note(RecoveryPath::Halted);
                let fate = fate_of(entry.in_doubt);
                env.accumulator.fail(
                    env.topic,
                    Some(self.partition),
                    batch,
                    fate,
                    halt.error.clone(),
                );
            }
            entry.phase = Phase::Stuck;
            self.trusted_until = Time::ZERO;
            // A stamped entry stays, as the hole in the sequence.
            entry.is_stamped()
        });
        self.halts.retain(|halt| {
            let mut entries = self.entries.iter();
            entries.any(|entry| entry.phase == Phase::InFlight && halt.covers(entry.id))
        });
    }

    /// Stops sending a batch. One in doubt waits for its outcome, which a later batch may yet settle.
    pub(super) fn give_up(&mut self, index: usize, error: Error, env: &Env<'_>) {
        let entry = &mut self.entries[index];
        let id = entry.id;
        let in_doubt = entry.in_doubt;
        if in_doubt && entry.is_stamped() {
            entry.phase = Phase::Stuck;
            entry.error = Some(error);
        } else if let Some(batch) = entry.batch.take() {
            self.report(id, batch, in_doubt, error, env);
            self.retire(index);
        }
    }

    /// Ends an entry that has its outcome and is not in flight. A stamped one stays, as a hole.
    pub(super) fn retire(&mut self, index: usize) {
        if self.entries[index].is_stamped() {
            self.entries[index].phase = Phase::Stuck;
            self.trusted_until = Time::ZERO;
        } else {
            self.entries.remove(index);
        }
    }

    /// Fails the oldest batches, for as long as `is_doomed` holds for the time of their creation.
    /// `explain` is given the last error that each batch met.
    pub(in crate::core) fn abandon(
        &mut self,
        is_doomed: impl Fn(Time) -> bool,
        in_flight: InFlight,
        explain: impl Fn(Option<Error>) -> Error,
        env: &mut Env<'_>,
    ) {
        let mut index = 0;
        while let Some(entry) = self.entries.get_mut(index) {
            if let Some(batch) = &entry.batch
                && !is_doomed(batch.info.created_at)
            {
                break;
            }
            let is_in_flight = entry.phase == Phase::InFlight;
            let entry_stays = is_in_flight || entry.is_stamped();
            if (!is_in_flight || in_flight == InFlight::Fail)
                && let Some(batch) = entry.batch.take()
            {
                let id = entry.id;
                let in_doubt = entry.in_doubt || is_in_flight;
                let error = explain(entry.error.take());
                if in_doubt {
                    env.recoveries.note(RecoveryPath::AbandonedInDoubt);
                } else {
                    env.recoveries.note(RecoveryPath::AbandonedUnsent);
                }
                self.report(id, batch, in_doubt, error, env);
                if !is_in_flight {
                    self.retire(index);
                }
            }
            if entry_stays {
                index += 1;
            }
        }
    }
}
