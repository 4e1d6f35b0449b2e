//! kcat's format strings, which say how to print a record.

use std::io::{self, Write};

use kurier::Message;

use crate::values::{self, Delimiter};

#[derive(Clone, Debug)]
pub struct Format(Vec<Piece>);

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
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut rest = text;
        loop {
            let (literal, after) = match rest.split_once('%') {
                Some((literal, after)) => (literal, Some(after)),
                None => (rest, None),
            };
            if !literal.is_empty() {
                let Delimiter(bytes) = values::delimiter(literal)?;
                pieces.push(Piece::Text(bytes));
            }
            let Some(mut after) = after.map(str::chars) else {
                return Ok(Self(pieces));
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
        Self(pieces)
    }

    pub fn print(&self, out: &mut impl Write, message: &Message) -> io::Result<()> {
        let record = message.record();
        // As in the protocol, -1 stands for null.
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i32);
        for piece in &self.0 {
            match piece {
                Piece::Text(bytes) => out.write_all(bytes),
                Piece::Value => out.write_all(record.value_bytes().unwrap_or_default()),
                Piece::ValueLength => write!(out, "{}", length(record.value_bytes())),
                Piece::BinaryValueLength => {
                    out.write_all(&length(record.value_bytes()).to_be_bytes())
                }
                Piece::Key => out.write_all(record.key_bytes().unwrap_or_default()),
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

fn print_headers(out: &mut impl Write, message: &Message) -> io::Result<()> {
    for (index, header) in message.record().header_iter().enumerate() {
        let separator = if index == 0 { "" } else { "," };
        write!(out, "{separator}{}=", header.name())?;
        out.write_all(header.value().unwrap_or(b"NULL"))?;
    }
    Ok(())
}
