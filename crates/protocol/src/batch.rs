//! The v2 record batch: a 61-byte header, then the records, compressed as one.

use std::borrow::Cow;

use bytes::BufMut;

use crate::codec::decompress;
use crate::compression::Compression;
use crate::error::DecodeError;
use crate::log_entry::{LogEntry, PREFIX_LEN};
use crate::reader::Reader;
use crate::record::Record;

/// The size of a batch's header.
pub const BATCH_HEADER_LEN: usize = 61;

/// What Kafka stores in place of a timestamp for a record that has none.
pub(crate) const NO_TIMESTAMP: i64 = -1;

/// The checksum covers everything from here on.
const CHECKED_FROM: usize = 21;
const MAGIC: i8 = 2;

const CODEC_BITS: i16 = 0x07;
const LOG_APPEND_TIME: i16 = 0x08;
const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;

/// A record's number within one producer epoch and partition. Sequences wrap, so a smaller
/// one is not always older, and the type has no order.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Sequence(pub i32);

impl Sequence {
    /// Counts in 31 bits, as brokers do: zero follows `i32::MAX`.
    #[must_use]
    pub fn after(self, records: u32) -> Self {
        Self(self.0.wrapping_add_unsigned(records) & i32::MAX)
    }
}

/// The producer id, epoch and base sequence, by which a broker recognises a batch that is sent again.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Stamp {
    /// The producer id.
    pub producer_id: i64,
    /// The producer epoch.
    pub epoch: i16,
    /// The sequence of the batch's first record.
    pub sequence: Sequence,
    /// Whether the batch belongs to a transaction.
    pub transactional: bool,
}

/// A batch's header. It is kept apart from the body, which therefore never changes once sealed.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct BatchHeader {
    /// The first record's offset. A producer sends 0, and the broker fills it in.
    pub base_offset: i64,
    /// The epoch of the partition's leader that stored the batch. A producer leaves it out, and
    /// message formats 0 and 1 have none.
    pub leader_epoch: Option<i32>,
    /// The body's codec.
    pub compression: Compression,
    /// Whether `max_timestamp` is the broker's time, which then stands for every record's.
    pub log_append_time: bool,
    /// Whether the batch holds a transaction marker.
    pub control: bool,
    /// The last record's offset, less the first's.
    pub last_offset_delta: i32,
    /// The first record's time.
    pub base_timestamp: i64,
    /// The latest record's time.
    pub max_timestamp: i64,
    /// The stamp, which only an idempotent producer's batches have.
    pub stamp: Option<Stamp>,
    /// The number of records.
    pub count: u32,
}

impl BatchHeader {
    /// The header's bytes, with the length and the checksum that go with `body`.
    pub fn encode(&self, body: &[u8]) -> [u8; BATCH_HEADER_LEN] {
        let mut bytes = [0; BATCH_HEADER_LEN];
        let (mut unchecked, checked) = bytes.split_at_mut(CHECKED_FROM);

        let mut out = &mut *checked;
        out.put_i16(self.attributes());
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.stamp.map_or(-1, |stamp| stamp.producer_id));
        out.put_i16(self.stamp.map_or(-1, |stamp| stamp.epoch));
        out.put_i32(self.stamp.map_or(-1, |stamp| stamp.sequence.0));
        out.put_u32(self.count);

        unchecked.put_i64(self.base_offset);
        unchecked.put_u32((BATCH_HEADER_LEN - PREFIX_LEN + body.len()) as u32);
        unchecked.put_i32(self.leader_epoch.unwrap_or(-1));
        unchecked.put_i8(MAGIC);
        unchecked.put_u32(crc32c::crc32c_append(crc32c::crc32c(checked), body));
        bytes
    }

    fn attributes(&self) -> i16 {
        let mut attributes = self.compression.id();
        if self.log_append_time {
            attributes |= LOG_APPEND_TIME;
        }
        if self.stamp.is_some_and(|stamp| stamp.transactional) {
            attributes |= TRANSACTIONAL;
        }
        if self.control {
            attributes |= CONTROL;
        }
        attributes
    }

    /// The records in `body`, which must already be decompressed.
    #[inline]
    pub fn records<'a>(&self, body: &'a [u8]) -> Records<'a> {
        Records {
            reader: Reader::new(body),
            left: self.count,
            base_offset: self.base_offset,
            base_timestamp: self.base_timestamp,
            append_time: self.log_append_time.then_some(self.max_timestamp),
        }
    }
}

/// A whole batch, as read from the wire.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// The header's fields.
    pub header: BatchHeader,
    bytes: &'a [u8],
    checksum: u32,
}

impl<'a> Batch<'a> {
    /// Reads the header of the batch that `input` starts with. See also [`Batch::verify`].
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Self, DecodeError> {
        let Some(entry) = LogEntry::first_of(input)? else {
            return Err(DecodeError::Truncated);
        };
        if entry.magic != MAGIC {
            return Err(DecodeError::Magic(entry.magic));
        }
        if entry.len() < BATCH_HEADER_LEN {
            return Err(DecodeError::Malformed("a batch is shorter than its header"));
        }
        let mut reader = Reader::new(entry.content);
        let leader_epoch = reader.i32()?;
        let [_magic] = reader.array()?;
        let checksum = reader.i32()? as u32;
        let attributes = reader.i16()?;
        let last_offset_delta = reader.i32()?;
        let base_timestamp = reader.i64()?;
        let max_timestamp = reader.i64()?;
        let stamp = Stamp {
            producer_id: reader.i64()?,
            epoch: reader.i16()?,
            sequence: Sequence(reader.i32()?),
            transactional: attributes & TRANSACTIONAL != 0,
        };
        let header = BatchHeader {
            base_offset: entry.offset,
            leader_epoch: (leader_epoch >= 0).then_some(leader_epoch),
            compression: Compression::from_id(attributes & CODEC_BITS)
                .ok_or(DecodeError::Malformed("a batch names an unknown codec"))?,
            log_append_time: attributes & LOG_APPEND_TIME != 0,
            control: attributes & CONTROL != 0,
            last_offset_delta,
            base_timestamp,
            max_timestamp,
            stamp: (stamp.producer_id >= 0).then_some(stamp),
            count: u32::try_from(reader.i32()?)
                .map_err(|_| DecodeError::Malformed("a batch's record count is negative"))?,
        };
        Ok(Self {
            header,
            bytes: &input[..entry.len()],
            checksum,
        })
    }

    /// Checks the CRC-32C.
    pub fn verify(&self) -> Result<(), DecodeError> {
        if crc32c::crc32c(&self.bytes[CHECKED_FROM..]) != self.checksum {
            return Err(DecodeError::Checksum);
        }
        Ok(())
    }

    /// The whole batch, header included.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The body as sent, compressed or not.
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[BATCH_HEADER_LEN..]
    }

    /// The body for [`BatchHeader::records`], refused if it expands past `limit` bytes.
    pub fn decompress(&self, limit: usize) -> Result<Cow<'a, [u8]>, DecodeError> {
        decompress(self.header.compression, self.body(), limit)
    }
}

/// A run of batches that must all be in format 2, each with its checksum verified. A last batch
/// that is cut off is left out. To read from a broker, use [`FetchedBatches`](crate::FetchedBatches).
#[derive(Clone, Debug)]
pub struct Batches<'a>(&'a [u8]);

impl<'a> Batches<'a> {
    /// Reads `bytes` from its start.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        let input = std::mem::take(&mut self.0);
        let batch = match Batch::parse(input) {
            Ok(batch) => batch,
            Err(DecodeError::Truncated) => return None,
            Err(error) => return Some(Err(error)),
        };
        if let Err(error) = batch.verify() {
            return Some(Err(error));
        }
        self.0 = &input[batch.bytes.len()..];
        Some(Ok(batch))
    }
}

/// The records of one batch, each with its offset. The iterator ends after its first error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    reader: Reader<'a>,
    left: u32,
    base_offset: i64,
    base_timestamp: i64,
    append_time: Option<i64>,
}

impl Records<'_> {
    /// The bytes of the body that are still to be read.
    pub fn remaining_len(&self) -> usize {
        self.reader.rest().len()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<(i64, Record<'a>), DecodeError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let read = match self.left {
            0 if self.reader.rest().is_empty() => return None,
            0 => Err(DecodeError::MORE_THAN_COUNTED),
            _ => Record::read(&mut self.reader, self.base_timestamp),
        };
        match read {
            Ok((delta, mut record)) => {
                self.left -= 1;
                if self.append_time.is_some() {
                    record.timestamp = self.append_time;
                }
                if record.timestamp == Some(NO_TIMESTAMP) {
                    record.timestamp = None;
                }
                Some(Ok((self.base_offset.wrapping_add(delta.into()), record)))
            }
            Err(error) => {
                self.left = 0;
                self.reader = Reader::new(&[]);
                Some(Err(error))
            }
        }
    }
}
