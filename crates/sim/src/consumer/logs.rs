//! Everything that the brokers' logs have ever held, and when. Readers are judged by it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use kurier::Record;
use kurier_cluster::Time;
use kurier_mock::model::{Log, Model};
use kurier_protocol::{Batch, MAX_DECOMPRESSED_LEN, Uuid};

/// Tells a record from any other that could be at its offset.
pub fn digest(record: &Record<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    record.key_bytes().hash(&mut hasher);
    record.value_bytes().hash(&mut hasher);
    record.timestamp_millis().hash(&mut hasher);
    hasher.finish()
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Kind {
    Plain,
    /// A record of this producer's open transaction.
    Open {
        producer_id: i64,
    },
    Committed {
        marker_offset: i64,
    },
    Aborted,
    Marker,
}

/// What is at one offset.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub kind: Kind,
    pub digest: u64,
    pub timestamp: i64,
}

/// A log's offsets, from one change to the next.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    since: Time,
    pub start: i64,
    pub end: i64,
    pub has_open_transaction: bool,
    /// The lowest offset to which the log has been cut back since.
    pub cut_to: i64,
}

/// A partition's log up to a truncation, or up to now. It keeps what retention has deleted.
#[derive(Clone, Debug)]
pub struct Branch {
    /// By offset.
    pub entries: Vec<Entry>,
    extents: Vec<Extent>,
    pub truncated_at: Time,
}

impl Branch {
    /// The extents that the log had at any time in `period`, or else its first.
    pub fn extents(&self, period: RangeInclusive<Time>) -> &[Extent] {
        let earlier = self
            .extents
            .partition_point(|each| each.since < *period.start());
        let end = self
            .extents
            .partition_point(|each| each.since <= *period.end());
        &self.extents[earlier.saturating_sub(1)..end.max(1)]
    }

    fn end(&self) -> i64 {
        self.entries.len() as i64
    }

    fn append(&mut self, batch: &Batch<'_>) {
        let header = &batch.header;
        let stamp = header.stamp.filter(|stamp| stamp.transactional);
        let kind = stamp.map_or(Kind::Plain, |stamp| Kind::Open {
            producer_id: stamp.producer_id,
        });
        let body = batch.decompress(MAX_DECOMPRESSED_LEN).unwrap_or_default();
        for (offset, record) in header.records(&body).flatten() {
            if header.control {
                let ending = match record.key_bytes() {
                    Some([.., 1]) => Kind::Committed {
                        marker_offset: offset,
                    },
                    _ => Kind::Aborted,
                };
                for entry in &mut self.entries {
                    if entry.kind == kind {
                        entry.kind = ending;
                    }
                }
            }
            self.entries.push(Entry {
                kind: if header.control { Kind::Marker } else { kind },
                digest: digest(&record),
                timestamp: record.timestamp_millis().unwrap_or(-1),
            });
        }
    }
}

#[derive(Debug)]
pub struct PartitionHistory {
    /// When the partition was added, unless the topic was made with it.
    pub added_at: Option<Time>,
    /// The log as it was before each truncation.
    pub lost: Vec<Branch>,
    pub current: Branch,
}

impl PartitionHistory {
    fn new(added_at: Option<Time>) -> Self {
        Self {
            added_at,
            lost: Vec::new(),
            current: Branch {
                entries: Vec::new(),
                extents: Vec::new(),
                truncated_at: Time::NEVER,
            },
        }
    }

    /// The newest first.
    pub fn branches(&self) -> impl Iterator<Item = &Branch> {
        std::iter::once(&self.current).chain(self.lost.iter().rev())
    }

    pub fn was_truncated_since(&self, since: Time) -> bool {
        self.lost.iter().any(|branch| branch.truncated_at >= since)
    }

    /// Returns the size of the largest batch that is new.
    fn update(&mut self, log: &Log, now: Time) -> usize {
        let start = log.start_offset();
        let end = log.end_offset();
        let branch = &mut self.current;
        let last = branch.extents.last();
        if last.is_some_and(|last| last.start == start && last.end == end) {
            return 0;
        }
        if end < branch.end() {
            self.lost.push(Branch {
                truncated_at: now,
                ..branch.clone()
            });
            branch.entries.truncate(end as usize);
            for extent in &mut branch.extents {
                extent.cut_to = extent.cut_to.min(end);
            }
        }
        let mut largest_batch = 0;
        for bytes in log.batches_in(branch.end()..end) {
            largest_batch = largest_batch.max(bytes.len());
            if let Ok(batch) = Batch::parse(bytes) {
                branch.append(&batch);
            }
        }
        branch.extents.push(Extent {
            since: now,
            start,
            end,
            has_open_transaction: log.stable_offset() < end,
            cut_to: i64::MAX,
        });
        largest_batch
    }
}

/// One topic, from its creation to its deletion.
#[derive(Debug)]
pub struct TopicHistory {
    name: String,
    id: Uuid,
    pub created_at: Time,
    pub deleted_at: Time,
    pub partitions: Vec<PartitionHistory>,
}

#[derive(Debug, Default)]
pub struct Logs {
    topics: Vec<TopicHistory>,
    /// In bytes.
    pub largest_batch: usize,
}

impl Logs {
    /// Every topic that has had this name, the newest first.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &TopicHistory> {
        self.topics
            .iter()
            .rev()
            .filter(move |topic| topic.name == name)
    }

    pub fn was_deleted_since(&self, name: &str, since: Time) -> bool {
        self.named(name)
            .any(|topic| (since..Time::NEVER).contains(&topic.deleted_at))
    }

    /// Call it after each change, so that no truncation hides behind a later append.
    pub fn update(&mut self, model: &Model, now: Time) {
        for (name, topic) in &model.topics {
            if self.topics.iter().all(|known| known.id != topic.id) {
                let partitions = topic.partitions.iter().map(|_| PartitionHistory::new(None));
                self.topics.push(TopicHistory {
                    name: name.clone(),
                    id: topic.id,
                    created_at: now,
                    deleted_at: Time::NEVER,
                    partitions: partitions.collect(),
                });
            }
        }
        for history in &mut self.topics {
            let Some(topic) = model.topics.values().find(|topic| topic.id == history.id) else {
                history.deleted_at = history.deleted_at.min(now);
                continue;
            };
            let added = || PartitionHistory::new(Some(now));
            history
                .partitions
                .resize_with(topic.partitions.len(), added);
            for (known, partition) in history.partitions.iter_mut().zip(&topic.partitions) {
                self.largest_batch = self.largest_batch.max(known.update(&partition.log, now));
            }
        }
    }
}
