//! Java's `.properties` files, and librdkafka's and kcat's.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use kurier_cluster::{Error, ErrorKind};

use super::{Config, table};

/// Room for a whole bundle of certificates as text.
const MAX_BYTES: u64 = 4 << 20;

/// Whose meanings shared keys have, and whose key hash is the default.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[allow(missing_docs, reason = "they are the clients' names")]
pub enum Dialect {
    #[default]
    Java,
    Librdkafka,
}

impl Dialect {
    pub(super) fn loader(self) -> &'static str {
        match self {
            Self::Java => "java_properties (--command-config)",
            Self::Librdkafka => "librdkafka_properties (-F)",
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Java {
            "the Java client"
        } else {
            "librdkafka"
        })
    }
}

/// A line's number, and its key and value or what is wrong with it.
type Line = (usize, Result<(String, String), &'static str>);

impl Config {
    pub(crate) fn load(&mut self, path: &Path, dialect: Dialect) -> Result<(), Error> {
        let wrong = |why: String| Error::new(ErrorKind::Config, why);
        let mut text = String::new();
        (File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_string(&mut text)))
            .map_err(|error| wrong(format!("cannot read {path:?}: {error}")))?;
        if text.len() as u64 >= MAX_BYTES {
            return Err(wrong(format!("{path:?} is over {MAX_BYTES} bytes")));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let lines = (1..).zip(text.split(['\n', '\r']));
        let mut lines = if dialect == Dialect::Java {
            java(lines)
        } else {
            librdkafka(lines)
        };
        // In Java, a partitioner's class wins over the other keys, wherever it stands.
        lines.sort_by_key(|(_, line)| {
            line.as_ref()
                .is_ok_and(|(key, _)| key == "partitioner.class")
        });

        self.has_java_file |= dialect == Dialect::Java;
        let before = std::mem::replace(&mut self.dialect, dialect);
        let applied = lines.into_iter().try_for_each(|(number, line)| {
            let applied = line
                .map_err(str::to_owned)
                .and_then(|(key, value)| table::apply(self, &key, value.trim(), Some(dialect)));
            applied.map_err(|why| wrong(format!("{path:?}, line {number}: {why}")))
        });
        if before == Dialect::Librdkafka {
            self.dialect = before;
        }
        applied
    }
}

/// A value is all that follows the first `=`, with no escapes.
fn librdkafka<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Vec<Line> {
    let read = |line: &str| {
        let (key, value) = line
            .split_once('=')
            .ok_or("it has no `=`; start a comment with #")?;
        Ok((key.trim().to_owned(), value.to_owned()))
    };
    let settings =
        lines.filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#'));
    settings
        .map(|(number, line)| (number, read(line)))
        .collect()
}

fn java<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Vec<Line> {
    let (mut lines, mut read) = (
        lines.map(|(number, line)| (number, line.trim_start())),
        Vec::new(),
    );
    while let Some((number, mut last)) = lines.next() {
        if last.is_empty() || last.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = last.to_owned();
        while (last.len() - last.trim_end_matches('\\').len()) % 2 == 1 {
            whole.pop();
            last = lines.next().map_or("", |(_, next)| next);
            whole += last;
        }
        // No key that Kafka has needs an escape.
        let (key, rest) = whole.split_at(whole.find(['=', ':', ' ', '\t']).unwrap_or(whole.len()));
        let value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest);
        read.push((number, unescape(value).map(|value| (key.to_owned(), value))));
    }
    read
}

fn unescape(text: &str) -> Result<String, &'static str> {
    let broken = "a \\u needs four hexadecimal digits; write a backslash as \\\\";
    let (mut characters, mut units) = (text.chars(), Vec::new());
    while let Some(character) = characters.next() {
        let plain = match (character == '\\').then(|| characters.next()).flatten() {
            Some('u') => {
                let digits: String = characters.by_ref().take(4).collect();
                units.push(
                    u16::from_str_radix(&digits, 16)
                        .ok()
                        .filter(|_| digits.len() == 4)
                        .ok_or(broken)?,
                );
                continue;
            }
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some('f') => '\x0c',
            other => other.unwrap_or(character),
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| broken)
}
