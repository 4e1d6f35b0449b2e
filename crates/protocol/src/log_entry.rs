//! The framing that all three message formats share.

use crate::error::DecodeError;
use crate::reader::Reader;

/// The size of the offset and the length field, which the length does not count.
pub(crate) const PREFIX_LEN: usize = 12;

/// Where every format keeps its number, counted from the end of the prefix.
const MAGIC_AT: usize = 4;

/// One entry of a log: a batch in format 2, or a message in format 0 or 1.
#[derive(Clone, Copy)]
pub(crate) struct LogEntry<'a> {
    /// The first record's offset in format 2, and the last record's in the older formats.
    pub(crate) offset: i64,
    /// The number of the format.
    pub(crate) magic: i8,
    /// Everything after the prefix.
    pub(crate) content: &'a [u8],
}

impl<'a> LogEntry<'a> {
    /// The entry that `bytes` starts with, or `None` if `bytes` ends before the entry does.
    #[inline]
    pub(crate) fn first_of(bytes: &'a [u8]) -> Result<Option<Self>, DecodeError> {
        if bytes.len() < PREFIX_LEN {
            return Ok(None);
        }
        let mut reader = Reader::new(bytes);
        let offset = reader.i64()?;
        let len = usize::try_from(reader.i32()?)
            .map_err(|_| DecodeError::Malformed("a batch's length is negative"))?;
        let Ok(content) = reader.take(len) else {
            return Ok(None);
        };
        let Some(&magic) = content.get(MAGIC_AT) else {
            return Err(DecodeError::Malformed("a batch is shorter than its header"));
        };
        Ok(Some(Self {
            offset,
            magic: magic as i8,
            content,
        }))
    }

    /// The entry's whole size, prefix included.
    pub(crate) fn len(&self) -> usize {
        PREFIX_LEN + self.content.len()
    }
}
