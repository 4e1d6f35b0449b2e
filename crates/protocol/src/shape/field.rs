//! The vocabulary that the generated shapes are written in.

/// The byte before a nullable structure that is not null.
pub(super) const PRESENT: u8 = 1;

/// How a value is laid out on the wire.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// A number, a boolean or a UUID of this many bytes.
    Fixed(usize),
    String,
    Bytes,
    Array(&'static Kind),
    Struct(&'static [Field]),
    #[allow(dead_code, reason = "few of Kafka's messages have one")]
    NullableStruct(&'static [Field]),
}

/// One field of a message, and the versions that have it.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub(super) kind: Kind,
    pub(super) tag: Option<u32>,
    first_version: i16,
    last_version: i16,
}

/// A field that every version has.
pub(super) const fn field(kind: Kind) -> Field {
    Field {
        kind,
        tag: None,
        first_version: 0,
        last_version: i16::MAX,
    }
}

impl Field {
    pub(super) const fn since(self, first_version: i16) -> Self {
        Self {
            first_version,
            ..self
        }
    }

    pub(super) const fn until(self, last_version: i16) -> Self {
        Self {
            last_version,
            ..self
        }
    }

    pub(super) const fn tag(self, tag: u32) -> Self {
        Self {
            tag: Some(tag),
            ..self
        }
    }

    pub(super) fn is_in(&self, version: i16) -> bool {
        (self.first_version..=self.last_version).contains(&version)
    }
}
