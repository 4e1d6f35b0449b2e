//! What a row of the table of keys consists of, and how a client adds rows of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::ClientConfig;
use super::providers::Providers;
use super::value::{BadValue, Value};

/// The settings of one kind of client: the shared ones, and its own.
///
/// To give a client keys, list them with [`settings!`](crate::settings) and implement this trait.
/// [`set`](super::set) and [`load_file`](super::load_file) then accept those keys and the shared
/// ones. When the client is built, it checks its own rules and calls [`ClientConfig::resolve`].
pub trait Configurable: Sized + 'static {
    /// Which client this is. The keys of other roles are ignored with a warning, so that clients
    /// can share a file.
    const ROLE: Role;

    /// The client's own keys. One of these hides a shared key of the same name.
    const SECTIONS: &'static [Section<Self>];

    /// The settings that every client has.
    fn client(&mut self) -> &mut ClientConfig;
}

/// A client that has only the shared keys.
impl Configurable for ClientConfig {
    const ROLE: Role = Role::Admin;
    const SECTIONS: &'static [Section<Self>] = &[];

    fn client(&mut self) -> &mut ClientConfig {
        self
    }
}

/// A kind of client.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "they are Kafka's names")]
pub enum Role {
    Producer,
    Consumer,
    Admin,
}

/// The settings under one heading of `docs/configuration.md`.
#[derive(Debug)]
pub struct Section<C: 'static> {
    /// The heading.
    pub title: &'static str,
    /// The rows.
    pub settings: &'static [Setting<C>],
}

/// One setting, under each of its names.
#[derive(Debug)]
pub struct Setting<C> {
    /// The names. The prefix `java:` or `librdkafka:` marks a name that only that client has, and
    /// a final `*` stands for any ending.
    pub keys: &'static [&'static str],
    /// The value that leaves the defaults as they are. It is empty if there is no such value.
    pub default: &'static str,
    /// What the setting means, or why it is not honoured.
    pub help: &'static str,
    /// What happens when it is given.
    pub treatment: Treatment<C>,
}

/// What happens to a setting that is given.
#[derive(Debug)]
pub enum Treatment<C> {
    /// This function stores its value.
    Honoured(fn(&mut C, Value<'_>) -> Result<(), BadValue>),
    /// It gets a warning, unless its value is one of these, which ask for what kurier does anyway.
    Ignored(&'static [&'static str]),
    /// It is an error, unless its value is one of these.
    Refused(&'static [&'static str]),
}

/// Lists honoured settings for the type `$target`. Each has its keys, its default, its help text,
/// and a statement that stores the value.
#[macro_export]
macro_rules! settings {
    ($target:ty: $(
        $($key:literal)|+ = $default:literal,
        $help:literal,
        |$config:pat_param, $value:ident| $store:expr;
    )*) => {
        &[$($crate::config::Setting {
            keys: &[$($key),+],
            default: $default,
            help: $help,
            treatment: $crate::config::Treatment::<$target>::Honoured(|$config, $value| {
                $store;
                Ok(())
            }),
        }),*]
    };
}

/// Lists settings that are `Ignored` or `Refused`. Each has its keys, any harmless values, and the
/// reason.
#[macro_export]
macro_rules! unhonoured_settings {
    ($treatment:ident: $($($key:literal)|+ $(unless $($value:literal)|+)?, $why:literal;)*) => {
        &[$($crate::config::Setting {
            keys: &[$($key),+],
            default: "",
            help: $why,
            treatment: $crate::config::Treatment::$treatment(&[$($($value),+)?]),
        }),*]
    };
}

/// Whose settings these are. The two clients give a few shared keys different meanings, and have
/// different key hashes.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[allow(missing_docs, reason = "they are the clients' names")]
pub enum Dialect {
    #[default]
    Java,
    Librdkafka,
}

impl Dialect {
    /// The method and the flag that load a file in this dialect.
    pub(super) fn loader(self) -> &'static str {
        match self {
            Self::Java => "java_properties (--command-config)",
            Self::Librdkafka => "librdkafka_properties (-F)",
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Java => "the Java client",
            Self::Librdkafka => "librdkafka",
        })
    }
}

/// How the settings were given, as opposed to what their values are.
#[derive(Clone, Debug, Default)]
pub struct Given {
    /// Whose meanings the shared keys have.
    pub dialect: Dialect,
    /// Whether a Java client's file has been loaded.
    pub has_java_file: bool,
    /// The keys that have no effect, each with the reason.
    pub ignored: BTreeMap<String, &'static str>,
    /// The keys of Java files that are not Kafka's, as a warning may show them.
    pub application_keys: Vec<String>,
    /// The names that were set and that only librdkafka has.
    pub librdkafka_keys: BTreeSet<&'static str>,
    /// The config providers.
    pub providers: Providers,
}
