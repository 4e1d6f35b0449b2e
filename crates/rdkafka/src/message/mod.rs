//! Records as consumers and delivery reports give them, and their headers.

mod borrowed;
mod bytes;
mod headers;
mod owned;

use std::time::SystemTime;

pub use borrowed::BorrowedMessage;
pub use bytes::{FromBytes, ToBytes};
pub use headers::{BorrowedHeaders, Header, Headers, HeadersIter, OwnedHeaders};
pub use owned::OwnedMessage;

use crate::error::KafkaError;
use crate::util::{current_time_millis, millis_to_epoch};

/// One record's outcome, with the record either way.
pub type DeliveryResult<'a> = Result<BorrowedMessage<'a>, (KafkaError, BorrowedMessage<'a>)>;

/// A record's time, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Timestamp {
    /// It has none.
    NotAvailable,
    /// The producer set it.
    CreateTime(i64),
    /// The broker set it.
    LogAppendTime(i64),
}

impl Timestamp {
    /// The present, as a producer's time.
    pub fn now() -> Self {
        current_time_millis().into()
    }

    /// The number, unless there is none or it is Kafka's -1.
    pub fn to_millis(self) -> Option<i64> {
        let (Self::CreateTime(millis) | Self::LogAppendTime(millis)) = self else {
            return None;
        };
        (millis != -1).then_some(millis)
    }

    #[inline]
    pub(crate) fn of(ack: &kurier::Ack, own: i64) -> Self {
        ack.log_append_time_millis()
            .map_or(Self::CreateTime(own), Self::LogAppendTime)
    }
}

impl From<i64> for Timestamp {
    fn from(millis: i64) -> Self {
        Self::CreateTime(millis)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        millis_to_epoch(time).into()
    }
}

/// A record, and where it went.
pub trait Message {
    /// The type of its headers.
    type Headers: Headers;

    /// The key, or `None` if it is null.
    fn key(&self) -> Option<&[u8]>;

    /// The payload, or `None` if it is null.
    fn payload(&self) -> Option<&[u8]>;

    /// The payload, to change in place.
    ///
    /// # Safety
    ///
    /// Nothing is asked of the caller here. It is `unsafe` because rdkafka's is.
    #[allow(unsafe_code)]
    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]>;

    /// The topic.
    fn topic(&self) -> &str;

    /// The partition, or -1 if it was given none.
    fn partition(&self) -> i32;

    /// The offset, which is negative if it is not known.
    fn offset(&self) -> i64;

    /// The time.
    fn timestamp(&self) -> Timestamp;

    /// The headers, if it has any.
    fn headers(&self) -> Option<&Self::Headers>;

    /// The key, seen as a `K`.
    fn key_view<K: FromBytes + ?Sized>(&self) -> Option<Result<&K, K::Error>> {
        Some(K::from_bytes(self.key()?))
    }

    /// The payload, seen as a `P`.
    fn payload_view<P: FromBytes + ?Sized>(&self) -> Option<Result<&P, P::Error>> {
        Some(P::from_bytes(self.payload()?))
    }
}
