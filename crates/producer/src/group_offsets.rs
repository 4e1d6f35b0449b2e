use std::collections::BTreeMap;

use kurier_protocol::offset_fetch::StoredOffset;

/// A consumer group's progress, to be committed with a transaction. It is plain data, so it can come
/// from any consumer.
///
/// A consumer that has joined the group must name itself with [`GroupOffsets::member`]. Offsets that
/// name no member are for a group that has none, and Kafka 3.8 and later refuse them otherwise.
#[derive(Clone, Debug, Eq, PartialEq)]
#[must_use]
pub struct GroupOffsets {
    pub(crate) group: String,
    pub(crate) generation: i32,
    pub(crate) member: String,
    pub(crate) instance: Option<String>,
    pub(crate) offsets: BTreeMap<String, BTreeMap<u32, StoredOffset>>,
}

impl GroupOffsets {
    /// For the group with this id.
    pub fn new(group: impl Into<String>) -> Self {
        Self {
            group: group.into(),
            generation: -1,
            member: String::new(),
            instance: None,
            offsets: BTreeMap::new(),
        }
    }

    /// The consumer's generation and member id. With them, the offsets are refused if it has lost
    /// its partitions. They need Kafka 2.5 or later.
    pub fn member(self, generation: i32, member: impl Into<String>) -> Self {
        Self {
            generation,
            member: member.into(),
            ..self
        }
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.member.is_empty() && self.generation < 0
    }

    /// The consumer's `group.instance.id`.
    pub fn instance(self, id: impl Into<String>) -> Self {
        Self {
            instance: Some(id.into()),
            ..self
        }
    }

    /// The offset of the next record to read from a partition: the last that was handled, plus one.
    pub fn offset(self, topic: impl Into<String>, partition: u32, next: i64) -> Self {
        let stored = StoredOffset {
            offset: next,
            ..StoredOffset::default()
        };
        self.stored_offset(topic, partition, stored)
    }

    #[doc(hidden)]
    pub fn stored_offset(
        mut self,
        topic: impl Into<String>,
        partition: u32,
        stored: StoredOffset,
    ) -> Self {
        let partitions = self.offsets.entry(topic.into()).or_default();
        partitions.insert(partition, stored);
        self
    }
}
