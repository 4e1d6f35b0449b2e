//! kcat's format strings, which say how to print a record.

use std::io::{self, Write};

use kurier::Message;

use crate::values::Delimiter;

#[derive(Clone, Debug)]
pub struct Format {
    pieces: Vec<Piece>,
    /// What stands for a key or a value that is null or empty.
    placeholder: &'static [u8],
}

#[derive(Clone, Debug)]
enum Piece {
    Text(Vec<u8>),
    Value,
    ValueLength,
    /// Four bytes, big-endian.
    BinaryValueLength,
    Key,
    KeyLength,
    Topic,
    Partition,
    Offset,
    Timestamp,
    Headers,
}

impl Format {
    fn new(pieces: Vec<Piece>) -> Self {
        let placeholder = b"";
        Self {
            pieces,
            placeholder,
        }
    }

    /// Prints `NULL` for a key or a value that has no bytes, as kcat's `-Z` does.
    pub fn showing_nulls(self) -> Self {
        let placeholder = b"NULL";
        Self {
            placeholder,
            ..self
        }
    }

    fn shown<'a>(&self, bytes: Option<&'a [u8]>) -> &'a [u8] {
        bytes
            .filter(|bytes| !bytes.is_empty())
            .unwrap_or(self.placeholder)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut rest = text;
        loop {
            let (literal, after) = match rest.split_once('%') {
                Some((literal, after)) => (literal, Some(after)),
                None => (rest, None),
            };
            if !literal.is_empty() {
                pieces.push(Piece::Text(unescape(literal)?));
            }
            let Some(mut after) = after.map(str::chars) else {
                return Ok(Self::new(pieces));
            };
            pieces.push(match after.next() {
                Some('%') => Piece::Text(b"%".to_vec()),
                Some('s') => Piece::Value,
                Some('S') => Piece::ValueLength,
                Some('R') => Piece::BinaryValueLength,
                Some('k') => Piece::Key,
                Some('K') => Piece::KeyLength,
                Some('t') => Piece::Topic,
                Some('p') => Piece::Partition,
                Some('o') => Piece::Offset,
                Some('T') => Piece::Timestamp,
                Some('h') => Piece::Headers,
                _ => return Err("% must be followed by one of s S R k K t p o T h %".to_owned()),
            });
            rest = after.as_str();
        }
    }

    /// The value, after the key if a delimiter is given for that.
    pub fn delimited(after_key: Option<&Delimiter>, after_value: &Delimiter) -> Self {
        let mut pieces = Vec::new();
        if let Some(Delimiter(bytes)) = after_key {
            pieces.extend([Piece::Key, Piece::Text(bytes.clone())]);
        }
        pieces.extend([Piece::Value, Piece::Text(after_value.0.clone())]);
        Self::new(pieces)
    }

    pub fn print(&self, out: &mut impl Write, message: &Message) -> io::Result<()> {
        let record = message.record();
        // As in the protocol, -1 stands for null.
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i32);
        for piece in &self.pieces {
            match piece {
                Piece::Text(bytes) => out.write_all(bytes),
                Piece::Value => out.write_all(self.shown(record.value_bytes())),
                Piece::ValueLength => write!(out, "{}", length(record.value_bytes())),
                Piece::BinaryValueLength => {
                    out.write_all(&length(record.value_bytes()).to_be_bytes())
                }
                Piece::Key => out.write_all(self.shown(record.key_bytes())),
                Piece::KeyLength => write!(out, "{}", length(record.key_bytes())),
                Piece::Topic => out.write_all(message.topic().as_bytes()),
                Piece::Partition => write!(out, "{}", message.partition()),
                Piece::Offset => write!(out, "{}", message.offset()),
                Piece::Timestamp => write!(out, "{}", record.timestamp_millis().unwrap_or(-1)),
                Piece::Headers => print_headers(out, message),
            }?;
        }
        Ok(())
    }
}

/// A format has more escapes than a delimiter. A backslash also starts a number, which is octal if
/// its first digit is 0, and before any other character it stands for that character.
fn unescape(literal: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let mut rest = literal;
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend(plain.as_bytes());
        let (byte, after) = match escaped.as_bytes().first() {
            None => (b'\\', escaped),
            Some(b'n') => (b'\n', &escaped[1..]),
            Some(b'r') => (b'\r', &escaped[1..]),
            Some(b't') => (b'\t', &escaped[1..]),
            Some(b'x') => leading_byte(&escaped[1..], 16, 2)?,
            Some(b'0') => leading_byte(escaped, 8, 4)?,
            Some(b'1'..=b'9') => leading_byte(escaped, 10, 3)?,
            Some(b'\\') => (b'\\', &escaped[1..]),
            Some(_) => {
                rest = escaped;
                continue;
            }
        };
        bytes.push(byte);
        rest = after;
    }
    bytes.extend(rest.as_bytes());
    Ok(bytes)
}

/// The number that `text` starts with, and what follows it.
fn leading_byte(text: &str, radix: u32, most_digits: usize) -> Result<(u8, &str), String> {
    let digits = text
        .chars()
        .take(most_digits)
        .take_while(|each| each.is_digit(radix));
    let (number, rest) = text.split_at(digits.count());
    let byte = u8::from_str_radix(number, radix);
    Ok((
        byte.map_err(|_| "a number after a backslash must be from 0 to 255")?,
        rest,
    ))
}

fn print_headers(out: &mut impl Write, message: &Message) -> io::Result<()> {
    for (index, header) in message.record().header_iter().enumerate() {
        let separator = if index == 0 { "" } else { "," };
        write!(out, "{separator}{}=", header.name())?;
        out.write_all(header.value().unwrap_or(b"NULL"))?;
    }
    Ok(())
}
