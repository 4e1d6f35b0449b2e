//! Java's config providers, which replace `${env:NAME}`, `${file:PATH:KEY}` and `${dir:FOLDER:FILE}`
//! in a value. No error repeats what they read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::value::{BadValue, Value};
use super::{ClientConfig, Setting, properties};
use crate::settings;

const PREFIX: &str = "config.providers";

/// The row for the docs. [`Providers::set`] reads these keys, since it needs their whole names.
pub(super) const KEYS: &[Setting<ClientConfig>] = settings! { ClientConfig:
    "config.providers*" = "",
        "Java's file, directory and environment providers, which keep secrets out of a file. \
         [Hosted Kafka](hosted.md#keeping-secrets-out-of-the-file) shows how.",
        |_, _value| {};
};

/// The providers that have been set up, by alias.
#[derive(Clone, Default)]
pub struct Providers {
    /// The aliases that `config.providers` lists.
    enabled: Vec<String>,
    described: BTreeMap<String, Provider>,
    /// The aliases that values have used while no such provider was enabled.
    used_too_early: BTreeSet<String>,
}

#[derive(Clone, Default)]
struct Provider {
    kind: Option<Kind>,
    /// The folders that it may read. If there are none, it may read any.
    allowed_paths: Vec<PathBuf>,
    allowed_variables: Option<Regex>,
}

#[derive(Clone, Copy)]
enum Kind {
    Environment,
    File,
    Directory,
}

impl Providers {
    /// Whether `key` sets up providers. Such keys must be set before the others.
    pub fn is_key(key: &str) -> bool {
        let start = key.trim().get(..PREFIX.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
    }

    /// Sets a key for which [`Providers::is_key`] holds.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let value = Value::typed(value);
        let rest = key.trim().get(PREFIX.len()..).unwrap_or_default();
        if rest.is_empty() {
            return self.enable(value);
        }
        let mut words = rest.splitn(3, '.');
        let (Some(""), Some(alias), Some(property)) = (words.next(), words.next(), words.next())
        else {
            return Err(format!("write a provider's key as {PREFIX}.ALIAS.class"));
        };
        let provider = self.described.entry(alias.to_owned()).or_default();
        provider.set(property, value).map_err(|fault| match fault {
            BadValue::Expected(what) => format!("{PREFIX}.{alias}.{property} must be {what}"),
            BadValue::Because(why) => format!("{PREFIX}.{alias}: {why}"),
        })
    }

    fn enable(&mut self, aliases: Value<'_>) -> Result<(), String> {
        self.enabled = aliases.items().map(str::to_owned).collect();
        let mut enabled = self.enabled.iter();
        match enabled.find(|&alias| self.used_too_early.contains(alias)) {
            Some(alias) => Err(format!(
                "set {PREFIX} before the keys that use ${{{alias}:…}}"
            )),
            None => Ok(()),
        }
    }

    /// `text` with each reference replaced, or `None` if it has none. What a provider gives is not
    /// searched again. A reference to an alias that is not enabled stays, as a password may look so.
    pub fn replace(&mut self, text: &str) -> Result<Option<String>, String> {
        let mut replaced = None::<String>;
        let mut copied_to = 0;
        for (start, _) in text.match_indices("${") {
            let Some((reference, _)) = text[start + "${".len()..].split_once('}') else {
                break;
            };
            let Some((alias, place)) = reference.split_once(':').filter(|_| start >= copied_to)
            else {
                continue;
            };
            if !self.enabled.iter().any(|enabled| enabled == alias) {
                self.used_too_early.insert(alias.to_owned());
                continue;
            }
            let provider = self.described.get(alias).cloned().unwrap_or_default();
            let found = provider.read(place);
            let found = found.map_err(|why| format!("${{{reference}}}: {why}"))?;
            let replaced = replaced.get_or_insert_default();
            replaced.push_str(&text[copied_to..start]);
            replaced.push_str(&found);
            copied_to = start + "${}".len() + reference.len();
        }
        Ok(replaced.map(|replaced| replaced + &text[copied_to..]))
    }

    /// The usual aliases that values have used with no such provider, which is surely a slip.
    pub fn forgotten(&self) -> impl Iterator<Item = &'static str> {
        let usual = ["env", "file", "dir", "directory"].into_iter();
        usual.filter(|&alias| self.used_too_early.contains(alias))
    }
}

/// An alias that is not enabled may be part of a password, so those are left out.
impl fmt::Debug for Providers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.enabled).finish()
    }
}

impl Provider {
    fn set(&mut self, property: &str, value: Value<'_>) -> Result<(), BadValue> {
        match property {
            "class" => self.kind = Some(kind_of_class(value.text())?),
            "param.allowed.paths" => {
                self.allowed_paths = value.items().map(PathBuf::from).collect()
            }
            "param.allowlist.pattern" => {
                let pattern = Regex::new(&format!("^(?:{})$", value.text()));
                let pattern = pattern.map_err(|_| BadValue::expected("a regular expression"))?;
                self.allowed_variables = Some(pattern);
            }
            _ => {
                let why =
                    "a provider has only class, param.allowed.paths and param.allowlist.pattern";
                return Err(BadValue::Because(why.to_owned()));
            }
        }
        Ok(())
    }

    /// `place` is what follows the alias.
    fn read(&self, place: &str) -> Result<String, String> {
        // The last colon divides them, since a Windows path has one too.
        let path_and_key = place.rsplit_once(':');
        match (self.kind, path_and_key) {
            (None, _) => Err(format!(
                "the provider has no class; set {PREFIX}.ALIAS.class"
            )),
            (Some(Kind::Environment), _) => self.variable(place.trim_start_matches(':')),
            (Some(Kind::File), Some((path, key))) => {
                let path = Path::new(path);
                self.check_allowed(path)?;
                properties::value_in_file(path, key)
            }
            (Some(Kind::Directory), Some((folder, name))) => {
                if Path::new(name).file_name() != Some(name.as_ref()) {
                    return Err("the last part must be the name of a file in the folder".to_owned());
                }
                self.check_allowed(Path::new(folder))?;
                let text = properties::read_utf8(&Path::new(folder).join(name))?;
                // Editors and `echo` end a file with a newline, which is no part of the secret.
                Ok(text.trim_end_matches(['\r', '\n']).to_owned())
            }
            (Some(_), None) => Err("write it as ${ALIAS:PATH:KEY}".to_owned()),
        }
    }

    fn variable(&self, name: &str) -> Result<String, String> {
        if (self.allowed_variables.as_ref()).is_some_and(|allowed| !allowed.is_match(name)) {
            return Err("param.allowlist.pattern does not allow this variable".to_owned());
        }
        std::env::var(name).map_err(|_| "the variable is not set, or is not UTF-8".to_owned())
    }

    fn check_allowed(&self, path: &Path) -> Result<(), String> {
        if self.allowed_paths.is_empty() {
            return Ok(());
        }
        let real = path.canonicalize();
        let real = real.map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let mut allowed = self
            .allowed_paths
            .iter()
            .flat_map(|path| path.canonicalize());
        if !allowed.any(|folder| real.starts_with(folder)) {
            return Err("param.allowed.paths does not allow this path".to_owned());
        }
        Ok(())
    }
}

fn kind_of_class(class: &str) -> Result<Kind, BadValue> {
    match class.rsplit('.').next() {
        Some("EnvVarConfigProvider") => Ok(Kind::Environment),
        Some("FileConfigProvider") => Ok(Kind::File),
        Some("DirectoryConfigProvider") => Ok(Kind::Directory),
        _ => Err(BadValue::expected(
            "Kafka's EnvVarConfigProvider, FileConfigProvider or DirectoryConfigProvider, since kurier \
             cannot load a Java class",
        )),
    }
}
