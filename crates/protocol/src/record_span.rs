//! Where a record's fields lie in a buffer, so that a record is decoded once and read many times.

use crate::header::HeaderList;
use crate::record::Record;

/// Stands for a timestamp that a record does not have.
const NO_TIMESTAMP: i64 = -1;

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

    #[inline]
    fn read(self, buffer: &[u8]) -> Option<&[u8]> {
        buffer.get(self.start as usize..)?.get(..self.len as usize)
    }
}

/// One decoded record, apart from the buffer that holds its bytes. The buffer may move or grow, and
/// must be shorter than 4 GiB.
#[derive(Clone, Copy, Debug)]
pub struct RecordSpan {
    /// The record's offset in its partition.
    pub offset: i64,
    timestamp: i64,
    key: FieldSpan,
    value: FieldSpan,
    headers: FieldSpan,
    header_count: u32,
}

impl RecordSpan {
    /// `record` must have been read from `buffer`, by [`Records`](crate::Records).
    #[inline]
    pub fn new(offset: i64, record: &Record<'_>, buffer: &[u8]) -> Self {
        let (header_count, headers) = match record.headers {
            HeaderList::Encoded { count, bytes } => (count, Some(bytes)),
            HeaderList::Given(_) => (0, None),
        };
        Self {
            offset,
            timestamp: record.timestamp.unwrap_or(NO_TIMESTAMP),
            key: FieldSpan::of(record.key_bytes(), buffer),
            value: FieldSpan::of(record.value_bytes(), buffer),
            headers: FieldSpan::of(headers, buffer),
            header_count,
        }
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
    use crate::batch::BatchHeader;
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
            let (offset, read) = header.records(&body).next().unwrap().unwrap();
            let span = RecordSpan::new(offset, &read, &body);
            assert_eq!(span.record(&body), record);
            let (span, own) = span.copy_out(&body);
            assert_eq!(span.record(&own), record);
        }
    }
}
