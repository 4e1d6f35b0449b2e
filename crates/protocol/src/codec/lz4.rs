//! The LZ4 frame. It is written as the Java client writes it, since brokers refuse linked blocks.

use lz4_flex::block::{
    CompressTable, DecompressError, compress_into_with_table, decompress_into,
    decompress_into_with_dict,
};
use twox_hash::XxHash32;

use super::Decompressor;
use crate::compression::Compression;
use crate::error::DecodeError;
use crate::reader::Reader;

/// The frame's header: the magic number, a descriptor that declares independent blocks of 64 KiB
/// with no checksums, and that descriptor's own checksum.
const HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
/// Blocks are just under the declared 64 KiB, so that the encoder can keep 16-bit positions.
const BLOCK_LEN: usize = u16::MAX as usize - 1;
/// The bit of a block's length that says that the block is not compressed.
const STORED: u32 = 1 << 31;

const MAGIC_LEN: usize = 4;
// The bits of the descriptor's first byte.
const VERSION_AND_DICTIONARY: u8 = 0xc1;
const VERSION_1: u8 = 0x40;
const HAS_INDEPENDENT_BLOCKS: u8 = 0x20;
const HAS_BLOCK_CHECKSUMS: u8 = 0x10;
const HAS_CONTENT_SIZE: u8 = 0x08;
const HAS_CONTENT_CHECKSUM: u8 = 0x04;

/// The most that a frame can declare its blocks to expand to.
const LARGEST_BLOCK: usize = 4 << 20;

impl super::Encoder for CompressTable {
    fn encode(&mut self, input: &[u8], out: &mut [u8]) -> Option<usize> {
        out[..HEADER.len()].copy_from_slice(&HEADER);
        let mut end = HEADER.len();
        for block in input.chunks(BLOCK_LEN) {
            let (prefix, rest) = out.get_mut(end..)?.split_at_mut_checked(4)?;
            let mut len = compress_into_with_table(block, rest, self).ok()?;
            let mut flag = 0;
            if len >= block.len() {
                len = block.len();
                flag = STORED;
                rest[..len].copy_from_slice(block);
            }
            prefix.copy_from_slice(&(len as u32 | flag).to_le_bytes());
            end += 4 + len;
        }
        // A length of zero ends the frame.
        out.get_mut(end..end + 4)?.fill(0);
        Some(end + 4)
    }
}

/// Adds a frame's content to `out`. The library's own frame decoder allocates and zeroes room for
/// the largest block in each frame, which costs more than expanding a usual batch.
pub(super) fn decode(
    frame: &[u8],
    limit: usize,
    decompressor: Decompressor,
    out: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    let mut reader = Reader::new(frame);
    let flags = read_header(&mut reader)?;
    let start = out.len();
    loop {
        let prefix = u32::from_le_bytes(reader.array()?);
        if prefix == 0 {
            break;
        }
        let block = reader.take((prefix & !STORED) as usize)?;
        if flags & HAS_BLOCK_CHECKSUMS != 0 {
            check(block, &mut reader)?;
        }
        if prefix & STORED != 0 {
            out.extend_from_slice(block);
        } else {
            let is_linked = flags & HAS_INDEPENDENT_BLOCKS == 0;
            let room = decompressor.expected_len(Compression::Lz4, block);
            expand(block, is_linked.then_some(start), room, out)?;
        }
        if out.len() - start > limit {
            return Err(super::too_large(limit));
        }
    }
    if flags & HAS_CONTENT_CHECKSUM != 0 {
        check(&out[start..], &mut reader)?;
    }
    Ok(())
}

/// A block does not state its expanded length, so it is tried with more room until it fits. A
/// linked block can refer to the output from `frame_start`.
fn expand(
    block: &[u8],
    frame_start: Option<usize>,
    mut room: usize,
    out: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    let start = out.len();
    loop {
        out.resize(start + room.min(LARGEST_BLOCK), 0);
        let (earlier, place) = out.split_at_mut(start);
        let expanded = match frame_start {
            None => decompress_into(block, place),
            Some(from) => decompress_into_with_dict(block, place, &earlier[from..]),
        };
        match expanded {
            Ok(len) => {
                out.truncate(start + len);
                return Ok(());
            }
            Err(DecompressError::OutputTooSmall { .. }) if room < LARGEST_BLOCK => room *= 2,
            Err(error) => return Err(refused(error)),
        }
    }
}

fn refused(why: impl ToString) -> DecodeError {
    DecodeError::Codec(Compression::Lz4, why.to_string())
}

/// Returns the descriptor's flags.
fn read_header(reader: &mut Reader<'_>) -> Result<u8, DecodeError> {
    let magic = reader.take(MAGIC_LEN)?;
    let flags = *reader.rest().first().ok_or(DecodeError::Truncated)?;
    if magic != &HEADER[..MAGIC_LEN] || flags & VERSION_AND_DICTIONARY != VERSION_1 {
        return Err(refused("it is not a frame of version 1 with no dictionary"));
    }
    let descriptor = reader.take(descriptor_len(flags))?;
    if reader.array()? != [header_checksum(descriptor)] {
        return Err(refused("the checksum of the frame's header is wrong"));
    }
    Ok(flags)
}

fn descriptor_len(flags: u8) -> usize {
    if flags & HAS_CONTENT_SIZE == 0 { 2 } else { 10 }
}

fn header_checksum(descriptor: &[u8]) -> u8 {
    (XxHash32::oneshot(0, descriptor) >> 8) as u8
}

/// Reads the checksum of `bytes`.
fn check(bytes: &[u8], reader: &mut Reader<'_>) -> Result<(), DecodeError> {
    if u32::from_le_bytes(reader.array()?) != XxHash32::oneshot(0, bytes) {
        return Err(refused("a checksum in the frame is wrong"));
    }
    Ok(())
}

/// A copy of `frame` with the header checksum that the LZ4 format asks for.
///
/// In message format 0, Kafka also hashed the magic number into that checksum, and other clients
/// did either. The message's own checksum covers these bytes, so replacing it hides no damage.
pub(crate) fn with_right_header_checksum(frame: &[u8]) -> Vec<u8> {
    let mut frame = frame.to_vec();
    let flags = frame.get(MAGIC_LEN).copied().unwrap_or_default();
    let checksum_at = MAGIC_LEN + descriptor_len(flags);
    if checksum_at < frame.len() {
        frame[checksum_at] = header_checksum(&frame[MAGIC_LEN..checksum_at]);
    }
    frame
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

    use super::*;

    #[test]
    fn every_form_of_frame_is_read_and_damage_is_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut decompressor = Decompressor::default();
        let mut read = |frame: &[u8], limit| {
            let mut out = b"earlier".to_vec();
            let outcome = decompressor.append(Compression::Lz4, frame, limit, &mut out);
            outcome.map(|()| out.split_off(b"earlier".len()))
        };
        for form in 0..64 {
            let len = [0, 100, 70_000, 700_000][form % 4];
            let symbols = random.choice([2, 255]).unwrap();
            let content: Vec<u8> = (0..len).map(|_| random.u8(..symbols)).collect();
            let has = |bit: u32| form >> bit & 1 == 1;
            let info = FrameInfo::new()
                .block_mode([BlockMode::Independent, BlockMode::Linked][form >> 2 & 1])
                .block_size([BlockSize::Max64KB, BlockSize::Max4MB][form >> 3 & 1])
                .block_checksums(has(4))
                .content_checksum(has(5))
                .content_size(random.bool().then_some(len as u64));
            let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
            encoder.write_all(&content).unwrap();
            let mut frame = encoder.finish().unwrap();
            assert!(read(&frame, len).unwrap() == content, "{form}");
            assert!(read(&frame[..frame.len() - 1], len).is_err());
            let middle = frame.len() / 2;
            frame[middle] ^= 1;
            assert!(!has(4) || len == 0 || read(&frame, len).is_err());
        }
    }
}
