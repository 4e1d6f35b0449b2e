//! Records to send.

use crate::message::{OwnedHeaders, ToBytes};
use crate::util::IntoOpaque;

/// A record for a [`BaseProducer`](super::BaseProducer) or a
/// [`ThreadedProducer`](super::ThreadedProducer).
#[derive(Debug)]
pub struct BaseRecord<'a, K: ToBytes + ?Sized = (), P: ToBytes + ?Sized = (), D: IntoOpaque = ()> {
    /// The topic.
    pub topic: &'a str,
    /// `None`, or -1, leaves it to the partitioner.
    pub partition: Option<i32>,
    /// `None` is null.
    pub payload: Option<&'a P>,
    /// `None` is null.
    pub key: Option<&'a K>,
    /// Milliseconds since 1970. `None`, or 0, is now.
    pub timestamp: Option<i64>,
    /// The headers.
    pub headers: Option<OwnedHeaders>,
    /// What the delivery callback gets back.
    pub delivery_opaque: D,
}

/// A record for a [`FutureProducer`](super::FutureProducer).
#[derive(Debug)]
pub struct FutureRecord<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> {
    /// The topic.
    pub topic: &'a str,
    /// `None`, or -1, leaves it to the partitioner.
    pub partition: Option<i32>,
    /// `None` is null.
    pub payload: Option<&'a P>,
    /// `None` is null.
    pub key: Option<&'a K>,
    /// Milliseconds since 1970. `None`, or 0, is now.
    pub timestamp: Option<i64>,
    /// The headers.
    pub headers: Option<OwnedHeaders>,
}

/// The fields that both kinds of record have, with the key and the payload as bytes.
pub(super) struct RecordFields<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) payload: Option<&'a [u8]>,
    pub(super) timestamp: Option<i64>,
    pub(super) headers: Option<&'a OwnedHeaders>,
}

macro_rules! setters {
    () => {
        setters!(partition: i32, payload: &'a P, key: &'a K, timestamp: i64, headers: OwnedHeaders);
    };
    ($($field:ident: $type:ty),+) => {
        $(#[doc = concat!("Sets the ", stringify!($field), ".")]
        #[inline]
        pub fn $field(self, $field: $type) -> Self {
            Self { $field: Some($field), ..self }
        })+
    };
}

/// The [`RecordFields`] of a record. This is a macro so that it can borrow those fields while the
/// opaque value is moved out.
macro_rules! record_fields {
    ($record:ident) => {
        super::records::RecordFields {
            topic: $record.topic,
            partition: $record.partition,
            key: $record.key.map(ToBytes::to_bytes),
            payload: $record.payload.map(ToBytes::to_bytes),
            timestamp: $record.timestamp,
            headers: $record.headers.as_ref(),
        }
    };
}

pub(super) use record_fields;

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> BaseRecord<'a, K, P, ()> {
    /// A record for this topic, with nothing in it yet.
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        Self::with_opaque_to(topic, ())
    }
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized, D: IntoOpaque> BaseRecord<'a, K, P, D> {
    /// [`BaseRecord::to`], with a value for the delivery callback.
    #[inline]
    pub fn with_opaque_to(topic: &'a str, delivery_opaque: D) -> Self {
        Self {
            topic,
            partition: None,
            payload: None,
            key: None,
            timestamp: None,
            headers: None,
            delivery_opaque,
        }
    }

    /// Sets the topic.
    pub fn topic(self, topic: &'a str) -> Self {
        Self { topic, ..self }
    }

    /// Sets the value for the delivery callback.
    pub fn delivery_opaque(self, delivery_opaque: D) -> Self {
        Self {
            delivery_opaque,
            ..self
        }
    }

    setters!();
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> FutureRecord<'a, K, P> {
    /// A record for this topic, with nothing in it yet.
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        Self {
            topic,
            partition: None,
            payload: None,
            key: None,
            timestamp: None,
            headers: None,
        }
    }

    setters!();
}
