//! Reading a setting's value.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::security::Secret;

/// Why a value was refused.
#[derive(Debug)]
pub enum BadValue {
    /// What the value must be. The text completes the sentence "it must be …".
    Expected(String),
    /// A whole explanation, which repeats as much of the value as is safe.
    Because(String),
}

impl BadValue {
    /// The value must be `what`.
    pub fn expected(what: impl Into<String>) -> Self {
        Self::Expected(what.into())
    }
}

/// The text after a key.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    trimmed: &'a str,
    /// A password can start or end with a space.
    exact: &'a str,
}

/// Hides the text, which may be a secret.
impl std::fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Value").finish_non_exhaustive()
    }
}

impl<'a> Value<'a> {
    /// A value that was given in code or on the command line.
    pub(super) fn typed(text: &'a str) -> Self {
        Self {
            trimmed: text.trim(),
            exact: text,
        }
    }

    /// A value from a file, which has been trimmed by that kind of file's own rules.
    pub(super) fn from_file(text: &'a str) -> Self {
        Self {
            trimmed: text,
            exact: text,
        }
    }

    /// The text, without white space around it.
    pub fn text(self) -> &'a str {
        self.trimmed
    }

    /// The text exactly as it was given, or `None` if it is empty.
    pub(super) fn secret(self) -> Option<Secret> {
        (!self.exact.is_empty()).then(|| self.exact.into())
    }

    /// The items of a list that has commas between them.
    pub fn items(self) -> impl Iterator<Item = &'a str> {
        let items = self.trimmed.split(',').map(str::trim);
        items.filter(|item| !item.is_empty())
    }

    pub(super) fn is_one_of(self, names: &[&str]) -> bool {
        names
            .iter()
            .any(|name| name.eq_ignore_ascii_case(self.trimmed))
    }

    /// A whole number within `range`.
    pub fn number<T: FromStr + PartialOrd + Display>(
        self,
        range: RangeInclusive<T>,
    ) -> Result<T, BadValue> {
        match self.trimmed.parse() {
            Ok(number) if range.contains(&number) => Ok(number),
            _ => Err(BadValue::Expected(format!(
                "a whole number from {} to {}",
                range.start(),
                range.end()
            ))),
        }
    }

    /// A number of bytes or of records.
    pub fn count(self) -> Result<usize, BadValue> {
        self.number(0..=usize::MAX / 2)
            .map_err(|_| BadValue::expected("a whole number, with no unit"))
    }

    /// A count for which 0 or -1 means that there is none.
    pub fn optional_count(self) -> Result<Option<usize>, BadValue> {
        if self.is_one_of(&["0", "-1"]) {
            return Ok(None);
        }
        self.count().map(Some)
    }

    /// A time in milliseconds, which may have a fraction.
    pub fn millis(self) -> Result<Duration, BadValue> {
        if let Ok(whole) = self.trimmed.parse() {
            return Ok(Duration::from_millis(whole));
        }
        if let Ok(millis) = self.trimmed.parse::<f64>()
            && let Ok(time) = Duration::try_from_secs_f64(millis / 1000.0)
        {
            return Ok(time);
        }
        Err(BadValue::expected("a number of milliseconds, with no unit"))
    }

    /// A time for which 0 means that there is none.
    pub fn optional_millis(self) -> Result<Option<Duration>, BadValue> {
        let time = self.millis()?;
        Ok((!time.is_zero()).then_some(time))
    }

    /// A time for which 0 or -1 means never, which is [`Duration::MAX`].
    pub fn millis_or_never(self) -> Result<Duration, BadValue> {
        if self.is_one_of(&["0", "-1"]) {
            return Ok(Duration::MAX);
        }
        self.millis()
    }

    /// `true` or `false`, or one of librdkafka's short forms of them.
    pub fn flag(self) -> Result<bool, BadValue> {
        let short = self.choice([("1", true), ("t", true), ("0", false), ("f", false)]);
        short.or_else(|_| self.choice([("true", true), ("false", false)]))
    }

    /// What goes with the name that the value spells. Letter case does not matter, and `_` is the
    /// same as `-`.
    pub fn choice<T>(
        self,
        choices: impl IntoIterator<Item = (&'static str, T)>,
    ) -> Result<T, BadValue> {
        let normalised = |name: &str| name.to_ascii_lowercase().replace('_', "-");
        let mut names = Vec::new();
        for (name, choice) in choices {
            if normalised(name) == normalised(self.trimmed) {
                return Ok(choice);
            }
            if !name.is_empty() {
                names.push(name);
            }
        }
        Err(BadValue::Expected(format!("one of {}", names.join(", "))))
    }
}
