//! Raw snappy blocks in the xerial framing that the Java client writes.

use crate::compression::Compression;
use crate::error::DecodeError;
use crate::reader::Reader;

const MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
/// The framing's version and the oldest version that can read it.
const VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_LEN: usize = 32 << 10;
/// A snappy copy element of 3 bytes yields at most 64.
const MAX_EXPANSION: usize = 22;

impl super::Encoder for snap::raw::Encoder {
    fn encode(&mut self, input: &[u8], out: &mut [u8]) -> Option<usize> {
        out[..8].copy_from_slice(MAGIC);
        out[8..16].copy_from_slice(&VERSIONS);
        let mut end = 16;
        for block in input.chunks(BLOCK_LEN) {
            let (prefix, rest) = out.get_mut(end..)?.split_at_mut_checked(4)?;
            let len = self.compress(block, rest).ok()?;
            prefix.copy_from_slice(&(len as u32).to_be_bytes());
            end += 4 + len;
        }
        Some(end)
    }
}

/// Reads the framed form, and the single bare block that librdkafka and franz-go write.
pub(super) fn decode(body: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let Some(framed) = body.strip_prefix(MAGIC) else {
        return decode_block(body, out, 0, limit).map(drop);
    };
    let mut reader = Reader::new(framed);
    reader.take(VERSIONS.len())?;
    let mut written = 0;
    while !reader.rest().is_empty() {
        let len = reader.i32()? as u32;
        written += decode_block(reader.take(len as usize)?, out, written, limit)?;
    }
    Ok(())
}

/// `written` is what the body's earlier blocks expanded to. Returns what this one does.
fn decode_block(
    block: &[u8],
    out: &mut Vec<u8>,
    written: usize,
    limit: usize,
) -> Result<usize, DecodeError> {
    let refused = |error: snap::Error| DecodeError::Codec(Compression::Snappy, error.to_string());
    let len = snap::raw::decompress_len(block).map_err(refused)?;
    if len > limit - written {
        return Err(super::too_large(limit));
    }
    if len / MAX_EXPANSION > block.len() {
        return Err(DecodeError::Malformed(
            "a snappy block states more bytes than it can hold",
        ));
    }
    let start = out.len();
    out.resize(start + len, 0);
    snap::raw::Decoder::new()
        .decompress(block, &mut out[start..])
        .map_err(refused)
}
