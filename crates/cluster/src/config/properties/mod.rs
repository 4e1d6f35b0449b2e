//! Reading Java's `.properties` files, and librdkafka's and kcat's files, into keys and values.

mod java;
mod librdkafka;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::setting::Dialect;

/// This leaves room for a whole bundle of certificates as text.
const MAX_BYTES: u64 = 4 << 20;
/// Each unknown key is compared with every known one, so their number is capped too.
const MAX_PROPERTIES: usize = 10_000;

/// One key and its value.
pub(super) struct Property {
    /// The line that it starts on, counted from 1.
    pub(super) line: usize,
    pub(super) key: String,
    pub(super) value: String,
}

impl Property {
    /// Whether the value seems to go on in the next line, although no backslash says so. A JAAS
    /// entry always ends in a semicolon.
    pub(super) fn is_cut_short(&self) -> bool {
        self.key == "sasl.jaas.config" && !self.value.is_empty() && !self.value.contains(';')
    }
}

/// What is wrong with a file, and where.
pub(super) struct BadLine {
    pub(super) line: usize,
    pub(super) why: String,
}

impl BadLine {
    pub(super) fn in_file(&self, path: &Path) -> String {
        format!("{path:?}, line {}: {}", self.line, self.why)
    }
}

/// The properties of a client's file.
pub(super) fn read(path: &Path, dialect: Dialect) -> Result<Vec<Property>, String> {
    let bytes = read_bytes(path)?;
    let text = match dialect {
        // Kafka's tools read ISO-8859-1, in which each byte is the character of that number.
        Dialect::Java => bytes.iter().copied().map(char::from).collect(),
        Dialect::Librdkafka => String::from_utf8_lossy(&bytes).into_owned(),
    };
    parse(&text, dialect).map_err(|fault| fault.in_file(path))
}

/// One value of a config provider's file, which Java reads as UTF-8.
pub(super) fn value_in_file(path: &Path, key: &str) -> Result<String, String> {
    let properties =
        parse(&read_utf8(path)?, Dialect::Java).map_err(|fault| fault.in_file(path))?;
    let found = properties.into_iter().find(|property| property.key == key);
    let found = found.ok_or("the file has no such key")?;
    Ok(found.value)
}

pub(super) fn read_utf8(path: &Path) -> Result<String, String> {
    String::from_utf8(read_bytes(path)?).map_err(|_| format!("{path:?} is not UTF-8"))
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {path:?}: {error}"))?;
    if bytes.len() as u64 >= MAX_BYTES {
        return Err(format!("{path:?} is over {MAX_BYTES} bytes"));
    }
    if bytes.contains(&0) {
        return Err(format!(
            "{path:?} holds NUL bytes, so it is UTF-16 or not text at all; save it as ASCII"
        ));
    }
    // Some editors write this mark. Java takes it as part of the first key, and so loses that key.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    Ok(bytes.to_vec())
}

fn parse(text: &str, dialect: Dialect) -> Result<Vec<Property>, BadLine> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']));
    let properties = match dialect {
        Dialect::Java => java::parse(lines)?,
        Dialect::Librdkafka => librdkafka::parse(lines)?,
    };
    if let Some(extra) = properties.get(MAX_PROPERTIES) {
        return Err(BadLine {
            line: extra.line,
            why: format!("a file can have at most {MAX_PROPERTIES} keys"),
        });
    }
    Ok(properties)
}
