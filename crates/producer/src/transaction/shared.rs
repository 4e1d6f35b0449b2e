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

use super::{GroupOffsets, Recovery, TransactionError};
use crate::accumulator::{RecordAccumulator, TransactionNumber, closed_error};
use crate::sync::{Mutex, MutexGuard};

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Phase {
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

/// One transaction's story, which a caller can keep after the next has begun.
#[derive(Default)]
pub(super) struct TransactionOutcome {
    /// Why it cannot commit. It is never set while a commit could still take effect.
    pub(super) spoiled: OnceLock<Error>,
    pub(super) ending: OnceLock<Result<Ending, TransactionError>>,
}

pub(crate) struct OffsetsJob {
    pub(crate) offsets: GroupOffsets,
    pub(crate) created_at: Time,
    pub(super) stored: OnceLock<()>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) phase: Phase,
    pub(crate) jobs: VecDeque<Arc<OffsetsJob>>,
    /// Whether a commit has left for the coordinator and not been surely refused.
    pub(crate) commit_in_doubt: bool,
    /// Why the coordinator is not getting on.
    pub(crate) last_error: Option<Error>,
    /// Whose records the latest transaction takes.
    pub(super) number: TransactionNumber,
    /// How many transactions have begun, and when the latest did.
    pub(super) begun: u64,
    pub(super) begun_at: Time,
    /// When the coordinator could first know of the open transaction. Its timeout runs from then.
    pub(crate) announced_at: Option<Time>,
    pub(super) course: Arc<TransactionOutcome>,
    /// No caller is left to abort it.
    pub(super) aborts_if_spoiled: bool,
    pub(super) closed: bool,
    pub(super) death: Option<TransactionError>,
    waiters: BTreeMap<(Time, u64), Waker>,
    waits: u64,
}

impl State {
    /// Why a record of `transaction` is not taken.
    pub(crate) fn refusal_for(&self, transaction: TransactionNumber) -> Error {
        let is_finished = self.closed || self.phase == Phase::FatalError;
        let is_latest = transaction == self.number;
        let message = if is_finished {
            return self.refusal();
        } else if transaction == TransactionNumber::NONE {
            if is_latest {
                return self.refusal();
            }
            "transactional.id is set, and this send is part of no transaction; use \
             Transaction::send, or a handle from Transaction::topic"
        } else if is_latest && matches!(self.phase, Phase::AbortableError | Phase::Aborting) {
            return self.refusal();
        } else {
            "the transaction has ended, and takes no more records"
        };
        Error::new(ErrorKind::TransactionState, message)
    }

    /// Why a record is not taken, or will not be sent.
    pub(crate) fn refusal(&self) -> Error {
        let (kind, message) = match self.phase {
            Phase::AbortableError | Phase::Aborting => {
                (ErrorKind::Aborted, "its transaction is being given up")
            }
            Phase::FatalError => {
                return self
                    .death
                    .as_ref()
                    .map_or_else(closed_error, |death| death.cause.clone());
            }
            _ if self.closed => return closed_error(),
            _ => (
                ErrorKind::TransactionState,
                "transactional.id is set, and no transaction is open; begin one",
            ),
        };
        let cause = self
            .course
            .spoiled
            .get()
            .filter(|_| kind == ErrorKind::Aborted);
        Error::new(kind, message).caused_by(cause.cloned())
    }

    /// Whether a transaction has begun and not ended.
    pub(super) fn is_in_transaction(&self) -> bool {
        matches!(
            self.phase,
            Phase::Open | Phase::Committing | Phase::AbortableError | Phase::Aborting
        )
    }

    fn spoil(&mut self, cause: &Error) {
        if self.commit_in_doubt {
            return;
        }
        self.course.spoiled.get_or_init(|| cause.clone());
        self.phase = if self.aborts_if_spoiled {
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

/// Its lock comes after the slots' and before the incomplete's.
#[derive(Default)]
pub(crate) struct SharedTransaction {
    state: Mutex<State>,
    /// Held by the first of the callers who wait to begin a transaction. It is fair, so they go
    /// in the order in which they came.
    pub(super) next_in_turn: tokio::sync::Mutex<()>,
}

impl SharedTransaction {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Lets `change` look at the state, and then tells everyone of a new phase.
    pub(super) fn change<T>(
        &self,
        accumulator: &RecordAccumulator,
        change: impl FnOnce(&mut State) -> T,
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
    pub(crate) fn spoil(&self, accumulator: &RecordAccumulator, cause: &Error) {
        self.change(accumulator, |state| {
            if matches!(state.phase, Phase::Open | Phase::Committing) {
                state.spoil(cause);
            }
        });
    }

    /// A send was refused. It counts only against its own transaction, and only before the commit.
    pub(crate) fn spoil_open(
        &self,
        accumulator: &RecordAccumulator,
        transaction: TransactionNumber,
        cause: &Error,
    ) {
        self.change(accumulator, |state| {
            if state.phase == Phase::Open && state.number == transaction {
                state.spoil(cause);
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
                state.course.ending.get_or_init(|| Ok(ending));
                state.phase = Phase::Ready;
                state.commit_in_doubt = false;
                state.announced_at = None;
            }
        });
    }

    pub(crate) fn die(&self, accumulator: &RecordAccumulator, cause: Error) {
        self.change(accumulator, |state| {
            let may_have_committed = state.commit_in_doubt;
            let death = TransactionError {
                recovery: Recovery::GiveUp,
                cause,
                may_have_committed,
            };
            state.course.ending.get_or_init(|| Err(death.clone()));
            state.death.get_or_insert(death);
            state.phase = Phase::FatalError;
        });
    }

    /// Aborts a transaction that is open, and returns whether one was open or committing.
    pub(crate) fn close(&self, accumulator: &RecordAccumulator) -> bool {
        self.change(accumulator, |state| {
            (state.closed, state.aborts_if_spoiled) = (true, true);
            let open = matches!(state.phase, Phase::Open | Phase::AbortableError);
            if open {
                state.course.spoiled.get_or_init(closed_error);
                state.phase = Phase::Aborting;
            }
            open || state.phase == Phase::Committing
        })
    }

    /// Whether a commit or an abort is under way.
    pub(crate) fn is_ending(&self) -> bool {
        matches!(self.lock().phase, Phase::Committing | Phase::Aborting)
    }

    /// Why the latest transaction is not known to have committed, unless it is.
    pub(crate) fn uncommitted(&self) -> Option<Error> {
        let state = self.lock();
        match state.course.ending.get() {
            Some(Ok(Ending::Committed)) => None,
            Some(Err(death)) if death.may_have_committed => {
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

    /// Waits for `settled` to give an answer. At `deadline` it gives the last_error, if there is any.
    pub(super) async fn wait<T>(
        &self,
        accumulator: &RecordAccumulator,
        deadline: Time,
        mut settled: impl FnMut(&State) -> Option<T>,
    ) -> Result<T, Option<Error>> {
        struct Place<'a>(&'a SharedTransaction, (Time, u64));
        impl Drop for Place<'_> {
            fn drop(&mut self) {
                let _waker = self.0.lock().waiters.remove(&self.1);
            }
        }
        let place = {
            let mut state = self.lock();
            state.waits += 1;
            Place(self, (deadline, state.waits))
        };
        poll_fn(|cx| {
            let mut state = self.lock();
            if let Some(answer) = settled(&state) {
                return Poll::Ready(Ok(answer));
            } else if deadline <= accumulator.clock.now() {
                return Poll::Ready(Err(state.last_error.clone()));
            }
            state.waiters.insert(place.1, cx.waker().clone());
            drop(state);
            // The caller may have no timer, so the core ends the wait.
            accumulator.inbox.wake();
            Poll::Pending
        })
        .await
    }
}

fn wake_all(mut state: MutexGuard<'_, State>) {
    let waiters = std::mem::take(&mut state.waiters);
    drop(state);
    waiters.into_values().for_each(Waker::wake);
}
