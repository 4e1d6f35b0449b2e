//! The LZ4 frame as the Java client writes it. Brokers refuse linked blocks.

use lz4_flex::block::{CompressTable, compress_into_with_table};

/// The frame's header: the magic number, a descriptor that declares independent blocks of 64 KiB
/// with no checksums, and that descriptor's own checksum.
const HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
/// Blocks are just under the declared 64 KiB, so that the encoder can keep 16-bit positions.
const BLOCK_LEN: usize = u16::MAX as usize - 1;
/// The bit of a block's length that says that the block is not compressed.
const STORED: u32 = 1 << 31;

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

/// A copy of `frame` with the header checksum that the LZ4 format asks for.
///
/// In message format 0, Kafka also hashed the magic number into that checksum, and other clients
/// did either. The message's own checksum covers these bytes, so replacing it hides no damage.
pub(crate) fn with_right_header_checksum(frame: &[u8]) -> Vec<u8> {
    const FLAGS_AT: usize = 4;
    const HAS_CONTENT_SIZE: u8 = 0x08;

    let mut frame = frame.to_vec();
    let flags = frame.get(FLAGS_AT).copied().unwrap_or_default();
    let descriptor_len = if flags & HAS_CONTENT_SIZE == 0 { 2 } else { 10 };
    let checksum_at = FLAGS_AT + descriptor_len;
    if checksum_at < frame.len() {
        let hash = twox_hash::XxHash32::oneshot(0, &frame[FLAGS_AT..checksum_at]);
        frame[checksum_at] = (hash >> 8) as u8;
    }
    frame
}
