//! Places in a partition: where to start, and how far the work has come.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use kurier_cluster::{Error, ErrorKind, TopicPartition};
use kurier_protocol::Uuid;
use kurier_protocol::offset_fetch::StoredOffset;

/// The first words of a checkpoint's text. The number is the version of the format.
const CHECKPOINT_FORMAT: &str = "kurier-checkpoint 1";

/// Where in a partition to start.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record that is still kept.
    Beginning,
    /// The next record to be written.
    End,
    /// This offset. One that the partition does not hold is an error.
    Offset(i64),
    /// This many offsets before the end, or else the beginning.
    BeforeEnd(u64),
    /// The first record at or after this time, in milliseconds since 1970; or else the end.
    Time(i64),
    /// This offset if the partition holds it, or else its beginning or its end, whichever is nearer.
    Nearest(i64),
}

/// The next offset to read, and what is needed to notice that the log before it has changed.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) struct LogPosition {
    pub(crate) offset: i64,
    /// The leader epoch of the last batch that was read, or under which the start was looked up.
    pub(crate) epoch: Option<i32>,
}

/// The offsets of one commit.
pub type StoredOffsets = BTreeMap<TopicPartition, StoredOffset>;

impl LogPosition {
    pub(crate) fn of(stored: &StoredOffset) -> Self {
        Self {
            offset: stored.offset,
            epoch: stored.leader_epoch,
        }
    }

    pub(crate) fn at(offset: i64) -> Self {
        Self {
            offset,
            epoch: None,
        }
    }
}

/// Every record of a partition before this offset has been handled.
///
/// A checkpoint also holds the topic's id and a leader epoch. With them, a reader that resumes from
/// it fails, and skips nothing, if the topic has been made again or its log has been cut back.
/// Store its text, which every later release of kurier can parse:
///
/// ```
/// # use kurier_consumer::Checkpoint;
/// let text = "kurier-checkpoint 1 partition=3 offset=150 epoch=4;";
/// let checkpoint: Checkpoint = text.parse()?;
/// assert_eq!((checkpoint.partition(), checkpoint.next_offset()), (3, 150));
/// assert_eq!(checkpoint.to_string(), text);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Checkpoint {
    pub(crate) partition: u32,
    pub(crate) position: LogPosition,
    pub(crate) topic_id: Option<Uuid>,
}

impl Checkpoint {
    /// The partition.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The offset at which to start again. It is also the one that a consumer group would commit.
    pub fn next_offset(&self) -> i64 {
        self.position.offset
    }
}

impl From<Checkpoint> for (u32, i64) {
    fn from(checkpoint: Checkpoint) -> Self {
        (checkpoint.partition, checkpoint.position.offset)
    }
}

/// A partition and its next offset. They name no topic id, so they fit any topic of that name.
impl From<(u32, i64)> for Checkpoint {
    fn from((partition, offset): (u32, i64)) -> Self {
        Self {
            partition,
            position: LogPosition::at(offset),
            topic_id: None,
        }
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LogPosition { offset, epoch } = self.position;
        write!(
            f,
            "{CHECKPOINT_FORMAT} partition={} offset={offset}",
            self.partition
        )?;
        if let Some(epoch) = epoch {
            write!(f, " epoch={epoch}")?;
        }
        if let Some(id) = self.topic_id {
            write!(f, " topic-id={id}")?;
        }
        // A text that is cut short must not parse as an earlier offset, or as one with no topic id.
        f.write_str(";")
    }
}

impl FromStr for Checkpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_checkpoint(text).ok_or_else(|| {
            let shown: String = text.chars().take(200).collect();
            let message = format!(
                "{shown:?} is not a whole checkpoint; give the text that Checkpoint::to_string \
                 gave, from {CHECKPOINT_FORMAT:?} to the final semicolon"
            );
            Error::new(ErrorKind::Config, message)
        })
    }
}

fn parse_checkpoint(text: &str) -> Option<Checkpoint> {
    let fields = text
        .trim()
        .strip_prefix(CHECKPOINT_FORMAT)?
        .strip_suffix(';')?;
    let mut fields = fields.strip_prefix(' ')?.split(' ').peekable();
    let mut take = |prefix: &str| {
        fields
            .next_if(|field| field.starts_with(prefix))?
            .strip_prefix(prefix)
    };
    let checkpoint = Checkpoint {
        partition: take("partition=")?.parse().ok()?,
        position: LogPosition {
            offset: take("offset=")?.parse().ok()?,
            epoch: take("epoch=").map(str::parse).transpose().ok()?,
        },
        topic_id: take("topic-id=").map(str::parse).transpose().ok()?,
    };
    fields.next().is_none().then_some(checkpoint)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "kurier-checkpoint 1 partition=3 offset=150 epoch=4 \
                          topic-id=00000000-0000-0000-0000-00000000002a;";

    #[test]
    fn the_first_format_of_a_checkpoint_is_read_and_written() {
        let checkpoint = Checkpoint {
            partition: 3,
            position: LogPosition {
                offset: 150,
                epoch: Some(4),
            },
            topic_id: Some(Uuid::from_u128(42)),
        };
        assert_eq!(checkpoint.to_string(), STORED);
        assert_eq!(
            format!("{STORED}\r\n").parse::<Checkpoint>().unwrap(),
            checkpoint
        );
    }

    #[test]
    fn a_checkpoint_that_is_cut_short_or_of_another_format_is_refused() {
        for len in 0..STORED.len() {
            assert!(STORED[..len].parse::<Checkpoint>().is_err(), "{len}");
        }
        for (old, new) in [
            ("point 1", "point 10"),
            ("point 1", "point 2"),
            ("epoch", "era"),
        ] {
            assert!(
                STORED.replace(old, new).parse::<Checkpoint>().is_err(),
                "{new}"
            );
        }
    }
}
