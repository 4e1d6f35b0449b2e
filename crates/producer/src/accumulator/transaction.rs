//! Where callers and the core meet over a transaction. Callers ask, by changing the phase; only the
//! core ends one.
//!
//! Outside [`Phase::Open`] no batch can be begun. So once the batches are gone, the transaction's
//! records are known, whatever other threads are sending.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use kurier_cluster::{Error, ErrorKind, Time};
use kurier_protocol::ErrorCode;

use super::{RecordAccumulator, TransactionNumber, closed_error};
use crate::group_offsets::GroupOffsets;
use crate::outcome::{Recovery, TransactionError};
use crate::sync::{Mutex, MutexGuard};

/// How far a transactional producer has come.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[allow(missing_docs, reason = "the names are those of Kafka's states")]
pub enum Phase {
    #[default]
    Uninitialized,
    Initializing,
    Ready,
    Open,
    Committing,
    /// Something has failed, and the caller has yet to abort.
    AbortableError,
    Aborting,
    FatalError,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Ending {
    Committed,
    Aborted,
}

/// How one transaction ended. A caller can keep it after the next transaction has begun.
#[derive(Default)]
pub(crate) struct TransactionOutcome {
    /// Why the transaction cannot commit. This is never set while a commit could still take effect.
    pub(crate) abortable_error: OnceLock<Error>,
    pub(crate) ending: OnceLock<Result<Ending, TransactionError>>,
}

/// A group's offsets that are to be stored with the transaction.
pub(crate) struct OffsetsJob {
    pub(crate) offsets: GroupOffsets,
    pub(crate) created_at: Time,
    pub(crate) stored: OnceLock<()>,
}

#[derive(Default)]
pub(crate) struct TransactionState {
    pub(crate) phase: Phase,
    pub(crate) jobs: VecDeque<Arc<OffsetsJob>>,
    /// Whether a commit has left for the coordinator and not been surely refused.
    pub(crate) commit_in_doubt: bool,
    /// Why the latest request to a coordinator failed, unless one has succeeded since.
    pub(crate) last_error: Option<Error>,
    /// Whose records the latest transaction takes.
    pub(crate) number: TransactionNumber,
    /// How many transactions have begun, and when the latest did.
    pub(crate) begun: u64,
    pub(crate) begun_at: Time,
    /// When the coordinator could first know of the open transaction. Its timeout runs from then.
    pub(crate) announced_at: Option<Time>,
    pub(crate) outcome: Arc<TransactionOutcome>,
    /// Whether no caller is left to abort the transaction, so that an error must do so.
    pub(crate) aborts_on_error: bool,
    pub(crate) closed: bool,
    pub(crate) fatal_error: Option<TransactionError>,
    /// By deadline, and then by the number that `waits` gave.
    waiters: BTreeMap<(Time, u64), Waker>,
    waits: u64,
}

impl TransactionState {
    /// Why a record of `transaction` is not taken.
    pub(crate) fn refusal_for(&self, transaction: TransactionNumber) -> Error {
        let is_finished = self.closed || self.phase == Phase::FatalError;
        let is_aborting = matches!(self.phase, Phase::AbortableError | Phase::Aborting);
        let is_plain = transaction == TransactionNumber::NONE;
        if is_finished || (transaction == self.number && (is_plain || is_aborting)) {
            return self.refusal();
        }
        let message = if is_plain {
            "transactional.id is set, and this send is part of no transaction; use \
             Transaction::send, or a handle from Transaction::topic"
        } else {
            "the transaction has ended, and takes no more records"
        };
        Error::new(ErrorKind::TransactionState, message)
    }

    /// Why a record of the latest transaction is not taken, or will not be sent.
    pub(crate) fn refusal(&self) -> Error {
        if matches!(self.phase, Phase::AbortableError | Phase::Aborting) {
            let cause = self.outcome.abortable_error.get().cloned();
            return Error::new(ErrorKind::Aborted, "its transaction is being given up")
                .caused_by(cause);
        }
        if let Some(fatal_error) = &self.fatal_error {
            return fatal_error.cause.clone();
        }
        if self.closed {
            return closed_error();
        }
        let message = "transactional.id is set, and no transaction is open; begin one";
        Error::new(ErrorKind::TransactionState, message)
    }

    /// Whether a transaction has begun and not ended.
    pub(crate) fn is_in_transaction(&self) -> bool {
        matches!(
            self.phase,
            Phase::Open | Phase::Committing | Phase::AbortableError | Phase::Aborting
        )
    }

    fn set_abortable_error(&mut self, cause: &Error) {
        if self.commit_in_doubt {
            return;
        }
        self.outcome.abortable_error.get_or_init(|| cause.clone());
        self.phase = if self.aborts_on_error {
            Phase::Aborting
        } else {
            Phase::AbortableError
        };
    }

    pub(crate) fn next_deadline(&self) -> Time {
        self.waiters
            .first_key_value()
            .map_or(Time::NEVER, |(&(deadline, _), _)| deadline)
    }
}

/// The transaction state that callers and the core share.
#[derive(Default)]
pub(crate) struct SharedTransaction {
    state: Mutex<TransactionState>,
    /// Held by the first of the callers who wait to begin a transaction. It is fair, so they go
    /// in the order in which they came.
    pub(crate) next_in_turn: tokio::sync::Mutex<()>,
}

impl SharedTransaction {
    pub(crate) fn lock(&self) -> MutexGuard<'_, TransactionState> {
        self.state.lock()
    }

    /// Lets `change` look at the state, and then tells everyone of a new phase.
    pub(crate) fn change<T>(
        &self,
        accumulator: &RecordAccumulator,
        change: impl FnOnce(&mut TransactionState) -> T,
    ) -> T {
        let mut state = self.lock();
        let before = state.phase;
        let result = change(&mut state);
        if state.phase != before {
            let after = state.phase;
            if after == Phase::Open {
                accumulator.open_gate(state.number);
            } else {
                accumulator.shut_gate(state.refusal());
            }
            if !matches!(state.phase, Phase::Open | Phase::Committing) {
                state.jobs.clear();
            }
            wake_all(state);
            tracing::debug!(from = ?before, to = ?after, "transaction");
            accumulator.inbox.hurry(accumulator.clock.now());
            accumulator.inbox.wake();
        }
        result
    }

    /// A record, or a request of the transaction's, has failed.
    pub(crate) fn set_abortable_error(&self, accumulator: &RecordAccumulator, cause: &Error) {
        self.change(accumulator, |state| {
            if matches!(state.phase, Phase::Open | Phase::Committing) {
                state.set_abortable_error(cause);
            }
        });
    }

    /// A send was refused. It counts only against its own transaction, and only before the commit.
    pub(crate) fn fail_if_open(
        &self,
        accumulator: &RecordAccumulator,
        transaction: TransactionNumber,
        cause: &Error,
    ) {
        self.change(accumulator, |state| {
            if state.phase == Phase::Open && state.number == transaction {
                state.set_abortable_error(cause);
            }
        });
    }

    /// A coordinator that times a transaction out tells nobody, and later requests draw errors
    /// that do not say so. This adds the likely reason to such an error.
    pub(crate) fn explain_timeout(&self, accumulator: &RecordAccumulator, error: Error) -> Error {
        let is_symptom = matches!(
            error.code(),
            Some(
                ErrorCode::INVALID_TXN_STATE
                    | ErrorCode::INVALID_PRODUCER_EPOCH
                    | ErrorCode::PRODUCER_FENCED
                    | ErrorCode::TRANSACTION_ABORTABLE
            )
        );
        let timeout = accumulator.config.transaction_timeout;
        let announced_at = self.lock().announced_at;
        let is_overdue = announced_at.is_some_and(|at| at + timeout <= accumulator.clock.now());
        if !is_symptom || !is_overdue {
            return error;
        }
        error.within(format_args!(
            "the transaction timed out, as it was open for more than {timeout:?} (transaction.timeout.ms)"
        ))
    }

    pub(crate) fn initialized(&self, accumulator: &RecordAccumulator) {
        self.change(accumulator, |state| {
            if state.phase == Phase::Initializing {
                state.phase = Phase::Ready;
            }
        });
    }

    pub(crate) fn stored(&self, job: &Arc<OffsetsJob>) {
        let mut state = self.lock();
        job.stored.get_or_init(|| ());
        state.jobs.retain(|other| !Arc::ptr_eq(other, job));
        wake_all(state);
    }

    pub(crate) fn ended(&self, accumulator: &RecordAccumulator, ending: Ending) {
        self.change(accumulator, |state| {
            if state.phase != Phase::FatalError {
                state.outcome.ending.get_or_init(|| Ok(ending));
                state.phase = Phase::Ready;
                state.commit_in_doubt = false;
                state.announced_at = None;
            }
        });
    }

    pub(crate) fn set_fatal_error(&self, accumulator: &RecordAccumulator, cause: Error) {
        self.change(accumulator, |state| {
            let may_have_committed = state.commit_in_doubt;
            let fatal_error = TransactionError {
                recovery: Recovery::GiveUp,
                cause,
                may_have_committed,
            };
            state
                .outcome
                .ending
                .get_or_init(|| Err(fatal_error.clone()));
            state.fatal_error.get_or_insert(fatal_error);
            state.phase = Phase::FatalError;
        });
    }

    /// Aborts a transaction that is open, and returns whether one was open or committing.
    pub(crate) fn close(&self, accumulator: &RecordAccumulator) -> bool {
        self.change(accumulator, |state| {
            state.closed = true;
            state.aborts_on_error = true;
            let open = matches!(state.phase, Phase::Open | Phase::AbortableError);
            if open {
                state.outcome.abortable_error.get_or_init(closed_error);
                state.phase = Phase::Aborting;
            }
            open || state.phase == Phase::Committing
        })
    }

    /// Whether a transaction has begun, and neither a commit nor an abort has.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.lock().phase, Phase::Open | Phase::AbortableError)
    }

    /// Whether a commit or an abort is under way.
    pub(crate) fn is_ending(&self) -> bool {
        matches!(self.lock().phase, Phase::Committing | Phase::Aborting)
    }

    /// Why the latest transaction is not known to have committed, unless it is.
    pub(crate) fn uncommitted(&self) -> Option<Error> {
        let state = self.lock();
        match state.outcome.ending.get() {
            Some(Ok(Ending::Committed)) => None,
            Some(Err(fatal_error)) if fatal_error.may_have_committed => {
                let message =
                    "the producer closed before it learned whether its transaction committed";
                Some(Error::new(ErrorKind::Closed, message))
            }
            _ => Some(Error::new(
                ErrorKind::Aborted,
                "the producer closed before its transaction committed",
            )),
        }
    }

    /// Wakes the callers whose time is up.
    pub(crate) fn run_timers(&self, now: Time) {
        let state = self.lock();
        if state.next_deadline() <= now {
            wake_all(state);
        }
    }

    /// Waits for `settled` to give an answer. At `deadline` it gives the last error, if there is any.
    pub(crate) async fn wait<T>(
        &self,
        accumulator: &RecordAccumulator,
        deadline: Time,
        mut settled: impl FnMut(&TransactionState) -> Option<T>,
    ) -> Result<T, Option<Error>> {
        let waiter = Waiter::new(self, deadline);
        poll_fn(|cx| {
            let mut state = self.lock();
            if let Some(answer) = settled(&state) {
                return Poll::Ready(Ok(answer));
            } else if deadline <= accumulator.clock.now() {
                return Poll::Ready(Err(state.last_error.clone()));
            }
            state.waiters.insert(waiter.key, cx.waker().clone());
            drop(state);
            // The caller may have no timer, so the core ends the wait.
            accumulator.inbox.wake();
            Poll::Pending
        })
        .await
    }
}

/// A caller that waits. If it gives up, its drop removes its waker.
struct Waiter<'a> {
    shared: &'a SharedTransaction,
    key: (Time, u64),
}

impl<'a> Waiter<'a> {
    fn new(shared: &'a SharedTransaction, deadline: Time) -> Self {
        let mut state = shared.lock();
        state.waits += 1;
        Self {
            shared,
            key: (deadline, state.waits),
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        // The waker is dropped after the lock is released, because that can run the user's code.
        let _waker = self.shared.lock().waiters.remove(&self.key);
    }
}

fn wake_all(mut state: MutexGuard<'_, TransactionState>) {
    let waiters = std::mem::take(&mut state.waiters);
    drop(state);
    for waker in waiters.into_values() {
        waker.wake();
    }
}
