//! Why a message could not be decoded or encoded.

use crate::compression::Compression;

/// Why bytes from the other side could not be read.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum DecodeError {
    /// A field, or a length that a field states, runs past the end of the input.
    #[error("the data ends in the middle of a field")]
    Truncated,
    /// The bytes break the format in the way stated.
    #[error("{0}")]
    Malformed(&'static str),
    /// A size or a count is past one of kurier's limits.
    #[error("{what} is over the limit of {limit}")]
    TooLarge {
        /// What was measured, with its unit.
        what: &'static str,
        /// The largest value accepted.
        limit: usize,
    },
    /// The batch is in a format that kurier does not know, or that is not allowed in this place.
    #[error("the batch has message format {0}, which kurier cannot read here")]
    Magic(i8),
    /// The batch's checksum does not match its bytes.
    #[error("the batch's checksum does not match its bytes")]
    Checksum,
    /// The batch's codec was left out of this build.
    #[error("the batch is compressed with {0}; turn on kurier's `{0}` feature to read it")]
    CodecDisabled(Compression),
    /// The codec refused the payload.
    #[error("the {0} payload does not decompress: {1}")]
    Codec(Compression, String),
    /// A message has the right shape and a wrong value, such as a null where none may be.
    #[error("{0}")]
    Message(String),
}

impl DecodeError {
    /// A record's offset is not past that of the record before it, or is not within its batch.
    #[doc(hidden)]
    pub const OFFSET_OUT_OF_ORDER: Self = Self::Malformed("a record's offset is out of order");
    pub(crate) const MORE_THAN_COUNTED: Self =
        Self::Malformed("a batch holds more than its record count says");
}

/// A message holds a value that its version cannot carry.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("cannot encode {api} v{version}: {reason}")]
pub struct EncodeError {
    pub(crate) api: &'static str,
    pub(crate) version: i16,
    pub(crate) reason: String,
}
