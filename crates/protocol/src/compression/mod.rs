//! Kafka's four codecs, each in the framing that the Java client reads.

#[cfg(feature = "gzip")]
mod gzip;
#[cfg(feature = "lz4")]
pub(crate) mod lz4;
#[cfg(feature = "snappy")]
mod snappy;
#[cfg(feature = "zstd")]
mod zstd;

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;

use crate::DecodeError;

/// The most that one batch may expand to: a broker's default request limit is 100 MiB.
pub const MAX_DECOMPRESSED_LEN: usize = 256 << 20;

/// A codec for record batches. Each needs the Cargo feature of its name, which is on by default.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Compression {
    /// No compression.
    #[default]
    None,
    /// Small output, and the slowest.
    Gzip,
    /// Fast.
    Snappy,
    /// The fastest.
    Lz4,
    /// Output as small as gzip's, at several times its speed.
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
        let built = [
            true,
            cfg!(feature = "gzip"),
            cfg!(feature = "snappy"),
            cfg!(feature = "lz4"),
            cfg!(feature = "zstd"),
        ];
        built[self as usize]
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
    fn nearest_level(self, wanted: Option<i32>) -> Option<i32> {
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

trait Encoder: Send {
    /// Writes one frame to the start of `out` and returns its length, or `None` if it failed.
    /// `out` has at least [`room_for`] bytes.
    fn encode(&mut self, input: &[u8], out: &mut [u8]) -> Option<usize>;
}

/// More than any codec's worst case; snappy's, at a sixth, is the largest.
fn room_for(input_len: usize) -> usize {
    input_len + input_len / 5 + 128
}

/// Compresses batch bodies, reusing its tables and its output buffer.
pub struct Compressor {
    encoder: Box<dyn Encoder>,
    out: Vec<u8>,
}

impl Compressor {
    /// `None` if there is nothing to compress with. A level is brought into the codec's range.
    pub fn new(compression: Compression, level: Option<i32>) -> Option<Self> {
        #[allow(unused_variables, reason = "only gzip and zstd have levels")]
        let level = compression.nearest_level(level);
        let encoder: Option<Box<dyn Encoder>> = match compression {
            #[cfg(feature = "gzip")]
            Compression::Gzip => Some(Box::new(gzip::Gzip::new(level?))),
            #[cfg(feature = "snappy")]
            Compression::Snappy => Some(Box::new(snap::raw::Encoder::new())),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => Some(Box::new(lz4_flex::block::CompressTable::default())),
            #[cfg(feature = "zstd")]
            Compression::Zstd => Some(Box::new(zstd::context(level?)?)),
            _ => None,
        };
        Some(Self {
            encoder: encoder?,
            out: Vec::new(),
        })
    }

    /// The compressed form of `input`, or `None` if the codec failed.
    pub fn compress(&mut self, input: &[u8]) -> Option<&[u8]> {
        if self.out.len() < room_for(input.len()) {
            self.out = vec![0; room_for(input.len())];
        }
        let len = self.encoder.encode(input, &mut self.out)?;
        self.out.get(..len)
    }
}

impl fmt::Debug for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compressor").finish_non_exhaustive()
    }
}

/// Expands a batch's body, and refuses as soon as the output would pass `limit` bytes.
#[allow(unused_variables, reason = "a build may have no codec")]
pub fn decompress(
    compression: Compression,
    body: &[u8],
    limit: usize,
) -> Result<Cow<'_, [u8]>, DecodeError> {
    match compression {
        Compression::None => Ok(Cow::Borrowed(body)),
        #[cfg(feature = "gzip")]
        Compression::Gzip => read_all(
            compression,
            flate2::bufread::MultiGzDecoder::new(body),
            limit,
        ),
        #[cfg(feature = "snappy")]
        Compression::Snappy => snappy::decode(body, limit).map(Cow::Owned),
        #[cfg(feature = "lz4")]
        Compression::Lz4 => read_all(compression, lz4_flex::frame::FrameDecoder::new(body), limit),
        #[cfg(feature = "zstd")]
        Compression::Zstd => zstd::decode(body, limit).map(Cow::Owned),
        #[allow(unreachable_patterns, reason = "a build may have every codec")]
        _ => Err(DecodeError::CodecDisabled(compression)),
    }
}

#[cfg(any(
    feature = "gzip",
    feature = "snappy",
    feature = "lz4",
    feature = "zstd"
))]
fn too_large(limit: usize) -> DecodeError {
    DecodeError::TooLarge {
        what: "a batch's decompressed size in bytes",
        limit,
    }
}

#[cfg(any(feature = "gzip", feature = "lz4"))]
fn read_all(
    compression: Compression,
    decoder: impl std::io::Read,
    limit: usize,
) -> Result<Cow<'static, [u8]>, DecodeError> {
    use std::io::Read;

    let mut out = Vec::new();
    (decoder
        .take((limit as u64).saturating_add(1))
        .read_to_end(&mut out))
    .map_err(|error| DecodeError::Codec(compression, error.to_string()))?;
    if out.len() > limit {
        Err(too_large(limit))
    } else {
        Ok(Cow::Owned(out))
    }
}
