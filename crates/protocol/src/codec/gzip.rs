//! RFC 1952 framing around a deflate stream whose state is kept from batch to batch.

use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use flate2::{Compress, Crc, FlushCompress, Status};

use crate::compression::Compression;
use crate::error::DecodeError;

/// A gzip header that names deflate, and has no flags, no time and no operating system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

pub(super) struct Gzip(Compress);

impl Gzip {
    pub(super) fn new(level: i32) -> Self {
        Self(Compress::new(flate2::Compression::new(level as u32), false))
    }
}

impl super::Encoder for Gzip {
    fn encode(&mut self, input: &[u8], out: &mut [u8]) -> Option<usize> {
        out[..HEADER.len()].copy_from_slice(&HEADER);
        self.0.reset();
        let status = self
            .0
            .compress(input, &mut out[HEADER.len()..], FlushCompress::Finish);
        if status.ok()? != Status::StreamEnd {
            return None;
        }
        let end = HEADER.len() + self.0.total_out() as usize;
        let mut crc = Crc::new();
        crc.update(input);
        let trailer = [crc.sum().to_le_bytes(), (input.len() as u32).to_le_bytes()];
        out.get_mut(end..end + 8)?
            .copy_from_slice(trailer.as_flattened());
        Some(end + 8)
    }
}

pub(super) fn decode(body: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    // One byte more than the limit shows that the output is too large.
    let mut limited = MultiGzDecoder::new(body).take((limit as u64).saturating_add(1));
    let len = limited
        .read_to_end(out)
        .map_err(|error| DecodeError::Codec(Compression::Gzip, error.to_string()))?;
    if len > limit {
        return Err(super::too_large(limit));
    }
    Ok(())
}
