//! Giving a lane's batches up.

use kurier_cluster::{Error, Time};

use super::{BatchId, Env, PartitionQueue, Phase};
use crate::Fate;
use crate::accumulator::{SealedBatch, stopped_error};
use crate::core::recovery_path::RecoveryPath;

/// Under `stop.on.failure`, the batches that stood behind a failed one. None is sent again. One in
/// flight awaits its answer, which tells whether it was written.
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

impl PartitionQueue {
    pub(super) fn report(
        &mut self,
        id: BatchId,
        batch: SealedBatch,
        in_doubt: bool,
        error: Error,
        env: &Env<'_>,
    ) {
        let fate = if in_doubt {
            Fate::MaybeWritten
        } else {
            Fate::NotWritten
        };
        let partition = Some(self.partition);
        // The user may have resumed by now, so what a halt covers must not stop the partition again.
        if self.halts.iter().any(|halt| halt.covers(id)) {
            return env
                .accumulator
                .fail(env.topic, partition, batch, fate, error);
        }
        if env.accumulator.config.stop_on_failure {
            self.open_created_at = None;
            self.halts.push(Halt {
                after: id,
                last_serial: self.queue.back().map_or(0, |last| last.id.serial),
                error: stopped_error(partition, &error),
            });
        }
        env.accumulator
            .fail_first(env.topic, partition, batch, fate, error);
    }

    pub(in crate::core) fn fail_halted(&mut self, env: &mut Env<'_>) {
        if self.halts.is_empty() {
            return;
        }
        self.queue.retain_mut(|entry| {
            let halt = self.halts.iter().find(|halt| halt.covers(entry.id));
            let Some(halt) = halt.filter(|_| entry.phase != Phase::InFlight) else {
                return true;
            };
            if let Some(batch) = entry.batch.take() {
                env.recoveries.note(RecoveryPath::Halted);
                let fate = if entry.in_doubt {
                    Fate::MaybeWritten
                } else {
                    Fate::NotWritten
                };
                env.accumulator.fail(
                    env.topic,
                    Some(self.partition),
                    batch,
                    fate,
                    halt.error.clone(),
                );
            }
            (entry.phase, self.trusted_until) = (Phase::Stuck, Time::ZERO);
            entry.is_stamped()
        });
        let flying = || {
            self.queue
                .iter()
                .filter(|entry| entry.phase == Phase::InFlight)
        };
        self.halts
            .retain(|halt| flying().any(|entry| halt.covers(entry.id)));
    }

    /// Stops sending a batch. One in doubt waits for its outcome, which a later batch may yet settle.
    pub(super) fn give_up(&mut self, index: usize, error: Error, env: &Env<'_>) {
        let entry = &mut self.queue[index];
        let (id, in_doubt) = (entry.id, entry.in_doubt);
        if in_doubt && entry.is_stamped() {
            (entry.phase, entry.error) = (Phase::Stuck, Some(error));
        } else if let Some(batch) = entry.batch.take() {
            self.report(id, batch, in_doubt, error, env);
            self.retire(index);
        }
    }

    /// For an entry that has its outcome and is not in flight. A stamped one leaves a hole.
    pub(super) fn retire(&mut self, index: usize) {
        if self.queue[index].is_stamped() {
            self.queue[index].phase = Phase::Stuck;
            self.trusted_until = Time::ZERO;
        } else {
            self.queue.remove(index);
        }
    }

    /// Gives an outcome to the oldest batches, for as long as `doomed` holds for their birth.
    /// `explain` is told the last error that each met.
    pub(in crate::core) fn abandon(
        &mut self,
        doomed: impl Fn(Time) -> bool,
        in_flight_too: bool,
        explain: impl Fn(Option<Error>) -> Error,
        env: &mut Env<'_>,
    ) {
        let mut index = 0;
        while let Some(entry) = self.queue.get_mut(index) {
            let flying = entry.phase == Phase::InFlight;
            if entry
                .batch
                .as_ref()
                .is_some_and(|batch| !doomed(batch.info.created_at))
            {
                break;
            }
            let stays = flying || entry.is_stamped();
            if let Some(batch) = entry.batch.take_if(|_| in_flight_too || !flying) {
                let (id, in_doubt) = (entry.id, entry.in_doubt || flying);
                let error = explain(entry.error.take());
                env.recoveries.note(if in_doubt {
                    RecoveryPath::AbandonedInDoubt
                } else {
                    RecoveryPath::AbandonedUnsent
                });
                self.report(id, batch, in_doubt, error, env);
                if !flying {
                    self.retire(index);
                }
            }
            index += usize::from(stays);
        }
    }
}
