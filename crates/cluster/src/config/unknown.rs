//! What to say about a key that is not in the table. Its value is never repeated, because it may
//! be a password.

use super::setting::{Configurable, Dialect};
use super::table::{entries, find};

/// How alike a known key must be, from 0 to 1, to be worth suggesting.
const WORTH_SUGGESTING: f64 = 0.65;

/// The starts of keys that are never ignored, because a mistake in one can weaken a connection.
const SECURITY_PREFIXES: [&str; 3] = ["ssl.", "sasl.", "security."];

pub(super) const NOT_A_SETTING: &str =
    "it is not a setting; start a comment with #, and end a line that goes on with \\";

/// The error for an unknown key that was given in code or on the command line.
pub(super) fn refusal<C: Configurable>(key: &str) -> String {
    let key = printable(key);
    match suggestion::<C>(&key) {
        Some(known) => format!("unknown setting {key:?}; did you mean {known:?}?"),
        None => format!("unknown setting {key:?}; docs/configuration.md lists them all"),
    }
}

/// The error for an unknown key in a librdkafka file.
pub(super) fn refusal_in_file<C: Configurable>(key: &str) -> String {
    if is_safe_to_show(key) || suggestion::<C>(&printable(key)).is_some() {
        return refusal::<C>(key);
    }
    NOT_A_SETTING.to_owned()
}

/// Fails if an unknown key in a Java file was probably meant for the Kafka client.
pub(super) fn check_is_application_key<C: Configurable>(key: &str) -> Result<(), String> {
    // Text that was copied from a web page is often indented with no-break spaces.
    let bare = key.trim_matches(|c: char| !c.is_ascii_alphanumeric());
    if bare != key && find::<C>(bare, Dialect::Java).is_some() {
        return Err(format!(
            "{:?} has other characters around it, such as quotes or no-break spaces; remove them",
            printable(bare)
        ));
    }
    let key = bare;
    let plain = normalised(key);
    let mut known = entries::<C>().filter(|entry| !entry.is_pattern());
    let near_miss = known.find(|entry| is_near_miss(&plain, entry.name));
    if near_miss.is_some()
        || SECURITY_PREFIXES
            .iter()
            .any(|prefix| plain.starts_with(prefix))
    {
        let key = printable(key);
        return Err(
            match suggestion::<C>(&key).or(near_miss.map(|entry| entry.name)) {
                Some(known) => format!("unknown setting {key:?}; did you mean {known:?}?"),
                None => refusal::<C>(&key),
            },
        );
    }
    Ok(())
}

/// Whether `key`, which is normalised, is `known` with a slip or two, or without its last words.
///
/// This is much stricter than [`suggestion`], because applications have keys such as
/// `poll.timeout.ms` that share most of their letters with one of Kafka's.
fn is_near_miss(key: &str, known: &str) -> bool {
    let lacks_last_words = known
        .strip_prefix(key)
        .is_some_and(|rest| rest.starts_with('.'));
    if lacks_last_words && 2 * key.len() > known.len() {
        return true;
    }
    // Without their dots, `lingerMs` and `linger.ms` are the same.
    let key = key.replace('.', "");
    let known = normalised(known).replace('.', "");
    let slips = if known.len() < 10 { 1 } else { 2 };
    key.len().abs_diff(known.len()) <= slips && strsim::damerau_levenshtein(&key, &known) <= slips
}

/// Whether text from a file looks like the name of a key. If it does not, it may be the rest of a
/// password or of a private key, after a line that lacks its backslash.
pub(super) fn is_safe_to_show(key: &str) -> bool {
    let Some((first_word, _)) = key.split_once('.') else {
        return false;
    };
    let is_name = key
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    is_name && !first_word.contains(|c: char| c.is_ascii_uppercase())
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
