//! Where a record's fields lie in a buffer, so that a record is decoded once and read many times.

use crate::batch::{BatchHeader, NO_TIMESTAMP};
use crate::error::DecodeError;
use crate::header::HeaderList;
use crate::reader::Reader;
use crate::record::Record;

/// A range of a buffer, or null.
#[derive(Clone, Copy, Debug)]
struct FieldSpan {
    start: u32,
    len: u32,
}

impl FieldSpan {
    /// Its range lies outside any buffer.
    const NULL: Self = Self {
        start: u32::MAX,
        len: 0,
    };

    #[inline]
    fn of(field: Option<&[u8]>, buffer: &[u8]) -> Self {
        field.map_or(Self::NULL, |field| Self {
            start: field.as_ptr().addr().wrapping_sub(buffer.as_ptr().addr()) as u32,
            len: field.len() as u32,
        })
    }

    /// Moves `at` past the field, which may take it past the buffer's end.
    #[inline(always)]
    fn read_short(buffer: &[u8], at: &mut usize) -> Option<Self> {
        let Ok(len) = u32::try_from(short_varint(buffer, at)?) else {
            return Some(Self::NULL);
        };
        let start = *at as u32;
        *at += len as usize;
        Some(Self { start, len })
    }

    #[inline]
    fn read(self, buffer: &[u8]) -> Option<&[u8]> {
        buffer.get(self.start as usize..)?.get(..self.len as usize)
    }
}

/// Reads a varint of one byte or two, and moves `at` past it.
#[inline(always)]
fn short_varint(buffer: &[u8], at: &mut usize) -> Option<i64> {
    let mut raw = i64::from(*buffer.get(*at)?);
    *at += 1;
    if raw >= 0x80 {
        let high = *buffer.get(*at).filter(|&&high| high < 0x80)?;
        *at += 1;
        raw = raw & 0x7f | i64::from(high) << 7;
    }
    Some(raw >> 1 ^ -(raw & 1))
}

/// One decoded record, apart from the buffer that holds its bytes. The buffer may move or grow, and
/// must be shorter than 4 GiB.
#[derive(Clone, Copy, Debug)]
pub struct RecordSpan {
    /// The record's offset in its partition.
    pub offset: i64,
    timestamp: i64,
    /// Whether the broker set the time, and not the producer.
    pub has_append_time: bool,
    key: FieldSpan,
    value: FieldSpan,
    headers: FieldSpan,
    header_count: u32,
}

impl RecordSpan {
    /// Adds a span for each record of a batch, whose expanded body is all of `buffer` from `start`.
    /// It refuses offsets that do not rise within the batch's range, because commits rest on their order.
    pub fn read_batch(
        header: &BatchHeader,
        buffer: &[u8],
        start: usize,
        spans: &mut Vec<Self>,
    ) -> Result<(), DecodeError> {
        let mut lowest = header.base_offset;
        let end = lowest.saturating_add(i64::from(header.last_offset_delta) + 1);
        let mut at = start;
        for _ in 0..header.count {
            let (mut span, next_at) = match Self::read_usual(buffer, at) {
                Some(read) => read,
                None => Self::read_any(buffer, at)?,
            };
            at = next_at;
            span.offset = span.offset.wrapping_add(header.base_offset);
            if !(lowest..end).contains(&span.offset) {
                return Err(DecodeError::OFFSET_OUT_OF_ORDER);
            }
            lowest = span.offset + 1;
            span.timestamp = if header.log_append_time {
                header.max_timestamp
            } else {
                span.timestamp.wrapping_add(header.base_timestamp)
            };
            span.has_append_time = header.log_append_time;
            spans.push(span);
        }
        if at < buffer.len() {
            return Err(DecodeError::MORE_THAN_COUNTED);
        }
        Ok(())
    }

    /// The record at `at`, with its offset and its time as deltas, and where the next one starts.
    #[inline(never)]
    fn read_any(buffer: &[u8], at: usize) -> Result<(Self, usize), DecodeError> {
        let mut reader = Reader::new(&buffer[at..]);
        let (offset_delta, record) = Record::read(&mut reader, 0)?;
        let (header_count, headers) = match record.headers {
            HeaderList::Encoded { count, bytes } => (count, Some(bytes)),
            HeaderList::Given(_) => (0, None),
        };
        let span = Self {
            offset: offset_delta.into(),
            timestamp: record.timestamp.unwrap_or_default(),
            key: FieldSpan::of(record.key_bytes(), buffer),
            value: FieldSpan::of(record.value_bytes(), buffer),
            headers: FieldSpan::of(headers, buffer),
            header_count,
            has_append_time: false,
        };
        Ok((span, buffer.len() - reader.rest().len()))
    }

    /// [`RecordSpan::read_any`] in a third of the instructions, for a good record with no headers
    /// whose numbers are all short.
    #[inline(always)]
    fn read_usual(buffer: &[u8], mut at: usize) -> Option<(Self, usize)> {
        let len = usize::try_from(short_varint(buffer, &mut at)?).ok()?;
        let end = at + len;
        at += 1; // The attributes, which are unused.
        let span = Self {
            timestamp: short_varint(buffer, &mut at)?,
            offset: short_varint(buffer, &mut at)?,
            key: FieldSpan::read_short(buffer, &mut at)?,
            value: FieldSpan::read_short(buffer, &mut at)?,
            headers: FieldSpan::NULL,
            header_count: 0,
            has_append_time: false,
        };
        let has_no_headers = *buffer.get(at)? == 0;
        (has_no_headers && at + 1 == end).then_some((span, end))
    }

    /// The record's key.
    #[inline]
    pub fn key<'a>(&self, buffer: &'a [u8]) -> Option<&'a [u8]> {
        self.key.read(buffer)
    }

    /// The record's value.
    #[inline]
    pub fn value<'a>(&self, buffer: &'a [u8]) -> Option<&'a [u8]> {
        self.value.read(buffer)
    }

    /// The whole record.
    #[inline]
    pub fn record<'a>(&self, buffer: &'a [u8]) -> Record<'a> {
        let mut record = Record::from_parts(self.key(buffer), self.value(buffer));
        record.timestamp = (self.timestamp != NO_TIMESTAMP).then_some(self.timestamp);
        record.headers = HeaderList::Encoded {
            count: self.header_count,
            bytes: self.headers.read(buffer).unwrap_or_default(),
        };
        record
    }

    /// The same record in a buffer of its own.
    pub fn copy_out(&self, buffer: &[u8]) -> (Self, Vec<u8>) {
        let mut copy = *self;
        let fields = [&mut copy.key, &mut copy.value, &mut copy.headers];
        let mut own = Vec::with_capacity(fields.iter().map(|field| field.len as usize).sum());
        for field in fields {
            if let Some(bytes) = field.read(buffer) {
                field.start = own.len() as u32;
                own.extend_from_slice(bytes);
            }
        }
        (copy, own)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::header::Header;
    use crate::record::SizedRecord;

    #[test]
    fn a_span_and_its_copy_give_the_record_back_with_null_apart_from_empty() {
        let headers = [Header::new("a", "1"), Header::new("a", "")];
        let records = [
            Record::new("value").key("key").headers(&headers),
            Record::from_parts(None, Some(b"")),
            Record::from_parts(Some(b""), None),
        ];
        for record in records.map(|record| record.timestamp(7)) {
            let mut body = Vec::new();
            SizedRecord::new(&record).write(&mut body, 7, 0);
            let header = BatchHeader {
                count: 1,
                ..BatchHeader::default()
            };
            let mut spans = Vec::new();
            RecordSpan::read_batch(&header, &body, 0, &mut spans).unwrap();
            let span = spans[0];
            assert_eq!(span.record(&body), record);
            let (span, own) = span.copy_out(&body);
            assert_eq!(span.record(&own), record);
        }
    }

    #[test]
    fn spans_agree_with_the_plain_decoder_on_good_and_damaged_batches() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes = [7; 9000];
        for _ in 0..20_000 {
            let mut body = Vec::new();
            for delta in 0..2 {
                let mut field = || {
                    random
                        .choice([0, 5, 5, 70, 9000, 9001])
                        .and_then(|len| bytes.get(..len))
                };
                let record = Record::from_parts(field(), field());
                let time = random.choice([-9000, -8, 0, 100, 9000]).unwrap();
                SizedRecord::new(&record).write(&mut body, time, delta);
            }
            for _ in 0..random.u8(..3) {
                let at = random.usize(..body.len().min(30));
                body[at] = random.u8(..);
            }
            let header = BatchHeader {
                base_timestamp: 7,
                last_offset_delta: i32::MAX,
                count: 2,
                ..BatchHeader::default()
            };
            let expected: Result<Vec<_>, _> = header.records(&body).collect();
            let mut spans = Vec::new();
            match RecordSpan::read_batch(&header, &body, 0, &mut spans) {
                Ok(()) => {
                    let read = spans.iter().map(|span| (span.offset, span.record(&body)));
                    assert_eq!(Ok(read.collect()), expected);
                }
                Err(DecodeError::OFFSET_OUT_OF_ORDER) => {
                    assert!(!expected.is_ok_and(|read| (0..read[1].0).contains(&read[0].0)));
                }
                Err(error) => assert_eq!(Err(error), expected),
            }
        }
    }
}
