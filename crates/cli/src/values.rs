//! Reading the values of flags.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use kurier::{Compression, Position};

/// Bytes that separate records, or a key from its value.
#[derive(Clone, Debug)]
pub struct Delimiter(pub Vec<u8>);

/// Reads a delimiter, with kcat's escapes: `\n`, `\r`, `\t` and `\xNN`.
pub fn delimiter(text: &str) -> Result<Delimiter, String> {
    let mut rest = text.as_bytes();
    let mut bytes = Vec::new();
    while let Some(&first) = rest.first() {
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
            _ => (first, 1),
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

/// Reads where to start in a partition, in the forms that kcat's `-o` takes.
pub fn position(text: &str) -> Result<Position, &'static str> {
    let expected = |_| "give beginning, end, an offset, -N, or s@ and milliseconds since 1970";
    let text = text.to_ascii_lowercase();
    if let Some(millis) = text.strip_prefix("s@") {
        return millis.parse().map(Position::Time).map_err(expected);
    }
    Ok(match text.as_str() {
        "beginning" | "earliest" => Position::Beginning,
        "end" | "latest" => Position::End,
        number => match number.parse::<i64>().map_err(expected)? {
            offset @ 0.. => Position::Offset(offset),
            negative => Position::BeforeEnd(negative.unsigned_abs()),
        },
    })
}

/// A parser for one of `all`, by its name. The flag that uses it should set `ignore_case`.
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

/// Reads `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("give KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// Reads a length of time, as seconds, as `90s` or `1h 30m`, or in the form `PT1H30M` of Kafka's tools.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds.or_else(|| {
        let span: jiff::Span = text.parse().ok()?;
        let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
        signed.ok()?.try_into().ok()
    });
    parsed.ok_or("give a length of time, such as 30s, 5m, 2h, 1d or PT1H")
}

/// Reads a time, as milliseconds since 1970. Like Kafka's tools, it takes one with no zone as UTC.
pub fn time(text: &str) -> Result<i64, &'static str> {
    let as_utc = || {
        let civil: jiff::civil::DateTime = text.parse().ok()?;
        jiff::tz::Offset::UTC.to_timestamp(civil).ok()
    };
    let parsed = text.parse::<jiff::Timestamp>().ok().or_else(as_utc);
    let millis = parsed.map(jiff::Timestamp::as_millisecond);
    millis.ok_or(
        "give a time such as 2026-03-01T09:30:00, which is UTC unless it ends as +01:00 does",
    )
}
