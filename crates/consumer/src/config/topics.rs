//! What a consumer or a reader has been told to read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kurier_cluster::{Error, ErrorKind, TopicPartition};
use kurier_protocol::check_topic_name;
use regex_lite::Regex;

use crate::position::{Checkpoint, Position};

/// What a consumer reads.
#[derive(Clone, Debug)]
pub(crate) enum Wanted {
    /// Its group's share of these topics.
    Topics(BTreeSet<Arc<str>>),
    /// Its group's share of the topics that match, and of those that are named.
    Pattern(TopicPattern, BTreeSet<Arc<str>>),
    /// These partitions, without joining a group.
    Partitions(BTreeSet<TopicPartition>),
}

impl Wanted {
    pub(crate) fn topics(names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self::Topics(names.into_iter().map(|name| name.as_ref().into()).collect())
    }

    /// The topics that are wanted by name.
    pub(crate) fn named_topics(&self) -> BTreeSet<Arc<str>> {
        match self {
            Self::Topics(names) | Self::Pattern(_, names) => names.clone(),
            Self::Partitions(partitions) => {
                partitions.iter().map(|each| each.topic.clone()).collect()
            }
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let names = self.named_topics();
        if names.is_empty() && !matches!(self, Self::Pattern(..)) {
            let message =
                "there is nothing to read; give .subscribe(…) or .assign(…) at least one topic";
            return Err(Error::new(ErrorKind::Config, message));
        }
        for name in names {
            check_topic_name(&name).map_err(|why| Error::new(ErrorKind::InvalidTopic, why))?;
        }
        Ok(())
    }
}

/// A regular expression that must match the whole of a topic's name, as in the Java client.
#[derive(Clone, Debug)]
pub(crate) struct TopicPattern(Regex);

impl TopicPattern {
    pub(crate) fn new(pattern: &str) -> Result<Self, Error> {
        // It is compiled alone first, so that its own brackets cannot close the group around it.
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        whole.map(Self).map_err(|error| {
            let message =
                format!("the topic pattern {pattern:?} is not a regular expression: {error}");
            Error::new(ErrorKind::Config, message)
        })
    }

    pub(crate) fn matches(&self, topic: &str) -> bool {
        self.0.is_match(topic)
    }
}

/// Which partitions of one topic a reader reads, and from where.
#[derive(Clone, Debug)]
pub(crate) struct TopicAssignment {
    pub(crate) topic: Arc<str>,
    /// Where a partition starts that has no position of its own.
    pub(crate) default_start: Position,
    /// The partitions that were chosen. With none, all are read, and any that are added.
    pub(crate) chosen: BTreeMap<u32, Position>,
    /// Each takes the place of its partition's position, if that partition is read.
    pub(crate) checkpoints: BTreeMap<u32, Checkpoint>,
}

impl TopicAssignment {
    pub(crate) fn whole_topic(topic: &str) -> Self {
        Self {
            topic: topic.into(),
            default_start: Position::Beginning,
            chosen: BTreeMap::new(),
            checkpoints: BTreeMap::new(),
        }
    }

    pub(crate) fn includes(&self, partition: u32) -> bool {
        self.chosen.is_empty() || self.chosen.contains_key(&partition)
    }

    /// The checkpoints of the partitions that are read.
    pub(crate) fn checkpoints_in_use(&self) -> impl Iterator<Item = &Checkpoint> {
        let all = self.checkpoints.values();
        all.filter(|checkpoint| self.includes(checkpoint.partition))
    }
}
