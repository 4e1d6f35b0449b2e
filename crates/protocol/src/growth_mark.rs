//! What a commit's metadata says of the topic's partition count, so that any member can tell a
//! partition that was added from one that nobody has read yet.
//!
//! ```text
//! kurier-growth 1 partitions=6;
//! kurier-growth 1 partitions=12 waits-for=6 seconds=240;
//! ```

use std::collections::BTreeSet;
use std::fmt;

/// The first words of the mark. The number is the version of the format.
const FORMAT: &str = "kurier-growth 1";

/// The start of a commit's metadata.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct GrowthMark {
    /// The topic's count when the group first marked this partition. It never changes.
    pub partitions: u32,
    /// `None` unless the partition is read in step with older ones.
    pub wait: Option<StoredWait>,
}

/// A new partition's wait for the older ones.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct StoredWait {
    /// How many partitions the topic had before.
    pub old_count: u32,
    /// For how much longer writers may still be using that count.
    pub seconds: u32,
}

/// The count that a topic had before `partition` was added, going by the counts in its marks. It is
/// `None` for a partition that was there from the group's start.
pub fn count_before(partition: u32, marked_counts: &BTreeSet<u32>) -> Option<u32> {
    marked_counts.range(..=partition).next_back().copied()
}

impl GrowthMark {
    /// The mark that `metadata` starts with, if it has one, and the rest of it.
    pub fn split_off(metadata: &str) -> (Option<Self>, &str) {
        let parsed = metadata.split_once(';');
        match parsed.and_then(|(text, rest)| Some((Self::parse(text)?, rest))) {
            Some((mark, rest)) => (Some(mark), rest),
            None => (None, metadata),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let fields = text.strip_prefix(FORMAT)?.strip_prefix(" partitions=")?;
        let (partitions, wait) = match fields.split_once(" waits-for=") {
            Some((partitions, wait)) => {
                let (old_count, seconds) = wait.split_once(" seconds=")?;
                let wait = StoredWait {
                    old_count: old_count.parse().ok()?,
                    seconds: seconds.parse().ok()?,
                };
                (partitions, Some(wait))
            }
            None => (fields, None),
        };
        let partitions = partitions.parse().ok()?;
        Some(Self { partitions, wait })
    }
}

impl fmt::Display for GrowthMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT} partitions={}", self.partitions)?;
        if let Some(StoredWait { old_count, seconds }) = self.wait {
            write!(f, " waits-for={old_count} seconds={seconds}")?;
        }
        f.write_str(";")
    }
}

#[test]
fn the_first_format_is_read_and_written_and_other_text_is_no_mark() {
    let wait = StoredWait {
        old_count: 6,
        seconds: 240,
    };
    for (text, wait) in [
        ("kurier-growth 1 partitions=12;", None),
        (
            "kurier-growth 1 partitions=12 waits-for=6 seconds=240;",
            Some(wait),
        ),
    ] {
        let mark = GrowthMark {
            partitions: 12,
            wait,
        };
        assert_eq!(mark.to_string(), text);
        assert_eq!(
            GrowthMark::split_off(&format!("{text}rest;")),
            (Some(mark), "rest;")
        );
        for len in 0..text.len() {
            assert_eq!(GrowthMark::split_off(&text[..len]), (None, &text[..len]));
        }
    }
    assert_eq!(
        GrowthMark::split_off("kurier-growth 2 partitions=12;").0,
        None
    );
}
