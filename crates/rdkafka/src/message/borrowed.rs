//! A record that a consumer has fetched, or that is in a delivery report.

use std::fmt;
use std::sync::OnceLock;

use kurier::{Ack, DeliveryError, Record, Stage};
use kurier_cluster::TopicPartition;
use kurier_consumer::manual::StoredOffset;
use kurier_producer::internal::CompletedBatch;

use super::{BorrowedHeaders, DeliveryResult, Message, OwnedHeaders, OwnedMessage, Timestamp};
use crate::sentinels::{OFFSET_INVALID, PARTITION_UA};
use crate::translate;

/// A record that was fetched, or one in a delivery report. It shares the bytes of its batch.
pub struct BorrowedMessage<'a> {
    source: Source<'a>,
    headers: OnceLock<Option<Box<OwnedHeaders>>>,
    /// The payload, once it has been asked for to be changed.
    own_payload: Option<Box<[u8]>>,
}

enum Source<'a> {
    Fetched(kurier::Message),
    Written(&'a CompletedBatch, u32, Ack),
    Failed(DeliveryError),
}

impl<'a> BorrowedMessage<'a> {
    #[inline]
    fn new(source: Source<'a>) -> Self {
        Self {
            source,
            headers: OnceLock::new(),
            own_payload: None,
        }
    }

    #[inline]
    pub(crate) fn fetched(message: kurier::Message) -> Self {
        Self::new(Source::Fetched(message))
    }

    #[inline]
    pub(crate) fn report(batch: &'a CompletedBatch, index: u32) -> DeliveryResult<'a> {
        match batch.outcome(index) {
            Ok(ack) => Ok(Self::new(Source::Written(batch, index, ack))),
            Err(failure) => Err((translate::delivery(&failure), Self::failed(failure))),
        }
    }

    pub(crate) fn failed(failure: DeliveryError) -> Self {
        Self::new(Source::Failed(failure))
    }

    /// The partition, and what to commit for it once the record has been dealt with.
    pub(crate) fn next_offset(&self) -> (TopicPartition, StoredOffset) {
        let leader_epoch = match &self.source {
            Source::Fetched(message) => message.leader_epoch(),
            Source::Written(..) | Source::Failed(_) => None,
        };
        let stored = StoredOffset {
            offset: self.offset() + 1,
            leader_epoch,
            metadata: String::new(),
        };
        (
            TopicPartition::new(self.topic(), self.partition() as u32),
            stored,
        )
    }

    fn record(&self) -> Record<'_> {
        match &self.source {
            Source::Fetched(message) => message.record(),
            Source::Written(batch, index, _) => batch.record(*index),
            Source::Failed(failure) => failure.record(),
        }
    }

    /// The key's length; 0 if it is null.
    pub fn key_len(&self) -> usize {
        self.key().map_or(0, <[u8]>::len)
    }

    /// The payload's length; 0 if it is null.
    pub fn payload_len(&self) -> usize {
        self.payload().map_or(0, <[u8]>::len)
    }

    /// A copy that outlives the consumer or the callback.
    pub fn detach(&self) -> OwnedMessage {
        OwnedMessage::new(
            self.payload().map(<[u8]>::to_vec),
            self.key().map(<[u8]>::to_vec),
            self.topic().to_owned(),
            self.timestamp(),
            self.partition(),
            self.offset(),
            OwnedHeaders::of(&self.record()),
        )
    }
}

impl Message for BorrowedMessage<'_> {
    type Headers = BorrowedHeaders;

    #[inline]
    fn key(&self) -> Option<&[u8]> {
        match &self.source {
            Source::Fetched(message) => message.key(),
            _ => self.record().key_bytes(),
        }
    }

    #[inline]
    fn payload(&self) -> Option<&[u8]> {
        match (&self.own_payload, &self.source) {
            (Some(own), _) => Some(own),
            (None, Source::Fetched(message)) => message.value(),
            (None, _) => self.record().value_bytes(),
        }
    }

    /// The first call copies the payload, since other messages share its batch.
    #[allow(unsafe_code)]
    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]> {
        if self.own_payload.is_none() {
            self.own_payload = self.payload().map(Box::from);
        }
        self.own_payload.as_deref_mut()
    }

    fn topic(&self) -> &str {
        match &self.source {
            Source::Fetched(message) => message.topic(),
            Source::Written(batch, ..) => batch.topic(),
            Source::Failed(failure) => failure.topic(),
        }
    }

    #[inline]
    fn partition(&self) -> i32 {
        let partition = match &self.source {
            Source::Fetched(message) => Some(message.partition()),
            Source::Written(.., ack) => Some(ack.partition()),
            Source::Failed(failure) => failure
                .partition()
                .or(failure.record().explicit_partition()),
        };
        partition.map_or(PARTITION_UA, |partition| partition as i32)
    }

    #[inline]
    fn offset(&self) -> i64 {
        match &self.source {
            Source::Fetched(message) => message.offset(),
            Source::Written(.., ack) => ack.offset().unwrap_or(OFFSET_INVALID),
            // librdkafka passes on the -1 that comes with a broker's refusal.
            Source::Failed(failure) if failure.cause().stage() == Some(Stage::Produce) => -1,
            Source::Failed(_) => OFFSET_INVALID,
        }
    }

    fn timestamp(&self) -> Timestamp {
        let own = || self.record().timestamp_millis().unwrap_or_default();
        match &self.source {
            Source::Fetched(message) => match message.record().timestamp_millis() {
                None => Timestamp::NotAvailable,
                Some(millis) if message.has_append_time() => Timestamp::LogAppendTime(millis),
                Some(millis) => Timestamp::CreateTime(millis),
            },
            Source::Written(.., ack) => Timestamp::of(ack, own()),
            Source::Failed(_) => Timestamp::NotAvailable,
        }
    }

    fn headers(&self) -> Option<&BorrowedHeaders> {
        let read = self
            .headers
            .get_or_init(|| OwnedHeaders::of(&self.record()).map(Box::new));
        read.as_deref().map(OwnedHeaders::as_borrowed)
    }
}

impl fmt::Debug for BorrowedMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}
