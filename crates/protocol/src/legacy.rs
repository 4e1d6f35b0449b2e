//! Converts message formats 0 and 1 to format 2.
//!
//! Kafka wrote these formats before 0.11, and on topics with an old `message.format.version`
//! before 4.0. Brokers still serve such segments just as they are stored. A message holds one
//! record. A compressed message is a wrapper, whose value holds more messages.

use std::borrow::Cow;

use crate::batch::{BatchHeader, NO_TIMESTAMP};
use crate::codec::decompress;
use crate::compression::Compression;
use crate::error::DecodeError;
use crate::log_entry::LogEntry;
use crate::reader::Reader;
use crate::record::{Record, SizedRecord};

const CODEC_BITS: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;

/// The header and the uncompressed body of a batch in format 2 that holds the same records as
/// `entry`. A wrapper may expand to at most `limit` bytes.
pub(crate) fn convert(
    entry: LogEntry<'_>,
    limit: usize,
) -> Result<(BatchHeader, Vec<u8>), DecodeError> {
    let outer = Message::parse(entry)?;
    let mut batch = BatchBuilder::default();
    if outer.compression == Compression::None {
        batch.push(&outer)?;
    } else {
        batch.push_wrapped(&outer, limit)?;
    }
    // The broker stamps only the wrapper, and leaves the producer's times inside it.
    if outer.log_append_time {
        batch.header.log_append_time = true;
        batch.header.max_timestamp = outer.timestamp;
    }
    Ok((batch.header, batch.body))
}

struct Message<'a> {
    offset: i64,
    magic: i8,
    compression: Compression,
    log_append_time: bool,
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    /// Verifies the checksum, which these formats compute with the IEEE polynomial.
    fn parse(entry: LogEntry<'a>) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(entry.content);
        let checksum = reader.i32()? as u32;
        if crc32fast::hash(reader.rest()) != checksum {
            return Err(DecodeError::Checksum);
        }
        let [_magic, attributes] = reader.array()?;
        let compression = Compression::from_id((attributes & CODEC_BITS).into())
            .ok_or(DecodeError::Malformed("a message names an unknown codec"))?;
        let has_timestamp = entry.magic == 1;
        let timestamp = if has_timestamp {
            reader.i64()?
        } else {
            NO_TIMESTAMP
        };
        let key = read_bytes(&mut reader)?;
        let value = read_bytes(&mut reader)?;
        if !reader.rest().is_empty() {
            return Err(DecodeError::Malformed(
                "a message is longer than its fields",
            ));
        }
        Ok(Self {
            offset: entry.offset,
            magic: entry.magic,
            compression,
            log_append_time: has_timestamp && attributes & LOG_APPEND_TIME != 0,
            timestamp,
            key,
            value,
        })
    }

    /// The messages inside this wrapper.
    fn decompress(&self, limit: usize) -> Result<Vec<u8>, DecodeError> {
        let value = self
            .value
            .ok_or(DecodeError::Malformed("a compressed message has no value"))?;
        let value = match self.compression {
            #[cfg(feature = "lz4")]
            Compression::Lz4 if self.magic == 0 => {
                Cow::Owned(crate::codec::lz4::with_right_header_checksum(value))
            }
            _ => Cow::Borrowed(value),
        };
        Ok(decompress(self.compression, &value, limit)?.into_owned())
    }
}

/// A key or a value. As in the Java client, any negative length is null.
fn read_bytes<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, DecodeError> {
    match usize::try_from(reader.i32()?) {
        Ok(len) => reader.take(len).map(Some),
        Err(_) => Ok(None),
    }
}

#[derive(Default)]
struct BatchBuilder {
    header: BatchHeader,
    body: Vec<u8>,
}

impl BatchBuilder {
    fn push(&mut self, message: &Message<'_>) -> Result<(), DecodeError> {
        let header = &mut self.header;
        if header.count == 0 {
            header.base_offset = message.offset;
            header.base_timestamp = message.timestamp;
            header.max_timestamp = message.timestamp;
        } else {
            // Compaction leaves gaps between the offsets, but never changes their order.
            let delta = message.offset.saturating_sub(header.base_offset);
            if delta <= header.last_offset_delta.into() {
                return Err(DecodeError::Malformed(
                    "the offsets in a compressed message do not rise",
                ));
            }
            header.last_offset_delta = i32::try_from(delta).map_err(|_| {
                DecodeError::Malformed("the offsets in a compressed message are too far apart")
            })?;
            header.max_timestamp = header.max_timestamp.max(message.timestamp);
        }
        header.count += 1;
        let record = Record::from_parts(message.key, message.value);
        let timestamp_delta = message.timestamp.wrapping_sub(header.base_timestamp);
        let offset_delta = header.last_offset_delta as u32;
        SizedRecord::new(&record).write(&mut self.body, timestamp_delta, offset_delta);
        Ok(())
    }

    fn push_wrapped(&mut self, wrapper: &Message<'_>, limit: usize) -> Result<(), DecodeError> {
        let messages = wrapper.decompress(limit)?;
        // A record never takes more room in format 2 than in an older one.
        self.body.reserve_exact(messages.len());
        let mut rest = &messages[..];
        loop {
            let entry = LogEntry::first_of(rest)?.ok_or(DecodeError::Malformed(
                "a compressed message is empty, or ends in the middle of a message",
            ))?;
            if entry.magic != wrapper.magic {
                return Err(DecodeError::Malformed(
                    "a compressed message holds a message in another format",
                ));
            }
            let message = Message::parse(entry)?;
            if message.compression != Compression::None {
                return Err(DecodeError::Malformed(
                    "a compressed message holds another compressed message",
                ));
            }
            self.push(&message)?;
            rest = &rest[entry.len()..];
            if rest.is_empty() {
                break;
            }
        }
        self.body.shrink_to_fit();

        // In format 1 the inner offsets are relative, and the wrapper has the last record's real
        // offset. Some old producers left that at 0, and Java then takes the inner offsets as given.
        if wrapper.magic == 1 && wrapper.offset != 0 {
            let last_offset_delta = i64::from(self.header.last_offset_delta);
            if wrapper.offset < last_offset_delta {
                return Err(DecodeError::Malformed(
                    "a compressed message's offset is too low for the messages in it",
                ));
            }
            self.header.base_offset = wrapper.offset - last_offset_delta;
        }
        Ok(())
    }
}
