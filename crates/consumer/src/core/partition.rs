//! One partition's way from its starting position to its end.

use std::ops::Range;
use std::time::Duration;

use kurier_cluster::state::{Leader, Metadata};
use kurier_cluster::{BrokerId, Error, ErrorKind, Stage, Time, TopicPartition};
use kurier_protocol::ErrorCode;
use kurier_protocol::list_offsets::{IsolationLevel, LogPoint};

use super::cursor::Cursor;
use super::lookup::Lookup;
use super::retry::Stall;
use crate::buffer::BufferId;
use crate::config::ConsumerConfig;
use crate::position::{LogPosition, Position};

/// How old the known end of a partition that is not being fetched may get, for its lag.
const END_OFFSET_AGE: Duration = Duration::from_secs(3);
/// How long a follower is read from before the leader is asked again which replica is nearest.
const REPLICA_LEASE: Duration = Duration::from_secs(300);
/// A stall that lasts this long gets one warning, so that a long wait is never a mystery.
const WARN_OF_STALL_AFTER: Duration = Duration::from_secs(3);

/// Where reading starts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    position: Position,
    /// The leader epoch that was stored with the offset.
    epoch: Option<i32>,
}

impl Start {
    pub(super) fn at(position: Position) -> Self {
        Self {
            position,
            epoch: None,
        }
    }

    pub(super) fn resuming(stored: LogPosition) -> Self {
        Self {
            position: Position::Offset(stored.offset),
            epoch: stored.epoch,
        }
    }
}

#[derive(Debug)]
enum Phase {
    /// The group is being asked for its stored offset.
    AwaitingStoredOffset,
    /// Nothing is read until the caller seeks.
    AwaitingSeek,
    /// The starting position is being turned into an offset.
    Starting(Lookup),
    Reading(Cursor),
    /// The leader has called the position out of range, and is being asked what it holds.
    OutOfRange(Cursor, Lookup),
    Finished(Cursor),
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
    pub(super) buffer: BufferId,
    start: Start,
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
    /// The OffsetFetch that is under way for the partition, by its serial number.
    pub(super) offset_request: Option<u64>,
    /// The request that last brought records. Those who have waited longest are asked for first.
    pub(super) last_served: u64,
    pub(super) stall: Option<Stall>,
    /// No request is sent before this time.
    pub(super) not_before: Time,
    /// KIP-392: the follower that the leader has said to read from, and until when.
    replica: Option<(BrokerId, Time)>,
    pub(super) high_watermark: Option<i64>,
    pub(super) log_start: Option<i64>,
    /// How far a Fetch can read, as of the last. An open transaction can hold that below the end.
    pub(super) readable_end: Option<i64>,
    /// The end that the caller was last told it had reached.
    reported_end: Option<i64>,
    /// The bytes for each offset in the last response that had records.
    pub(super) bytes_per_offset: Option<usize>,
    /// When the high watermark was last learned.
    end_learned_at: Time,
    /// How often the partition's stream had been asked for records at the last look.
    pub(super) stream_polls: u64,
    /// No batch is taken from this offset on, while the partition waits for older ones.
    pub(super) held_from: Option<i64>,
    /// Whether a Fetch has brought such a batch, so that another would be of no use.
    pub(super) is_held_back: bool,
}

impl PartitionState {
    /// It reads nothing until it is given a start.
    pub(super) fn new(id: TopicPartition, buffer: BufferId) -> Self {
        Self {
            id,
            buffer,
            start: Start::at(Position::Beginning),
            phase: Phase::AwaitingStoredOffset,
            checked_epoch: None,
            is_confirmed: false,
            wants_quick_answer: true,
            in_flight: None,
            offset_request: None,
            last_served: 0,
            stall: None,
            not_before: Time::ZERO,
            replica: None,
            high_watermark: None,
            log_start: None,
            readable_end: None,
            reported_end: None,
            bytes_per_offset: None,
            end_learned_at: Time::ZERO,
            stream_polls: 0,
            held_from: None,
            is_held_back: false,
        }
    }

    pub(super) fn hold_from(&mut self, offset: Option<i64>) {
        self.held_from = offset;
        self.is_held_back = false;
    }

    /// Reads from here on, whatever was under way.
    pub(super) fn start(&mut self, start: Start, config: &ConsumerConfig) {
        self.enter(Phase::AwaitingSeek);
        self.start = start;
        self.begin(config);
    }

    /// Looks the same start up again, if there is one.
    pub(super) fn start_again(&mut self, config: &ConsumerConfig) {
        if !matches!(
            self.phase,
            Phase::AwaitingStoredOffset | Phase::AwaitingSeek
        ) {
            self.start(self.start, config);
        }
    }

    pub(super) fn awaits_stored_offset(&self) -> bool {
        matches!(self.phase, Phase::AwaitingStoredOffset)
    }

    pub(super) fn await_stored_offset(&mut self) {
        self.enter(Phase::AwaitingStoredOffset);
    }

    pub(super) fn await_seek(&mut self) {
        self.enter(Phase::AwaitingSeek);
    }

    /// The answer to any request that is under way will be ignored.
    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.in_flight = None;
        self.offset_request = None;
        self.checked_epoch = None;
        self.is_confirmed = false;
        self.wants_quick_answer = true;
        self.reported_end = None;
        self.stall = None;
        self.is_held_back = false;
    }

    /// The caller sets the next phase.
    fn take_phase(&mut self) -> Phase {
        std::mem::replace(&mut self.phase, Phase::AwaitingSeek)
    }

    /// Fetches again what the buffer has let go of.
    pub(super) fn rewind_to(&mut self, position: LogPosition) {
        let cursor = match self.take_phase() {
            Phase::Reading(cursor) | Phase::OutOfRange(cursor, _) | Phase::Finished(cursor) => {
                cursor.rewound_to(position)
            }
            _ => Cursor::endless(position),
        };
        self.phase = Phase::Reading(cursor);
        self.reported_end = None;
        self.in_flight = None;
        self.is_held_back = false;
    }

    /// Goes on at the start of a log that has lost the records before it.
    pub(super) fn jump_to(&mut self, offset: i64) {
        if let Some(cursor) = self.cursor_mut() {
            cursor.jump_to(offset);
        }
        self.wants_quick_answer = true;
    }

    pub(super) fn prefer_replica(&mut self, replica: BrokerId, config: &ConsumerConfig, now: Time) {
        // A replica that has just failed may still be the leader's choice, so it is not tried at once.
        if self.stall.is_some() {
            self.not_before = now + config.client.retry_backoff.base;
        }
        self.replica = Some((replica, now + REPLICA_LEASE));
    }

    pub(super) fn replica_to_read(&self, cache: &Metadata, now: Time) -> Option<BrokerId> {
        let (replica, until) = self.replica?;
        (now < until && cache.broker(replica).is_some()).then_some(replica)
    }

    pub(super) fn forget_replica(&mut self) {
        self.replica = None;
    }

    pub(super) fn end_is_stale(&self, now: Time) -> bool {
        self.high_watermark.is_none() || now - self.end_learned_at >= END_OFFSET_AGE
    }

    fn begin(&mut self, config: &ConsumerConfig) {
        let lookup = Lookup::for_start(self.start.position, config.stop_at_end);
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
            self.start.epoch
        };
        let start = LogPosition {
            offset: lookup.offset_of(self.start.position),
            epoch,
        };
        if let Position::Nearest(wanted) = self.start.position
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
        let whole_transactions = config.isolation() == IsolationLevel::ReadCommitted;
        Cursor::until(start, lookup.range().end, whole_transactions)
    }

    /// Whether a later reader with the same settings would start at another offset. The first
    /// position is then worth a checkpoint.
    pub(super) fn has_moving_start(&self) -> bool {
        !matches!(
            self.start.position,
            Position::Beginning | Position::Offset(_)
        )
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Finished(_))
    }

    pub(super) fn fetch_offset(&self) -> Option<i64> {
        match &self.phase {
            Phase::Reading(cursor) => Some(cursor.next.offset),
            _ => None,
        }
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
        if self.in_flight.is_some() || is_backing_off || now < self.not_before {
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
            Phase::AwaitingStoredOffset | Phase::AwaitingSeek | Phase::Finished(_) => None,
        }
    }

    /// Takes the answer to [`Need::Offset`].
    pub(super) fn take_offset(
        &mut self,
        offset: Option<i64>,
        leader: Leader,
        config: &ConsumerConfig,
        now: Time,
    ) -> Result<(), Failure> {
        let (Phase::Starting(lookup) | Phase::OutOfRange(_, lookup)) = &mut self.phase else {
            // The end was asked for only to keep the lag fresh.
            self.high_watermark = offset.or(Some(0));
            self.end_learned_at = now;
            // No Fetch may come for a long time, to show that the trouble has passed.
            self.stall = None;
            return Ok(());
        };
        if !lookup.take_answer(offset, leader.epoch) {
            return Err(self.refusal(ErrorCode::OFFSET_NOT_AVAILABLE));
        }
        if lookup.next_point().is_some() {
            return Ok(());
        }
        match self.take_phase() {
            Phase::Starting(lookup) => {
                if self.has_moving_start() {
                    self.checked_epoch = lookup.end_epoch();
                }
                self.phase = Phase::Reading(self.first_cursor(&lookup, config));
            }
            Phase::OutOfRange(cursor, lookup) => {
                let missing = cursor.next.offset;
                let held = lookup.range();
                self.phase = Phase::Reading(cursor);
                let kind = if missing < held.start {
                    GapKind::Removed { held }
                } else if missing > held.end {
                    GapKind::BeyondEnd { held }
                } else {
                    return Err(Failure::Passing(self.error(ErrorCode::OFFSET_OUT_OF_RANGE)));
                };
                return Err(Failure::Gap(Gap { missing, kind }));
            }
            other => self.phase = other,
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
        let kind = match epoch_end {
            Some(cut_at) if cut_at < next.offset => GapKind::Truncated { cut_at },
            None if next.epoch > leader.epoch => GapKind::OlderLog,
            _ => {
                self.checked_epoch = leader.epoch;
                return Ok(());
            }
        };
        // The caller has not heard of this start yet, so it can be looked up afresh.
        if !self.is_confirmed && self.has_moving_start() {
            self.begin(config);
            return Err(Failure::Passing(self.error(ErrorCode::OFFSET_OUT_OF_RANGE)));
        }
        Err(Failure::Gap(Gap {
            missing: next.offset,
            kind,
        }))
    }

    /// The leader cannot answer [`Need::TruncationCheck`], so reading goes on without one.
    pub(super) fn skip_truncation_check(&mut self, leader: Leader) {
        self.checked_epoch = leader.epoch;
    }

    /// A Fetch to this leader has succeeded, and the cursor has taken its batches.
    pub(super) fn note_fetched(&mut self, leader: Leader, now: Time) {
        self.end_learned_at = now;
        self.checked_epoch = leader.epoch;
        self.is_confirmed = true;
        self.wants_quick_answer = false;
        self.phase = match self.take_phase() {
            Phase::Reading(cursor) if cursor.is_at_end() => {
                self.stall = None;
                Phase::Finished(cursor)
            }
            other => other,
        };
    }

    /// The position, if that is an end of the log which the caller is to be told of now.
    pub(super) fn take_new_end(&mut self, config: &ConsumerConfig) -> Option<LogPosition> {
        if !config.manual.is_some_and(|manual| manual.reports_ends) {
            return None;
        }
        let next = self.cursor_mut()?.next;
        let is_new = next.offset >= self.readable_end? && self.reported_end != Some(next.offset);
        if !is_new {
            return None;
        }
        self.reported_end = Some(next.offset);
        Some(next)
    }

    /// The leader does not hold the position.
    pub(super) fn note_out_of_range(&mut self, config: &ConsumerConfig) -> Result<(), Failure> {
        // Retention can overtake a start that was only just looked up, and nothing is lost by that.
        if !self.is_confirmed && !matches!(self.start.position, Position::Offset(_)) {
            self.begin(config);
            return Err(Failure::Passing(self.error(ErrorCode::OFFSET_OUT_OF_RANGE)));
        }
        self.phase = match self.take_phase() {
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
        let retry_at = self
            .stall
            .as_ref()
            .map_or(Time::ZERO, |stall| stall.retry_at)
            .max(self.not_before);
        let give_up_at = self.stall.as_ref().map_or(Time::NEVER, Stall::give_up_at);
        if retry_at > now {
            retry_at.min(give_up_at)
        } else {
            give_up_at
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
    /// Trying again is unlikely to help.
    Fatal(Error),
    Gap(Gap),
}

/// The log does not hold the next offset, or holds other records before it than were read.
#[derive(Clone, Debug)]
pub(super) struct Gap {
    pub(super) missing: i64,
    pub(super) kind: GapKind,
}

#[derive(Clone, Debug)]
pub(super) enum GapKind {
    /// Retention or an admin has removed the offset.
    Removed { held: Range<i64> },
    /// The log has never been this long, as far as can be told.
    BeyondEnd { held: Range<i64> },
    /// A new leader lacks the records from this offset.
    Truncated { cut_at: i64 },
    /// The log has not reached the leader epoch of the position.
    OlderLog,
}

impl Gap {
    pub(super) fn explanation(&self) -> String {
        let missing = self.missing;
        match &self.kind {
            GapKind::Removed { held } | GapKind::BeyondEnd { held } => {
                format!(
                    "it holds offsets {} up to {}, not {missing}",
                    held.start, held.end
                )
            }
            GapKind::Truncated { cut_at } => format!(
                "the log was cut back to offset {cut_at} after it had been read up to {missing}, and \
                 may hold other records there now"
            ),
            GapKind::OlderLog => format!(
                "the log is older than the one that was read up to offset {missing}, so the topic has \
                 been made again or restored"
            ),
        }
    }

    pub(super) fn into_error(self, state: &PartitionState) -> Error {
        let error = state
            .error(ErrorCode::OFFSET_OUT_OF_RANGE)
            .advising(self.explanation());
        error.advising("start from an offset that it holds, or let gaps be reported and passed")
    }
}
