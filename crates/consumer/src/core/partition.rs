//! One partition's way from its starting position to its end.

use std::time::Duration;

use kurier_cluster::state::Leader;
use kurier_cluster::{Error, ErrorKind, Stage, Time, TopicPartition};
use kurier_protocol::ErrorCode;
use kurier_protocol::list_offsets::{IsolationLevel, LogPoint};

use super::cursor::Cursor;
use super::lookup::Lookup;
use super::retry::Stall;
use crate::config::ConsumerConfig;
use crate::position::{LogPosition, Position};

/// A stall that lasts this long gets one warning, so that a long wait is never a mystery.
const WARN_OF_STALL_AFTER: Duration = Duration::from_secs(3);

#[derive(Debug)]
enum Phase {
    /// The starting position is being turned into an offset.
    Starting(Lookup),
    Reading(Cursor),
    /// The leader has called the position out of range, and is being asked what it holds.
    OutOfRange(Cursor, Lookup),
    Finished,
}

/// The request that a partition needs next. A leader is sent the kinds in this order.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Need {
    Offset(LogPoint),
    /// KIP-320: the leader has changed, and may lack records that the old one served.
    TruncationCheck {
        last_epoch: i32,
    },
    Records {
        offset: i64,
    },
}

#[derive(Debug)]
pub(super) struct PartitionState {
    pub(super) id: TopicPartition,
    start: Position,
    /// The leader epoch of the checkpoint that `start` came from.
    start_epoch: Option<i32>,
    phase: Phase,
    /// The leader epoch under which the position is known to be in the log.
    checked_epoch: Option<i32>,
    /// Whether a Fetch has succeeded. ListOffsets names a topic and Fetch gives its id, so only
    /// then are the offsets known to be those of the right topic.
    pub(super) is_confirmed: bool,
    /// Whether the next Fetch should be answered at once, to end a doubt or a failure.
    pub(super) wants_quick_answer: bool,
    /// The request under way, by its serial number. The answer to any other is stale.
    pub(super) in_flight: Option<u64>,
    /// The request that last brought records. Those who have waited longest are asked for first.
    pub(super) last_served: u64,
    pub(super) stall: Option<Stall>,
}

impl PartitionState {
    pub(super) fn new(
        id: TopicPartition,
        start: Position,
        start_epoch: Option<i32>,
        config: &ConsumerConfig,
    ) -> Self {
        let mut state = Self {
            id,
            start,
            start_epoch,
            phase: Phase::Finished,
            checked_epoch: None,
            is_confirmed: false,
            wants_quick_answer: true,
            in_flight: None,
            last_served: 0,
            stall: None,
        };
        state.begin(config);
        state
    }

    fn begin(&mut self, config: &ConsumerConfig) {
        let lookup = Lookup::for_start(self.start, config.stop_at_end);
        self.phase = match lookup.next_point() {
            Some(_) => Phase::Starting(lookup),
            None => Phase::Reading(self.first_cursor(&lookup, config)),
        };
    }

    fn first_cursor(&self, lookup: &Lookup, config: &ConsumerConfig) -> Cursor {
        // Without an epoch, a truncation to below the start would go unnoticed, and the records that
        // were then written before the start would be skipped.
        let epoch = if self.has_moving_start() {
            lookup.end_epoch()
        } else {
            self.start_epoch
        };
        let start = LogPosition {
            offset: lookup.offset_of(self.start),
            epoch,
        };
        if let Position::Nearest(wanted) = self.start
            && wanted < start.offset
        {
            tracing::warn!(
                "{} no longer holds offset {wanted}, so it is read from offset {}",
                self.id,
                start.offset
            );
        }
        if !config.stop_at_end {
            return Cursor::endless(start);
        }
        let whole_transactions = config.isolation == IsolationLevel::ReadCommitted;
        Cursor::until(start, lookup.range().end, whole_transactions)
    }

    /// Whether a later reader with the same settings would start at another offset. The first
    /// position is then worth a checkpoint.
    pub(super) fn has_moving_start(&self) -> bool {
        !matches!(self.start, Position::Beginning | Position::Offset(_))
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Finished)
    }

    pub(super) fn cursor_mut(&mut self) -> Option<&mut Cursor> {
        match &mut self.phase {
            Phase::Reading(cursor) => Some(cursor),
            _ => None,
        }
    }

    /// `None` while a request is under way, during a backoff, and at the end.
    pub(super) fn need(&self, leader: Leader, now: Time) -> Option<Need> {
        let is_backing_off = self
            .stall
            .as_ref()
            .is_some_and(|stall| now < stall.retry_at);
        if self.in_flight.is_some() || is_backing_off {
            return None;
        }
        match &self.phase {
            Phase::Starting(lookup) | Phase::OutOfRange(_, lookup) => {
                lookup.next_point().map(Need::Offset)
            }
            Phase::Reading(cursor) => Some(match cursor.next.epoch {
                Some(last_epoch)
                    if leader.epoch.is_some() && leader.epoch != self.checked_epoch =>
                {
                    Need::TruncationCheck { last_epoch }
                }
                _ => Need::Records {
                    offset: cursor.next.offset,
                },
            }),
            Phase::Finished => None,
        }
    }

    /// Takes the answer to [`Need::Offset`].
    pub(super) fn take_offset(
        &mut self,
        offset: Option<i64>,
        leader: Leader,
        config: &ConsumerConfig,
    ) -> Result<(), Failure> {
        let (Phase::Starting(lookup) | Phase::OutOfRange(_, lookup)) = &mut self.phase else {
            return Ok(());
        };
        if !lookup.take_answer(offset, leader.epoch) {
            return Err(self.refusal(ErrorCode::OFFSET_NOT_AVAILABLE));
        }
        if lookup.next_point().is_some() {
            return Ok(());
        }
        match std::mem::replace(&mut self.phase, Phase::Finished) {
            Phase::Starting(lookup) => {
                if self.has_moving_start() {
                    self.checked_epoch = lookup.end_epoch();
                }
                self.phase = Phase::Reading(self.first_cursor(&lookup, config));
            }
            Phase::OutOfRange(cursor, lookup) => {
                let wanted = cursor.next.offset;
                let held = lookup.range();
                self.phase = Phase::Reading(cursor);
                let error = self
                    .error(ErrorCode::OFFSET_OUT_OF_RANGE)
                    .advising(format_args!(
                        "it holds offsets {} up to {}, not {wanted}",
                        held.start, held.end
                    ));
                return Err(if (held.start..=held.end).contains(&wanted) {
                    Failure::Passing(error)
                } else {
                    Failure::Fatal(error)
                });
            }
            Phase::Reading(_) | Phase::Finished => {}
        }
        Ok(())
    }

    /// Takes the answer to [`Need::TruncationCheck`]: the offset at which the leader's log leaves
    /// the position's epoch, if the leader knows that epoch.
    pub(super) fn take_epoch_end(
        &mut self,
        epoch_end: Option<i64>,
        leader: Leader,
        config: &ConsumerConfig,
    ) -> Result<(), Failure> {
        let Phase::Reading(Cursor { next, .. }) = self.phase else {
            return Ok(());
        };
        let change = match epoch_end {
            Some(end) if end < next.offset => format!(
                "the log was cut back to offset {end} after it had been read up to {}, and may hold \
                 other records there now; start again from offset {end}",
                next.offset
            ),
            None if next.epoch > leader.epoch => format!(
                "the log is older than the one that was read up to offset {}, so the topic has been \
                 made again or restored; start again from the beginning",
                next.offset
            ),
            _ => {
                self.checked_epoch = leader.epoch;
                return Ok(());
            }
        };
        let error = self.error(ErrorCode::OFFSET_OUT_OF_RANGE);
        // The caller has not heard of this start yet, so it can be looked up afresh.
        if !self.is_confirmed && self.has_moving_start() {
            self.begin(config);
            return Err(Failure::Passing(error));
        }
        Err(Failure::Fatal(error.advising(change)))
    }

    /// The leader cannot answer [`Need::TruncationCheck`], so reading goes on without one.
    pub(super) fn skip_truncation_check(&mut self, leader: Leader) {
        self.checked_epoch = leader.epoch;
    }

    /// A Fetch to this leader has succeeded, and the cursor has taken its batches.
    pub(super) fn note_fetched(&mut self, leader: Leader) {
        self.checked_epoch = leader.epoch;
        self.is_confirmed = true;
        self.wants_quick_answer = false;
        if matches!(&self.phase, Phase::Reading(cursor) if cursor.is_at_end()) {
            self.phase = Phase::Finished;
            self.stall = None;
        }
    }

    /// The leader does not hold the position.
    pub(super) fn note_out_of_range(&mut self, config: &ConsumerConfig) -> Result<(), Failure> {
        // Retention can overtake a start that was only just looked up, and nothing is lost by that.
        if !self.is_confirmed && !matches!(self.start, Position::Offset(_)) {
            self.begin(config);
            return Err(Failure::Passing(self.error(ErrorCode::OFFSET_OUT_OF_RANGE)));
        }
        self.phase = match std::mem::replace(&mut self.phase, Phase::Finished) {
            Phase::Reading(cursor) => Phase::OutOfRange(cursor, Lookup::for_range()),
            other => other,
        };
        Ok(())
    }

    /// Takes note that the partition has come no further. Its next attempt is not put off.
    pub(super) fn note_stall(
        &mut self,
        error: Error,
        config: &ConsumerConfig,
        now: Time,
    ) -> &mut Stall {
        let stall = self
            .stall
            .get_or_insert_with(|| Stall::new(error.clone(), config, now));
        stall.release(config, now);
        if !stall.is_reported && now - stall.began_at >= WARN_OF_STALL_AFTER {
            stall.is_reported = true;
            tracing::warn!(%error, "still waiting to read {}", self.id);
        }
        stall.last_error = error;
        stall
    }

    /// Fails if the partition has come no further for the whole retry timeout.
    pub(super) fn check_retry_timeout(
        &self,
        config: &ConsumerConfig,
        now: Time,
    ) -> Result<(), Error> {
        match &self.stall {
            Some(stall) if stall.give_up_at() <= now => {
                let message = format!(
                    "{} could not be read for {:?}",
                    self.id, config.retry_timeout
                );
                Err(Error::new(ErrorKind::TimedOut, message).caused_by(stall.last_error.clone()))
            }
            _ => Ok(()),
        }
    }

    /// When the partition next needs the core to run.
    pub(super) fn deadline(&self, now: Time) -> Time {
        match &self.stall {
            Some(stall) if stall.retry_at > now => stall.retry_at.min(stall.give_up_at()),
            Some(stall) => stall.give_up_at(),
            None => Time::NEVER,
        }
    }

    pub(super) fn error(&self, code: ErrorCode) -> Error {
        Error::rejected(format_args!("cannot read {}", self.id), code, None).at(Stage::Fetch)
    }

    pub(super) fn refusal(&self, code: ErrorCode) -> Failure {
        // A broker sends UNKNOWN_SERVER_ERROR in passing, as when a segment is deleted under a read.
        if code.is_retriable() || code == ErrorCode::UNKNOWN_SERVER_ERROR {
            Failure::Passing(self.error(code))
        } else {
            Failure::Fatal(self.error(code))
        }
    }
}

/// Why a request did nothing for a partition.
#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// A later attempt may succeed, perhaps with another leader.
    Passing(Error),
    /// Going on is of no use, or would skip records.
    Fatal(Error),
}
