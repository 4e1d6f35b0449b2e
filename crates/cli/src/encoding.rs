//! From a key as it is typed to the bytes that are hashed, and back.

use anyhow::{Result, anyhow, bail};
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
    /// The bytes of a key that is typed as `text`. They are made in `buffer` if they differ from it.
    pub fn encode<'a>(self, text: &'a [u8], buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let bare = text.trim_ascii();
        let refusal = |expected| anyhow!("\"{}\" is not {expected}; check --encoding", brief(text));
        buffer.clear();
        match self {
            Self::String => return Ok(text),
            Self::Integer => {
                let number = whole_number(bare)?.and_then(|number| i32::try_from(number).ok());
                let number = number.ok_or_else(|| refusal("a whole number of 32 bits"))?;
                Integer::new(number).encode_into(buffer)?;
            }
            Self::Long => {
                let number =
                    whole_number(bare)?.ok_or_else(|| refusal("a whole number of 64 bits"))?;
                Long::new(number).encode_into(buffer)?;
            }
            Self::Uuid => {
                let id = Uuid::decode(bare).map_err(|_| refusal("a UUID"))?;
                id.encode_into(buffer)?;
            }
            Self::Hex => {
                *buffer = hex::decode(bare).map_err(|_| refusal("pairs of hexadecimal digits"))?;
            }
        }
        Ok(buffer)
    }

    /// A key's bytes as the user would type them.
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

/// A whole number as an export writes it once it has been through a floating-point column.
pub enum FloatForm {
    /// Every digit is there, as in `7.0` or `1.25E+2`.
    Exact(i64),
    /// The last digits are not given, as in `1.23457E+11`, or a double cannot have held them.
    Rounded,
}

impl FloatForm {
    pub fn of(text: &[u8]) -> Option<Self> {
        /// Doubles hold every whole number below this.
        const EXACT_BELOW: f64 = (1_u64 << 53) as f64;

        let text = str::from_utf8(text).ok()?;
        // The exponent's sign is demanded, because `12e4` may as well be a hexadecimal id.
        let (mantissa, exponent) = match text.split_once("E+").or(text.split_once("e+")) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<usize>().ok()?),
            // `1.000` is a thousand in many countries.
            None if text.ends_with(".0") || text.ends_with(".00") => (text, 0),
            None => return None,
        };
        let number = text
            .parse::<f64>()
            .ok()
            .filter(|number| number.fract() == 0.0)?;
        let decimals = mantissa.split_once('.').map_or(0, |(_, after)| after.len());
        if decimals >= exponent && number.abs() < EXACT_BELOW {
            Some(Self::Exact(number as i64))
        } else {
            Some(Self::Rounded)
        }
    }
}

fn whole_number(text: &[u8]) -> Result<Option<i64>> {
    if let Ok(Text(number)) = Text::decode(text) {
        return Ok(Some(number));
    }
    match FloatForm::of(text) {
        Some(FloatForm::Exact(number)) => Ok(Some(number)),
        Some(FloatForm::Rounded) => bail!(
            "\"{}\" may have lost its last digits; export the keys as text or as whole numbers",
            brief(text)
        ),
        None => Ok(None),
    }
}

/// The start of a user's text, for a message.
pub fn brief(text: &[u8]) -> String {
    crate::output::shortened(&Shown(&text[..text.len().min(1000)]).to_string(), 120)
}
