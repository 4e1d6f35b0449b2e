//! The repeatable calls. Each async one goes on in the background if it is dropped or times out.

use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::{Error, ErrorKind, Stage, Time};
use kurier_protocol::check_topic_name;

use crate::accumulator::{
    Ending, OffsetsJob, Phase, SharedTransaction, TransactionNumber, TransactionOutcome,
    TransactionState,
};
use crate::group_offsets::GroupOffsets;
use crate::outcome::{Recovery, TransactionError};
use crate::producer::Producer;

type CallResult<T = ()> = Result<T, TransactionError>;

const NONE_OPEN: &str = "no transaction is open";

/// Transactions, step by step, as in the Java client. Such a transaction belongs to the whole
/// producer, so one task should own all these calls. For a producer that tasks share, use
/// [`Producer::transaction`].
///
/// A call that has not ended within `transaction.timeout.ms` fails with [`Recovery::Retry`].
impl Producer {
    /// Fences off earlier producers with this `transactional.id`, and ends the transaction that one
    /// may have left open. Call it once, before the first transaction.
    pub async fn init_transactions(&self) -> CallResult {
        self.init_within(self.call_timeout()).await
    }

    /// The blocking twin of [`Producer::init_transactions`].
    pub fn init_transactions_blocking(&self) -> CallResult {
        self.block_on_transaction(self.init_transactions())
    }

    /// Opens a transaction for the whole producer. Every record sent through any clone or topic
    /// is part of it, until it is committed or aborted. Outside one, sends are refused.
    pub fn begin_transaction(&self) -> CallResult {
        self.change_transaction(|state| self.begin(state, TransactionNumber::NONE))
    }

    /// Makes a consumer group's offsets part of the open transaction.
    pub async fn send_offsets_to_transaction(&self, offsets: GroupOffsets) -> CallResult {
        self.send_offsets_within(offsets, self.call_timeout()).await
    }

    /// The blocking twin of [`Producer::send_offsets_to_transaction`].
    pub fn send_offsets_to_transaction_blocking(&self, offsets: GroupOffsets) -> CallResult {
        self.block_on_transaction(self.send_offsets_to_transaction(offsets))
    }

    /// Sends what is left, and commits. It fails with [`Recovery::Abort`] if any record failed, or
    /// any send was refused, apart from a `try_send` that found no room.
    pub async fn commit_transaction(&self) -> CallResult {
        self.commit_within(self.call_timeout()).await
    }

    /// The blocking twin of [`Producer::commit_transaction`].
    pub fn commit_transaction_blocking(&self) -> CallResult {
        let outcome = self.current()?;
        self.block_on_transaction(self.commit_transaction())
            .map_err(|error| self.note_commit_under_way(&outcome, error))
    }

    /// Aborts. Records that were not sent yet fail with [`ErrorKind::Aborted`], which a flush does
    /// not report. It is refused while a commit's outcome is unknown.
    pub async fn abort_transaction(&self) -> CallResult {
        self.abort_within(self.call_timeout()).await
    }

    /// The blocking twin of [`Producer::abort_transaction`].
    pub fn abort_transaction_blocking(&self) -> CallResult {
        self.block_on_transaction(self.abort_transaction())
    }
}

#[doc(hidden)]
impl Producer {
    pub async fn init_within(&self, timeout: Duration) -> CallResult {
        self.change_transaction(|state| {
            if state.phase == Phase::Uninitialized {
                state.phase = Phase::Initializing;
            }
            Ok(())
        })?;
        let ready = |state: &TransactionState| {
            (state.phase != Phase::Initializing).then(|| check_not_fatal(state))
        };
        self.wait(
            "the coordinator has not given a producer id",
            timeout,
            ready,
        )
        .await
    }

    pub async fn send_offsets_within(
        &self,
        offsets: GroupOffsets,
        timeout: Duration,
    ) -> CallResult {
        self.send_offsets(None, offsets, timeout).await
    }

    pub async fn commit_within(&self, timeout: Duration) -> CallResult {
        self.commit(&self.current()?, false, timeout).await
    }

    pub async fn abort_within(&self, timeout: Duration) -> CallResult {
        self.abort(&*self.current()?, timeout).await
    }

    /// Why the producer cannot go on, if it cannot.
    pub fn fatal_error(&self) -> Option<TransactionError> {
        self.shared().ok()?.lock().fatal_error.clone()
    }

    pub fn block_on_transaction<T>(
        &self,
        call: impl Future<Output = CallResult<T>>,
    ) -> CallResult<T> {
        let misuse = |error| TransactionError::new(Recovery::Misuse, error);

        // These checks come first, so that a call that is sure to be refused starts nothing.
        self.accumulator()
            .check_may_wait("for a transaction")
            .map_err(misuse)?;
        if let Some(detector) = &self.accumulator().deadlock_detector {
            detector.check_thread().map_err(misuse)?;
        }
        self.accumulator().block_on(call).map_err(misuse)?
    }
}

impl Producer {
    pub(super) fn call_timeout(&self) -> Duration {
        self.config().transaction_timeout
    }

    pub(super) fn shared(&self) -> CallResult<&SharedTransaction> {
        let plain =
            || TransactionError::misuse("the producer is not transactional; set transactional.id");
        self.accumulator().transactions.as_deref().ok_or_else(plain)
    }

    /// The latest transaction, unless it is a guard's to end: another task may be half way through it.
    fn current(&self) -> CallResult<Arc<TransactionOutcome>> {
        let state = self.shared()?.lock();
        let is_undecided = matches!(
            state.phase,
            Phase::Open | Phase::AbortableError | Phase::Committing
        );
        if is_undecided && state.number != TransactionNumber::NONE {
            let message = "no transaction from begin_transaction is open; use Transaction::commit or Transaction::abort";
            return Err(TransactionError {
                may_have_committed: state.phase == Phase::Committing,
                ..TransactionError::misuse(message)
            });
        }
        Ok(state.outcome.clone())
    }

    pub(super) fn change_transaction<T>(
        &self,
        change: impl FnOnce(&mut TransactionState) -> CallResult<T>,
    ) -> CallResult<T> {
        self.shared()?.change(self.accumulator(), change)
    }

    pub(super) async fn wait(
        &self,
        what: &str,
        timeout: Duration,
        settled: impl FnMut(&TransactionState) -> Option<CallResult>,
    ) -> CallResult {
        let start = self.accumulator().clock.now();
        self.wait_since(start, what, timeout, settled).await
    }

    /// Waits for `settled` to give an answer, until `timeout` after `start`.
    pub(super) async fn wait_since(
        &self,
        start: Time,
        what: &str,
        timeout: Duration,
        settled: impl FnMut(&TransactionState) -> Option<CallResult>,
    ) -> CallResult {
        let accumulator = self.accumulator();
        accumulator
            .check_may_wait("for a transaction")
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
    pub(super) fn begin(
        &self,
        state: &mut TransactionState,
        number: TransactionNumber,
    ) -> CallResult {
        match state.phase {
            Phase::Ready if !state.closed => {
                state.phase = Phase::Open;
                state.number = number;
                state.begun += 1;
                state.begun_at = self.accumulator().clock.now();
                state.outcome = Arc::default();
                state.aborts_on_error = false;
                Ok(())
            }
            Phase::Ready | Phase::FatalError => Err(fatal_error(state)),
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
        outcome: &Arc<TransactionOutcome>,
        mut error: TransactionError,
    ) -> TransactionError {
        if error.recovery == Recovery::Retry {
            error.may_have_committed = true;
        } else if error.cause.kind() == ErrorKind::WouldDeadlock
            && let Ok(shared) = self.shared()
        {
            let state = shared.lock();
            error.may_have_committed = match outcome.ending.get() {
                Some(Ok(ending)) => *ending == Ending::Committed,
                Some(Err(fatal_error)) => fatal_error.may_have_committed,
                None => state.phase == Phase::Committing,
            };
        }
        error
    }

    /// `own` is the transaction of a guard. Without it, the call is for one from `begin_transaction`.
    pub(super) async fn send_offsets(
        &self,
        own: Option<&Arc<TransactionOutcome>>,
        offsets: GroupOffsets,
        timeout: Duration,
    ) -> CallResult {
        let now = self.accumulator().clock.now();
        let (outcome, job) = self.change_transaction(|state| {
            check_takes_offsets(state, own)?;
            Ok((state.outcome.clone(), queue_offsets(state, offsets, now)?))
        })?;
        self.accumulator().inbox.wake();
        let settled = |state: &TransactionState| {
            if job.stored.get().is_some() {
                return Some(Ok(()));
            }
            if state.jobs.iter().any(|other| Arc::ptr_eq(other, &job)) {
                return None;
            }
            // The job was dropped with its transaction.
            let must_abort = || Err(TransactionError::new(Recovery::Abort, state.refusal()));
            Some(outcome.commit_result().unwrap_or_else(must_abort))
        };
        self.wait("the offsets have not been stored", timeout, settled)
            .await
    }

    /// A `guarded` transaction aborts by itself if it cannot commit.
    pub(super) async fn commit(
        &self,
        outcome: &Arc<TransactionOutcome>,
        guarded: bool,
        timeout: Duration,
    ) -> CallResult {
        self.change_transaction(|state| {
            state.aborts_on_error |= guarded && Arc::ptr_eq(outcome, &state.outcome);
            match state.phase {
                _ if outcome.ending.get().is_some() => {}
                Phase::Open | Phase::Committing => state.phase = Phase::Committing,
                Phase::AbortableError if guarded => state.phase = Phase::Aborting,
                Phase::AbortableError => {}
                Phase::Aborting => {
                    outcome.abortable_error.get_or_init(|| state.refusal());
                }
                _ => return Err(TransactionError::misuse(NONE_OPEN)),
            }
            Ok(())
        })?;
        let waited = self
            .wait("the commit has not ended", timeout, |_| {
                outcome.commit_result()
            })
            .await;
        waited.map_err(|error| self.note_commit_under_way(outcome, error))
    }

    pub(super) fn start_abort(&self, outcome: &TransactionOutcome) -> CallResult {
        self.change_transaction(|state| match state.phase {
            _ if outcome.ending.get().is_some() => Ok(()),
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

    pub(super) async fn abort(
        &self,
        outcome: &TransactionOutcome,
        timeout: Duration,
    ) -> CallResult {
        self.start_abort(outcome)?;
        let settled = |_: &TransactionState| {
            Some(match outcome.ending.get()? {
                Ok(Ending::Aborted) => Ok(()),
                Ok(Ending::Committed) => Err(TransactionError::misuse(
                    "the last transaction has committed",
                )),
                Err(fatal_error) => Err(fatal_error.clone()),
            })
        };
        self.wait("the abort has not ended", timeout, settled).await
    }
}

impl TransactionOutcome {
    /// What a commit comes to, once that is known.
    fn commit_result(&self) -> Option<CallResult> {
        match (self.ending.get(), self.abortable_error.get()) {
            (Some(Ok(Ending::Committed)), _) => Some(Ok(())),
            (Some(Err(fatal_error)), _) => Some(Err(fatal_error.clone())),
            (_, Some(cause)) => Some(Err(TransactionError::new(Recovery::Abort, cause.clone()))),
            (Some(Ok(Ending::Aborted)), None) => {
                Some(Err(TransactionError::misuse("the transaction was aborted")))
            }
            (None, None) => None,
        }
    }
}

fn check_takes_offsets(
    state: &TransactionState,
    own: Option<&Arc<TransactionOutcome>>,
) -> CallResult {
    if own.is_some_and(|own| !Arc::ptr_eq(own, &state.outcome)) {
        return Err(TransactionError::misuse(NONE_OPEN));
    }
    check_not_fatal(state)?;
    if own.is_none() && state.number != TransactionNumber::NONE {
        let message =
            "no transaction from begin_transaction is open; use Transaction::send_offsets";
        return Err(TransactionError::misuse(message));
    }
    match state.phase {
        Phase::Open => Ok(()),
        Phase::AbortableError => Err(TransactionError::new(Recovery::Abort, state.refusal())),
        _ => Err(TransactionError::misuse(NONE_OPEN)),
    }
}

/// Returns the job that stores the offsets. A call that is repeated gets the job of its first try.
fn queue_offsets(
    state: &mut TransactionState,
    offsets: GroupOffsets,
    now: Time,
) -> CallResult<Arc<OffsetsJob>> {
    for topic in offsets.offsets.keys() {
        if let Err(why) = check_topic_name(topic) {
            // A commit without these offsets would have the group read its records again.
            let invalid = || Error::new(ErrorKind::InvalidTopic, why);
            let cause = state.outcome.abortable_error.get_or_init(invalid).clone();
            state.phase = Phase::AbortableError;
            return Err(TransactionError::new(Recovery::Abort, cause));
        }
    }
    if let Some(last) = state.jobs.back()
        && last.offsets == offsets
    {
        return Ok(last.clone());
    }
    let job = Arc::new(OffsetsJob {
        offsets,
        created_at: now,
        stored: Default::default(),
    });
    if job.offsets.offsets.is_empty() {
        // If this were sent, a commit could follow that the coordinator finds empty.
        job.stored.get_or_init(|| ());
    } else {
        state.jobs.push_back(job.clone());
    }
    Ok(job)
}

fn check_not_fatal(state: &TransactionState) -> CallResult {
    if state.phase == Phase::FatalError {
        Err(fatal_error(state))
    } else {
        Ok(())
    }
}

fn fatal_error(state: &TransactionState) -> TransactionError {
    state
        .fatal_error
        .clone()
        .unwrap_or_else(|| TransactionError::new(Recovery::GiveUp, state.refusal()))
}
