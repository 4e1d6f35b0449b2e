use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::cell::Found;
use super::{DeliveryError, OutcomeCell, WaitError};
use crate::blocking;

/// A record was written.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Ack {
    pub(super) partition: u32,
    pub(super) offset: Option<i64>,
    pub(super) log_append_time: Option<i64>,
}

impl Ack {
    /// The partition that holds it.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// Its offset. There is none with `acks=0`, or when its own answer was lost and only the
    /// acknowledgement of a later record proved that it had been written.
    pub fn offset(&self) -> Option<i64> {
        self.offset
    }

    /// The time that the broker gave it, in milliseconds since 1970, on a `LogAppendTime` topic.
    pub fn log_append_time_millis(&self) -> Option<i64> {
        self.log_append_time
    }
}

/// The outcome of one accepted record, as a future that any executor can poll.
///
/// Dropping it withdraws nothing, and holding it keeps no buffer memory.
pub struct Receipt {
    cell: Arc<OutcomeCell>,
    index: u32,
    waker_index: Option<u32>,
}

impl Receipt {
    #[inline]
    pub(crate) fn new(cell: &Arc<OutcomeCell>, index: u32) -> Self {
        Self::from_parts(cell.clone(), index)
    }

    #[inline]
    pub(crate) fn from_parts(cell: Arc<OutcomeCell>, index: u32) -> Self {
        Self {
            cell,
            index,
            waker_index: None,
        }
    }

    #[inline]
    pub(crate) fn issue(_partition: u32, cell: &Arc<OutcomeCell>, index: u32) -> Self {
        Self::new(cell, index)
    }

    /// The outcome, if it has come.
    #[inline]
    pub fn outcome(&self) -> Option<Result<Ack, DeliveryError>> {
        let outcome = self.cell.look_up(self.index).outcome()?;
        Some(outcome.map_err(DeliveryError::taken))
    }

    /// Blocks until the outcome has come.
    pub fn wait(&self) -> Result<Ack, WaitError> {
        let outcome = match self.outcome() {
            Some(outcome) => outcome,
            None => blocking::block_on(self.cell.deadlock_detector.as_deref(), self.clone())
                .map_err(WaitError::WouldDeadlock)?,
        };
        outcome.map_err(WaitError::Failed)
    }
}

/// The clone and the original both get the outcome.
impl Clone for Receipt {
    fn clone(&self) -> Self {
        Self::new(&self.cell, self.index)
    }
}

impl Future for Receipt {
    type Output = Result<Ack, DeliveryError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().poll_peek(cx).map_err(DeliveryError::taken)
    }
}

impl Receipt {
    /// Polls for the outcome, and leaves a failure for a flush to report.
    #[doc(hidden)]
    #[inline]
    pub fn poll_peek(&mut self, cx: &mut Context<'_>) -> Poll<Result<Ack, DeliveryError>> {
        loop {
            let place = match self.cell.look_up(self.index) {
                Found::Outcome(outcome) => return Poll::Ready(outcome),
                Found::Waiting(place) => place,
            };
            if !Arc::ptr_eq(place.cell, &self.cell) {
                // The record has moved to another batch.
                *self = Self::new(place.cell, place.index);
            } else if self.cell.register(&mut self.waker_index, cx.waker()) {
                return Poll::Pending;
            }
        }
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt")
            .field("outcome", &self.cell.look_up(self.index).outcome())
            .finish()
    }
}
