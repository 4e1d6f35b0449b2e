//! The repeatable calls. Each async one goes on in the background if it is dropped or times out.

use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::{Error, ErrorKind, Stage, Time};
use kurier_protocol::check_topic_name;

use super::shared::{State, TransactionOutcome};
use super::{
    Ending, GroupOffsets, OffsetsJob, Phase, Recovery, SharedTransaction, TransactionError,
};
use crate::accumulator::TransactionNumber;
use crate::{Producer, blocking, callback};

type Outcome<T = ()> = Result<T, TransactionError>;

const NONE_OPEN: &str = "no transaction is open";

/// Transactions, step by step, as in the Java client. Such a transaction belongs to the whole
/// producer, so one task should own all these calls. For a producer that tasks share, use
/// [`Producer::transaction`].
///
/// A call that has not ended within `transaction.timeout.ms` fails with [`Recovery::Retry`].
impl Producer {
    /// Fences off earlier producers with this `transactional.id`, and ends the transaction that one
    /// may have left open. Call it once, before the first transaction.
    pub async fn init_transactions(&self) -> Outcome {
        self.init_within(self.call_timeout()).await
    }

    /// The blocking twin of [`Producer::init_transactions`].
    pub fn init_transactions_blocking(&self) -> Outcome {
        self.block_on_transaction(self.init_transactions())
    }

    /// Opens a transaction for the whole producer. Every record sent through any clone or topic
    /// is part of it, until it is committed or aborted. Outside one, sends are refused.
    pub fn begin_transaction(&self) -> Outcome {
        self.ask(|state| self.begin(state, TransactionNumber::NONE))
    }

    /// Makes a consumer group's offsets part of the open transaction.
    pub async fn send_offsets_to_transaction(&self, offsets: GroupOffsets) -> Outcome {
        self.send_offsets(None, offsets).await
    }

    /// The blocking twin of [`Producer::send_offsets_to_transaction`].
    pub fn send_offsets_to_transaction_blocking(&self, offsets: GroupOffsets) -> Outcome {
        self.block_on_transaction(self.send_offsets_to_transaction(offsets))
    }

    /// Sends what is left, and commits. It fails with [`Recovery::Abort`] if any record failed, or
    /// any send was refused, apart from a `try_send` that found no room.
    pub async fn commit_transaction(&self) -> Outcome {
        self.commit_within(self.call_timeout()).await
    }

    /// The blocking twin of [`Producer::commit_transaction`].
    pub fn commit_transaction_blocking(&self) -> Outcome {
        let course = self.current()?;
        self.block_on_transaction(self.commit_transaction())
            .map_err(|error| self.note_commit_under_way(&course, error))
    }

    /// Aborts. Records that were not sent yet fail with [`ErrorKind::Aborted`], which a flush does
    /// not report. It is refused while a commit's outcome is unknown.
    pub async fn abort_transaction(&self) -> Outcome {
        self.abort_within(self.call_timeout()).await
    }

    /// The blocking twin of [`Producer::abort_transaction`].
    pub fn abort_transaction_blocking(&self) -> Outcome {
        self.block_on_transaction(self.abort_transaction())
    }
}

#[doc(hidden)]
impl Producer {
    pub async fn init_within(&self, timeout: Duration) -> Outcome {
        self.ask(|state| {
            if state.phase == Phase::Uninitialized {
                state.phase = Phase::Initializing;
            }
            Ok(())
        })?;
        let ready = |state: &State| (state.phase != Phase::Initializing).then(|| alive(state));
        self.wait(
            "the coordinator has not given a producer id",
            timeout,
            ready,
        )
        .await
    }

    pub async fn commit_within(&self, timeout: Duration) -> Outcome {
        self.commit(&self.current()?, false, timeout).await
    }

    pub async fn abort_within(&self, timeout: Duration) -> Outcome {
        self.abort(&*self.current()?, timeout).await
    }

    /// Why the producer cannot go on, if it cannot.
    pub fn fatal_error(&self) -> Option<TransactionError> {
        self.shared().ok()?.lock().death.clone()
    }

    pub fn block_on_transaction<T>(&self, call: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        let misuse = |error| TransactionError::new(Recovery::Misuse, error);
        let detector = self.accumulator().deadlock_detector.as_deref();
        // Asked first, so that a call that is sure to be refused starts nothing.
        callback::check_may_wait(self.accumulator(), "for a transaction").map_err(misuse)?;
        if let Some(detector) = detector {
            detector.check_thread().map_err(misuse)?;
        }
        blocking::block_on(detector, call).map_err(misuse)?
    }
}

impl Producer {
    pub(super) fn call_timeout(&self) -> Duration {
        self.config().transaction_timeout
    }

    pub(super) fn shared(&self) -> Outcome<&SharedTransaction> {
        let plain =
            || TransactionError::misuse("the producer is not transactional; set transactional.id");
        self.accumulator().transactions.as_deref().ok_or_else(plain)
    }

    fn current(&self) -> Outcome<Arc<TransactionOutcome>> {
        Ok(self.shared()?.lock().course.clone())
    }

    pub(super) fn ask<T>(&self, change: impl FnOnce(&mut State) -> Outcome<T>) -> Outcome<T> {
        self.shared()?.change(self.accumulator(), change)
    }

    pub(super) async fn wait(
        &self,
        what: &str,
        timeout: Duration,
        settled: impl FnMut(&State) -> Option<Outcome>,
    ) -> Outcome {
        let start = self.accumulator().clock.now();
        self.wait_since(start, what, timeout, settled).await
    }

    /// Waits for `settled` to give an answer, until `timeout` after `start`.
    pub(super) async fn wait_since(
        &self,
        start: Time,
        what: &str,
        timeout: Duration,
        settled: impl FnMut(&State) -> Option<Outcome>,
    ) -> Outcome {
        let accumulator = self.accumulator();
        callback::check_may_wait(accumulator, "for a transaction")
            .map_err(|error| TransactionError::new(Recovery::Misuse, error))?;
        let waited = self
            .shared()?
            .wait(accumulator, start + timeout, settled)
            .await;
        waited.map_err(|last_error| {
            let error = Error::new(ErrorKind::TimedOut, format!("after {timeout:?}, {what}"));
            TransactionError::new(
                Recovery::Retry,
                error.caused_by(last_error).at(Stage::Transaction),
            )
        })?
    }

    /// Opens a transaction that takes the records of senders who give `number`.
    pub(super) fn begin(&self, state: &mut State, number: TransactionNumber) -> Outcome {
        match state.phase {
            Phase::Ready if !state.closed => {
                state.phase = Phase::Open;
                state.number = number;
                state.begun += 1;
                state.begun_at = self.accumulator().clock.now();
                state.course = Arc::default();
                state.aborts_if_spoiled = false;
                Ok(())
            }
            Phase::Ready | Phase::FatalError => Err(death(state)),
            Phase::Uninitialized | Phase::Initializing => Err(TransactionError::misuse(
                "init_transactions has not succeeded yet",
            )),
            _ => Err(TransactionError::misuse(
                "the last transaction has not ended; a producer has one at a time",
            )),
        }
    }

    /// A commit goes on in the background when its caller stops waiting for it.
    pub(super) fn note_commit_under_way(
        &self,
        course: &Arc<TransactionOutcome>,
        mut error: TransactionError,
    ) -> TransactionError {
        if error.recovery == Recovery::Retry {
            error.may_have_committed = true;
        } else if error.cause.kind() == ErrorKind::WouldDeadlock
            && let Ok(shared) = self.shared()
        {
            let state = shared.lock();
            error.may_have_committed = match course.ending.get() {
                Some(Ok(ending)) => *ending == Ending::Committed,
                Some(Err(death)) => death.may_have_committed,
                None => state.phase == Phase::Committing,
            };
        }
        error
    }

    /// With a `course`, only for that transaction.
    pub(super) async fn send_offsets(
        &self,
        course: Option<&Arc<TransactionOutcome>>,
        offsets: GroupOffsets,
    ) -> Outcome {
        let created_at = self.accumulator().clock.now();
        let (course, job) = self.ask(|state| {
            match state.phase {
                _ if course.is_some_and(|own| !Arc::ptr_eq(own, &state.course)) => {
                    Err(TransactionError::misuse(NONE_OPEN))
                }
                _ if course.is_none() && state.number != TransactionNumber::NONE => {
 alive(state).and(Err(TransactionError::misuse("no transaction from begin_transaction is open; use Transaction::send_offsets")))
}
Phase::Open => Ok(()),
                Phase::AbortableError => {
                    Err(TransactionError::new(Recovery::Abort, state.refusal()))
                }
                _ => alive(state).and(Err(TransactionError::misuse(NONE_OPEN))),
            }?;
            if let Some(why) = offsets
                .offsets
                .keys()
                .find_map(|topic| check_topic_name(topic).err())
            {
                // To commit without them would have the group read its records again.
                let cause = state
                    .course
                    .spoiled
                    .get_or_init(|| Error::new(ErrorKind::InvalidTopic, why));
                state.phase = Phase::AbortableError;
                return Err(TransactionError::new(Recovery::Abort, cause.clone()));
            }
            let again = state
                .jobs
                .back()
                .filter(|job| job.offsets == offsets)
                .cloned();
            let job = again.unwrap_or_else(|| {
                let job = Arc::new(OffsetsJob {
                    offsets,
                    created_at,
                    stored: Default::default(),
                });
                // With no offsets, a commit could follow that the coordinator finds empty.
                match job.offsets.offsets.is_empty() {
                    true => _ = job.stored.set(()),
                    false => state.jobs.push_back(job.clone()),
                }
                job
            });
            Ok((state.course.clone(), job))
        })?;
        self.accumulator().inbox.wake();
        let settled =
            |state: &State| match job.stored.get() {
                Some(()) => Some(Ok(())),
                None if state.jobs.iter().any(|other| Arc::ptr_eq(other, &job)) => None,
                None => Some(course.verdict().unwrap_or_else(|| {
                    Err(TransactionError::new(Recovery::Abort, state.refusal()))
                })),
            };
        self.wait(
            "the offsets have not been stored",
            self.call_timeout(),
            settled,
        )
        .await
    }

    /// A `guarded` transaction aborts by itself if it cannot commit.
    pub(super) async fn commit(
        &self,
        course: &Arc<TransactionOutcome>,
        guarded: bool,
        timeout: Duration,
    ) -> Outcome {
        self.ask(|state| {
            state.aborts_if_spoiled |= guarded && Arc::ptr_eq(course, &state.course);
            match state.phase {
                _ if course.ending.get().is_some() => {}
                Phase::Open | Phase::Committing => state.phase = Phase::Committing,
                Phase::AbortableError if guarded => state.phase = Phase::Aborting,
                Phase::AbortableError => {}
                Phase::Aborting => _ = course.spoiled.get_or_init(|| state.refusal()),
                _ => return Err(TransactionError::misuse(NONE_OPEN)),
            }
            Ok(())
        })?;
        let waited = self
            .wait("the commit has not ended", timeout, |_| course.verdict())
            .await;
        waited.map_err(|error| self.note_commit_under_way(course, error))
    }

    pub(super) fn start_abort(&self, course: &TransactionOutcome) -> Outcome {
        self.ask(|state| match state.phase {
            _ if course.ending.get().is_some() => Ok(()),
            Phase::Open | Phase::AbortableError | Phase::Aborting => {
                state.phase = Phase::Aborting;
                Ok(())
            }
            Phase::Committing => Err(TransactionError {
                may_have_committed: true,
                ..TransactionError::misuse("a commit is under way, and can only be retried")
            }),
            _ => Err(TransactionError::misuse(NONE_OPEN)),
        })
    }

    pub(super) async fn abort(&self, course: &TransactionOutcome, timeout: Duration) -> Outcome {
        self.start_abort(course)?;
        let settled = |_: &State| {
            course.ending.get().cloned().map(|ending| match ending? {
                Ending::Aborted => Ok(()),
                Ending::Committed => Err(TransactionError::misuse(
                    "the last transaction has committed",
                )),
            })
        };
        self.wait("the abort has not ended", timeout, settled).await
    }
}

impl TransactionOutcome {
    /// What a commit comes to, once that is known.
    fn verdict(&self) -> Option<Outcome> {
        match (self.ending.get(), self.spoiled.get()) {
            (Some(Ok(Ending::Committed)), _) => Some(Ok(())),
            (Some(Err(death)), _) => Some(Err(death.clone())),
            (_, Some(cause)) => Some(Err(TransactionError::new(Recovery::Abort, cause.clone()))),
            (Some(Ok(Ending::Aborted)), None) => {
                Some(Err(TransactionError::misuse("the transaction was aborted")))
            }
            (None, None) => None,
        }
    }
}

fn alive(state: &State) -> Outcome {
    if state.phase == Phase::FatalError {
        Err(death(state))
    } else {
        Ok(())
    }
}

fn death(state: &State) -> TransactionError {
    state
        .death
        .clone()
        .unwrap_or_else(|| TransactionError::new(Recovery::GiveUp, state.refusal()))
}
