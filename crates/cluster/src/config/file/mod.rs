//! Loading Java's `.properties` files, and librdkafka's and kcat's files.

mod java;
mod librdkafka;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::setting::{Configurable, Dialect};
use super::value::Value;
use super::{table, unknown};
use crate::types::{Error, ErrorKind};

/// This leaves room for a whole bundle of certificates as text.
const MAX_BYTES: u64 = 4 << 20;

/// One key and its value.
struct Property {
    /// The line that it starts on, counted from 1.
    line: usize,
    key: String,
    value: String,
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
    let text = read(path).map_err(|why| Error::new(ErrorKind::Config, why))?;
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

fn read(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_string(&mut text))
        .map_err(|error| format!("cannot read {path:?}: {error}"))?;
    if text.len() as u64 >= MAX_BYTES {
        return Err(format!("{path:?} is over {MAX_BYTES} bytes"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn apply_all<C: Configurable>(config: &mut C, text: &str, dialect: Dialect) -> Result<(), BadLine> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']));
    let mut properties = match dialect {
        Dialect::Java => java::parse(lines)?,
        Dialect::Librdkafka => librdkafka::parse(lines)?,
    };
    // In Java, a partitioner's class wins over the other keys wherever it stands, so it goes last.
    properties.sort_by_key(|property| property.key == "partitioner.class");
    for property in &properties {
        apply(config, property, dialect).map_err(|why| BadLine {
            line: property.line,
            why,
        })?;
    }
    Ok(())
}

fn apply<C: Configurable>(
    config: &mut C,
    property: &Property,
    dialect: Dialect,
) -> Result<(), String> {
    let key = &property.key;
    let Some(entry) = table::find::<C>(key, dialect) else {
        return Err(unknown::refusal_in_file::<C>(key));
    };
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
