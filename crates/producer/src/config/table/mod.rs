//! The one table of keys. It drives parsing, suggestions and `docs/configuration.md`.

use std::fmt::Write;

use super::value::Value;
use super::{Config, Dialect};

struct Setting {
    /// Its names. A `java:` or `rd:` prefix marks one that only that client has, and a final `*`
    /// stands for any ending.
    keys: &'static [&'static str],
    default: &'static str,
    help: &'static str,
    treatment: Treatment,
}

/// The two that are not honoured list the values that ask for what kurier does anyway.
#[derive(Clone, Copy)]
enum Treatment {
    /// An error says what was expected.
    Honoured(fn(&mut Config, Value<'_>) -> Result<(), String>),
    Ignored(&'static [&'static str]),
    Refused(&'static [&'static str]),
}

macro_rules! settings {
    ($($($key:literal)|+ = $default:literal, $help:literal, |$config:pat_param, $value:ident| $apply:expr;)*) => {
        &[$(Setting {
            keys: &[$($key),+],
            default: $default,
            help: $help,
            treatment: Treatment::Honoured(|$config, $value| {
                $apply;
                Ok(())
            }),
        }),*]
    };
}

mod connecting;
mod foreign;
mod producing;

const SECURITY: &str = "Security";
const SECTIONS: &[(&str, &[Setting])] = &[
    ("Delivery", producing::DELIVERY),
    ("Batching and memory", producing::BATCHING),
    ("Partitioning", producing::PARTITIONING),
    ("Keys", producing::KEYS),
    ("Transactions", producing::TRANSACTIONS),
    ("Connections", connecting::CONNECTIONS),
    ("Metadata", connecting::METADATA),
    (SECURITY, connecting::SECURITY),
    ("Ignored, with a warning", foreign::IGNORED),
    ("Refused", foreign::REFUSED),
];

/// One name of a setting.
struct Entry {
    name: &'static str,
    only_in: Option<Dialect>,
    section: &'static str,
    setting: &'static Setting,
}

fn unmark(key: &'static str) -> (&'static str, Option<Dialect>) {
    match key.split_once(':') {
        Some(("java", name)) => (name, Some(Dialect::Java)),
        Some((_, name)) => (name, Some(Dialect::Librdkafka)),
        None => (key, None),
    }
}

fn entries() -> impl Iterator<Item = Entry> {
    let settings = SECTIONS
        .iter()
        .flat_map(|&(title, all)| all.iter().map(move |each| (title, each)));
    settings.flat_map(|(section, setting)| {
        let names = setting.keys.iter().copied().map(unmark);
        names.map(move |(name, only_in)| Entry {
            name,
            only_in,
            section,
            setting,
        })
    })
}

fn find(key: &str) -> Option<Entry> {
    let covers = |entry: &Entry| {
        entry
            .name
            .strip_suffix('*')
            .is_some_and(|stem| key.starts_with(stem))
    };
    entries()
        .find(|entry| entry.name == key)
        .or_else(|| entries().find(covers))
}

/// Whether the table has anything to say about a key.
pub fn is_known_setting(key: &str) -> bool {
    find(key).is_some()
}

/// `file` is the dialect of the file that the key is in, if it is in one.
pub(super) fn apply(
    config: &mut Config,
    key: &str,
    value: &str,
    file: Option<Dialect>,
) -> Result<(), String> {
    let plain = key.to_ascii_lowercase();
    // librdkafka lets a topic's keys be written with this prefix.
    let bare = plain
        .strip_prefix("topic.")
        .filter(|_| config.dialect == Dialect::Librdkafka);
    let found = find(&plain).or_else(|| find(bare?));
    // An unknown key's value is never repeated: it may be a password.
    let Entry {
        name,
        only_in,
        section,
        setting,
    } = found.ok_or_else(|| unknown(key, file))?;
    let key = if name.ends_with('*') {
        printable(&plain)
    } else {
        name.to_owned()
    };
    if let Some((owner, _)) = only_in.zip(file).filter(|(owner, file)| owner != file) {
        return Err(format!(
            "{key} is a key of {owner}, so this may be its file; the two clients put keys on different \
             partitions, so load it with {}",
            owner.loader()
        ));
    }
    let value = Value::new(value);
    let is_harmless = |values: &[&str]| {
        value.0.is_empty() || values.iter().any(|each| each.eq_ignore_ascii_case(value.0))
    };
    match setting.treatment {
        Treatment::Honoured(apply) => apply(config, value).map_err(|why| match (section, name) {
            (_, "bootstrap.servers" | "metadata.broker.list") => format!("{key}: {why}"),
            (SECURITY, _) => format!("{key} must be {why}"),
            _ => format!("{key} is {:?}, and must be {why}", value.0),
        }),
        Treatment::Ignored(harmless) | Treatment::Refused(harmless) if is_harmless(harmless) => {
            Ok(())
        }
        Treatment::Ignored(_) => {
            config.ignored.insert(key, setting.help);
            Ok(())
        }
        Treatment::Refused(_) => Err(format!("{key} is not supported. {}", setting.help)),
    }
}

fn printable(key: &str) -> String {
    key.chars()
        .take_while(|&c| c != '=' && !c.is_whitespace() && !c.is_control())
        .take(100)
        .collect()
}

fn unknown(key: &str, file: Option<Dialect>) -> String {
    let key = printable(key);
    let plain = key.to_ascii_lowercase().replace(['_', '-'], ".");
    let likeness = |known: Entry| {
        (
            strsim::normalized_damerau_levenshtein(known.name, &plain),
            known.name,
        )
    };
    let nearest = entries()
        .filter(|known| !known.name.ends_with('*'))
        .map(likeness);
    // In a file, it can be the rest of a password or of a key, after a line that lacks its backslash.
    let is_name = key.contains('.')
        && key
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte == b'.');
    match nearest.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, known)) if likeness > 0.65 => {
            format!("unknown setting {key:?}; did you mean {known:?}?")
        }
        _ if file.is_some() && !is_name => {
            "it is not a setting; start a comment with #, and end a line that goes on with \\"
                .to_owned()
        }
        _ => format!("unknown setting {key:?}; docs/configuration.md lists them all"),
    }
}

/// The tables of `docs/configuration.md`.
pub fn settings_markdown() -> String {
    let code = |names: &mut dyn Iterator<Item = &str>| {
        names
            .map(|name| format!("`{name}`"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let mut text = String::new();
    for (title, settings) in SECTIONS {
        let columns = match settings[0].treatment {
            Treatment::Honoured(_) => "Default | Meaning",
            _ => "Unless it is | Why",
        };
        let _ = writeln!(text, "\n## {title}\n\n| Key | {columns} |\n|---|---|---|");
        for Setting {
            keys,
            default,
            help,
            treatment,
        } in *settings
        {
            let middle = match treatment {
                Treatment::Honoured(_) => (*default).to_owned(),
                Treatment::Ignored(values) | Treatment::Refused(values) => {
                    code(&mut values.iter().copied())
                }
            };
            let _ = writeln!(
                text,
                "| {} | {middle} | {help} |",
                code(&mut keys.iter().map(|key| unmark(key).0))
            );
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(c: &Config) -> String {
        let k = &c.client;
        let client = (
            k.request_timeout,
            k.setup_timeout,
            k.reconnect_backoff,
            k.retry_backoff,
            k.max_idle,
        );
        let metadata = (
            k.metadata_max_age,
            k.rebootstrap,
            k.auto_create_topics,
            c.metadata_max_idle,
            c.missing_topic_grace,
        );
        let sizes = (
            c.batch_records,
            c.max_request_size,
            c.buffer_memory,
            c.buffer_memory_per_broker,
            c.max_buffered_records,
        );
        let rest = (
            c.max_in_flight,
            c.retries,
            c.delivery_timeout,
            c.max_block,
            c.sticky_linger_millis,
        );
        let keys = (
            c.on_resize,
            c.track_hot_keys,
            c.skew_warning_ratio,
            c.log_hot_keys,
        );
        format!(
            "{c:?} {client:?} {metadata:?} {sizes:?} {rest:?} {keys:?} {:?}",
            (&k.security.tls, k.read_committed, c.transaction_timeout)
        )
    }

    #[test]
    fn each_documented_default_is_the_real_one() {
        for Entry { name, setting, .. } in entries().filter(|e| !e.setting.default.is_empty()) {
            let mut config = Config::default();
            apply(&mut config, name, setting.default, None).unwrap();
            assert_eq!(numbers(&config), numbers(&Config::default()), "{name}");
        }
    }

    #[test]
    fn no_key_is_listed_twice_and_none_that_bears_on_security_is_ignored() {
        let mut names = std::collections::BTreeSet::new();
        for Entry { name, setting, .. } in entries() {
            assert!(names.insert(name), "{name}");
            let is_ignored = matches!(setting.treatment, Treatment::Ignored(_));
            assert!(
                !(is_ignored
                    && ["ssl", "sasl", "security", "transaction"]
                        .iter()
                        .any(|w| name.contains(w))),
                "{name}"
            );
        }
    }

    #[test]
    fn a_mistyped_key_gets_a_suggestion_and_its_value_stays_out() {
        let refusal = |key| apply(&mut Config::default(), key, "hunter2", None).unwrap_err();
        assert_eq!(
            refusal("lingr.ms"),
            r#"unknown setting "lingr.ms"; did you mean "linger.ms"?"#
        );
        assert!(refusal("BATCH_SIZE").ends_with(r#"did you mean "batch.size"?"#));
        assert!(!refusal("sasl.pasword").contains("hunter2"));
        assert!(!refusal("sasl.password=hunter2").contains("hunter2"));
    }
}
