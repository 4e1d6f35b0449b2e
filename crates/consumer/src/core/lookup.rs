//! Which offsets of a log must be known before a partition can be read from a position.

use std::ops::Range;

use kurier_protocol::list_offsets::LogPoint;

use crate::position::Position;

/// A series of ListOffsets answers for one partition.
///
/// All are asked for at `read_uncommitted`. At `read_committed` a broker ends the log at its first
/// open transaction, so the end and any later time would come out too early.
#[derive(Debug, Default)]
pub(super) struct Lookup {
    /// What is still to be asked, in order.
    remaining: Vec<LogPoint>,
    start: i64,
    end: i64,
    /// The leader epoch under which the log was found to reach `end`.
    end_epoch: Option<i32>,
    /// `None` if no record is as late as the time.
    at_time: Option<i64>,
}

impl Lookup {
    /// The end is always asked for first. A record that is written between two of the questions is
    /// then not passed over.
    pub(super) fn for_start(position: Position, needs_end: bool) -> Self {
        let remaining = match position {
            Position::Offset(_) if !needs_end => vec![],
            Position::Beginning if !needs_end => vec![LogPoint::Start],
            Position::Offset(_) | Position::End => vec![LogPoint::End],
            Position::Time(millis) => vec![LogPoint::End, LogPoint::Time(millis)],
            Position::Beginning | Position::BeforeEnd(_) | Position::Nearest(_) => {
                return Self::for_range();
            }
        };
        Self {
            remaining,
            ..Self::default()
        }
    }

    pub(super) fn for_range() -> Self {
        Self {
            remaining: vec![LogPoint::End, LogPoint::Start],
            ..Self::default()
        }
    }

    /// `None` once all is known.
    pub(super) fn next_point(&self) -> Option<LogPoint> {
        self.remaining.first().copied()
    }

    /// Takes the answer for the next point. Returns false if that point must have an offset, and
    /// the broker gave none.
    pub(super) fn take_answer(&mut self, offset: Option<i64>, leader_epoch: Option<i32>) -> bool {
        match (self.next_point(), offset) {
            (Some(LogPoint::Start), Some(offset)) => self.start = offset,
            (Some(LogPoint::End), Some(offset)) => {
                self.end = offset;
                self.end_epoch = leader_epoch;
            }
            (Some(LogPoint::Time(_)), offset) => self.at_time = offset,
            _ => return false,
        }
        self.remaining.remove(0);
        true
    }

    /// From the log's start to its high watermark, as far as they were asked for.
    pub(super) fn range(&self) -> Range<i64> {
        self.start..self.end
    }

    pub(super) fn end_epoch(&self) -> Option<i32> {
        self.end_epoch
    }

    pub(super) fn offset_of(&self, position: Position) -> i64 {
        match position {
            Position::Beginning => self.start,
            Position::End => self.end,
            Position::Offset(offset) => offset,
            Position::BeforeEnd(back) => self.end.saturating_sub_unsigned(back).max(self.start),
            Position::Time(_) => self.at_time.unwrap_or(self.end),
            Position::Nearest(offset) => offset.min(self.end).max(self.start),
        }
    }
}
