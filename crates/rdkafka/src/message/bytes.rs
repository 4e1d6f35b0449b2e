//! Keys and payloads as bytes.

/// What can be a key, a payload or a header's value.
pub trait ToBytes {
    /// Its bytes.
    fn to_bytes(&self) -> &[u8];
}

// No blanket impl: it would collide with users' own.
macro_rules! by_as_ref {
    ($($type:ty),*) => {
        $(impl ToBytes for $type {
            #[inline]
            fn to_bytes(&self) -> &[u8] {
                self.as_ref()
            }
        })*
    };
}

by_as_ref!([u8], str, Vec<u8>, String);

impl<const N: usize> ToBytes for [u8; N] {
    fn to_bytes(&self) -> &[u8] {
        self.as_slice()
    }
}

/// Empty, which is not null.
impl ToBytes for () {
    fn to_bytes(&self) -> &[u8] {
        b""
    }
}

impl<T: ToBytes> ToBytes for &T {
    fn to_bytes(&self) -> &[u8] {
        T::to_bytes(self)
    }
}

/// What bytes can be seen as, with no copy.
pub trait FromBytes {
    /// Why they cannot.
    type Error;

    /// The bytes as this type.
    fn from_bytes(bytes: &[u8]) -> Result<&Self, Self::Error>;
}

impl FromBytes for [u8] {
    type Error = ();

    fn from_bytes(bytes: &[u8]) -> Result<&Self, ()> {
        Ok(bytes)
    }
}

impl FromBytes for str {
    type Error = std::str::Utf8Error;

    fn from_bytes(bytes: &[u8]) -> Result<&Self, Self::Error> {
        Self::from_utf8(bytes)
    }
}
