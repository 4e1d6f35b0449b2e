//! JSON exactly as kcat writes it: fields stay in order, and bytes that are not UTF-8 stay as they are.

use std::io::{self, Write};

pub enum Json<'a> {
    Number(i64),
    /// `None` is null.
    Bytes(Option<&'a [u8]>),
    Text(String),
    Array(Vec<Json<'a>>),
    Object(Vec<(String, Json<'a>)>),
}

impl<'a> Json<'a> {
    pub fn number(number: impl Into<i64>) -> Self {
        Self::Number(number.into())
    }

    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    /// An object of the fields that have a value.
    pub fn object<const N: usize>(fields: [(&str, Option<Self>); N]) -> Self {
        let present = fields
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)));
        Self::Object(present.collect())
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Number(number) => write!(out, "{number}"),
            Self::Bytes(None) => out.write_all(b"null"),
            Self::Bytes(Some(bytes)) => write_string(out, bytes),
            Self::Text(text) => write_string(out, text.as_bytes()),
            Self::Array(items) => {
                out.write_all(b"[")?;
                for (index, item) in items.iter().enumerate() {
                    out.write_all(if index > 0 { b"," } else { b"" })?;
                    item.write(out)?;
                }
                out.write_all(b"]")
            }
            Self::Object(fields) => {
                out.write_all(b"{")?;
                for (index, (name, value)) in fields.iter().enumerate() {
                    out.write_all(if index > 0 { b"," } else { b"" })?;
                    write_string(out, name.as_bytes())?;
                    out.write_all(b":")?;
                    value.write(out)?;
                }
                out.write_all(b"}")
            }
        }
    }
}

fn write_string(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    out.write_all(b"\"")?;
    for &byte in bytes {
        match byte {
            b'"' | b'\\' => out.write_all(&[b'\\', byte]),
            b'\n' => out.write_all(b"\\n"),
            b'\r' => out.write_all(b"\\r"),
            b'\t' => out.write_all(b"\\t"),
            0x08 => out.write_all(b"\\b"),
            0x0c => out.write_all(b"\\f"),
            ..b' ' => write!(out, "\\u{byte:04X}"),
            _ => out.write_all(&[byte]),
        }?;
    }
    out.write_all(b"\"")
}
