//! Standard zstd frames.

use zrip::{CompressContext, DecompressError};

use crate::compression::Compression;
use crate::error::DecodeError;

pub(super) fn context(level: i32) -> Option<CompressContext> {
    let mut context = CompressContext::new(level).ok()?;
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
