//! A record, and its encoding within a batch.

use std::fmt;

use crate::error::DecodeError;
use crate::header::HeaderList;
use crate::header::{Header, HeaderIter};
use crate::reader::Reader;
use crate::varint;

/// A record. It borrows its bytes and is `Copy`, so one that is refused is still yours.
///
/// Null and empty differ, for the key, the value and each header's value.
#[derive(Clone, Copy)]
#[must_use]
pub struct Record<'a> {
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    pub(crate) headers: HeaderList<'a>,
    pub(crate) timestamp: Option<i64>,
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
        Self {
            key,
            value,
            headers: HeaderList::Given(&[]),
            timestamp: None,
            partition: None,
        }
    }

    /// Sets the key. Records with equal keys go to one partition, and so keep their order.
    #[inline]
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            key: Some(key.as_ref()),
            ..self
        }
    }

    /// Sets the headers.
    #[inline]
    pub fn headers(self, headers: &'a [Header<'a>]) -> Self {
        Self {
            headers: HeaderList::Given(headers),
            ..self
        }
    }

    /// Sets the time, in milliseconds since 1970. The default is the time of the send.
    #[inline]
    pub fn timestamp(self, millis: i64) -> Self {
        Self {
            timestamp: Some(millis),
            ..self
        }
    }

    /// Names the partition, which wins over the key and any partitioner. `None` undoes that.
    #[inline]
    pub fn partition(self, partition: impl Into<Option<u32>>) -> Self {
        Self {
            partition: partition.into(),
            ..self
        }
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
    pub fn header_iter(&self) -> HeaderIter<'a> {
        HeaderIter(self.headers)
    }

    /// The time in milliseconds since 1970, if one is set. A record that was read from a topic has
    /// none if it was written without one, as every record was before Kafka 0.10.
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
    #[inline(always)]
    pub(crate) fn read(
        batch: &mut Reader<'a>,
        base_timestamp: i64,
    ) -> Result<(i32, Self), DecodeError> {
        let Some(body) = batch.field()? else {
            return Err(DecodeError::Malformed("a record's length is negative"));
        };
        let mut reader = Reader::new(body);
        let [_attributes] = reader.array()?;
        let timestamp = Some(base_timestamp.wrapping_add(reader.varlong()?));
        let offset_delta = reader.varint()?;
        let key = reader.field()?;
        let value = reader.field()?;
        let headers = HeaderList::read(&mut reader)?;
        if !reader.rest().is_empty() {
            return Err(DecodeError::Malformed("a record is longer than its fields"));
        }
        Ok((
            offset_delta,
            Self {
                key,
                value,
                headers,
                timestamp,
                partition: None,
            },
        ))
    }
}

impl PartialEq for Record<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
            && self.value == other.value
            && self.timestamp == other.timestamp
            && self.partition == other.partition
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

/// If a record's fields are shorter than this, its length is a short varint even with its attributes
/// and two short deltas added.
const SHORT_FIELDS: usize = varint::SHORT as usize - 5;

/// A record whose fields have been measured, so that little is left to do under a lock.
#[derive(Clone, Copy, Debug)]
pub struct SizedRecord<'r, 'a> {
    record: &'r Record<'a>,
    fields_len: usize,
}

impl<'r, 'a> SizedRecord<'r, 'a> {
    /// Measures the key, the value and the headers.
    #[inline(always)]
    pub fn new(record: &'r Record<'a>) -> Self {
        let len = varint::field_len(record.key) as u64
            + varint::field_len(record.value) as u64
            + record.headers.encoded_len();
        // The cap is far past any size that can be sent, and keeps later sums from overflowing on a
        // 32-bit target.
        Self {
            record,
            fields_len: len.min(usize::MAX as u64 / 2) as usize,
        }
    }

    /// The record that was measured.
    #[inline]
    pub fn record(&self) -> &'r Record<'a> {
        self.record
    }

    /// The most that [`SizedRecord::encoded_len`] can be, wherever in a batch the record goes.
    #[inline]
    pub fn longest_len(&self) -> usize {
        // These are the longest forms of the record's length, its attributes and its two deltas.
        self.fields_len + 5 + 1 + 10 + 5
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
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>, timestamp_delta: i64, offset_delta: u32) {
        // The length, the attributes and both deltas of a usual record fit in one 8-byte word, which
        // is written whole and then cut to size. The fields must be long enough to cover the word's
        // spare bytes, or the buffer could grow for them.
        let is_short = (4..SHORT_FIELDS).contains(&self.fields_len)
            & ((timestamp_delta as u64 | u64::from(offset_delta)) < varint::SHORT);
        if is_short {
            let (time, time_len) = varint::short(timestamp_delta as u64);
            let (offset, offset_len) = varint::short(offset_delta.into());
            let (body, body_len) =
                varint::short((1 + time_len + offset_len + self.fields_len) as u64);
            let word = body | (time | offset << (8 * time_len)) << (8 * (body_len + 1));
            let end = out.len() + body_len + 1 + time_len + offset_len;
            out.extend_from_slice(&word.to_le_bytes());
            out.truncate(end);
        } else {
            self.write_long_prefix(out, timestamp_delta, offset_delta);
        }
        varint::put_field(out, self.record.key);
        varint::put_field(out, self.record.value);
        self.record.headers.write(out);
    }

    #[inline(never)]
    fn write_long_prefix(self, out: &mut Vec<u8>, timestamp_delta: i64, offset_delta: u32) {
        varint::put_signed(out, self.body_len(timestamp_delta, offset_delta) as i64);
        out.push(0); // The attributes, which are unused.
        varint::put_signed(out, timestamp_delta);
        varint::put_signed(out, offset_delta.into());
    }
}

#[test]
fn either_side_of_each_short_form_a_record_reads_back_within_its_exact_room() {
    let edges = [0, 1, 63, 64, 8191, 8192, 1 << 20];
    for len in (0..70).chain(8170..8200) {
        for time in edges.into_iter().chain([-1]) {
            for offset in edges {
                assert_reads_back(len, time, offset as u32);
            }
        }
    }

    fn assert_reads_back(len: usize, time: i64, offset: u32) {
        let value = vec![7; len];
        let record = Record::new(&value).timestamp(time);
        let sized = SizedRecord::new(&record);
        let room = sized.encoded_len(time, offset);
        let mut out = Vec::with_capacity(room);
        sized.write(&mut out, time, offset);
        assert_eq!((out.len(), out.capacity()), (room, room));
        assert!(room <= sized.longest_len());
        assert_eq!(
            Record::read(&mut Reader::new(&out), 0),
            Ok((offset as i32, record))
        );
    }
}
