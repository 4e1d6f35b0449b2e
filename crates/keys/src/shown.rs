//! Showing a key to people.

use std::fmt::{self, Write};

/// Whether a character steers a terminal, reorders or breaks the text around it, or makes two
/// different keys look the same. Joiners are kept, because scripts and emoji need them.
pub fn needs_escape(character: char) -> bool {
    let is_bidirectional_control = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    let is_line_break = matches!(character, '\u{2028}' | '\u{2029}');
    let is_invisible = matches!(character, '\u{200b}' | '\u{2060}' | '\u{feff}');
    character.is_control() || is_bidirectional_control || is_line_break || is_invisible
}

/// A key for people to read. Bytes that are not UTF-8 are escaped, and so is each character for
/// which [`needs_escape`] holds, so that a key cannot forge a log line or steer a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Shown<'a>(pub &'a [u8]);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if needs_escape(character) {
                    character.escape_default().fmt(f)?;
                } else {
                    f.write_char(character)?;
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

#[test]
fn only_what_cannot_be_read_is_escaped() {
    assert_eq!(
        Shown(b"Zo\xC3\xAB \"<a>\"\n\x1b\xFF").to_string(),
        r#"Zoë "<a>"\n\u{1b}\xff"#
    );
    let shown = |text: &str| Shown(text.as_bytes()).to_string();
    assert_eq!(
        shown("a\u{202e}b\u{9b}\u{200b}"),
        r"a\u{202e}b\u{9b}\u{200b}"
    );
    assert_eq!(shown("שלום 👨\u{200d}💻"), "שלום 👨\u{200d}💻");
}
