//! Java's `.properties` files, read as `java.util.Properties` reads them.

use std::collections::HashSet;

use super::{BadLine, Property};

/// The white space of the file format. Unicode has more, and Java keeps those characters.
const BLANKS: [char; 3] = [' ', '\t', '\x0c'];
const SEPARATORS: [char; 2] = ['=', ':'];

/// `lines` gives each line with its number. Of a key that is repeated, only the last is returned.
pub(super) fn parse<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
) -> Result<Vec<Property>, BadLine> {
    let mut properties = Vec::new();
    let mut keys = HashSet::new();
    for (line, text) in logical_lines(lines).into_iter().rev() {
        let property = parse_line(line, &text).ok_or_else(|| BadLine {
            line,
            why: "a \\u needs four hexadecimal digits; write a backslash as \\\\".to_owned(),
        })?;
        if keys.insert(property.key.clone()) {
            properties.push(property);
        }
    }
    properties.reverse();
    Ok(properties)
}

/// Drops comments and blank lines, and joins each line that ends in a backslash to the next.
fn logical_lines<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Vec<(usize, String)> {
    let mut logical = Vec::new();
    let mut first_line = 0;
    let mut joined = String::new();
    // The extra line ends a last line that has a backslash.
    for (line, text) in lines.chain([(0, "")]) {
        let text = text.trim_start_matches(BLANKS);
        if joined.is_empty() {
            if text.is_empty() || text.starts_with(['#', '!']) {
                continue;
            }
            first_line = line;
        }
        joined += text;
        if goes_on(text) {
            joined.pop();
        } else {
            logical.push((first_line, std::mem::take(&mut joined)));
        }
    }
    logical
}

/// Returns `None` if a `\u` escape is broken.
fn parse_line(line: usize, text: &str) -> Option<Property> {
    let (key, rest) = text.split_at(key_len(text));
    let rest = rest.trim_start_matches(BLANKS);
    let value = unescape(rest.strip_prefix(SEPARATORS).unwrap_or(rest))?;
    Some(Property {
        line,
        key: unescape(key)?,
        // Kafka trims every value, passwords too, with Java's `String.trim`.
        value: value.trim_matches(|c| c <= ' ').to_owned(),
    })
}

/// A key ends at the first blank or separator that is not escaped.
fn key_len(text: &str) -> usize {
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if BLANKS.contains(&character) || SEPARATORS.contains(&character) {
            return at;
        }
    }
    text.len()
}

/// Whether a line ends in a backslash that is not itself escaped.
fn goes_on(line: &str) -> bool {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    backslashes % 2 == 1
}

/// Returns `None` if a `\u` escape is broken.
fn unescape(text: &str) -> Option<String> {
    // An escape gives one UTF-16 unit, which may be half of a character.
    let mut units = Vec::new();
    let mut characters = text.chars();
    while let Some(mut character) = characters.next() {
        if character == '\\' {
            character = match characters.next()? {
                'u' => {
                    let mut unit = 0;
                    for _ in 0..4 {
                        unit = unit * 16 + characters.next()?.to_digit(16)? as u16;
                    }
                    units.push(unit);
                    continue;
                }
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'f' => '\x0c',
                other => other,
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}
