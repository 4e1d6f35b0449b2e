//! Makes up messages of a given shape, for tests of the decoders.

use bytes::BufMut;

use super::field::{Field, Kind, PRESENT};
use crate::varint;

/// A tag that no message uses.
const UNKNOWN_TAG: u32 = 99;

/// Writes well-formed structures with random contents.
#[allow(missing_debug_implementations, reason = "it holds a closure")]
pub struct Sampler<'a> {
    /// The version of the message.
    pub version: i16,
    /// Whether that version has compact lengths and tagged fields.
    pub flexible: bool,
    /// Gives a random number that is less than its argument.
    pub below: &'a mut dyn FnMut(u32) -> u32,
}

impl Sampler<'_> {
    /// Appends one structure to `out`.
    pub fn structure(&mut self, out: &mut Vec<u8>, shape: &[Field]) {
        let mut tagged = Vec::new();
        for field in shape {
            if !field.is_in(self.version) {
                continue;
            }
            match field.tag {
                None => self.value(out, field.kind),
                Some(tag) if self.one_in(2) => {
                    let mut content = Vec::new();
                    self.value(&mut content, field.kind);
                    tagged.push((tag, content));
                }
                Some(_) => {}
            }
        }
        if !self.flexible {
            return;
        }
        if self.one_in(4) {
            tagged.push((UNKNOWN_TAG, vec![7; 3]));
        }
        varint::put_unsigned(out, tagged.len() as u64);
        for (tag, content) in tagged {
            varint::put_unsigned(out, tag.into());
            varint::put_unsigned(out, content.len() as u64);
            out.extend(content);
        }
    }

    fn value(&mut self, out: &mut Vec<u8>, kind: Kind) {
        match kind {
            Kind::Fixed(len) => {
                for _ in 0..len {
                    out.push((self.below)(256) as u8);
                }
            }
            Kind::String | Kind::Bytes => {
                for _ in 0..self.length(out, kind) {
                    out.push(b'a' + (self.below)(26) as u8);
                }
            }
            Kind::Array(&element) => {
                for _ in 0..self.length(out, kind) {
                    self.value(out, element);
                }
            }
            Kind::Struct(fields) => self.structure(out, fields),
            Kind::NullableStruct(_) if self.one_in(2) => out.put_i8(-1),
            Kind::NullableStruct(fields) => {
                out.push(PRESENT);
                self.structure(out, fields);
            }
        }
    }

    /// Chooses a short length for a value of this kind, writes it, and returns it.
    fn length(&mut self, out: &mut Vec<u8>, kind: Kind) -> u32 {
        let length = (self.below)(4);
        if self.flexible {
            varint::put_unsigned(out, u64::from(length) + 1);
        } else if matches!(kind, Kind::String) {
            out.put_u16(length as u16);
        } else {
            out.put_u32(length);
        }
        length
    }

    fn one_in(&mut self, chances: u32) -> bool {
        (self.below)(chances) == 0
    }
}
