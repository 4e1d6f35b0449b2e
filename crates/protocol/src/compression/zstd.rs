//! Standard zstd frames.

use zrip::{CompressContext, DecompressError};

use crate::{Compression, DecodeError};

/// On batches of JSON this encoder's level 1 is both faster and smaller than its level 3.
const DEFAULT_LEVEL: i32 = 1;

pub(super) fn context(level: Option<i32>) -> Option<CompressContext> {
    let mut context = CompressContext::new(level.unwrap_or(DEFAULT_LEVEL)).ok()?;
    context.set_content_checksum(false); // The batch has its own.
    Some(context)
}

impl super::Encoder for CompressContext {
    fn encode(&mut self, input: &[u8], out: &mut [u8]) -> Option<usize> {
        self.compress_into(input, out).ok()
    }
}

pub(super) fn decode(body: &[u8], limit: usize) -> Result<Vec<u8>, DecodeError> {
    zrip::decompress_with_limit(body, limit).map_err(|error| match error {
        DecompressError::OutputTooSmall => super::too_large(limit),
        other => DecodeError::Codec(Compression::Zstd, other.to_string()),
    })
}
