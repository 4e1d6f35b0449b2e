//! From a key as it is typed to the bytes that are hashed, and back.

use anyhow::{Result, anyhow};
use kurier::encoding::{Decode, Encode, Integer, Long, Text, Uuid};
use kurier_keys::Shown;

/// The Java serializer that the writers use.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// The text's own bytes
    #[default]
    #[value(alias = "text")]
    String,
    /// A number in 4 bytes
    #[value(alias = "int")]
    Integer,
    /// A number in 8 bytes
    Long,
    /// A UUID as lower-case text
    Uuid,
    /// Any bytes, typed in hexadecimal
    Hex,
}

impl Encoding {
    pub fn encode<'a>(self, text: &'a [u8], buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let bare = text.trim_ascii();
        buffer.clear();
        let (encoded, expected) = match self {
            Self::String => return Ok(text),
            Self::Integer => (
                Text::decode(bare)
                    .and_then(|Text(n)| Integer::new(n).encode_into(buffer))
                    .is_ok(),
                "a whole number of 32 bits",
            ),
            Self::Long => (
                Text::decode(bare)
                    .and_then(|Text(n)| Long::new(n).encode_into(buffer))
                    .is_ok(),
                "a whole number of 64 bits",
            ),
            Self::Uuid => (
                Uuid::decode(bare)
                    .and_then(|id| id.encode_into(buffer))
                    .is_ok(),
                "a UUID",
            ),
            Self::Hex => (
                hex::decode(bare).map(|bytes| *buffer = bytes).is_ok(),
                "pairs of hexadecimal digits",
            ),
        };
        let wrong = || anyhow!("\"{}\" is not {expected}; check --encoding", brief(text));
        encoded.then_some(&buffer[..]).ok_or_else(wrong)
    }

    pub fn show(self, key: &[u8]) -> String {
        let decoded = match self {
            Self::Integer => Integer::decode(key)
                .ok()
                .map(|number| number.get().to_string()),
            Self::Long => Long::decode(key)
                .ok()
                .map(|number| number.get().to_string()),
            Self::Hex => Some(hex::encode(key)),
            Self::String | Self::Uuid => None,
        };
        decoded.unwrap_or_else(|| Shown(key).to_string())
    }
}

/// The start of a user's text, for a message.
pub fn brief(text: &[u8]) -> String {
    crate::output::shortened(&Shown(&text[..text.len().min(1000)]).to_string(), 120)
}
