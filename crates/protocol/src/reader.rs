//! Reading the primitive types of the wire format.

use crate::error::DecodeError;

/// A cursor over untrusted bytes: every read is checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    #[inline]
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        let Some((head, rest)) = self.rest.split_at_checked(len) else {
            return Err(DecodeError::Truncated);
        };
        self.rest = rest;
        Ok(head)
    }

    #[inline(always)]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let Some((head, rest)) = self.rest.split_first_chunk() else {
            return Err(DecodeError::Truncated);
        };
        self.rest = rest;
        Ok(*head)
    }

    #[inline]
    pub(crate) fn i16(&mut self) -> Result<i16, DecodeError> {
        self.array().map(i16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn i32(&mut self) -> Result<i32, DecodeError> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    pub(crate) fn i64(&mut self) -> Result<i64, DecodeError> {
        self.array().map(i64::from_be_bytes)
    }

    /// Nearly all of a record's numbers take one byte or two.
    #[inline(always)]
    fn unsigned(&mut self, max_bytes: u32) -> Result<u64, DecodeError> {
        match self.rest {
            [only @ ..0x80, rest @ ..] => {
                self.rest = rest;
                Ok(u64::from(*only))
            }
            [low, high @ ..0x80, rest @ ..] => {
                self.rest = rest;
                Ok(u64::from(low & 0x7f) | u64::from(*high) << 7)
            }
            _ => self.long_unsigned(max_bytes),
        }
    }

    #[inline(always)]
    fn long_unsigned(&mut self, max_bytes: u32) -> Result<u64, DecodeError> {
        let mut value = 0;
        for index in 0..max_bytes {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::Malformed(
            "a variable-length integer is too long",
        ))
    }

    #[inline(always)]
    pub(crate) fn unsigned_varint(&mut self) -> Result<u32, DecodeError> {
        u32::try_from(self.unsigned(5)?)
            .map_err(|_| DecodeError::Malformed("a variable-length integer exceeds 32 bits"))
    }

    #[inline(always)]
    pub(crate) fn varint(&mut self) -> Result<i32, DecodeError> {
        self.unsigned_varint()
            .map(|raw| (raw >> 1) as i32 ^ -((raw & 1) as i32))
    }

    #[inline(always)]
    pub(crate) fn varlong(&mut self) -> Result<i64, DecodeError> {
        self.unsigned(10)
            .map(|raw| (raw >> 1) as i64 ^ -((raw & 1) as i64))
    }

    /// A key, a value or a header field. As in the Java client, any negative length is null.
    #[inline(always)]
    pub(crate) fn field(&mut self) -> Result<Option<&'a [u8]>, DecodeError> {
        match usize::try_from(self.varint()?) {
            Ok(len) => self.take(len).map(Some),
            Err(_) => Ok(None),
        }
    }
}
