//! Lists of partitions, each with an offset.

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;

use kurier_cluster::TopicPartition;
use kurier_consumer::manual::{StoredOffset, StoredOffsets};

use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use crate::sentinels::{OFFSET_INVALID, PARTITION_UA};
use crate::sync::lock;

/// `OffsetTail(n)` is `n` below this.
const TAIL: i64 = -2000;
const NAMED: [(Offset, i64); 4] = [
    (Offset::End, -1),
    (Offset::Beginning, -2),
    (Offset::Stored, -1000),
    (Offset::Invalid, OFFSET_INVALID),
];

/// A place in a partition.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "the names are rdkafka's")]
pub enum Offset {
    /// Its oldest record.
    Beginning,
    /// After its newest.
    End,
    /// Where a group has come to.
    Stored,
    /// None.
    Invalid,
    /// This offset.
    Offset(i64),
    /// This many records before the end.
    OffsetTail(i64),
}

impl Offset {
    /// From librdkafka's number for it.
    pub fn from_raw(raw_offset: i64) -> Self {
        match NAMED.iter().find(|(_, raw)| *raw == raw_offset) {
            Some(&(named, _)) => named,
            None if raw_offset <= TAIL => Self::OffsetTail(TAIL - raw_offset),
            None => Self::Offset(raw_offset),
        }
    }

    /// librdkafka's number for it, if it has one.
    pub fn to_raw(self) -> Option<i64> {
        match self {
            Self::Offset(offset) => (offset >= 0).then_some(offset),
            Self::OffsetTail(back) => TAIL.checked_sub(back).filter(|_| back > 0),
            _ => NAMED
                .iter()
                .find(|(named, _)| *named == self)
                .map(|&(_, raw)| raw),
        }
    }
}

struct Entry {
    topic: String,
    partition: i32,
    /// This has a lock because rdkafka lets an element of a shared list change it.
    position: Mutex<Position>,
}

#[derive(Clone)]
struct Position {
    offset: Offset,
    metadata: String,
    error: Option<RDKafkaErrorCode>,
}

/// One partition of a [`TopicPartitionList`].
pub struct TopicPartitionListElem<'a> {
    entry: &'a Entry,
    metadata: String,
}

impl<'a> TopicPartitionListElem<'a> {
    fn new(entry: &'a Entry) -> Self {
        Self {
            entry,
            metadata: lock(&entry.position).metadata.clone(),
        }
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.entry.topic
    }

    /// The partition.
    pub fn partition(&self) -> i32 {
        self.entry.partition
    }

    /// The offset.
    pub fn offset(&self) -> Offset {
        lock(&self.entry.position).offset
    }

    /// Sets the offset.
    pub fn set_offset(&mut self, offset: Offset) -> KafkaResult<()> {
        offset.to_raw().ok_or(KafkaError::SetPartitionOffset(
            RDKafkaErrorCode::InvalidArgument,
        ))?;
        lock(&self.entry.position).offset = offset;
        Ok(())
    }

    /// The text that goes with the offset.
    pub fn metadata(&self) -> &str {
        &self.metadata
    }

    /// Sets that text.
    pub fn set_metadata<M: AsRef<str>>(&mut self, metadata: M) {
        self.metadata = metadata.as_ref().to_owned();
        lock(&self.entry.position)
            .metadata
            .clone_from(&self.metadata);
    }

    /// Why the last call that was given this list did nothing for the partition, if it did nothing.
    pub fn error(&self) -> KafkaResult<()> {
        let error = lock(&self.entry.position).error;
        error.map_or(Ok(()), |code| Err(KafkaError::OffsetFetch(code)))
    }

    pub(crate) fn set_error(&self, error: Option<RDKafkaErrorCode>) {
        lock(&self.entry.position).error = error;
    }

    /// `None` stands for [`Offset::Invalid`].
    pub(crate) fn set_absolute(&self, offset: Option<i64>) {
        lock(&self.entry.position).offset = offset.map_or(Offset::Invalid, Offset::from_raw);
    }

    /// A negative number names no partition that a cluster has.
    pub(crate) fn id(&self) -> TopicPartition {
        TopicPartition::new(self.topic(), self.partition() as u32)
    }

    /// `None` unless the offset is a number.
    pub(crate) fn to_stored(&self) -> Option<StoredOffset> {
        let Offset::Offset(offset) = self.offset() else {
            return None;
        };
        Some(StoredOffset {
            offset,
            leader_epoch: None,
            metadata: self.metadata.clone(),
        })
    }

    fn fields(&self) -> (&str, i32, Offset, &str) {
        (
            self.topic(),
            self.partition(),
            self.offset(),
            self.metadata(),
        )
    }
}

impl PartialEq for TopicPartitionListElem<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.fields() == other.fields()
    }
}

impl fmt::Debug for TopicPartitionListElem<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fields().fmt(f)
    }
}

/// Partitions, in the order in which they were added.
#[derive(Default)]
pub struct TopicPartitionList(Vec<Entry>);

impl TopicPartitionList {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty list with room for this many.
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    /// A list of the map's partitions and offsets.
    pub fn from_topic_map(topic_map: &HashMap<(String, i32), Offset>) -> KafkaResult<Self> {
        let mut list = Self::new();
        for ((topic, partition), &offset) in topic_map {
            list.add_partition_offset(topic, *partition, offset)?;
        }
        Ok(list)
    }

    /// Its partitions and offsets as a map.
    pub fn to_topic_map(&self) -> HashMap<(String, i32), Offset> {
        self.iter()
            .map(|element| {
                (
                    (element.topic().to_owned(), element.partition()),
                    element.offset(),
                )
            })
            .collect()
    }

    /// How many partitions it has.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// How many it has room for.
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Adds a partition, with no offset.
    pub fn add_partition<'a>(
        &'a mut self,
        topic: &str,
        partition: i32,
    ) -> TopicPartitionListElem<'a> {
        let position = Mutex::new(Position {
            offset: Offset::Invalid,
            metadata: String::new(),
            error: None,
        });
        self.0.push(Entry {
            topic: topic.to_owned(),
            partition,
            position,
        });
        TopicPartitionListElem::new(&self.0[self.0.len() - 1])
    }

    /// Adds a topic, with no partition.
    pub fn add_topic_unassigned<'a>(&'a mut self, topic: &str) -> TopicPartitionListElem<'a> {
        self.add_partition(topic, PARTITION_UA)
    }

    /// Adds these partitions, the last included.
    pub fn add_partition_range(&mut self, topic: &str, start_partition: i32, stop_partition: i32) {
        for partition in start_partition..=stop_partition {
            self.add_partition(topic, partition);
        }
    }

    /// Adds a partition with an offset.
    pub fn add_partition_offset(
        &mut self,
        topic: &str,
        partition: i32,
        offset: Offset,
    ) -> KafkaResult<()> {
        self.add_partition(topic, partition).set_offset(offset)
    }

    /// Sets the offset of a partition that is in the list.
    pub fn set_partition_offset(
        &mut self,
        topic: &str,
        partition: i32,
        offset: Offset,
    ) -> KafkaResult<()> {
        let missing = KafkaError::SetPartitionOffset(RDKafkaErrorCode::UnknownPartition);
        self.find_partition(topic, partition)
            .ok_or(missing)?
            .set_offset(offset)
    }

    /// Sets every offset.
    pub fn set_all_offsets(&mut self, offset: Offset) -> KafkaResult<()> {
        for mut element in self.iter() {
            element.set_offset(offset)?;
        }
        Ok(())
    }

    /// A partition, if it is in the list.
    pub fn find_partition(
        &self,
        topic: &str,
        partition: i32,
    ) -> Option<TopicPartitionListElem<'_>> {
        let entry = self
            .0
            .iter()
            .find(|entry| entry.partition == partition && entry.topic == topic);
        entry.map(TopicPartitionListElem::new)
    }

    /// Every partition.
    pub fn elements(&self) -> Vec<TopicPartitionListElem<'_>> {
        self.iter().collect()
    }

    /// One topic's partitions.
    pub fn elements_for_topic<'a>(&'a self, topic: &str) -> Vec<TopicPartitionListElem<'a>> {
        self.iter()
            .filter(|element| element.topic() == topic)
            .collect()
    }

    pub(crate) fn add_id(&mut self, id: &TopicPartition) -> TopicPartitionListElem<'_> {
        self.add_partition(&id.topic, id.partition as i32)
    }

    pub(crate) fn of<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> Self {
        let mut list = Self::new();
        for id in partitions {
            list.add_id(id);
        }
        list
    }

    /// The offsets that can be committed.
    pub(crate) fn to_stored(&self) -> StoredOffsets {
        self.iter()
            .filter_map(|element| Some((element.id(), element.to_stored()?)))
            .collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = TopicPartitionListElem<'_>> {
        self.0.iter().map(TopicPartitionListElem::new)
    }
}

impl Clone for TopicPartitionList {
    fn clone(&self) -> Self {
        let copy = |entry: &Entry| Entry {
            topic: entry.topic.clone(),
            partition: entry.partition,
            position: Mutex::new(lock(&entry.position).clone()),
        };
        Self(self.0.iter().map(copy).collect())
    }
}

/// Order does not matter.
impl PartialEq for TopicPartitionList {
    fn eq(&self, other: &Self) -> bool {
        self.count() == other.count()
            && self.iter().all(|element| {
                other.find_partition(element.topic(), element.partition()) == Some(element)
            })
    }
}

/// An offset that has no number is left as [`Offset::Invalid`].
impl FromIterator<(String, i32, Offset)> for TopicPartitionList {
    fn from_iter<I: IntoIterator<Item = (String, i32, Offset)>>(entries: I) -> Self {
        let mut list = Self::new();
        for (topic, partition, offset) in entries {
            let _ = list.add_partition_offset(&topic, partition, offset);
        }
        list
    }
}

impl FromIterator<((String, i32), Offset)> for TopicPartitionList {
    fn from_iter<I: IntoIterator<Item = ((String, i32), Offset)>>(entries: I) -> Self {
        entries
            .into_iter()
            .map(|((topic, partition), offset)| (topic, partition, offset))
            .collect()
    }
}

impl fmt::Debug for TopicPartitionList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
