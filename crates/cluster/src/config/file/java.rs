//! Java's `.properties` files.

use super::{BadLine, Property};

/// `lines` gives each line with its number.
pub(super) fn parse<'a>(
    mut lines: impl Iterator<Item = (usize, &'a str)>,
) -> Result<Vec<Property>, BadLine> {
    let mut properties = Vec::new();
    while let Some((line, text)) = lines.next() {
        let mut text = text.trim_start();
        if text.is_empty() || text.starts_with(['#', '!']) {
            continue;
        }
        let mut joined = text.to_owned();
        while goes_on(text) {
            joined.pop();
            text = lines.next().map_or("", |(_, next)| next.trim_start());
            joined += text;
        }
        let key_len = joined.find(['=', ':', ' ', '\t']).unwrap_or(joined.len());
        let (key, rest) = joined.split_at(key_len);
        let value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest);
        let value = unescape(value).ok_or_else(|| BadLine {
            line,
            why: "a \\u needs four hexadecimal digits; write a backslash as \\\\".to_owned(),
        })?;
        properties.push(Property {
            line,
            key: key.to_owned(),
            value: value.trim().to_owned(),
        });
    }
    Ok(properties)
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
