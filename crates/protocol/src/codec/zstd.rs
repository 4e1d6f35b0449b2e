//! Standard zstd frames.

use zrip::{CompressContext, DecompressContext, DecompressError};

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

pub(super) fn decode(body: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let appended = DecompressContext::new().decompress_into_with_limit(body, out, limit);
    appended.map(drop).map_err(|error| match error {
        DecompressError::OutputTooSmall => super::too_large(limit),
        other => DecodeError::Codec(Compression::Zstd, other.to_string()),
    })
}
