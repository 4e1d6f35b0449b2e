//! Remembers which failed records have yet to be reported.
//!
//! A failure is reported by its receipt or else by a flush. Each handle has a cursor in the history
//! of failures, so that one handle's flush cannot hide a failure from another handle that was there
//! when it happened. Only the counts between cursors are kept, so the log grows with the number of
//! handles and not with the number of failures. What nobody has seen by the end goes to standard
//! error.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kurier_cluster::Error;

use super::errors::{Fate, FlushError};
use crate::sync::Mutex;

/// How many batches had failed at some moment.
type Position = u64;

/// One producer's failures. Its handles and its failed batches share it.
pub(crate) struct FailureLog {
    state: Arc<Mutex<State>>,
    /// When a layer above said that its producer had been dropped.
    pub(crate) dropped_at: OnceLock<Instant>,
}

struct State {
    end: Position,
    /// Some flush has reported all before this. It counts as a cursor, so `spans` is never empty.
    reported: Position,
    /// For each position that has a cursor, the failures from there to the next such position.
    spans: BTreeMap<Position, Span>,
    /// Whether losses are still to be printed.
    owes_loss_report: bool,
    /// Whether each failure reaches the program anyway, by a callback or by failing a commit.
    has_listener: bool,
    /// The failures from before the exit whose callbacks have yet to run.
    awaiting_callbacks: BTreeMap<Position, Tally>,
    /// The losses, once the process is exiting. A receipt or a flush takes nothing from them,
    /// because its caller may not live to act on it.
    exit_losses: Option<Tally>,
}

#[derive(Default)]
struct Span {
    cursors: usize,
    tally: Tally,
}

/// Failed records that nobody has taken from their receipts.
#[derive(Clone, Default)]
struct Tally {
    not_written: u64,
    maybe_written: u64,
    /// Present whenever a count is above zero.
    first_cause: Option<Error>,
}

/// A place in the log, from which failures can be counted.
pub(crate) struct FailureCursor {
    log: Arc<FailureLog>,
    /// It is locked before the log is.
    position: Mutex<Position>,
}

/// A failed batch's entry in the log.
pub(crate) struct LoggedFailure {
    log: Arc<FailureLog>,
    position: Position,
    fate: Fate,
    failed_at: Instant,
    /// For each record, whether a receipt has given out its failure.
    is_taken: Mutex<Vec<bool>>,
}

/// Prints, once, the failures that nobody saw. That happens when the last handle and the last
/// failed receipt are gone, or else at exit.
pub(crate) struct LossReport(Arc<Mutex<State>>);

impl FailureLog {
    pub(crate) fn new() -> Arc<Self> {
        let mut state = State {
            end: 0,
            reported: 0,
            spans: BTreeMap::new(),
            owes_loss_report: false,
            has_listener: false,
            awaiting_callbacks: BTreeMap::new(),
            exit_losses: None,
        };
        state.add_cursor(0);
        Arc::new(Self {
            state: Arc::new(Mutex::new(state)),
            dropped_at: OnceLock::new(),
        })
    }

    pub(crate) fn add(self: &Arc<Self>, fate: Fate, records: u32, cause: &Error) -> LoggedFailure {
        let tally = Tally::new(fate, records.into(), cause);
        let mut state = self.state.lock();
        let position = state.end;
        state.end += 1;
        if let Some(span) = state.span_of(position) {
            span.tally.add(&tally);
        }
        if let Some(losses) = &mut state.exit_losses {
            losses.add(&tally);
        } else if state.has_listener {
            state.awaiting_callbacks.insert(position, tally);
        }
        LoggedFailure {
            log: self.clone(),
            position,
            fate,
            failed_at: Instant::now(),
            is_taken: Mutex::new(vec![false; records as usize]),
        }
    }

    /// Turns the loss report on.
    pub(crate) fn report_losses(&self, has_listener: bool) -> LossReport {
        let mut state = self.state.lock();
        state.owes_loss_report = true;
        state.has_listener = has_listener;
        LossReport(self.state.clone())
    }

    /// The listener has seen the failures so far, and later ones count as unseen.
    pub(crate) fn remove_listener(&self) {
        let mut state = self.state.lock();
        if state.has_listener {
            state.has_listener = false;
            let reported = state.reported;
            state.reported = state.move_to_end(reported);
        }
    }

    /// A cursor before the failures that no flush has reported.
    pub(crate) fn unreported(self: &Arc<Self>) -> FailureCursor {
        self.cursor(|state| state.reported)
    }

    /// A cursor after every failure so far.
    pub(crate) fn latest(self: &Arc<Self>) -> FailureCursor {
        self.cursor(|state| state.end)
    }

    fn cursor(self: &Arc<Self>, choose: impl FnOnce(&State) -> Position) -> FailureCursor {
        let mut state = self.state.lock();
        let position = choose(&state);
        state.add_cursor(position);
        FailureCursor {
            log: self.clone(),
            position: Mutex::new(position),
        }
    }
}

impl Drop for FailureLog {
    fn drop(&mut self) {
        self.state.lock().print_losses();
    }
}

impl LossReport {
    pub(crate) fn is_pending(&self) -> bool {
        self.0.lock().owes_loss_report
    }

    /// From now on every failure counts as a loss.
    pub(crate) fn begin_exit(&self) {
        let mut state = self.0.lock();
        state.exit_losses = Some(state.unseen());
    }

    /// Counts records that will get no outcome before the process is gone.
    pub(crate) fn add(&self, fate: Fate, records: u64, cause: &Error) {
        if let Some(losses) = &mut self.0.lock().exit_losses {
            losses.add(&Tally::new(fate, records, cause));
        }
    }

    /// Adds `remark` to the cause that will be printed.
    pub(crate) fn explain(&self, remark: impl fmt::Display) {
        if let Some(losses) = &mut self.0.lock().exit_losses
            && let Some(cause) = &mut losses.first_cause
        {
            *cause = cause.retold(format_args!("{cause} ({remark})"));
        }
    }

    pub(crate) fn print(&self) {
        self.0.lock().print_losses();
    }
}

impl FailureCursor {
    /// The failures after this cursor. They stay unreported.
    pub(crate) fn peek(&self) -> Result<(), FlushError> {
        let position = *self.position.lock();
        self.log.state.lock().since(position).into_result()
    }

    /// The caller is hearing of the failures so far in another way, so no flush needs to report them.
    pub(crate) fn skip_to_end(&self) {
        let _ = self.report_since(self);
    }

    /// Reports the failures after `start`, and moves this cursor past them.
    pub(crate) fn report_since(&self, start: &Self) -> Result<(), FlushError> {
        let start = *start.position.lock();
        let mut position = self.position.lock();
        let mut state = self.log.state.lock();
        let tally = state.since(start);
        *position = state.move_to_end(*position);
        let reported = state.reported;
        state.reported = state.move_to_end(reported);
        tally.into_result()
    }
}

impl Clone for FailureCursor {
    fn clone(&self) -> Self {
        let position = self.position.lock();
        self.log.cursor(|_| *position)
    }
}

impl Drop for FailureCursor {
    fn drop(&mut self) {
        let position = *self.position.lock();
        self.log.state.lock().remove_cursor(position);
    }
}

impl LoggedFailure {
    /// Whether the producer was dropped before the failure, or within `margin` after it.
    pub(super) fn met_drop(&self, margin: Duration) -> bool {
        self.log
            .dropped_at
            .get()
            .is_some_and(|&at| at <= self.failed_at + margin)
    }

    /// The batch's callbacks have run, or it has none.
    pub(crate) fn mark_called_back(&self) {
        let mut state = self.log.state.lock();
        state.awaiting_callbacks.remove(&self.position);
    }

    /// A receipt has given out the failure of the record at `index`, so no flush needs to.
    #[cold]
    pub(super) fn mark_taken(&self, index: u32) {
        let was_taken = std::mem::replace(&mut self.is_taken.lock()[index as usize], true);
        if !was_taken && let Some(span) = self.log.state.lock().span_of(self.position) {
            span.tally.remove_one(self.fate);
        }
    }
}

impl State {
    fn unseen(&self) -> Tally {
        if self.has_listener {
            return Tally::default();
        }
        self.since(self.reported)
    }

    /// It prints under the lock, so that an exit cannot slip in while another thread is about to.
    fn print_losses(&mut self) {
        if !std::mem::take(&mut self.owes_loss_report) {
            return;
        }
        let mut losses = self.exit_losses.take().unwrap_or_else(|| self.unseen());
        for unheard in self.awaiting_callbacks.values() {
            losses.add(unheard);
        }
        if let Err(lost) = losses.into_result() {
            let count = lost.not_written + lost.maybe_written;
            let noun = if count == 1 { "record" } else { "records" };
            kurier_exit::write_to_stderr(&format!(
                "kurier: a producer lost {count} {noun} ({} not written, {} maybe written); the first: {}",
                lost.not_written, lost.maybe_written, lost.cause,
            ));
        }
    }

    /// `None` if every cursor has passed `position`.
    fn span_of(&mut self, position: Position) -> Option<&mut Span> {
        let (_, span) = self.spans.range_mut(..=position).next_back()?;
        Some(span)
    }

    fn since(&self, position: Position) -> Tally {
        let mut total = Tally::default();
        for (_, span) in self.spans.range(position..) {
            total.add(&span.tally);
        }
        total
    }

    /// `position` is the end, or has a cursor already.
    fn add_cursor(&mut self, position: Position) {
        self.spans.entry(position).or_default().cursors += 1;
    }

    fn remove_cursor(&mut self, position: Position) {
        let Some(span) = self.spans.get_mut(&position) else {
            return;
        };
        span.cursors -= 1;
        if span.cursors == 0
            && let Some(removed) = self.spans.remove(&position)
            && let Some(earlier) = self.span_of(position)
        {
            earlier.tally.add(&removed.tally);
        }
    }

    /// Moves one cursor, and returns its new position.
    fn move_to_end(&mut self, from: Position) -> Position {
        self.add_cursor(self.end);
        self.remove_cursor(from);
        self.end
    }
}

impl Tally {
    fn new(fate: Fate, records: u64, cause: &Error) -> Self {
        let mut tally = Self::default();
        if records > 0 {
            *tally.count_of(fate) = records;
            tally.first_cause = Some(cause.clone());
        }
        tally
    }

    fn count_of(&mut self, fate: Fate) -> &mut u64 {
        match fate {
            Fate::NotWritten => &mut self.not_written,
            Fate::MaybeWritten => &mut self.maybe_written,
        }
    }

    fn add(&mut self, later: &Self) {
        self.not_written += later.not_written;
        self.maybe_written += later.maybe_written;
        if self.first_cause.is_none() {
            self.first_cause.clone_from(&later.first_cause);
        }
    }

    fn remove_one(&mut self, fate: Fate) {
        *self.count_of(fate) -= 1;
        if self.not_written == 0 && self.maybe_written == 0 {
            self.first_cause = None;
        }
    }

    fn into_result(self) -> Result<(), FlushError> {
        match self.first_cause {
            None => Ok(()),
            Some(cause) => Err(FlushError {
                not_written: self.not_written,
                maybe_written: self.maybe_written,
                cause,
            }),
        }
    }
}
