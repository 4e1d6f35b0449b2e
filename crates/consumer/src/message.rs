use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use kurier_cluster::{Error, Stage};
use kurier_protocol::{BatchHeader, MAX_DECOMPRESSED_LEN, Record, decompress};

/// A batch as the broker stores it.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct FetchedBatch {
    pub topic: Arc<str>,
    pub partition: u32,
    pub header: BatchHeader,
    pub body: Bytes,
    /// A batch can begin before the offsets that were asked for, and end after them.
    pub(crate) wanted: Range<i64>,
}

impl FetchedBatch {
    /// Its records, each checked, so that a [`Message`] can be read without failing.
    pub(crate) fn unpack(mut self) -> Result<Vec<Message>, Error> {
        let (topic, partition, at) = (self.topic.clone(), self.partition, self.header.base_offset);
        let unreadable = |error| {
            let place = format_args!("topic {topic:?}, partition {partition}, offset {at}");
            Error::from(error).within(place).at(Stage::Fetch)
        };
        let body = decompress(self.header.compression, &self.body, MAX_DECOMPRESSED_LEN);
        if let Cow::Owned(body) = body.map_err(unreadable)? {
            self.body = body.into();
        }
        let batch = Arc::new(self);
        let (mut records, mut messages) = (batch.header.records(&batch.body), Vec::new());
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

/// A record that was read, and where from.
///
/// It is cheap to clone, and shares its bytes with the records that were fetched beside it.
#[derive(Clone)]
pub struct Message {
    batch: Arc<FetchedBatch>,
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

    /// A copy that holds its own bytes and no others, and their number.
    pub(crate) fn detached(&self) -> (Self, usize) {
        let rest = &self.batch.body[self.start..];
        let mut records = self.batch.header.records(rest);
        records.next();
        let own = &rest[..rest.len() - records.remaining_len()];
        let batch = FetchedBatch {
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
