//! Things that a consumer has dealt with by itself, and that its owner should know of.

use std::fmt;

use kurier_cluster::{Error, TopicPartition};

/// What a [`Notice`] is about.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum NoticeKind {
    /// The log no longer held the next offset, and reading went on from another.
    Gap,
    /// The group had no offset for a partition, which starts where `auto.offset.reset` says.
    NoStoredOffset,
    /// A message was dropped without being marked done, so no commit will pass it.
    Dropped,
    /// A partition was given up before a message of it was done. Its next owner reads it again.
    Undone,
    /// The member's partitions were taken away without a handover.
    Lost,
    /// An automatic commit failed for good.
    CommitFailed,
    /// A topic does not exist, or may not be read. It is read as soon as that changes.
    TopicUnavailable,
    /// A topic's new partitions have long been waiting for an old one that gets no further.
    GrowthStalled,
}

/// Something that did not stop the consumer, but may mean that records were missed or will be
/// repeated. Each notice is also logged.
#[derive(Clone, Debug)]
pub struct Notice {
    kind: NoticeKind,
    partition: Option<TopicPartition>,
    offset: Option<i64>,
    resumed_at: Option<i64>,
    text: String,
    cause: Option<Error>,
}

impl Notice {
    /// What happened.
    pub fn kind(&self) -> NoticeKind {
        self.kind
    }

    /// The topic and the partition, if the notice concerns one.
    pub fn partition(&self) -> Option<(&str, u32)> {
        let id = self.partition.as_ref()?;
        Some((&id.topic, id.partition))
    }

    /// The offset that was missing, or that of the message which is not done.
    pub fn offset(&self) -> Option<i64> {
        self.offset
    }

    /// The offset from which reading went on after a gap.
    pub fn resumed_at(&self) -> Option<i64> {
        self.resumed_at
    }

    pub(crate) fn new(kind: NoticeKind, text: impl fmt::Display) -> Self {
        Self {
            kind,
            partition: None,
            offset: None,
            resumed_at: None,
            text: text.to_string(),
            cause: None,
        }
    }

    /// The broker's refusal, if one led to the notice.
    #[doc(hidden)]
    pub fn cause(&self) -> Option<&Error> {
        self.cause.as_ref()
    }

    pub(crate) fn caused_by(mut self, cause: Error) -> Self {
        self.cause = Some(cause);
        self
    }

    pub(crate) fn about(mut self, partition: &TopicPartition, offset: Option<i64>) -> Self {
        self.partition = Some(partition.clone());
        self.offset = offset;
        self
    }

    pub(crate) fn gap(
        partition: &TopicPartition,
        missing: i64,
        resumed_at: i64,
        why: &str,
    ) -> Self {
        let text = format!(
            "{partition}: {why}; reading goes on from offset {resumed_at} in place of {missing}"
        );
        Self {
            resumed_at: Some(resumed_at),
            ..Self::new(NoticeKind::Gap, text).about(partition, Some(missing))
        }
    }

    /// A gap and a stuck commit must never go unseen. So in a program that has set up no logging
    /// at all, those two go to standard error.
    pub(crate) fn log(&self) {
        let has_logging =
            tracing::dispatcher::has_been_set() || log::max_level() != log::LevelFilter::Off;
        match self.kind {
            NoticeKind::NoStoredOffset => tracing::info!("{self}"),
            NoticeKind::Gap | NoticeKind::Dropped if !has_logging => {
                kurier_exit::write_to_stderr(&format!("kurier: {self}"));
            }
            _ => tracing::warn!("{self}"),
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
