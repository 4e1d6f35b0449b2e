//! Walks a message before `kafka-protocol` decodes it.
//!
//! That crate reserves memory for whatever element count a message states, so a few bad bytes
//! would abort the process. The walk proves that every stated element is really there. It has to
//! read the bytes just as the decoder will, so `cargo xtask shapes` generates the shapes from the
//! specifications that the decoder was generated from.

mod field;
#[rustfmt::skip]
pub(crate) mod requests;
#[rustfmt::skip]
pub(crate) mod responses;
#[cfg(feature = "samples")]
pub(crate) mod sample;

pub use field::Field;
use field::Kind;

use crate::error::DecodeError;
use crate::reader::Reader;

/// Decoded entries are up to a hundred times their size on the wire, so their number is capped.
/// A Metadata response has one for each partition.
const MAX_ENTRIES: usize = 1_000_000;

/// Checks that `bytes` starts with a whole structure of this shape, and returns what follows it.
pub(crate) fn walk<'a>(
    bytes: &'a [u8],
    shape: &[Field],
    version: i16,
    flexible: bool,
) -> Result<&'a [u8], DecodeError> {
    let mut walk = Walk {
        reader: Reader::new(bytes),
        version,
        flexible,
        entries: 0,
    };
    walk.structure(shape)?;
    Ok(walk.reader.rest())
}

struct Walk<'a> {
    reader: Reader<'a>,
    version: i16,
    flexible: bool,
    entries: usize,
}

impl Walk<'_> {
    fn structure(&mut self, fields: &[Field]) -> Result<(), DecodeError> {
        for field in fields {
            if field.is_in(self.version) && field.tag.is_none() {
                self.value(field.kind)?;
            }
        }
        if self.flexible {
            self.tagged_fields(fields)?;
        }
        Ok(())
    }

    fn tagged_fields(&mut self, fields: &[Field]) -> Result<(), DecodeError> {
        let count = self.reader.unsigned_varint()? as usize;
        self.count_entries(count)?;
        for _ in 0..count {
            let tag = self.reader.unsigned_varint()?;
            let len = self.reader.unsigned_varint()? as usize;
            let content = self.reader.take(len)?;
            let known = fields
                .iter()
                .find(|field| field.is_in(self.version) && field.tag == Some(tag));
            let Some(field) = known else {
                continue;
            };
            // The decoder ignores the length of a tag that it knows, so the two must agree.
            let after_field = self.reader;
            self.reader = Reader::new(content);
            self.value(field.kind)?;
            if !self.reader.rest().is_empty() {
                return Err(DecodeError::Malformed(
                    "a tagged field is longer than its value",
                ));
            }
            self.reader = after_field;
        }
        Ok(())
    }

    fn value(&mut self, kind: Kind) -> Result<(), DecodeError> {
        let len = match kind {
            Kind::Fixed(len) => len,
            Kind::String if !self.flexible => non_negative(self.reader.i16()?.into())?,
            Kind::String | Kind::Bytes => self.length()?,
            // Numbers take no more room decoded than on the wire, so they are not entries.
            Kind::Array(&Kind::Fixed(len)) => self.length()?.saturating_mul(len),
            Kind::Array(&element) => return self.array(element),
            Kind::Struct(fields) => return self.structure(fields),
            Kind::NullableStruct(fields) => {
                let [marker] = self.reader.array()?;
                if marker == field::PRESENT {
                    self.structure(fields)?;
                }
                return Ok(());
            }
        };
        self.reader.take(len)?;
        Ok(())
    }

    fn array(&mut self, element: Kind) -> Result<(), DecodeError> {
        let count = self.length()?;
        self.count_entries(count)?;
        for _ in 0..count {
            self.value(element)?;
        }
        Ok(())
    }

    /// A length or an element count. Null counts as zero.
    fn length(&mut self) -> Result<usize, DecodeError> {
        if self.flexible {
            Ok(self.reader.unsigned_varint()?.saturating_sub(1) as usize)
        } else {
            non_negative(self.reader.i32()?)
        }
    }

    fn count_entries(&mut self, count: usize) -> Result<(), DecodeError> {
        if count > self.reader.rest().len() {
            return Err(DecodeError::Truncated);
        }
        self.entries += count;
        if self.entries > MAX_ENTRIES {
            let what = "the number of entries in one message";
            return Err(DecodeError::TooLarge {
                what,
                limit: MAX_ENTRIES,
            });
        }
        Ok(())
    }
}

fn non_negative(length: i32) -> Result<usize, DecodeError> {
    match length {
        -1 => Ok(0),
        _ => usize::try_from(length).map_err(|_| DecodeError::Malformed("a length is negative")),
    }
}
