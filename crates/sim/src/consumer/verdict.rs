//! Judges what an application has read by what the logs have held.
//!
//! A reader may lawfully have read records that a truncation or a deletion has since removed. So the
//! rule is that one topic, and one branch of each of its partitions, must explain all that was read.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kurier::Position;
use kurier_cluster::Time;

use super::logs::{Branch, Kind, Logs, PartitionHistory, TopicHistory};
use super::plan::ReaderPlan;
use super::progress::{PartitionProgress, Progress, ReadRecord};
use super::reached::{Exemption, ReadingTransactions};
use crate::counts::Counts;
use crate::net::Release;

/// A reader that has just stopped.
pub struct Case<'a> {
    pub plan: &'a ReaderPlan,
    pub progress: &'a Progress,
    pub logs: &'a Logs,
    pub release: Release,
    pub now: Time,
    /// Whether the reader said that it had reached the end.
    pub has_ended: bool,
}

pub enum Verdict {
    Right,
    /// What was read is wrong, and no client could have known.
    Exempt(Exemption),
}

impl Case<'_> {
    pub fn judge(&self, counts: &mut Counts) -> Result<Verdict> {
        if !self.has_ended && !self.progress.has_read {
            return Ok(Verdict::Right);
        }
        let topics = self.logs.named(self.plan.topic);
        let candidates = topics.filter(|topic| topic.deleted_at >= self.progress.opened_at);
        match first_success(candidates.map(|topic| self.check_topic(topic))) {
            Ok(reached) => {
                *counts += reached;
                Ok(Verdict::Right)
            }
            Err(error) => self.exemption().map(Verdict::Exempt).ok_or(error),
        }
    }

    pub fn is_read_committed(&self) -> bool {
        self.plan.config.client.read_committed
    }

    /// Whether the reader can have taken a new topic for the old one of that name.
    pub fn may_confuse_topics(&self) -> bool {
        let Progress {
            began_at,
            opened_at,
            ..
        } = *self.progress;
        let was_deleted_since = |since| self.logs.was_deleted_since(self.plan.topic, since);
        match self.release {
            Release::V2_1 => was_deleted_since(began_at),
            // Metadata has topic ids, so a deletion before the reader was opened can be seen.
            Release::V2_8 if self.progress.had_stale_metadata_since(opened_at) => {
                was_deleted_since(Time::ZERO)
            }
            Release::V2_8 => was_deleted_since(opened_at),
            Release::V3_9 | Release::V4 => false,
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = &PartitionHistory> {
        self.logs
            .named(self.plan.topic)
            .flat_map(|topic| &topic.partitions)
    }

    fn exemption(&self) -> Option<Exemption> {
        let began_at = self.progress.began_at;
        let was_truncated = self
            .partitions()
            .any(|each| each.was_truncated_since(began_at));
        if self.may_confuse_topics() {
            Some(Exemption::RecreatedWithoutFetchById)
        } else if self.release == Release::V2_1 && was_truncated {
            Some(Exemption::TruncatedWithoutEpochs)
        } else {
            None
        }
    }

    fn check_topic(&self, topic: &TopicHistory) -> Result<Counts> {
        let mut counts = Counts::default();
        if let Some(&last) = self.progress.partitions.keys().last() {
            ensure!(
                (last as usize) < topic.partitions.len(),
                "there is no partition {last}"
            );
        }
        for (index, history) in (0..).zip(&topic.partitions) {
            let checked = match self.progress.partitions.get(&index) {
                Some(read) => {
                    let branches = history.branches();
                    first_success(branches.map(|branch| self.check_branch(read, history, branch)))
                }
                None => self.check_unread(history),
            };
            counts += checked.with_context(|| format!("partition {index}"))?;
        }
        Ok(counts)
    }

    /// The reader has given nothing of this partition.
    fn check_unread(&self, history: &PartitionHistory) -> Result<Counts> {
        let mut counts = Counts::default();
        let opened_at = self.progress.opened_at;
        if !self.has_ended || history.added_at >= Some(opened_at) {
            return Ok(counts);
        }
        let starts = self.starts(history, &history.current, opened_at..=self.now);
        let end = self.end_at_start(&history.current);
        if starts.last() >= Some(&end) {
            return Ok(counts);
        }
        ensure!(
            history.added_at.is_some() && self.progress.had_stale_metadata_since(opened_at),
            "the reader ended with nothing, though the log ended at {end}"
        );
        counts.note(Exemption::PartitionHiddenByStaleMetadata);
        Ok(counts)
    }

    fn check_branch(
        &self,
        read: &PartitionProgress,
        history: &PartitionHistory,
        branch: &Branch,
    ) -> Result<Counts> {
        let next = read.next_offset;
        ensure!(
            next as usize <= branch.entries.len(),
            "offset {next} is past the log's end"
        );
        let starts = self.starts(history, branch, read.opened_at..=read.first_read_at);
        let first = read.records.first().map_or(next, |record| record.offset);
        // The latest start that is allowed asks the least of the reader.
        let Some(&start) = starts.range(..=first).next_back() else {
            bail!("reading began at offset {first}, and should have at one of {starts:?}");
        };
        let mut counts = Counts::default();
        let mut given = read.records.iter().copied();
        for offset in start..next {
            let entry = branch.entries[offset as usize];
            match entry.kind {
                Kind::Marker => continue,
                Kind::Aborted if self.is_read_committed() => {
                    counts.note(ReadingTransactions::AbortedRecordLeftOut);
                    continue;
                }
                Kind::Open { .. } if self.is_read_committed() => {
                    bail!("offset {offset} was passed while its transaction was open");
                }
                _ => {}
            }
            let expected = ReadRecord {
                offset,
                digest: entry.digest,
            };
            let found = given.next();
            ensure!(
                found == Some(expected),
                "{expected:?} was due, and {found:?} came"
            );
        }
        if let Some(extra) = given.next() {
            bail!("{extra:?} should have been left out");
        }
        if self.has_ended {
            self.check_end(read, history, branch, &mut counts)?;
        }
        Ok(counts)
    }

    fn check_end(
        &self,
        read: &PartitionProgress,
        history: &PartitionHistory,
        branch: &Branch,
        counts: &mut Counts,
    ) -> Result<()> {
        let end = self.end_at_start(&history.current);
        let reached = read.checkpoint_offset;
        ensure!(
            reached >= Some(end),
            "the last checkpoint is at {reached:?}, and the log ended at {end}"
        );
        if !self.is_read_committed() {
            return Ok(());
        }
        let offsets = read.records.iter().map(|record| record.offset);
        let mut before_end =
            offsets.filter(|&offset| Some(offset) >= read.resumed_from && offset < end);
        let Some(last) = before_end.next_back() else {
            return Ok(());
        };
        // The one transactional producer has one transaction open at a time.
        let transaction = branch.entries[last as usize].kind;
        if let Kind::Committed { .. } = transaction {
            let final_record = branch
                .entries
                .iter()
                .rposition(|entry| entry.kind == transaction);
            let final_offset = final_record.unwrap_or_default() as i64;
            ensure!(
                final_offset < read.next_offset,
                "the reader ended at offset {}, within a transaction that runs to {final_offset}",
                read.next_offset
            );
            if final_offset >= end {
                counts.note(ReadingTransactions::EndMovedOutForTransaction);
            }
        }
        Ok(())
    }

    /// The end that the log had when the reader was opened, less what it has lost since.
    fn end_at_start(&self, branch: &Branch) -> i64 {
        let extents = branch.extents(self.progress.opened_at..=self.now);
        extents.iter().map(|extent| extent.end).min().unwrap_or(0)
    }

    /// The offsets that the application's start stood for at some time in `period`.
    fn starts(
        &self,
        history: &PartitionHistory,
        branch: &Branch,
        period: RangeInclusive<Time>,
    ) -> BTreeSet<i64> {
        let opened_at = *period.start();
        let extents = branch.extents(period);
        let log_starts: BTreeSet<_> = extents.iter().map(|extent| extent.start).collect();
        let mut starts = BTreeSet::new();
        for &log_start in &log_starts {
            for extent in extents {
                let start = match self.progress.start {
                    Position::Offset(offset) => {
                        starts.insert(offset);
                        continue;
                    }
                    Position::End => extent.end,
                    Position::BeforeEnd(back) => (extent.end - back as i64).max(log_start),
                    Position::Nearest(offset) => offset.min(extent.end).max(log_start),
                    Position::Time(millis) => {
                        let kept_end = extent.end.min(extent.cut_to);
                        let is_late_enough = |&offset: &i64| {
                            let entry = branch.entries[offset as usize];
                            entry.kind != Kind::Marker && entry.timestamp >= millis
                        };
                        (log_start..kept_end)
                            .find(is_late_enough)
                            .unwrap_or(kept_end)
                    }
                    _ => log_start,
                };
                // A start beyond a later truncation would skip what was then written before it.
                if start <= extent.cut_to {
                    starts.insert(start);
                }
            }
        }
        // A partition that the reader learns of later is read from its beginning.
        if let Some(added_at) = history.added_at
            && (added_at >= opened_at || self.progress.had_stale_metadata_since(opened_at))
        {
            starts.extend(log_starts);
        }
        starts
    }
}

/// If all fail, the error is the first one's.
fn first_success<T>(attempts: impl Iterator<Item = Result<T>>) -> Result<T> {
    let mut first_error = None;
    for attempt in attempts {
        match attempt {
            Ok(value) => return Ok(value),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| anyhow!("the topic did not exist")))
}
