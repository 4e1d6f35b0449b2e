//! The one table of keys: the shared rows, and the rows of one client. Parsing, suggestions and
//! `docs/configuration.md` all come from it.

use super::keys;
use super::providers::Providers;
use super::setting::{Configurable, Dialect, Section, Treatment};
use super::value::{BadValue, Value};
use super::{ClientConfig, unknown};
use crate::types::{Error, ErrorKind};

/// Sets one of Kafka's keys.
pub fn set<C: Configurable>(config: &mut C, key: &str, value: &str) -> Result<(), Error> {
    let key = key.trim();
    let applied = match find::<C>(key, config.client().given.dialect) {
        Some(entry) => entry.apply(config, key, Value::typed(value)),
        None => Err(unknown::refusal::<C>(key)),
    };
    applied.map_err(|why| Error::new(ErrorKind::Config, why))
}

/// Whether this client's table has anything to say about a key.
pub fn is_known_key<C: Configurable>(key: &str) -> bool {
    find::<C>(key, Dialect::Java).is_some()
}

/// Each name that this client honours, with its documented default. The default may be empty.
pub fn honoured_keys<C: Configurable>() -> Vec<(&'static str, &'static str)> {
    let honoured = entries::<C>().filter(|entry| entry.row.action.is_honoured());
    honoured
        .map(|entry| (entry.name, entry.row.default))
        .collect()
}

/// One setting, whether it is shared or the client's own.
pub(super) struct Row<C> {
    pub(super) section: &'static str,
    pub(super) keys: &'static [&'static str],
    pub(super) default: &'static str,
    pub(super) help: &'static str,
    pub(super) action: Action<C>,
}

type Store<C> = fn(&mut C, Value<'_>) -> Result<(), BadValue>;

pub(super) enum Action<C> {
    StoreOwn(Store<C>),
    StoreShared(Store<ClientConfig>),
    Ignore(&'static [&'static str]),
    Refuse(&'static [&'static str]),
}

impl<C> Action<C> {
    pub(super) fn is_honoured(&self) -> bool {
        matches!(self, Self::StoreOwn(_) | Self::StoreShared(_))
    }
}

// Deriving these would ask that `C` be `Copy` too.
impl<C> Copy for Action<C> {}
impl<C> Clone for Action<C> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<C> Copy for Row<C> {}
impl<C> Clone for Row<C> {
    fn clone(&self) -> Self {
        *self
    }
}

pub(super) fn own_rows<C: Configurable>() -> Vec<Row<C>> {
    let mut rows = Vec::new();
    for section in C::SECTIONS {
        add_rows(&mut rows, section, Action::StoreOwn);
    }
    rows
}

/// The client's own rows, and then the shared ones.
pub(super) fn rows<C: Configurable>() -> Vec<Row<C>> {
    let mut rows = own_rows();
    for section in keys::shared_sections(C::ROLE) {
        add_rows(&mut rows, &section, Action::StoreShared);
    }
    rows
}

fn add_rows<C, T>(rows: &mut Vec<Row<C>>, section: &Section<T>, honour: fn(Store<T>) -> Action<C>) {
    for setting in section.settings {
        rows.push(Row {
            section: section.title,
            keys: setting.keys,
            default: setting.default,
            help: setting.help,
            action: match setting.treatment {
                Treatment::Honoured(store) => honour(store),
                Treatment::Ignored(harmless) => Action::Ignore(harmless),
                Treatment::Refused(harmless) => Action::Refuse(harmless),
            },
        });
    }
}

/// One name of a setting.
pub(super) struct Entry<C> {
    pub(super) name: &'static str,
    /// The one client that has this name, unless both have it or it is kurier's own.
    pub(super) only_in: Option<Dialect>,
    pub(super) row: Row<C>,
}

impl<C: Configurable> Row<C> {
    pub(super) fn entries(self) -> impl Iterator<Item = Entry<C>> {
        self.keys.iter().map(move |&key| {
            let mut entry = Entry {
                name: key,
                only_in: None,
                row: self,
            };
            for (prefix, dialect) in [
                ("java:", Dialect::Java),
                ("librdkafka:", Dialect::Librdkafka),
            ] {
                if let Some(name) = key.strip_prefix(prefix) {
                    entry.name = name;
                    entry.only_in = Some(dialect);
                }
            }
            entry
        })
    }
}

pub(super) fn entries<C: Configurable>() -> impl Iterator<Item = Entry<C>> {
    rows::<C>().into_iter().flat_map(Row::entries)
}

/// Looks a key up, in any letter case. An exact name wins over a name that ends in `*`, and of those
/// the first wins.
pub(super) fn find<C: Configurable>(key: &str, dialect: Dialect) -> Option<Entry<C>> {
    let key = key.to_ascii_lowercase();
    let exact = entries::<C>().find(|entry| entry.name == key);
    let found = exact.or_else(|| entries::<C>().find(|entry| entry.covers(&key)));
    if found.is_none() && dialect == Dialect::Librdkafka {
        // librdkafka lets a topic's keys be written with this prefix.
        return find(key.strip_prefix("topic.")?, Dialect::Java);
    }
    found
}

impl<C: Configurable> Entry<C> {
    pub(super) fn is_pattern(&self) -> bool {
        self.name.ends_with('*')
    }

    fn covers(&self, key: &str) -> bool {
        let stem = self.name.strip_suffix('*');
        stem.is_some_and(|stem| key.starts_with(stem))
    }

    /// What messages call this setting, when the user wrote it as `key`.
    pub(super) fn shown_name(&self, key: &str) -> String {
        if self.is_pattern() {
            unknown::printable(&key.to_ascii_lowercase())
        } else {
            self.name.to_owned()
        }
    }

    pub(super) fn apply(&self, config: &mut C, key: &str, value: Value<'_>) -> Result<(), String> {
        let providers = &mut config.client().given.providers;
        if Providers::is_key(key) {
            return providers.set(key, value.text());
        }
        let name = self.shown_name(key);
        // A key that has no effect may refer to a secret that only another program can read.
        let provided = if self.row.action.is_honoured() {
            let provided = providers.replace(value.text());
            provided.map_err(|why| format!("{name}: {why}"))?
        } else {
            None
        };
        let may_be_secret =
            provided.is_some() || [keys::SECURITY, keys::TOKENS].contains(&self.row.section);
        let value = provided.as_deref().map_or(value, Value::typed);
        if self.only_in == Some(Dialect::Librdkafka) {
            config.client().given.librdkafka_keys.insert(self.name);
        }
        let stored = match self.row.action {
            Action::StoreOwn(store) => store(config, value),
            Action::StoreShared(store) => store(config.client(), value),
            Action::Ignore(harmless) | Action::Refuse(harmless)
                if value.text().is_empty() || value.is_one_of(harmless) =>
            {
                return Ok(());
            }
            Action::Ignore(_) => {
                config.client().given.ignored.insert(name, self.row.help);
                return Ok(());
            }
            Action::Refuse(_) => return Err(format!("{name} is not supported. {}", self.row.help)),
        };
        stored.map_err(|fault| match fault {
            BadValue::Because(why) => format!("{name}: {why}"),
            BadValue::Expected(what) if may_be_secret => format!("{name} must be {what}"),
            BadValue::Expected(what) => format!("{name} is {:?}, and must be {what}", value.text()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Role;

    #[test]
    fn no_shared_key_is_listed_twice_and_none_that_bears_on_security_is_ignored() {
        let mut names = std::collections::BTreeSet::new();
        for entry in entries::<ClientConfig>() {
            let name = entry.name;
            assert!(names.insert(name), "{name}");
            let is_ignored = matches!(entry.row.action, Action::Ignore(_));
            let is_security = ["ssl", "sasl", "security"]
                .iter()
                .any(|word| name.contains(word));
            assert!(!(is_ignored && is_security), "{name}");
        }
    }

    #[derive(Default)]
    struct Reader {
        client: ClientConfig,
        rack: String,
    }

    impl Configurable for Reader {
        const ROLE: Role = Role::Consumer;
        const SECTIONS: &'static [Section<Self>] = &[Section {
            title: "Reading",
            settings: crate::settings! { Reader:
                "client.rack" = "", "The rack.", |config, value| config.rack = value.text().into();
            },
        }];

        fn client(&mut self) -> &mut ClientConfig {
            &mut self.client
        }
    }

    #[test]
    fn a_client_has_its_own_keys_and_the_shared_ones_and_ignores_those_of_other_roles() {
        let mut reader = Reader::default();
        for (key, value) in [("client.rack", "a"), ("client.id", "b"), ("acks", "1")] {
            set(&mut reader, key, value).unwrap();
        }
        assert_eq!(reader.rack, "a");
        assert_eq!(reader.client.client_id, "b");
        assert!(reader.client.given.ignored.keys().eq(["acks"]));
        // A consumer must say itself what becomes of each consumer key.
        set(&mut reader, "fetch.min.bytes", "1").unwrap_err();
    }
}
