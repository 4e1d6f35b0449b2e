//! The finished offsets past a commit, and their stored form in the commit's metadata.
//!
//! ```text
//! kurier-done 1 offset=70 epoch=4 runs=15+15,3+2;
//! ```
//!
//! `offset` repeats the committed offset. Each run is the number of offsets that are not done, and
//! then the number that are. So here 85 to 99 and 103 to 104 are done.

use std::fmt::Write;
use std::ops::Range;

/// The first words of the metadata. The number is the version of the format.
const FORMAT: &str = "kurier-done 1";
/// With a growth mark, this is under a broker's default `offset.metadata.max.bytes`, which is 4096.
const MAX_LEN: usize = 4000;
/// More runs than this cannot fit.
pub(super) const MAX_RUNS: usize = MAX_LEN / 4;

/// Offsets that are done, although an earlier one is not.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub(crate) struct DoneRanges {
    /// In order, and none touches the next.
    pub(super) ranges: Vec<Range<i64>>,
    /// The latest leader epoch of their records. A record of a later epoch has taken the offset of
    /// one that was cut from the log, so it is not done.
    pub(super) epoch: i32,
}

impl DoneRanges {
    pub(crate) fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Whether any of the ranges can be about a batch of this leader epoch.
    pub(crate) fn applies_to(&self, epoch: Option<i32>) -> bool {
        !self.is_empty() && epoch.is_some_and(|epoch| epoch <= self.epoch)
    }

    pub(crate) fn contains(&self, offset: i64) -> bool {
        let next = self.ranges.partition_point(|range| range.end <= offset);
        self.ranges
            .get(next)
            .is_some_and(|range| range.contains(&offset))
    }

    /// Adds a range that starts no earlier than the last one ends.
    pub(super) fn push(&mut self, range: Range<i64>) {
        match self.ranges.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges.push(range),
        }
    }

    /// The metadata for a commit of `offset`. Runs that do not fit are left out, which only makes
    /// a crash repeat more.
    pub(crate) fn encode(&self, offset: i64) -> String {
        if self.is_empty() {
            return String::new();
        }
        let mut text = format!("{FORMAT} offset={offset} epoch={} runs=", self.epoch);
        let mut end = offset;
        for range in &self.ranges {
            let fitting = text.len();
            let _ = write!(text, "{}+{},", range.start - end, range.end - range.start);
            if text.len() > MAX_LEN {
                text.truncate(fitting);
                break;
            }
            end = range.end;
        }
        text.pop();
        text + ";"
    }

    /// Any other metadata means that nothing past the offset is done. So does metadata that was
    /// written for another offset, as a tool that moves offsets can leave behind.
    pub(crate) fn decode(metadata: &str, offset: i64) -> Self {
        Self::parse(metadata, offset).unwrap_or_default()
    }

    fn parse(metadata: &str, offset: i64) -> Option<Self> {
        let fields = metadata.strip_prefix(&format!("{FORMAT} offset={offset} epoch="))?;
        let (epoch, runs) = fields.strip_suffix(';')?.split_once(" runs=")?;
        let mut done = Self {
            ranges: Vec::new(),
            epoch: epoch.parse().ok()?,
        };
        let mut end = offset;
        for run in runs.split(',') {
            let (undone_count, done_count) = run.split_once('+')?;
            let start = end.checked_add_unsigned(undone_count.parse().ok()?)?;
            end = start.checked_add_unsigned(done_count.parse().ok()?)?;
            done.push(start..end);
        }
        Some(done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "kurier-done 1 offset=70 epoch=4 runs=15+15,3+2;";

    #[test]
    fn the_first_format_is_read_and_written() {
        let done = DoneRanges {
            ranges: vec![85..100, 103..105],
            epoch: 4,
        };
        assert_eq!(done.encode(70), STORED);
        assert_eq!(DoneRanges::decode(STORED, 70), done);
        assert!(done.contains(85) && done.contains(104) && !done.contains(100));
        assert!(done.applies_to(Some(4)) && !done.applies_to(Some(5)) && !done.applies_to(None));
    }

    #[test]
    fn metadata_of_another_offset_or_format_or_that_is_cut_skips_nothing() {
        assert!(DoneRanges::decode(STORED, 7).is_empty());
        assert!(DoneRanges::decode(&STORED.replace("done 1", "done 2"), 70).is_empty());
        assert!(
            DoneRanges::decode(&STORED.replace("3+2", "3+18446744073709551615"), 70).is_empty()
        );
        for len in 0..STORED.len() {
            assert!(DoneRanges::decode(&STORED[..len], 70).is_empty());
        }
    }

    #[test]
    fn runs_that_do_not_fit_are_left_out() {
        let done = DoneRanges {
            ranges: (0..5000).map(|run| 2 * run + 1..2 * run + 2).collect(),
            epoch: 0,
        };
        let text = done.encode(0);
        assert!((MAX_LEN - 4..=MAX_LEN).contains(&text.len()));
        assert!(
            done.ranges
                .starts_with(&DoneRanges::decode(&text, 0).ranges)
        );
        assert!(DoneRanges::decode(&text, 0).ranges.len() > 900);
    }
}
