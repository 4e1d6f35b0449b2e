use std::fmt;
use std::ops::Range;

use super::{FromBytes, ToBytes};

/// One header. A value of `None` is null, which is not empty.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Header<'a, V> {
    /// Its name.
    pub key: &'a str,
    /// Its value.
    pub value: Option<V>,
}

/// A record's headers, in order. Names may repeat.
pub trait Headers {
    /// How many there are.
    fn count(&self) -> usize;

    /// The header at this index, if there is one.
    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>>;

    /// The header at this index.
    ///
    /// # Panics
    ///
    /// If there is none, as indexing a slice does.
    fn get(&self, idx: usize) -> Header<'_, &[u8]> {
        let Some(header) = self.try_get(idx) else {
            panic!("no header {idx} among {}", self.count())
        };
        header
    }

    /// [`Headers::try_get`], with the value seen as a `V`.
    fn try_get_as<V: FromBytes + ?Sized>(
        &self,
        idx: usize,
    ) -> Option<Result<Header<'_, &V>, V::Error>> {
        (idx < self.count()).then(|| self.get_as(idx))
    }

    /// [`Headers::get`], with the value seen as a `V`.
    fn get_as<V: FromBytes + ?Sized>(&self, idx: usize) -> Result<Header<'_, &V>, V::Error> {
        let Header { key, value } = self.get(idx);
        value
            .map(V::from_bytes)
            .transpose()
            .map(|value| Header { key, value })
    }

    /// Each header.
    fn iter(&self) -> HeadersIter<'_, Self>
    where
        Self: Sized,
    {
        HeadersIter {
            headers: self,
            left: 0..self.count(),
        }
    }
}

/// See [`Headers::iter`].
pub struct HeadersIter<'a, H> {
    headers: &'a H,
    left: Range<usize>,
}

impl<'a, H: Headers> Iterator for HeadersIter<'a, H> {
    type Item = Header<'a, &'a [u8]>;

    fn next(&mut self) -> Option<Self::Item> {
        self.headers.try_get(self.left.next()?)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.left.size_hint()
    }
}

/// Headers that belong to something else.
pub struct BorrowedHeaders {
    names: String,
    values: Vec<u8>,
    spans: Vec<Span>,
}

/// Where one header is in the names and in the values.
#[derive(Clone)]
struct Span {
    name: Range<usize>,
    value: Option<Range<usize>>,
}

impl BorrowedHeaders {
    /// A copy.
    pub fn detach(&self) -> OwnedHeaders {
        let Self {
            names,
            values,
            spans,
        } = self;
        OwnedHeaders(Self {
            names: names.clone(),
            values: values.clone(),
            spans: spans.clone(),
        })
    }
}

impl Headers for BorrowedHeaders {
    fn count(&self) -> usize {
        self.spans.len()
    }

    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>> {
        let Span { name, value } = self.spans.get(idx)?.clone();
        Some(Header {
            key: &self.names[name],
            value: value.map(|value| &self.values[value]),
        })
    }
}

/// Headers to send.
pub struct OwnedHeaders(BorrowedHeaders);

impl OwnedHeaders {
    /// None yet.
    pub fn new() -> Self {
        Self::new_with_capacity(0)
    }

    /// None yet, with room for this many.
    pub fn new_with_capacity(initial_capacity: usize) -> Self {
        let spans = Vec::with_capacity(initial_capacity.min(1024));
        Self(BorrowedHeaders {
            names: String::new(),
            values: Vec::new(),
            spans,
        })
    }

    /// Adds one at the end.
    pub fn insert<V: ToBytes + ?Sized>(mut self, header: Header<'_, &V>) -> Self {
        let BorrowedHeaders {
            names,
            values,
            spans,
        } = &mut self.0;
        let name = names.len()..names.len() + header.key.len();
        names.push_str(header.key);
        let mut value = None;
        if let Some(bytes) = header.value.map(V::to_bytes) {
            value = Some(values.len()..values.len() + bytes.len());
            values.extend_from_slice(bytes);
        }
        spans.push(Span { name, value });
        self
    }

    /// The same headers, as a message lends them.
    pub fn as_borrowed(&self) -> &BorrowedHeaders {
        &self.0
    }

    /// A copy of the record's headers, if it has any.
    pub(crate) fn of(record: &kurier::Record<'_>) -> Option<Self> {
        let mut headers = Self::new();
        for header in record.header_iter() {
            headers = headers.insert(Header {
                key: &header.name(),
                value: header.value(),
            });
        }
        (headers.count() > 0).then_some(headers)
    }

    pub(crate) fn to_native(&self) -> Vec<kurier::Header<'_>> {
        (self.iter())
            .map(|Header { key, value }| match value {
                Some(value) => kurier::Header::new(key, value),
                None => kurier::Header::null(key),
            })
            .collect()
    }
}

impl Headers for OwnedHeaders {
    fn count(&self) -> usize {
        self.0.count()
    }

    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>> {
        self.0.try_get(idx)
    }
}

impl Clone for OwnedHeaders {
    fn clone(&self) -> Self {
        self.0.detach()
    }
}

impl Default for OwnedHeaders {
    fn default() -> Self {
        Self::new()
    }
}

/// Shows no values: headers often carry credentials.
impl fmt::Debug for OwnedHeaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedHeaders")
            .field(&self.to_native())
            .finish()
    }
}
