//! The files of librdkafka and kcat. A value is all that follows the first `=`, with no escapes.

use super::{BadLine, Property};

/// `lines` gives each line with its number.
pub(super) fn parse<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
) -> Result<Vec<Property>, BadLine> {
    let mut properties = Vec::new();
    for (line, text) in lines {
        let text = text.trim();
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        // Only a comment may be in another encoding.
        if text.contains(char::REPLACEMENT_CHARACTER) {
            let why = "it is not UTF-8; save the file as UTF-8".to_owned();
            return Err(BadLine { line, why });
        }
        let Some((key, value)) = text.split_once('=') else {
            let why = "it has no `=`; start a comment with #".to_owned();
            return Err(BadLine { line, why });
        };
        properties.push(Property {
            line,
            key: key.trim().to_owned(),
            value: value.trim().to_owned(),
        });
    }
    Ok(properties)
}
