//! Keys in a field of JSON Lines.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::value::RawValue;

use super::for_each_line;
use crate::keys::encoding::brief;
use crate::lines::Input;

/// Values stay as they were written, so that no number is rounded.
type Object<'a> = BTreeMap<String, &'a RawValue>;

/// A field that is null or missing is no key. Returns whether any key was a number.
pub(super) fn read(
    input: Input,
    field: &str,
    mut take: impl FnMut(Option<&[u8]>) -> Result<()>,
) -> Result<bool> {
    let (mut has_numbers, mut found, mut first_names) = (false, false, None);
    for_each_line(input, |line| {
        let object: Object<'_> = serde_json::from_slice(line).map_err(|error| {
            anyhow!(
                "\"{}\" is not a JSON object ({error}); put one on each line, as `jq -c '.[]'` does \
                 for an array",
                brief(line)
            )
        })?;
        first_names.get_or_insert_with(|| object.keys().cloned().collect::<Vec<_>>().join(", "));
        let Some(value) = find(&object, field)? else {
            return take(None);
        };
        found = true;
        match value.as_bytes() {
            b"null" => take(None),
            [b'"', ..] => take(Some(serde_json::from_str::<String>(value)?.as_bytes())),
            [b'{' | b'[', ..] => {
                bail!("{field:?} holds several values; name one, as in {field}.id")
            }
            scalar => {
                has_numbers |= !matches!(scalar, b"true" | b"false");
                take(Some(scalar))
            }
        }
    })?;
    match first_names.filter(|_| !found) {
        Some(names) => {
            bail!(
                "no line has a field {field:?}; the first has: {}",
                brief(names.as_bytes())
            )
        }
        None => Ok(has_numbers),
    }
}

/// A name with dots in it wins over a path.
fn find<'a>(object: &Object<'a>, path: &str) -> Result<Option<&'a str>> {
    if let Some(value) = member(object, path)? {
        return Ok(Some(value));
    }
    for (at, _) in path.match_indices('.') {
        if let Some(inner) = member(object, &path[..at])?.filter(|value| value.starts_with('{')) {
            return find(&serde_json::from_str(inner)?, &path[at + 1..]);
        }
    }
    Ok(None)
}

fn member<'a>(object: &Object<'a>, name: &str) -> Result<Option<&'a str>> {
    if let Some(value) = object.get(name) {
        return Ok(Some(value.get()));
    }
    let mut alike = object
        .iter()
        .filter(|(other, _)| other.eq_ignore_ascii_case(name));
    let first = alike.next();
    ensure!(
        alike.next().is_none(),
        "two fields differ from {name:?} only in case; give it exactly"
    );
    Ok(first.map(|(_, value)| value.get()))
}
