//! A record's headers.

use std::borrow::Cow;
use std::fmt;

use crate::error::DecodeError;
use crate::reader::Reader;
use crate::varint;

/// One header of a record. Names may repeat, and their order is kept.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Header<'a> {
    name: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// A header with a value, which may be empty.
    pub fn new(name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            name: name.as_bytes(),
            value: Some(value.as_ref()),
        }
    }

    /// A header whose value is null.
    pub fn null(name: &'a str) -> Self {
        Self {
            name: name.as_bytes(),
            value: None,
        }
    }

    /// A header exactly as another client wrote it, whose name need not be UTF-8.
    #[doc(hidden)]
    pub fn from_parts(name: &'a [u8], value: Option<&'a [u8]>) -> Self {
        Self { name, value }
    }

    /// The name as text. Bytes that are not UTF-8, which only another client can have written,
    /// show as U+FFFD.
    pub fn name(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.name)
    }

    /// The name exactly as stored.
    pub fn name_bytes(&self) -> &'a [u8] {
        self.name
    }

    /// The value, or `None` if it is null.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The header's size in a batch.
    #[doc(hidden)]
    #[inline]
    pub fn encoded_len(&self) -> usize {
        varint::field_len(Some(self.name)) + varint::field_len(self.value)
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let name = reader
            .field()?
            .ok_or(DecodeError::Malformed("a header's name is null"))?;
        Ok(Self {
            name,
            value: reader.field()?,
        })
    }
}

/// Shows the value's length only: headers often carry credentials.
impl fmt::Debug for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("name", &self.name())
            .field("value_len", &self.value.map(<[u8]>::len))
            .finish()
    }
}

/// An iterator over a record's headers, in order.
#[derive(Clone)]
pub struct HeaderIter<'a>(pub(crate) HeaderList<'a>);

/// Headers as the caller gave them, or as a batch holds them, so that a record read out of a
/// batch can be sent again with no allocation.
#[derive(Clone, Copy)]
pub(crate) enum HeaderList<'a> {
    Given(&'a [Header<'a>]),
    /// [`HeaderList::read`] has checked that `bytes` holds just `count` headers.
    Encoded {
        count: u32,
        bytes: &'a [u8],
    },
}

impl<'a> HeaderList<'a> {
    #[inline(always)]
    pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let count = u32::try_from(reader.varint()?)
            .map_err(|_| DecodeError::Malformed("a record's header count is negative"))?;
        let start = reader.rest();
        for _ in 0..count {
            Header::read(reader)?;
        }
        Ok(Self::Encoded {
            count,
            bytes: &start[..start.len() - reader.rest().len()],
        })
    }

    #[inline]
    fn count(&self) -> usize {
        match *self {
            Self::Given(headers) => headers.len(),
            Self::Encoded { count, .. } => count as usize,
        }
    }

    #[inline(always)]
    pub(crate) fn encoded_len(&self) -> u64 {
        if self.count() == 0 { 1 } else { self.measure() }
    }

    #[inline(never)]
    fn measure(&self) -> u64 {
        let entries = match *self {
            Self::Given(headers) => headers
                .iter()
                .map(|header| header.encoded_len() as u64)
                .sum(),
            Self::Encoded { bytes, .. } => bytes.len() as u64,
        };
        varint::signed_len(self.count() as i64) as u64 + entries
    }

    #[inline(always)]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        if self.count() == 0 {
            out.push(0);
        } else {
            self.write_each(out);
        }
    }

    #[inline(never)]
    fn write_each(&self, out: &mut Vec<u8>) {
        varint::put_signed(out, self.count() as i64);
        match *self {
            Self::Given(headers) => {
                for header in headers {
                    varint::put_field(out, Some(header.name));
                    varint::put_field(out, header.value);
                }
            }
            Self::Encoded { bytes, .. } => out.extend_from_slice(bytes),
        }
    }
}

impl<'a> Iterator for HeaderIter<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        match &mut self.0 {
            HeaderList::Given(headers) => headers.split_off_first().copied(),
            HeaderList::Encoded { count, bytes } => {
                *count = count.checked_sub(1)?;
                let mut reader = Reader::new(bytes);
                let header = Header::read(&mut reader).ok()?;
                *bytes = reader.rest();
                Some(header)
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.count(), Some(self.0.count()))
    }
}

impl ExactSizeIterator for HeaderIter<'_> {}

impl fmt::Debug for HeaderIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
