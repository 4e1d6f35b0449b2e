//! Noticing text keys that an editor or a spreadsheet may have altered.

use crate::encoding::{Encoding, FloatForm, brief};
use crate::output::counted;

/// A text key is hashed exactly as it is written, so the user is told of these and they stay as they are.
#[derive(Default)]
pub struct Oddities {
    padded: u64,
    floats: u64,
    first_float: String,
}

impl Oddities {
    pub fn inspect(&mut self, key: &[u8], encoding: Encoding) {
        if encoding != Encoding::String {
            return;
        }
        if key.trim_ascii().len() < key.len() {
            self.padded += 1;
        }
        if key.first().is_some_and(u8::is_ascii_digit) && FloatForm::of(key).is_some() {
            if self.floats == 0 {
                self.first_float = brief(key);
            }
            self.floats += 1;
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.padded > 0 {
            notes.push(format!(
                "In {} the key begins or ends with white space, which is part of it.",
                counted(self.padded, "record")
            ));
        }
        if self.floats > 0 {
            notes.push(format!(
                "In {} the key is a whole number written like {}, and was hashed as that text. If \
                 the writers send it in another form, export the keys as text.",
                counted(self.floats, "record"),
                self.first_float
            ));
        }
        notes
    }
}
