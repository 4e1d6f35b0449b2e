//! Reading the values of flags.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use kurier::{Compression, Position};

/// Bytes that separate records, or a key from its value.
#[derive(Clone, Debug)]
pub struct Delimiter(pub Vec<u8>);

/// Takes kcat's escapes: `\n`, `\r`, `\t` and `\xNN`.
pub fn delimiter(text: &str) -> Result<Delimiter, String> {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    while !rest.is_empty() {
        let (byte, len) = match rest {
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'x', after @ ..] => {
                let digits = after
                    .get(..2)
                    .and_then(|digits| str::from_utf8(digits).ok());
                let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
                (byte.ok_or("\\x needs two hexadecimal digits")?, 4)
            }
            _ => (rest[0], 1),
        };
        bytes.push(byte);
        rest = &rest[len..];
    }
    if bytes.is_empty() {
        Err("it is empty".to_owned())
    } else {
        Ok(Delimiter(bytes))
    }
}

/// Takes kcat's forms.
pub fn position(text: &str) -> Result<Position, &'static str> {
    let text = text.to_ascii_lowercase();
    let position = match (text.as_str(), text.strip_prefix("s@")) {
        ("beginning" | "earliest", _) => Ok(Position::Beginning),
        ("end" | "latest", _) => Ok(Position::End),
        (_, Some(millis)) => millis.parse().map(Position::Time),
        (offset, None) => offset.parse().map(|offset: i64| match offset {
            0.. => Position::Offset(offset),
            _ => Position::BeforeEnd(offset.unsigned_abs()),
        }),
    };
    position.map_err(|_| "give beginning, end, an offset, -N, or s@ and milliseconds since 1970")
}

/// One of `all`, by its name. The flag should ignore case.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|&each| name(each))).try_map(move |given| {
        all.iter()
            .copied()
            .find(|&each| name(each).eq_ignore_ascii_case(&given))
            .ok_or("unknown")
    })
}

pub fn codec() -> impl TypedValueParser<Value = Compression> {
    one_of(&Compression::ALL, Compression::name)
}
