use std::fmt;

use crate::header::HeaderList;
use crate::reader::Reader;
use crate::{DecodeError, Header, Headers, varint};

/// A record. It borrows its bytes and is `Copy`, so one that is refused is still yours.
///
/// Null and empty differ, for the key, the value and each header's value.
#[derive(Clone, Copy)]
#[must_use]
pub struct Record<'a> {
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: HeaderList<'a>,
    timestamp: Option<i64>,
    partition: Option<u32>,
}

impl<'a> Record<'a> {
    /// A record with this value, which may be empty, and a null key.
    #[inline]
    pub fn new(value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::from_parts(None, Some(value.as_ref()))
    }

    /// A record with this key and a null value, which deletes the key from a compacted topic.
    #[inline]
    pub fn tombstone(key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::from_parts(Some(key.as_ref()), None)
    }

    /// A record whose key and value may each be null.
    #[inline]
    pub fn from_parts(key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self { key, value, headers: HeaderList::Given(&[]), timestamp: None, partition: None }
    }

    /// Sets the key. Records with equal keys go to one partition, and so keep their order.
    #[inline]
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    /// Sets the headers.
    #[inline]
    pub fn headers(self, headers: &'a [Header<'a>]) -> Self {
        Self { headers: HeaderList::Given(headers), ..self }
    }

    /// Sets the time, in milliseconds since 1970. The default is the time of the send.
    #[inline]
    pub fn timestamp(self, millis: i64) -> Self {
        Self { timestamp: Some(millis), ..self }
    }

    /// Names the partition, which wins over the key and any partitioner. `None` undoes that.
    #[inline]
    pub fn partition(self, partition: impl Into<Option<u32>>) -> Self {
        Self { partition: partition.into(), ..self }
    }

    /// The key, or `None` if it is null.
    #[inline]
    pub fn key_bytes(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// The value, or `None` if it is null.
    #[inline]
    pub fn value_bytes(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The headers, in order.
    #[inline]
    pub fn header_iter(&self) -> Headers<'a> {
        Headers(self.headers)
    }

    /// The time in milliseconds since 1970, if one is set.
    #[inline]
    pub fn timestamp_millis(&self) -> Option<i64> {
        self.timestamp
    }

    /// The partition named with [`Record::partition`].
    #[inline]
    pub fn explicit_partition(&self) -> Option<u32> {
        self.partition
    }

    /// Reads one record of a batch, with its offset delta.
    #[inline]
    pub(crate) fn read(
        batch: &mut Reader<'a>,
        base_timestamp: i64,
    ) -> Result<(i32, Self), DecodeError> {
        let body = batch.field()?.ok_or(DecodeError::Malformed("a record's length is negative"))?;
        let mut reader = Reader::new(body);
        let [_attributes] = reader.array()?;
        let timestamp = Some(base_timestamp.wrapping_add(reader.varlong()?));
        let offset_delta = reader.varint()?;
        let (key, value) = (reader.field()?, reader.field()?);
        let headers = HeaderList::read(&mut reader)?;
        if !reader.rest().is_empty() {
            return Err(DecodeError::Malformed("a record is longer than its fields"));
        }
        Ok((offset_delta, Self { key, value, headers, timestamp, partition: None }))
    }
}

impl PartialEq for Record<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.key, self.value, self.timestamp, self.partition)
            == (other.key, other.value, other.timestamp, other.partition)
            && self.header_iter().eq(other.header_iter())
    }
}

impl Eq for Record<'_> {}

/// Shows lengths only: keys and values can be personal data.
impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("key_len", &self.key.map(<[u8]>::len))
            .field("value_len", &self.value.map(<[u8]>::len))
            .field("headers", &self.header_iter())
            .field("timestamp", &self.timestamp)
            .field("partition", &self.partition)
            .finish()
    }
}

/// A record whose fields have been measured, so that little is left to do under a lock.
#[derive(Clone, Copy, Debug)]
pub struct SizedRecord<'r, 'a> {
    record: &'r Record<'a>,
    fields_len: usize,
}

impl<'r, 'a> SizedRecord<'r, 'a> {
    /// Measures the key, the value and the headers.
    #[inline]
    pub fn new(record: &'r Record<'a>) -> Self {
        let len = varint::field_len(record.key) as u64
            + varint::field_len(record.value) as u64
            + record.headers.encoded_len();
        // Far past any size that can be sent, and leaves room to add to on a 32-bit target.
        Self { record, fields_len: len.min(usize::MAX as u64 / 2) as usize }
    }

    /// The record that was measured.
    #[inline]
    pub fn record(&self) -> &'r Record<'a> {
        self.record
    }

    /// The encoded size of the key, the value and the headers.
    #[inline]
    pub fn fields_len(&self) -> usize {
        self.fields_len
    }

    #[inline]
    fn body_len(&self, timestamp_delta: i64, offset_delta: u32) -> usize {
        1 + varint::signed_len(timestamp_delta)
            + varint::signed_len(offset_delta.into())
            + self.fields_len
    }

    /// The bytes that [`SizedRecord::write`] appends.
    #[inline]
    pub fn encoded_len(&self, timestamp_delta: i64, offset_delta: u32) -> usize {
        let body = self.body_len(timestamp_delta, offset_delta);
        varint::signed_len(body as i64) + body
    }

    /// Appends the record to a batch's uncompressed body.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, timestamp_delta: i64, offset_delta: u32) {
        varint::put_signed(out, self.body_len(timestamp_delta, offset_delta) as i64);
        out.push(0);
        varint::put_signed(out, timestamp_delta);
        varint::put_signed(out, offset_delta.into());
        varint::put_field(out, self.record.key);
        varint::put_field(out, self.record.value);
        self.record.headers.write(out);
    }
}
