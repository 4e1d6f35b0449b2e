//! One of librdkafka's keys, and how it reads a value.

use super::table;

pub(super) struct Property {
    /// The key's name, and then its aliases.
    pub(super) names: &'static [&'static str],
    pub(super) kind: Kind,
    pub(super) default: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    Flag,
    Whole(i64, i64),
    Fraction(i64, i64),
    /// One of these words, which are separated by spaces.
    OneOf(&'static str),
}

const PARTITIONERS: &str =
    "random consistent consistent_random murmur2 murmur2_random fnv1a fnv1a_random";

impl Property {
    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        table::GLOBAL.iter().chain(table::TOPIC)
    }

    pub(super) fn find(key: &str) -> Option<&'static Self> {
        let of_topic = |bare| table::TOPIC.iter().find(|each| each.names.contains(&bare));
        Self::all()
            .find(|each| each.names.contains(&key))
            .or_else(|| of_topic(key.strip_prefix("topic.")?))
    }

    pub(super) fn name(&self) -> &'static str {
        self.names[0]
    }

    /// The value in its plain form, or why it is refused. `None` leaves the default.
    pub(super) fn read(&self, value: &str) -> Result<Option<String>, String> {
        let name = self.name();
        let value = value.trim_start();
        let word = value.trim_end().to_ascii_lowercase();
        let is_among = |words: &str| {
            words
                .split(' ')
                .any(|each| each.eq_ignore_ascii_case(&word))
        };
        let invalid = || format!("Invalid value for configuration property \"{name}\"");
        let within = |number: f64, least: i64, most: i64| {
            if (least as f64..=most as f64).contains(&number) {
                return Ok(number.to_string());
            }
            let range = format!("is outside allowed range {least}..{most}\n");
            Err(format!(
                "Configuration property \"{name}\" value {number} {range}"
            ))
        };
        let empty =
            |kind| format!("{kind} configuration property \"{name}\" cannot be set to empty value");
        let plain = match self.kind {
            Kind::Flag if value.is_empty() => return Err(empty("Bool")),
            Kind::Whole(..) if value.is_empty() => return Err(empty("Integer")),
            Kind::Fraction(..) if value.is_empty() => return Err(empty("Float")),
            Kind::Text if name == "partitioner" && !is_among(PARTITIONERS) => {
                return Err(format!("{}: {value}", invalid()));
            }
            Kind::Text => value.to_owned(),
            Kind::Flag if is_among("true t 1") => "true".to_owned(),
            Kind::Flag if is_among("false f 0") => "false".to_owned(),
            Kind::Flag => return Err(format!("Expected bool value for \"{name}\": true or false")),
            Kind::Whole(..) if name == "request.required.acks" && word == "all" => "-1".to_owned(),
            Kind::Whole(least, most) => within(
                leading_whole(&word).ok_or_else(invalid)? as f64,
                least,
                most,
            )?,
            Kind::Fraction(least, most) => {
                let digits = word.trim_end_matches(|c: char| !c.is_ascii_digit());
                within(digits.parse().map_err(|_| invalid())?, least, most)?
            }
            Kind::OneOf(_) if word.is_empty() || word == "inherit" => return Ok(None),
            Kind::OneOf(words) if is_among(words) => word,
            Kind::OneOf(_) => {
                let value = value.trim_end();
                return Err(format!(
                    "Invalid value \"{value}\" for configuration property \"{name}\""
                ));
            }
        };
        Ok(Some(plain))
    }
}

/// Reads a number as C does: `0x` is hexadecimal, a leading zero is octal, and what follows the
/// digits is ignored.
fn leading_whole(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (digits, radix) = match unsigned.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None => (unsigned, if unsigned.starts_with('0') { 8 } else { 10 }),
    };
    let size =
        i64::from_str_radix(digits.split(|c: char| !c.is_digit(radix)).next()?, radix).ok()?;
    Some(if text.starts_with('-') { -size } else { size })
}
