//! Reading a setting's value. Each error says what was expected.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use kurier_cluster::{Material, Secret};

/// The text after a key: trimmed, and as it was given.
#[derive(Clone, Copy)]
pub(super) struct Value<'a>(pub(super) &'a str, &'a str);

impl<'a> Value<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self(text.trim(), text)
    }

    pub(super) fn secret(self) -> Option<Secret> {
        (!self.1.is_empty()).then(|| self.1.into())
    }

    /// An empty value undoes only a file, so that it cannot swap given CAs for the system's.
    pub(super) fn file(self, place: &mut Option<Material>) {
        let text = place.take().filter(|old| matches!(old, Material::Text(_)));
        *place = (!self.0.is_empty())
            .then(|| Material::File(self.0.into()))
            .or(text);
    }

    /// As [`Value::file`], for text.
    pub(super) fn pem(self, place: &mut Option<Material>) {
        let file = place.take().filter(|old| matches!(old, Material::File(_)));
        *place = (!self.0.is_empty())
            .then(|| Material::Text(self.0.into()))
            .or(file);
    }

    fn items(self) -> impl Iterator<Item = &'a str> {
        self.0
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
    }

    pub(super) fn lists(self, name: &str) -> bool {
        self.items().any(|item| item.eq_ignore_ascii_case(name))
    }

    pub(super) fn cipher_suites(self) -> Result<Vec<String>, String> {
        let name =
            |item: &str| (item.starts_with("TLS_") && !item.contains(':')).then(|| item.to_owned());
        let names: Option<_> = self.items().map(name).collect();
        names.ok_or_else(|| {
            "IANA's names with commas between, such as TLS_AES_256_GCM_SHA384".to_owned()
        })
    }

    pub(super) fn number<T: FromStr + PartialOrd + Display>(
        self,
        range: RangeInclusive<T>,
    ) -> Result<T, String> {
        (self.0.parse().ok().filter(|number| range.contains(number)))
            .ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
    }

    pub(super) fn count(self) -> Result<usize, String> {
        self.number(0..=usize::MAX / 2)
            .map_err(|_| "a whole number, with no unit".to_owned())
    }

    /// A count for which 0 or -1 means that there is none.
    pub(super) fn optional_count(self) -> Result<Option<usize>, String> {
        if matches!(self.0, "0" | "-1") {
            Ok(None)
        } else {
            self.count().map(Some)
        }
    }

    pub(super) fn millis(self) -> Result<Duration, String> {
        let whole = self.0.parse().ok().map(Duration::from_millis);
        let fractional = || Duration::try_from_secs_f64(self.0.parse::<f64>().ok()? / 1000.0).ok();
        whole
            .or_else(fractional)
            .ok_or_else(|| "a number of milliseconds, with no unit".to_owned())
    }

    /// A time for which 0 or -1 means never.
    pub(super) fn millis_or_never(self) -> Result<Duration, String> {
        if matches!(self.0, "0" | "-1") {
            Ok(Duration::MAX)
        } else {
            self.millis()
        }
    }

    pub(super) fn ratio(self) -> Result<f64, String> {
        self.0
            .parse()
            .ok()
            .filter(|&ratio| ratio > 1.0)
            .ok_or_else(|| "a number above 1".to_owned())
    }

    pub(super) fn topic_counts(self) -> Result<BTreeMap<String, u32>, String> {
        let read = |entry: &str| {
            let (topic, count) = entry.split_once(':')?;
            Some((topic.trim().to_owned(), count.trim().parse().ok()?))
        };
        let counts: Option<_> = self.items().map(read).collect();
        counts.ok_or_else(|| "a list such as orders:6,payments:12".to_owned())
    }

    pub(super) fn flag(self) -> Result<bool, String> {
        let short = self.choice([("1", true), ("t", true), ("0", false), ("f", false)]);
        short.or_else(|_| self.choice([("true", true), ("false", false)]))
    }

    /// Letter case does not matter, nor `_` against `-`.
    pub(super) fn choice<T>(
        self,
        choices: impl IntoIterator<Item = (&'static str, T)>,
    ) -> Result<T, String> {
        let plain = |name: &str| name.to_ascii_lowercase().replace('_', "-");
        let mut names = Vec::new();
        for (name, choice) in choices {
            if plain(name) == plain(self.0) {
                return Ok(choice);
            }
            names.extend(Some(name).filter(|name| !name.is_empty()));
        }
        Err(format!("one of {}", names.join(", ")))
    }
}
