//! The LZ4 frame as the Java client writes it. Brokers refuse linked blocks.

use lz4_flex::block::{CompressTable, compress_into_with_table};

/// The magic number; independent blocks of 64 KiB with no checksums; the descriptor's checksum.
const HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
/// Just under the 64 KiB declared, so that the encoder can keep 16-bit positions.
const BLOCK_LEN: usize = u16::MAX as usize - 1;
const STORED: u32 = 1 << 31;

impl super::Encoder for CompressTable {
    fn encode(&mut self, input: &[u8], out: &mut [u8]) -> Option<usize> {
        out[..HEADER.len()].copy_from_slice(&HEADER);
        let mut end = HEADER.len();
        for block in input.chunks(BLOCK_LEN) {
            let (prefix, rest) = out.get_mut(end..)?.split_at_mut_checked(4)?;
            let (len, flag) = match compress_into_with_table(block, rest, self).ok()? {
                len if len < block.len() => (len, 0),
                _ => {
                    rest[..block.len()].copy_from_slice(block);
                    (block.len(), STORED)
                }
            };
            prefix.copy_from_slice(&(len as u32 | flag).to_le_bytes());
            end += 4 + len;
        }
        out.get_mut(end..end + 4)?.fill(0);
        Some(end + 4)
    }
}
