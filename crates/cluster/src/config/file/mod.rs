//! Loading Java's `.properties` files, and librdkafka's and kcat's files.

mod java;
mod librdkafka;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::setting::{Configurable, Dialect};
use super::table::Entry;
use super::value::Value;
use super::{table, unknown};
use crate::types::{Error, ErrorKind};

/// This leaves room for a whole bundle of certificates as text.
const MAX_BYTES: u64 = 4 << 20;
/// Each unknown key is compared with every known one, so their number is capped too.
const MAX_PROPERTIES: usize = 10_000;

/// One key and its value.
struct Property {
    /// The line that it starts on, counted from 1.
    line: usize,
    key: String,
    value: String,
}

impl Property {
    /// Whether the value seems to go on in the next line, although no backslash says so. A JAAS
    /// entry always ends in a semicolon.
    fn is_cut_short(&self) -> bool {
        self.key == "sasl.jaas.config" && !self.value.is_empty() && !self.value.contains(';')
    }
}

/// What is wrong with a file, and where.
struct BadLine {
    line: usize,
    why: String,
}

/// Sets each key in a file of this dialect.
pub fn load_file<C: Configurable>(
    config: &mut C,
    path: &Path,
    dialect: Dialect,
) -> Result<(), Error> {
    let text = read(path, dialect).map_err(|why| Error::new(ErrorKind::Config, why))?;
    let given = &mut config.client().given;
    let dialect_before = given.dialect;
    given.dialect = dialect;
    given.has_java_file |= dialect == Dialect::Java;

    let applied = apply_all(config, &text, dialect);

    // Once a librdkafka file has been loaded, later settings have librdkafka's meanings.
    if dialect_before == Dialect::Librdkafka {
        config.client().given.dialect = Dialect::Librdkafka;
    }
    applied.map_err(|BadLine { line, why }| {
        Error::new(ErrorKind::Config, format!("{path:?}, line {line}: {why}"))
    })
}

fn read(path: &Path, dialect: Dialect) -> Result<String, String> {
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
    Ok(match dialect {
        // Kafka's tools read ISO-8859-1, in which each byte is the character of that number.
        Dialect::Java => bytes.iter().copied().map(char::from).collect(),
        Dialect::Librdkafka => String::from_utf8_lossy(bytes).into_owned(),
    })
}

fn apply_all<C: Configurable>(config: &mut C, text: &str, dialect: Dialect) -> Result<(), BadLine> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']));
    let mut properties = match dialect {
        Dialect::Java => java::parse(lines)?,
        Dialect::Librdkafka => librdkafka::parse(lines)?,
    };
    if let Some(extra) = properties.get(MAX_PROPERTIES) {
        return Err(BadLine {
            line: extra.line,
            why: format!("a file can have at most {MAX_PROPERTIES} keys"),
        });
    }
    // In Java, a partitioner's class wins over the other keys wherever it stands, so it goes last.
    properties.sort_by_key(|property| property.key == "partitioner.class");

    let mut previous: Option<&Property> = None;
    for property in &properties {
        let key = &property.key;
        let applied = match table::find::<C>(key, dialect) {
            Some(entry) => apply(config, &entry, property, dialect),
            None if previous.is_some_and(Property::is_cut_short) => {
                Err(unknown::NOT_A_SETTING.to_owned())
            }
            None if dialect == Dialect::Librdkafka => Err(unknown::refusal_in_file::<C>(key)),
            None => skip_application_key(config, property),
        };
        applied.map_err(|why| BadLine {
            line: property.line,
            why,
        })?;
        previous = Some(property);
    }
    Ok(())
}

/// A Java file often holds its application's keys too, and Kafka's tools pass over those.
fn skip_application_key<C: Configurable>(
    config: &mut C,
    property: &Property,
) -> Result<(), String> {
    let key = &property.key;
    unknown::check_is_application_key::<C>(key)?;
    let shown = if unknown::is_safe_to_show(key) {
        unknown::printable(key)
    } else {
        format!("the key on line {}", property.line)
    };
    config.client().given.application_keys.push(shown);
    Ok(())
}

fn apply<C: Configurable>(
    config: &mut C,
    entry: &Entry<C>,
    property: &Property,
    dialect: Dialect,
) -> Result<(), String> {
    let key = &property.key;
    if let Some(owner) = entry.only_in
        && owner != dialect
    {
        return Err(format!(
            "{} is a key of {owner}, so this may be its file; the two clients put keys on different \
             partitions, so load it with {}",
            entry.shown_name(key),
            owner.loader()
        ));
    }
    entry.apply(config, key, Value::from_file(&property.value))
}
