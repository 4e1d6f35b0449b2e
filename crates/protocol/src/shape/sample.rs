//! Makes up messages of a given shape, for tests of the decoders.

use bytes::BufMut;

use super::{Field, Kind};
use crate::varint;

/// Appends a well-formed structure. `below(n)` gives a number less than `n`.
pub fn sample(
    out: &mut Vec<u8>,
    shape: &[Field],
    (version, flexible): (i16, bool),
    below: &mut dyn FnMut(u32) -> u32,
) {
    let present = shape
        .iter()
        .filter(|field| (field.since..=field.until).contains(&version));
    let mut tagged = Vec::new();
    for field in present {
        match field.tag {
            None => value(out, field.kind, (version, flexible), below),
            Some(tag) if below(2) == 0 => {
                let mut content = Vec::new();
                value(&mut content, field.kind, (version, flexible), below);
                tagged.push((tag, content));
            }
            Some(_) => {}
        }
    }
    if flexible {
        tagged.extend((below(4) == 0).then(|| (99, vec![7; 3])));
        varint::put_unsigned(out, tagged.len() as u64);
        for (tag, content) in tagged {
            varint::put_unsigned(out, tag.into());
            varint::put_unsigned(out, content.len() as u64);
            out.extend(content);
        }
    }
}

fn value(out: &mut Vec<u8>, kind: Kind, form: (i16, bool), below: &mut dyn FnMut(u32) -> u32) {
    let count = below(4);
    match (kind, form.1) {
        (Kind::Fixed(len), _) => return out.extend((0..len).map(|_| below(256) as u8)),
        (Kind::Struct(fields), _) => return sample(out, fields, form, below),
        (_, true) => varint::put_unsigned(out, u64::from(count) + 1),
        (Kind::Text, false) => out.put_u16(count as u16),
        (_, false) => out.put_u32(count),
    }
    for _ in 0..count {
        match kind {
            Kind::Int32s => out.put_u32(below(u32::MAX)),
            Kind::Texts => value(out, Kind::Text, form, below),
            Kind::List(fields) => sample(out, fields, form, below),
            _ => out.push(b'a' + below(26) as u8),
        }
    }
}
