//! Writing Kafka's variable-length integers. [`crate::reader`] reads them.

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub(crate) fn signed_len(value: i64) -> usize {
    // Each byte holds seven bits. Multiplying by 9/64 is faster than dividing by 7, and gives the
    // same result for up to 64 bits.
    let bits = 64 - (zigzag(value) | 1).leading_zeros() as usize;
    (bits * 9 + 64) / 64
}

/// Numbers from 0 up to this take two bytes at most.
pub(crate) const SHORT: u64 = 1 << 13;

/// Encodes a number below [`SHORT`] without a branch. Returns its bytes, with the first in the
/// lowest bits, and how many they are.
#[inline(always)]
pub(crate) fn short(value: u64) -> (u64, usize) {
    let more = u64::from(value >= 64);
    (
        (value << 1) & 0x7f | more << 7 | (value >> 6) << 8,
        1 + more as usize,
    )
}

#[inline]
pub(crate) fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, zigzag(value));
}

#[inline]
pub(crate) fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The encoded size of a key, a value or a header field.
#[inline]
pub(crate) fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| signed_len(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
pub(crate) fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    let Some(bytes) = field else {
        out.push(zigzag(-1) as u8);
        return;
    };
    match bytes.len() as u64 {
        len @ ..64 => out.push(zigzag(len as i64) as u8),
        len @ 64..SHORT => out.extend_from_slice(&(short(len).0 as u16).to_le_bytes()),
        len => put_signed(out, len as i64),
    }
    out.extend_from_slice(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reader::Reader;

    #[test]
    fn every_width_reads_back_and_has_the_predicted_length() {
        let around_powers = (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit) - 1]);
        for value in around_powers.chain([i64::MIN, i64::MAX]) {
            let mut bytes = Vec::new();
            put_signed(&mut bytes, value);
            assert_eq!(bytes.len(), signed_len(value), "{value}");
            assert_eq!(Reader::new(&bytes).varlong(), Ok(value));
        }
    }
}
