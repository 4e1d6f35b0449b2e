//! The choice of codec. The `codec` module does the work.

use std::fmt;
use std::ops::RangeInclusive;

/// A codec for record batches. Each needs the Cargo feature of its name, which is on by default.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Compression {
    /// No compression.
    #[default]
    None,
    /// gzip, which gives small output and is the slowest.
    Gzip,
    /// Snappy, which is fast.
    Snappy,
    /// LZ4, which is the fastest.
    Lz4,
    /// Zstandard, which gives output as small as gzip's at several times its speed.
    Zstd,
}

impl Compression {
    /// Every codec, in the order of their ids on the wire.
    #[doc(hidden)]
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The name in Kafka's `compression.type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// Whether this build has the codec.
    pub fn is_available(self) -> bool {
        match self {
            Self::None => true,
            Self::Gzip => cfg!(feature = "gzip"),
            Self::Snappy => cfg!(feature = "snappy"),
            Self::Lz4 => cfg!(feature = "lz4"),
            Self::Zstd => cfg!(feature = "zstd"),
        }
    }

    /// The levels that the encoder has, if it has any.
    #[doc(hidden)]
    pub fn levels(self) -> Option<RangeInclusive<i32>> {
        match self {
            Self::Gzip => Some(1..=9),
            Self::Zstd => Some(-7..=4),
            Self::None | Self::Snappy | Self::Lz4 => None,
        }
    }

    /// The level that the encoder uses unless it is given one.
    #[doc(hidden)]
    pub fn default_level(self) -> Option<i32> {
        match self {
            Self::Gzip => Some(6),
            // On batches of JSON, this encoder's level 1 is both faster and smaller than its level 3.
            Self::Zstd => Some(1),
            Self::None | Self::Snappy | Self::Lz4 => None,
        }
    }

    /// The level to use when `wanted` is asked for, or `None` if the codec has no levels.
    pub(crate) fn nearest_level(self, wanted: Option<i32>) -> Option<i32> {
        let levels = self.levels()?;
        let wanted = wanted.or(self.default_level())?;
        Some(wanted.clamp(*levels.start(), *levels.end()))
    }

    pub(crate) fn id(self) -> i16 {
        self as i16
    }

    pub(crate) fn from_id(id: i16) -> Option<Self> {
        Self::ALL.get(usize::try_from(id).ok()?).copied()
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
