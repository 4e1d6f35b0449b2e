//! Which of a partition's records are done, and so what may be committed.

mod flags;
mod metadata;

use std::collections::VecDeque;
use std::sync::Arc;

use kurier_protocol::growth_mark::GrowthMark;
use kurier_protocol::offset_fetch::StoredOffset;

pub(crate) use flags::DoneFlags;
pub(crate) use metadata::DoneRanges;

use crate::position::LogPosition;
use metadata::MAX_RUNS;

/// No commit can pass a message that was dropped, so the sets with one are remembered only up to this
/// many bytes. A program that never marks anything done then stays within bounds.
const MAX_ABANDONED_BYTES: usize = 8 << 10;

/// What a commit stores for one partition.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) struct CommitPoint {
    /// Every record before it is done.
    pub(crate) position: LogPosition,
    pub(crate) done_after: DoneRanges,
    pub(crate) growth: Option<GrowthMark>,
}

impl CommitPoint {
    pub(crate) fn of(stored: &StoredOffset) -> Self {
        let (growth, rest) = GrowthMark::split_off(&stored.metadata);
        Self {
            position: LogPosition::of(stored),
            done_after: DoneRanges::decode(rest, stored.offset),
            growth,
        }
    }

    pub(crate) fn to_stored(&self) -> StoredOffset {
        let mark = self.growth.map(|mark| mark.to_string()).unwrap_or_default();
        StoredOffset {
            offset: self.position.offset,
            leader_epoch: self.position.epoch,
            metadata: mark + &self.done_after.encode(self.position.offset),
        }
    }
}

/// A record that was handed out and is not done.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UndoneRecord {
    pub(crate) position: LogPosition,
    pub(crate) was_dropped: bool,
}

/// One partition's progress since it was assigned or last sought. A record that has been passed is
/// done unless one of the sets here says otherwise, so finished sets cost nothing.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// The sets that may still have a record that is not done, oldest first.
    sets: VecDeque<Arc<DoneFlags>>,
    /// The number of sets at which the finished ones are next looked for.
    prune_at: usize,
    /// From this offset, nothing is known to be done.
    forgotten_from: Option<i64>,
    /// What an earlier owner had finished past its commit. Those records are not handed out.
    pub(crate) inherited: Arc<DoneRanges>,
}

impl Progress {
    /// Adds a set, when no earlier set is still being handed out.
    pub(crate) fn track(&mut self, flags: Arc<DoneFlags>) {
        if self.sets.len() >= self.prune_at {
            self.prune();
            self.prune_at = 2 * self.sets.len() + 8;
        }
        self.sets.push_back(flags);
    }

    fn prune(&mut self) {
        let mut abandoned = 0;
        self.sets.retain(|set| {
            let Some(first) = set.first_undone() else {
                return false;
            };
            if !set.is_abandoned() {
                return true;
            }
            let is_kept = abandoned < MAX_ABANDONED_BYTES;
            abandoned += size_of::<DoneFlags>() + set.len();
            if !is_kept {
                self.forgotten_from = Some(self.forgotten_from.unwrap_or(first).min(first));
            }
            is_kept
        });
    }

    fn undone(&self) -> impl Iterator<Item = UndoneRecord> {
        self.sets.iter().filter_map(|set| {
            // This is read first: a message can be marked done and dropped at any moment.
            let was_dropped = set.is_abandoned();
            Some(UndoneRecord {
                position: LogPosition {
                    offset: set.first_undone()?,
                    epoch: set.epoch,
                },
                was_dropped,
            })
        })
    }

    pub(crate) fn first_undone(&self) -> Option<UndoneRecord> {
        self.undone().next()
    }

    pub(crate) fn first_dropped(&self) -> Option<UndoneRecord> {
        self.undone().find(|record| record.was_dropped)
    }

    /// Whether the caller holds a message that may yet be marked done.
    pub(crate) fn has_work_in_hand(&self) -> bool {
        self.undone().any(|record| !record.was_dropped)
    }

    /// `next` is the position of the next record to be handed out.
    pub(crate) fn commit_point(&self, next: LogPosition) -> CommitPoint {
        let mut point = CommitPoint {
            position: next,
            done_after: DoneRanges::default(),
            growth: None,
        };
        // Each flag is read once, so that a record which is marked meanwhile cannot split the result.
        let undone = self
            .sets
            .iter()
            .flat_map(|set| set.undone().map(|offset| (offset, set.epoch)));
        let known_until = self.forgotten_from.unwrap_or(next.offset);
        let mut done_from = None;
        for (offset, epoch) in undone {
            match done_from {
                None => point.position = LogPosition { offset, epoch },
                Some(from) => point.done_after.push(from..offset.min(known_until)),
            }
            done_from = Some(offset + 1);
            if point.done_after.ranges.len() >= MAX_RUNS {
                done_from = None;
                break;
            }
        }
        if let Some(from) = done_from {
            point.done_after.push(from..known_until);
        }
        // With no epoch, the next owner could not tell these records from others at their offsets.
        match next.epoch {
            Some(epoch) => point.done_after.epoch = epoch,
            None => point.done_after.ranges.clear(),
        }
        if self.inherited.applies_to(next.epoch) {
            point.done_after.epoch = self.inherited.epoch;
            for range in &self.inherited.ranges {
                point
                    .done_after
                    .push(range.start.max(next.offset)..range.end);
            }
        }
        if point.done_after.is_empty() {
            point.done_after = DoneRanges::default();
        }
        point
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: i64) -> LogPosition {
        LogPosition {
            offset,
            epoch: Some(3),
        }
    }

    fn hand_out(progress: &mut Progress, offsets: &[i64]) -> Arc<DoneFlags> {
        let flags = Arc::new(DoneFlags::new(offsets.iter().copied(), Some(3)));
        progress.track(flags.clone());
        flags.set_handed_out(offsets.len());
        flags
    }

    #[test]
    fn the_commit_stops_at_the_first_record_that_is_not_done_and_lists_the_later_ones() {
        let mut progress = Progress::default();
        let first = hand_out(&mut progress, &Vec::from_iter(0..130));
        let second = hand_out(&mut progress, &[140, 150, 151]);
        first.mark(0..70);
        first.mark(71..130);
        second.mark_one(2);
        let point = progress.commit_point(at(160));
        assert_eq!(point.position, at(70));
        assert_eq!(point.done_after.ranges, [71..140, 141..150, 151..160]);

        first.mark_one(70);
        second.mark(0..2);
        let point = progress.commit_point(at(160));
        assert_eq!(
            (point.position, point.done_after.is_empty()),
            (at(160), true)
        );
    }

    #[test]
    fn what_an_earlier_owner_finished_is_kept_until_the_log_has_changed() {
        let progress = Progress {
            inherited: Arc::new(DoneRanges::decode(
                "kurier-done 1 offset=0 epoch=3 runs=5+5,5+5;",
                0,
            )),
            ..Progress::default()
        };
        assert_eq!(
            progress.commit_point(at(7)).done_after.ranges,
            [7..10, 15..20]
        );
        let rewritten = LogPosition {
            offset: 7,
            epoch: Some(4),
        };
        assert!(progress.commit_point(rewritten).done_after.is_empty());
    }

    #[test]
    fn dropped_messages_take_bounded_memory_and_are_never_taken_for_done() {
        let mut progress = Progress::default();
        for set in 0..10_000 {
            let flags = hand_out(&mut progress, &[2 * set, 2 * set + 1]);
            flags.mark_one(1);
            flags.release();
        }
        assert!(progress.sets.len() < 4 * MAX_ABANDONED_BYTES / size_of::<DoneFlags>());
        assert!(!progress.has_work_in_hand());
        let point = progress.commit_point(at(20_000));
        assert_eq!(point.position, at(0));
        assert!((0..10_000).all(|set| !point.done_after.contains(2 * set)));
    }
}
