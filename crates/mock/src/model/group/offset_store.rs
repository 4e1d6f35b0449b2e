//! The offsets that groups have committed.

use std::collections::BTreeMap;

use kurier_protocol::ErrorCode;

use crate::model::Model;
use crate::stored::StoredOffset;

/// A broker's `offset.metadata.max.bytes`, which Kafka counts in UTF-16 units.
const MAX_METADATA_LEN: usize = 4096;

/// A group, a topic and a partition.
pub(in crate::model) type OffsetKey = (String, String, i32);
pub(in crate::model) type Offsets = BTreeMap<OffsetKey, Commit>;

#[derive(Clone, Debug)]
pub(in crate::model) struct Commit {
    pub(super) offset: i64,
    pub(super) leader_epoch: i32,
    pub(super) metadata: String,
    /// Its place in the coordinator's log.
    sequence: u64,
}

#[derive(Debug, Default)]
pub(in crate::model) struct OffsetStore {
    pub(super) committed: Offsets,
    commits_made: u64,
}

impl OffsetStore {
    pub(super) fn new_commit(
        &mut self,
        offset: i64,
        leader_epoch: i32,
        metadata: Option<&str>,
    ) -> Result<Commit, ErrorCode> {
        let metadata = metadata.unwrap_or_default();
        if metadata.encode_utf16().count() > MAX_METADATA_LEN {
            return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
        }
        self.commits_made += 1;
        Ok(Commit {
            offset,
            leader_epoch,
            metadata: metadata.to_owned(),
            sequence: self.commits_made,
        })
    }

    /// A transaction's offset does not replace one that was committed after it was sent.
    pub(in crate::model) fn store(&mut self, key: OffsetKey, commit: Commit) {
        let stored = self.committed.get(&key);
        if stored.is_none_or(|stored| stored.sequence < commit.sequence) {
            self.committed.insert(key, commit);
        }
    }

    pub(in crate::model) fn forget_topic(&mut self, name: &str) {
        self.committed.retain(|(_, topic, _), _| topic != name);
    }

    pub(super) fn of_group<'a>(
        &'a self,
        group: &'a str,
    ) -> impl Iterator<Item = (&'a OffsetKey, &'a Commit)> {
        let from_group = self
            .committed
            .range((group.to_owned(), String::new(), i32::MIN)..);
        from_group.take_while(move |(key, _)| key.0 == group)
    }
}

impl Model {
    /// The offset that a group has stored for a partition.
    pub fn group_offset(&self, group: &str, topic: &str, partition: u32) -> Option<i64> {
        let key = (group.to_owned(), topic.to_owned(), partition as i32);
        Some(self.offsets.committed.get(&key)?.offset)
    }

    /// All that a group has stored, by topic and then by partition.
    pub fn group_offsets(&self, group: &str) -> Vec<StoredOffset> {
        let each = self.offsets.of_group(group);
        each.map(|((_, topic, partition), commit)| StoredOffset {
            topic: topic.clone(),
            partition: *partition as u32,
            offset: commit.offset,
            leader_epoch: Some(commit.leader_epoch).filter(|&epoch| epoch >= 0),
            metadata: commit.metadata.clone(),
        })
        .collect()
    }

    /// Drops a group's stored offsets, as their expiry does.
    pub fn forget_group_offsets(&mut self, group: &str) {
        self.offsets.committed.retain(|key, _| key.0 != group);
    }
}
