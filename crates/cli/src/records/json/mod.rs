//! Keys in a field of JSON objects.

mod objects;

use std::borrow::Cow;
use std::fmt;
use std::io::BufRead;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::encoding::brief;
use crate::records::FileRecord;

/// A message lists at most this many of an object's fields.
const NAMES_SHOWN: usize = 50;

/// Gives `take` each record, with no key if the field is null or missing. Returns whether any key was
/// a number.
pub(super) fn read(
    input: impl BufRead,
    field: &str,
    sub_key_field: Option<&str>,
    mut take: impl FnMut(FileRecord<'_>) -> Result<()>,
) -> Result<bool> {
    let mut has_numbers = false;
    let mut has_field = false;
    let mut first_names = None;
    objects::for_each(input, |line| {
        if first_names.is_none() {
            first_names = Some(field_names(line.bytes)?);
        }
        let value = find(line.bytes, field)?;
        has_field |= value.is_some();
        has_numbers |=
            value.is_some_and(|value| value.starts_with(|c: char| c == '-' || c.is_ascii_digit()));
        let key = text_of(value, field)?;
        let sub_key = match sub_key_field {
            Some(field) => text_of(find(line.bytes, field)?, field)?,
            None => None,
        };
        take(FileRecord {
            line,
            key: key.as_deref().map(str::as_bytes),
            sub_key: sub_key.as_deref().map(str::as_bytes),
        })
    })?;
    if !has_field && let Some(names) = first_names {
        bail!("no record has a field {field:?}; the first has: {names}");
    }
    Ok(has_numbers)
}

/// A string's own text, or a number or a flag as it is written.
fn text_of<'a>(value: Option<&'a str>, field: &str) -> Result<Option<Cow<'a, str>>> {
    let Some(value) = value else {
        return Ok(None);
    };
    match value.as_bytes() {
        b"null" => Ok(None),
        [b'"', ..] => Ok(Some(serde_json::from_str::<String>(value)?.into())),
        [b'{', ..] => bail!("{field:?} holds several values; name one, as in {field}.id"),
        [b'[', ..] => bail!("{field:?} holds several values, and a record has one key"),
        _ => Ok(Some(value.into())),
    }
}

fn field_names(object: &[u8]) -> Result<String> {
    let mut names = Vec::new();
    for_each_member(object, |name, _| {
        if names.len() < NAMES_SHOWN {
            names.push(name);
        }
    })?;
    Ok(brief(names.join(", ").as_bytes()))
}

/// The value at a path such as `customer.id`. A name with dots in it wins over a path.
fn find<'a>(object: &'a [u8], path: &str) -> Result<Option<&'a str>> {
    if let Some(value) = member(object, path)? {
        return Ok(Some(value));
    }
    for (dot, _) in path.match_indices('.') {
        if let Some(inner) = member(object, &path[..dot])?
            && inner.starts_with('{')
        {
            return find(inner.as_bytes(), &path[dot + 1..]);
        }
    }
    Ok(None)
}

/// The member with exactly this name or, failing that, with this name in another letter case.
fn member<'a>(object: &'a [u8], name: &str) -> Result<Option<&'a str>> {
    let mut exact = None;
    let mut alike = None;
    let mut alike_count = 0;
    for_each_member(object, |other, value| {
        if other == name {
            exact = Some(value);
        } else if other.trim().eq_ignore_ascii_case(name) {
            alike = Some(value);
            alike_count += 1;
        }
    })?;
    ensure!(
        exact.is_some() || alike_count <= 1,
        "two fields differ from {name:?} only in case; give it exactly"
    );
    Ok(exact.or(alike))
}

/// Calls `each` with every member's name and value. A value stays as it was written, so that no
/// number is rounded; and no member is kept, so that a huge object takes no more memory.
fn for_each_member<'a>(object: &'a [u8], each: impl FnMut(String, &'a str)) -> Result<()> {
    let mut parser = Deserializer::from_slice(object);
    let parsed = parser
        .deserialize_map(Members(each))
        .and_then(|()| parser.end());
    parsed.map_err(|error| {
        let why = brief(error.to_string().as_bytes());
        anyhow!("\"{}\" is not a JSON object ({why})", brief(object))
    })
}

struct Members<F>(F);

impl<'a, F: FnMut(String, &'a str)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<(), A::Error> {
        while let Some((name, value)) = object.next_entry::<String, &RawValue>()? {
            (self.0)(name, value.get());
        }
        Ok(())
    }
}
