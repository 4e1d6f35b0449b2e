//! What the embedded cluster reports of its logs.

use kurier_protocol::Record;

/// A record in the embedded cluster's log.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct StoredRecord {
    partition: u32,
    offset: i64,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

impl StoredRecord {
    pub(crate) fn new(partition: u32, offset: i64, record: &Record<'_>) -> Self {
        let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        Self {
            partition,
            offset,
            timestamp: record.timestamp_millis().unwrap_or(-1),
            key: owned(record.key_bytes()),
            value: owned(record.value_bytes()),
            headers: record
                .header_iter()
                .map(|h| (h.name().into(), owned(h.value())))
                .collect(),
        }
    }

    /// The partition that holds it.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// Its offset there.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Its time, in milliseconds since 1970.
    pub fn timestamp_millis(&self) -> i64 {
        self.timestamp
    }

    /// The key, or `None` if it is null.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The value, or `None` if it is null.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// Each header's name and value, in order.
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (&str, Option<&[u8]>)> {
        self.headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_deref()))
    }
}

/// What one partition has been given. A duplicate that the broker recognised is not counted.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct PartitionStats {
    pub(crate) records: u64,
    pub(crate) batches: u64,
    pub(crate) bytes: u64,
}

impl PartitionStats {
    /// The records appended.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The batches that they came in.
    pub fn batches(&self) -> u64 {
        self.batches
    }

    /// The size of those batches as sent, headers included.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// An offset that a consumer group has committed.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct StoredOffset {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The offset of the next record to read.
    pub offset: i64,
    /// The leader epoch of the last record read, if the commit gave one.
    pub leader_epoch: Option<i32>,
    /// The text that came with the commit.
    pub metadata: String,
}
