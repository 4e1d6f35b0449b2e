//! A record in a delivery report.

use std::fmt;
use std::sync::OnceLock;

use kurier::{Ack, DeliveryError, Record, Stage};
use kurier_producer::internal::CompletedBatch;

use super::{BorrowedHeaders, DeliveryResult, Message, OwnedHeaders, OwnedMessage, Timestamp};
use crate::sentinels::{OFFSET_INVALID, PARTITION_UA};
use crate::translate;

/// A record in a delivery report. Its bytes are read back from its batch only if they are asked for.
pub struct BorrowedMessage<'a> {
    source: Source<'a>,
    headers: OnceLock<Option<Box<OwnedHeaders>>>,
}

enum Source<'a> {
    Written(&'a CompletedBatch, u32, Ack),
    Failed(DeliveryError),
}

impl<'a> BorrowedMessage<'a> {
    #[inline]
    pub(crate) fn report(batch: &'a CompletedBatch, index: u32) -> DeliveryResult<'a> {
        match batch.outcome(index) {
            Ok(ack) => Ok(Self {
                source: Source::Written(batch, index, ack),
                headers: OnceLock::new(),
            }),
            Err(failure) => Err((translate::delivery(&failure), Self::failed(failure))),
        }
    }

    pub(crate) fn failed(failure: DeliveryError) -> Self {
        Self {
            source: Source::Failed(failure),
            headers: OnceLock::new(),
        }
    }

    fn record(&self) -> Record<'_> {
        match &self.source {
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

    /// A copy that outlives the callback.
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

    fn key(&self) -> Option<&[u8]> {
        self.record().key_bytes()
    }

    fn payload(&self) -> Option<&[u8]> {
        self.record().value_bytes()
    }

    /// A report only ever lends its message out shared, so this cannot be reached.
    #[allow(unsafe_code)]
    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]> {
        None
    }

    fn topic(&self) -> &str {
        match &self.source {
            Source::Written(batch, ..) => batch.topic(),
            Source::Failed(failure) => failure.topic(),
        }
    }

    #[inline]
    fn partition(&self) -> i32 {
        let partition = match &self.source {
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
            Source::Written(.., ack) => ack.offset().unwrap_or(OFFSET_INVALID),
            // librdkafka passes on the -1 that comes with a broker's refusal.
            Source::Failed(failure) if failure.cause().stage() == Some(Stage::Produce) => -1,
            Source::Failed(_) => OFFSET_INVALID,
        }
    }

    fn timestamp(&self) -> Timestamp {
        let own = || self.record().timestamp_millis().unwrap_or_default();
        match &self.source {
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
