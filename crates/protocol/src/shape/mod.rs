//! Walks a message before `kafka-protocol` decodes it.
//!
//! That crate reserves memory for whatever element count a message states, so a few bad bytes
//! abort the process. The walk proves that every stated element is really there. It has to stay
//! in step with the decoder, so a shape lists every tagged field that the decoder knows.

pub(crate) mod requests;
pub(crate) mod responses;
#[cfg(feature = "samples")]
pub(crate) mod sample;

use crate::DecodeError;
use crate::reader::Reader;

/// Decoded entries are up to a hundred times their size on the wire, so their number is capped.
/// A Metadata response has one for each partition.
const MAX_ENTRIES: usize = 1_000_000;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Fixed(usize),
    Text,
    Blob,
    Int32s,
    Texts,
    Struct(&'static [Field]),
    List(&'static [Field]),
}

/// One field of a message, and the versions that have it.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    kind: Kind,
    since: i16,
    until: i16,
    tag: Option<u32>,
}

const I8: Field = Field::new(Kind::Fixed(1));
const I16: Field = Field::new(Kind::Fixed(2));
const I32: Field = Field::new(Kind::Fixed(4));
const I64: Field = Field::new(Kind::Fixed(8));
const UUID: Field = Field::new(Kind::Fixed(16));
const TEXT: Field = Field::new(Kind::Text);
const BLOB: Field = Field::new(Kind::Blob);
const INT32S: Field = Field::new(Kind::Int32s);
const TEXTS: Field = Field::new(Kind::Texts);

const fn list(fields: &'static [Field]) -> Field {
    Field::new(Kind::List(fields))
}

const fn nested(fields: &'static [Field]) -> Field {
    Field::new(Kind::Struct(fields))
}

impl Field {
    const fn new(kind: Kind) -> Self {
        Self {
            kind,
            since: 0,
            until: i16::MAX,
            tag: None,
        }
    }

    const fn since(self, since: i16) -> Self {
        Self { since, ..self }
    }

    const fn until(self, until: i16) -> Self {
        Self { until, ..self }
    }

    const fn tag(self, tag: u32) -> Self {
        Self {
            tag: Some(tag),
            ..self
        }
    }
}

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
        let version = self.version;
        let present = || {
            fields
                .iter()
                .filter(|f| (f.since..=f.until).contains(&version))
        };
        for field in present().filter(|field| field.tag.is_none()) {
            self.value(field.kind)?;
        }
        if !self.flexible {
            return Ok(());
        }
        let tags = self.reader.unsigned_varint()? as usize;
        for _ in 0..self.count_entries(tags)? {
            let tag = self.reader.unsigned_varint()?;
            let len = self.reader.unsigned_varint()? as usize;
            let content = self.reader.take(len)?;
            // The decoder ignores the length of a tag that it knows, so the two must agree.
            if let Some(field) = present().find(|field| field.tag == Some(tag)) {
                let after = std::mem::replace(&mut self.reader, Reader::new(content));
                self.value(field.kind)?;
                if !std::mem::replace(&mut self.reader, after).rest().is_empty() {
                    return Err(DecodeError::Malformed(
                        "a tagged field is longer than its value",
                    ));
                }
            }
        }
        Ok(())
    }

    fn value(&mut self, kind: Kind) -> Result<(), DecodeError> {
        let skip = match kind {
            Kind::Fixed(len) => len,
            Kind::Text if !self.flexible => non_negative(self.reader.i16()?.into())?,
            Kind::Text | Kind::Blob => self.length()?,
            Kind::Int32s => self.length()?.saturating_mul(4),
            Kind::Struct(fields) => return self.structure(fields),
            Kind::Texts => return self.repeat(Kind::Text),
            Kind::List(fields) => return self.repeat(Kind::Struct(fields)),
        };
        self.reader.take(skip).map(drop)
    }

    fn repeat(&mut self, element: Kind) -> Result<(), DecodeError> {
        let count = self.length()?;
        (0..self.count_entries(count)?).try_for_each(|_| self.value(element))
    }

    /// A length or an element count. Null counts as zero.
    fn length(&mut self) -> Result<usize, DecodeError> {
        if self.flexible {
            Ok(self.reader.unsigned_varint()?.saturating_sub(1) as usize)
        } else {
            non_negative(self.reader.i32()?)
        }
    }

    fn count_entries(&mut self, count: usize) -> Result<usize, DecodeError> {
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
        Ok(count)
    }
}

fn non_negative(length: i32) -> Result<usize, DecodeError> {
    match length {
        -1 => Ok(0),
        _ => usize::try_from(length).map_err(|_| DecodeError::Malformed("a length is negative")),
    }
}
