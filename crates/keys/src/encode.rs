//! Typed keys and values, with the bytes that Java's serializers give.

use std::fmt;
use std::io::Write;
use std::str::FromStr;

/// A key or a value that can be written as bytes.
///
/// Bare numbers do not implement it: 1001 has different bytes, and so a different partition, as an
/// [`Integer`], a [`Long`] and [`Text`].
#[diagnostic::on_unimplemented(
    note = "for a number, choose its bytes with `Integer::new(n)`, `Long::new(n)` or `Text(n)`"
)]
pub trait Encode {
    /// Appends the bytes to `out`, which the caller can reuse.
    fn encode_into(&self, out: &mut Vec<u8>) -> Result<(), EncodingError>;

    /// The bytes, in a new buffer.
    fn encode(&self) -> Result<Vec<u8>, EncodingError> {
        let mut out = Vec::new();
        self.encode_into(&mut out)?;
        Ok(out)
    }
}

/// A key or a value that can be read from bytes.
pub trait Decode<'a>: Sized {
    /// Reads all of `bytes`.
    fn decode(bytes: &'a [u8]) -> Result<Self, EncodingError>;
}

/// A key or a value that could not be written or read.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct EncodingError(String);

impl EncodingError {
    /// An error with this text.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl fmt::Display for EncodingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for EncodingError {}

macro_rules! already_bytes {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            fn encode_into(&self, out: &mut Vec<u8>) -> Result<(), EncodingError> {
                out.extend_from_slice(self.as_ref());
                Ok(())
            }
        }
    )*};
}

already_bytes!(str, String, [u8], Vec<u8>, Integer, Long, Uuid);

impl<T: Encode + ?Sized> Encode for &T {
    fn encode_into(&self, out: &mut Vec<u8>) -> Result<(), EncodingError> {
        (**self).encode_into(out)
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    fn decode(bytes: &'a [u8]) -> Result<Self, EncodingError> {
        Ok(bytes)
    }
}

impl Decode<'_> for Vec<u8> {
    fn decode(bytes: &[u8]) -> Result<Self, EncodingError> {
        Ok(bytes.to_vec())
    }
}

impl<'a> Decode<'a> for &'a str {
    fn decode(bytes: &'a [u8]) -> Result<Self, EncodingError> {
        str::from_utf8(bytes).map_err(EncodingError::new)
    }
}

impl Decode<'_> for String {
    fn decode(bytes: &[u8]) -> Result<Self, EncodingError> {
        <&str>::decode(bytes).map(str::to_owned)
    }
}

macro_rules! big_endian {
    ($(#[$doc:meta])* $name:ident, $number:ty, $len:literal) => {
        $(#[$doc])*
        ///
        /// It holds its bytes, so a `Record` can borrow it as it is.
        #[derive(Clone, Copy, Eq, Hash, PartialEq)]
        pub struct $name([u8; $len]);

        impl $name {
            /// Encodes a number.
            pub const fn new(number: $number) -> Self {
                Self(number.to_be_bytes())
            }

            /// The number.
            pub const fn get(self) -> $number {
                <$number>::from_be_bytes(self.0)
            }
        }

        impl AsRef<[u8]> for $name {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        impl Decode<'_> for $name {
            fn decode(bytes: &[u8]) -> Result<Self, EncodingError> {
                bytes.try_into().map(Self).map_err(|_| {
                    let name = stringify!($name);
                    let len = bytes.len();
                    EncodingError(format!("Java's {name} has {} bytes, and this has {len}", $len))
                })
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.get()).finish()
            }
        }
    };
}

big_endian! {
    /// Four bytes, big-endian, as Java's `IntegerSerializer` writes.
    Integer, i32, 4
}

big_endian! {
    /// Eight bytes, big-endian, as Java's `LongSerializer` writes.
    Long, i64, 8
}

/// 36 characters of lower-case text, as Java's `UUIDSerializer` writes.
///
/// It holds its bytes, so a `Record` can borrow it as it is. From the `uuid` crate, use
/// `Uuid::new(id.as_u128())`.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct Uuid {
    bits: u128,
    text: [u8; uuid::fmt::Hyphenated::LENGTH],
}

impl Uuid {
    /// Encodes a UUID, given with its most significant bits first.
    pub fn new(bits: u128) -> Self {
        let mut text = [0; _];
        uuid::Uuid::from_u128(bits)
            .hyphenated()
            .encode_lower(&mut text);
        Self { bits, text }
    }

    /// The UUID's bits, with the most significant first.
    pub const fn get(self) -> u128 {
        self.bits
    }
}

impl AsRef<[u8]> for Uuid {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

impl Decode<'_> for Uuid {
    fn decode(bytes: &[u8]) -> Result<Self, EncodingError> {
        let expected =
            |_| EncodingError::new("a UUID has 32 hexadecimal digits, as in 8-4-4-4-12 groups");
        uuid::Uuid::try_parse_ascii(bytes)
            .map(|id| Self::new(id.as_u128()))
            .map_err(expected)
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Uuid({})", self.text.escape_ascii())
    }
}

/// What `Display` writes, in UTF-8, as Java's `StringSerializer` would write it.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Text<T>(pub T);

impl<T: fmt::Display> Encode for Text<T> {
    fn encode_into(&self, out: &mut Vec<u8>) -> Result<(), EncodingError> {
        write!(out, "{}", self.0).map_err(EncodingError::new)
    }
}

impl<T: FromStr<Err: fmt::Display>> Decode<'_> for Text<T> {
    fn decode(bytes: &[u8]) -> Result<Self, EncodingError> {
        <&str>::decode(bytes)?
            .parse()
            .map(Self)
            .map_err(EncodingError::new)
    }
}

/// Compact JSON, through serde. It needs the `json` feature.
///
/// It makes a poor key: another service, or a `HashMap`, can order the same fields differently.
#[cfg(feature = "json")]
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Json<T>(pub T);

#[cfg(feature = "json")]
impl<T: serde::Serialize> Encode for Json<T> {
    fn encode_into(&self, out: &mut Vec<u8>) -> Result<(), EncodingError> {
        let before = out.len();
        if let Err(error) = serde_json::to_writer(&mut *out, &self.0) {
            out.truncate(before);
            return Err(EncodingError::new(error));
        }
        Ok(())
    }
}

#[cfg(feature = "json")]
impl<'a, T: serde::Deserialize<'a>> Decode<'a> for Json<T> {
    fn decode(bytes: &'a [u8]) -> Result<Self, EncodingError> {
        serde_json::from_slice(bytes)
            .map(Self)
            .map_err(EncodingError::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_number_has_three_encodings_and_each_reads_back() {
        assert_eq!(Integer::new(1001).encode().unwrap(), [0, 0, 3, 0xe9]);
        assert_eq!(
            Long::new(1001).encode().unwrap(),
            [0, 0, 0, 0, 0, 0, 3, 0xe9]
        );
        assert_eq!(Text(1001).encode().unwrap(), b"1001");
        assert_eq!(Long::decode(Long::new(-2).as_ref()).unwrap().get(), -2);
        assert_eq!(Text::decode(b"1001"), Ok(Text(1001)));
        let wrong = Long::decode(b"1001").unwrap_err();
        assert_eq!(wrong.to_string(), "Java's Long has 8 bytes, and this has 4");
    }

    #[test]
    fn a_uuid_is_lower_case_text() {
        let id = Uuid::decode(b"123E4567-E89B-12D3-A456-426614174000").unwrap();
        assert_eq!(id.as_ref(), b"123e4567-e89b-12d3-a456-426614174000");
        assert_eq!(id.get(), 0x123e4567_e89b_12d3_a456_426614174000);
    }

    #[cfg(feature = "json")]
    #[test]
    fn json_that_cannot_be_written_leaves_the_buffer_alone() {
        let mut out = Json(("a", 1)).encode().unwrap();
        Json(std::collections::BTreeMap::from([((1, 2), 3)]))
            .encode_into(&mut out)
            .unwrap_err();
        assert_eq!(Json::decode(&out), Ok(Json(("a", 1))));
    }
}
