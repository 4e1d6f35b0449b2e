//! Fetched batches, and the records in them.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use kurier_cluster::{Error, Stage};
use kurier_protocol::{BatchHeader, MAX_DECOMPRESSED_LEN, Record, Uuid, decompress};

use crate::position::{Checkpoint, LogPosition};

/// A batch as the broker stores it, and where from.
#[derive(Clone)]
pub struct PartitionBatch {
    pub(crate) topic: Arc<str>,
    pub(crate) topic_id: Option<Uuid>,
    /// The partition that holds the batch.
    pub partition: u32,
    /// The batch's header.
    pub header: BatchHeader,
    /// The batch's records, compressed as the header says.
    pub body: Bytes,
    /// A batch can begin before the offsets that were asked for, and end after them.
    pub(crate) wanted: Range<i64>,
}

impl PartitionBatch {
    /// The memory that the batch holds.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>() + self.body.len()
    }

    /// The wanted records. Each is checked, so that a [`Message`] can be read without failing.
    pub(crate) fn unpack(mut self) -> Result<Vec<Message>, Error> {
        let topic = self.topic.clone();
        let partition = self.partition;
        let at = self.header.base_offset;
        let unreadable = |error| {
            let place = format_args!("topic {topic:?}, partition {partition}, offset {at}");
            Error::from(error).within(place).at(Stage::Fetch)
        };
        let body = decompress(self.header.compression, &self.body, MAX_DECOMPRESSED_LEN);
        if let Cow::Owned(body) = body.map_err(unreadable)? {
            self.body = body.into();
        }
        let batch = Arc::new(self);
        let mut records = batch.header.records(&batch.body);
        let mut messages = Vec::new();
        loop {
            let start = batch.body.len() - records.remaining_len();
            let Some((offset, _)) = records.next().transpose().map_err(unreadable)? else {
                return Ok(messages);
            };
            if batch.wanted.contains(&offset) {
                messages.push(Message {
                    batch: batch.clone(),
                    start,
                    offset,
                });
            }
        }
    }
}

/// Shows no bytes, because records can be personal data.
impl fmt::Debug for PartitionBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionBatch")
            .field("partition", &self.partition)
            .field("header", &self.header)
            .finish_non_exhaustive()
    }
}

/// A record that was read, and where from.
///
/// It is cheap to clone, and shares its bytes with the records that were fetched beside it.
#[derive(Clone)]
pub struct Message {
    batch: Arc<PartitionBatch>,
    start: usize,
    offset: i64,
}

impl Message {
    /// The topic that holds it.
    pub fn topic(&self) -> &str {
        &self.batch.topic
    }

    /// The partition that holds it.
    pub fn partition(&self) -> u32 {
        self.batch.partition
    }

    /// Its offset there.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Its key, value, headers and time, ready to be sent on.
    pub fn record(&self) -> Record<'_> {
        let read = self
            .batch
            .header
            .records(&self.batch.body[self.start..])
            .next();
        read.and_then(Result::ok)
            .map_or(Record::from_parts(None, None), |(_, record)| record)
    }

    /// The key, or `None` if it is null.
    pub fn key(&self) -> Option<&[u8]> {
        self.record().key_bytes()
    }

    /// The value, or `None` if it is null.
    pub fn value(&self) -> Option<&[u8]> {
        self.record().value_bytes()
    }

    /// A checkpoint at an offset within this record's batch, or just after it.
    #[doc(hidden)]
    pub fn checkpoint_at(&self, offset: i64) -> Checkpoint {
        let epoch = self.batch.header.leader_epoch;
        Checkpoint {
            partition: self.batch.partition,
            position: LogPosition { offset, epoch },
            topic_id: self.batch.topic_id,
        }
    }

    /// A copy that holds its own bytes and no others, and their number.
    pub(crate) fn detached(&self) -> (Self, usize) {
        let rest = &self.batch.body[self.start..];
        let mut records = self.batch.header.records(rest);
        records.next();
        let own = &rest[..rest.len() - records.remaining_len()];
        let batch = PartitionBatch {
            body: Bytes::copy_from_slice(own),
            ..(*self.batch).clone()
        };
        (
            Self {
                batch: Arc::new(batch),
                start: 0,
                offset: self.offset,
            },
            own.len(),
        )
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset)
            .field("record", &self.record())
            .finish()
    }
}
