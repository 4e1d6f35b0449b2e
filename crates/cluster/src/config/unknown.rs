//! What to say about a key that is not in the table. Its value is never repeated, because it may
//! be a password.

use super::setting::Configurable;
use super::table::entries;

/// How alike a known key must be, from 0 to 1, to be worth suggesting.
const WORTH_SUGGESTING: f64 = 0.65;

/// The error for an unknown key that was given in code or on the command line.
pub(super) fn refusal<C: Configurable>(key: &str) -> String {
    let key = printable(key);
    match suggestion::<C>(&key) {
        Some(known) => format!("unknown setting {key:?}; did you mean {known:?}?"),
        None => format!("unknown setting {key:?}; docs/configuration.md lists them all"),
    }
}

/// The error for an unknown key in a file. What stands there may be no key at all, but the rest
/// of a password or a private key after a line that lacks its backslash.
pub(super) fn refusal_in_file<C: Configurable>(key: &str) -> String {
    let key = printable(key);
    let is_name = key.contains('.') && key.chars().all(|c| c.is_ascii_lowercase() || c == '.');
    if is_name || suggestion::<C>(&key).is_some() {
        return refusal::<C>(&key);
    }
    "it is not a setting; start a comment with #, and end a line that goes on with \\".to_owned()
}

/// The start of a key, up to anything that could be its value.
pub(super) fn printable(key: &str) -> String {
    key.chars()
        .take_while(|&c| c != '=' && !c.is_whitespace() && !c.is_control())
        .take(100)
        .collect()
}

/// A key in lower case, with dots between its words.
fn normalised(key: &str) -> String {
    key.to_ascii_lowercase().replace(['_', '-'], ".")
}

fn suggestion<C: Configurable>(key: &str) -> Option<&'static str> {
    let key = normalised(key);
    let mut best = None;
    let mut best_likeness = WORTH_SUGGESTING;
    for entry in entries::<C>().filter(|entry| !entry.is_pattern()) {
        let likeness = strsim::normalized_damerau_levenshtein(entry.name, &key);
        if likeness > best_likeness {
            best = Some(entry.name);
            best_likeness = likeness;
        }
    }
    best
}
