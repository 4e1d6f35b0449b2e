//! The batches of a Fetch response, in any of Kafka's three message formats.

use bytes::{Buf, Bytes};

use crate::batch::{Batch, BatchHeader};
use crate::codec::MAX_DECOMPRESSED_LEN;
use crate::error::DecodeError;
use crate::legacy;
use crate::log_entry::LogEntry;

/// One batch of a Fetch response, whose checksum has been verified.
#[derive(Clone)]
pub struct FetchedBatch {
    /// The header, as format 2 has it.
    pub header: BatchHeader,
    /// The records in format 2, compressed with the codec that the header names.
    pub body: Bytes,
}

/// Shows the body's length only, because records can be personal data.
impl std::fmt::Debug for FetchedBatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FetchedBatch")
            .field("header", &self.header)
            .field("body_len", &self.body.len())
            .finish()
    }
}

/// Splits one partition's records from a Fetch response into batches.
///
/// A batch in format 2 shares the response's bytes and is still compressed. A message in format 0
/// or 1, or a compressed wrapper of such messages, is converted to an uncompressed batch in format
/// 2 when the iterator reaches it. A caller that wants to bound its memory therefore takes batches
/// only as it has room for them.
///
/// A broker may cut the last batch off, and that batch is left out. The iterator ends after its
/// first error.
#[derive(Clone)]
pub struct FetchedBatches {
    rest: Bytes,
    decompressed_limit: usize,
}

impl FetchedBatches {
    /// Reads `records` from its start.
    pub fn new(records: Bytes) -> Self {
        Self {
            rest: records,
            decompressed_limit: MAX_DECOMPRESSED_LEN,
        }
    }

    /// Refuses a wrapper in format 0 or 1 that expands to more than `limit` bytes. The default is
    /// [`MAX_DECOMPRESSED_LEN`].
    #[must_use]
    pub fn decompressed_limit(mut self, limit: usize) -> Self {
        self.decompressed_limit = limit;
        self
    }

    /// How many of the fetched bytes have not been read yet.
    pub fn remaining_len(&self) -> usize {
        self.rest.len()
    }

    fn read_next(&mut self) -> Result<Option<FetchedBatch>, DecodeError> {
        let Some(entry) = LogEntry::first_of(&self.rest)? else {
            return Ok(None);
        };
        let batch = if matches!(entry.magic, 0 | 1) {
            let (header, body) = legacy::convert(entry, self.decompressed_limit)?;
            FetchedBatch {
                header,
                body: body.into(),
            }
        } else {
            let batch = Batch::parse(&self.rest)?;
            batch.verify()?;
            FetchedBatch {
                header: batch.header,
                body: self.rest.slice_ref(batch.body()),
            }
        };
        let len = entry.len();
        self.rest.advance(len);
        Ok(Some(batch))
    }
}

impl Iterator for FetchedBatches {
    type Item = Result<FetchedBatch, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.read_next().transpose();
        if !matches!(next, Some(Ok(_))) {
            self.rest = Bytes::new();
        }
        next
    }
}

impl std::fmt::Debug for FetchedBatches {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FetchedBatches")
            .field("remaining_len", &self.rest.len())
            .finish_non_exhaustive()
    }
}
