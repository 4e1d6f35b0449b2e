//! Loading Java's `.properties` files, and librdkafka's and kcat's files.

use std::path::Path;

use super::properties::{self, BadLine, Property};
use super::providers::Providers;
use super::setting::{Configurable, Dialect};
use super::table::Entry;
use super::value::Value;
use super::{table, unknown};
use crate::types::{Error, ErrorKind};

/// Sets each key in a file of this dialect.
pub fn load_file<C: Configurable>(
    config: &mut C,
    path: &Path,
    dialect: Dialect,
) -> Result<(), Error> {
    let invalid = |why| Error::new(ErrorKind::Config, why);
    let properties = properties::read(path, dialect).map_err(invalid)?;
    let given = &mut config.client().given;
    let dialect_before = given.dialect;
    given.dialect = dialect;
    given.has_java_file |= dialect == Dialect::Java;

    let applied = apply_all(config, properties, dialect);

    // Once a librdkafka file has been loaded, later settings have librdkafka's meanings.
    if dialect_before == Dialect::Librdkafka {
        config.client().given.dialect = Dialect::Librdkafka;
    }
    applied.map_err(|fault| invalid(fault.in_file(path)))
}

fn apply_all<C: Configurable>(
    config: &mut C,
    mut properties: Vec<Property>,
    dialect: Dialect,
) -> Result<(), BadLine> {
    // Wherever they stand, providers serve every key, and a partitioner's class wins over the others.
    properties
        .sort_by_key(|Property { key, .. }| (!Providers::is_key(key), key == "partitioner.class"));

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
