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

use crate::compression::Compression;
use crate::error::DecodeError;

/// The most bytes that one batch may expand to. For comparison, a broker's default request limit is 100 MiB.
pub const MAX_DECOMPRESSED_LEN: usize = 256 << 20;

trait Encoder: Send {
    /// Writes one frame to the start of `out` and returns its length, or `None` if it failed.
    /// `out` has at least [`room_for`] bytes.
    fn encode(&mut self, input: &[u8], out: &mut [u8]) -> Option<usize>;
}

/// An output size above any codec's worst case. Snappy has the worst, and can grow by a sixth.
fn room_for(input_len: usize) -> usize {
    input_len + input_len / 5 + 128
}

/// Compresses batch bodies, reusing its tables and its output buffer.
pub struct Compressor {
    encoder: Box<dyn Encoder>,
    out: Vec<u8>,
}

impl Compressor {
    /// Returns `None` for [`Compression::None`] and for a codec that this build lacks. A level
    /// outside the codec's range is replaced by the nearest one.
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

/// Expands batch bodies, and learns from each how much room the next will need.
#[derive(Clone, Copy, Debug)]
pub struct Decompressor {
    /// The last body's size after expanding, in eighths of its size before.
    expansion: usize,
}

impl Default for Decompressor {
    fn default() -> Self {
        Self { expansion: 32 }
    }
}

impl Decompressor {
    /// A guess, on the high side, at the size that a body expands to.
    #[inline]
    pub fn expected_len(self, compression: Compression, body: &[u8]) -> usize {
        if compression == Compression::None {
            return body.len();
        }
        (body.len() / 7 + 8).saturating_mul(self.expansion + 1)
    }

    /// Adds a batch's expanded body to `out`, and refuses as soon as that would add more than
    /// `limit` bytes. After a failure, `out` may have gained any bytes.
    #[allow(unused_variables, reason = "a build may have no codec")]
    pub fn append(
        &mut self,
        compression: Compression,
        body: &[u8],
        limit: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), DecodeError> {
        let start = out.len();
        let appended = match compression {
            Compression::None => {
                out.extend_from_slice(body);
                return Ok(());
            }
            #[cfg(feature = "gzip")]
            Compression::Gzip => gzip::decode(body, limit, out),
            #[cfg(feature = "snappy")]
            Compression::Snappy => snappy::decode(body, limit, out),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => lz4::decode(body, limit, *self, out),
            #[cfg(feature = "zstd")]
            Compression::Zstd => zstd::decode(body, limit, out),
            #[allow(unreachable_patterns, reason = "a build may have every codec")]
            _ => Err(DecodeError::CodecDisabled(compression)),
        };
        self.expansion = (out.len() - start).saturating_mul(8) / body.len().max(1);
        appended
    }
}

/// [`Decompressor::append`], for one batch.
pub fn decompress(
    compression: Compression,
    body: &[u8],
    limit: usize,
) -> Result<Cow<'_, [u8]>, DecodeError> {
    if compression == Compression::None {
        return Ok(Cow::Borrowed(body));
    }
    let mut out = Vec::new();
    Decompressor::default().append(compression, body, limit, &mut out)?;
    Ok(Cow::Owned(out))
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
