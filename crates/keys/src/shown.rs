use std::fmt::{self, Write};

/// A key for people to read. Control characters and bytes that are not UTF-8 are escaped, so that a
/// key cannot forge a log line or steer a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Shown<'a>(pub &'a [u8]);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            chunk
                .valid()
                .chars()
                .try_for_each(|c| match c.is_control() {
                    true => c.escape_default().fmt(f),
                    false => f.write_char(c),
                })?;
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
}
