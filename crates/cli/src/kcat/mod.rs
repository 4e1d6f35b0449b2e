//! kcat's own command lines, so that an alias replaces it in scripts.

mod consume;
mod json;
mod metadata;
mod query;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ArgAction;
use kurier::{Client, Compression, ErrorCode};

use crate::connection::Connection;
use crate::format::Format;
use crate::produce::{self, KcatShape, Shape};
use crate::values::{self, Delimiter};

const MODES: [&str; 5] = ["produces", "consumes", "group", "lists", "queries"];

/// kcat's command lines. `kurier --help` shows kurier's own commands.
#[derive(clap::Parser)]
#[command(name = "kurier", version, args_override_self = true)]
pub struct Arguments {
    /// Send records. With no mode, this is chosen unless standard input is a terminal
    #[arg(short = 'P', overrides_with_all = MODES)]
    produces: bool,
    /// Print a topic's records
    #[arg(short = 'C', overrides_with_all = MODES)]
    consumes: bool,
    /// Print the records of the topics that follow, as a member of this group
    #[arg(short = 'G', overrides_with_all = MODES)]
    group: Option<String>,
    /// List the brokers, and one topic or all
    #[arg(short = 'L', overrides_with_all = MODES)]
    lists: bool,
    /// Print the offset for each -t TOPIC:PARTITION:MILLIS
    #[arg(short = 'Q', overrides_with_all = MODES)]
    queries: bool,
    /// With -G, the topics; one that starts with ^ is a pattern. With -P, files that are each one record
    #[arg(value_name = "TOPIC|FILE")]
    operands: Vec<OsString>,
    /// Brokers to ask first
    #[arg(short = 'b', value_name = "HOSTS")]
    brokers: Option<String>,
    /// The topic
    #[arg(short = 't', value_name = "TOPIC")]
    topics: Vec<String>,
    /// Only this partition
    #[arg(short = 'p', allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    partition: Option<i32>,
    /// A file of librdkafka's settings, or `none` [default: $KCAT_CONFIG, or ~/.config/kcat.conf]
    #[arg(short = 'F', value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// One of librdkafka's settings
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// What ends a record
    #[arg(short = 'D', value_name = "DELIM", default_value = "\\n", value_parser = any_delimiter, allow_hyphen_values = true)]
    delimiter: Delimiter,
    /// What ends a key
    #[arg(short = 'K', value_name = "DELIM", value_parser = any_delimiter, allow_hyphen_values = true)]
    key_delimiter: Option<Delimiter>,
    /// Stop after this many records
    #[arg(short = 'c', value_name = "N", allow_negative_numbers = true)]
    count: Option<i64>,
    /// Send an empty key or value as null, and print one as NULL
    #[arg(short = 'Z')]
    nulls: bool,
    /// Where to start: beginning, end, stored, an offset, -N or s@MILLIS. With e@MILLIS, where to stop
    #[arg(short = 'o', value_name = "OFFSET", allow_hyphen_values = true)]
    offsets: Vec<String>,
    /// Exit at the end
    #[arg(short = 'e')]
    exits_at_end: bool,
    /// How to print each record, as in `kurier consume`
    #[arg(short = 'f', value_parser = Format::parse, allow_hyphen_values = true)]
    format: Option<Format>,
    /// Print JSON
    #[arg(short = 'J')]
    json: bool,
    /// The key of each record that does not bring its own
    #[arg(short = 'k', allow_hyphen_values = true)]
    key: Option<OsString>,
    /// A header for each record
    #[arg(short = 'H', value_name = "NAME=VALUE")]
    headers: Vec<String>,
    /// Send each line of the file, and not the file as one record
    #[arg(short = 'l')]
    sends_lines: bool,
    /// Also print what is sent
    #[arg(short = 'T')]
    echoes: bool,
    /// The codec
    #[arg(short = 'z', value_name = "CODEC", value_parser = values::codec(), ignore_case = true)]
    compression: Option<Compression>,
    /// How long -L and -Q wait for the cluster
    #[arg(short = 'm', value_name = "SECONDS", default_value = "5", value_parser = values::duration)]
    metadata_timeout: Duration,
    /// Log only errors
    #[arg(short = 'q')]
    pub quiet: bool,
    /// Log more
    #[arg(short = 'v', action = ArgAction::Count)]
    pub verbose: u8,
    /// These change nothing: output is flushed whenever it would wait, and a passing error ends nothing
    #[arg(short = 'u', short_aliases = ['E', 'O'])]
    _without_effect: bool,
    #[arg(short = 'd', hide = true)]
    _debug_contexts: Option<String>,
    #[arg(short = 's', short_alias = 'r', hide = true)]
    deserializers: Vec<String>,
}

/// A consumer may be told to print no delimiter.
fn any_delimiter(text: &str) -> Result<Delimiter, String> {
    if text.is_empty() {
        return Ok(Delimiter(Vec::new()));
    }
    values::delimiter(text)
}

/// kurier's own command lines start with a command, and kcat's with a flag.
pub fn is_its_command_line(mut arguments: impl Iterator<Item = OsString>) -> bool {
    let program = arguments.next().unwrap_or_default();
    if Path::new(&program)
        .file_stem()
        .is_some_and(|name| name == "kcat" || name == "kafkacat")
    {
        return true;
    }
    let is_verbosity = |text: &OsString| matches!(text.as_encoded_bytes(), [b'-', rest @ ..] if rest.iter().all(|&letter| letter == b'v'));
    let first = arguments
        .find(|text| !is_verbosity(text))
        .unwrap_or_default();
    matches!(first.as_encoded_bytes(), [b'-', letter, ..] if !b"-hV".contains(letter))
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.deserializers.is_empty(),
            "kurier has no deserializers (-s, -r); leave them out, and decode what it prints"
        );
        let connection = self.connection();
        let _settings = connection.required()?;
        if self.lists {
            return metadata::print(
                &self.patient_client(&connection)?,
                self.topics.last(),
                self.json,
            );
        }
        if self.queries {
            return query::print(&self.patient_client(&connection)?, &self.topics, self.json);
        }
        if self.group.is_some() || self.consumes || !self.produces && io::stdin().is_terminal() {
            return consume::run(&self, &connection);
        }
        self.produce(connection)
    }

    fn connection(&self) -> Connection {
        let file = match &self.config_file {
            Some(path) if path == Path::new("-") || path == Path::new("none") => None,
            Some(path) => Some(path.clone()),
            None => default_config_file(),
        };
        let codec = self
            .compression
            .map(|codec| format!("compression.codec={codec}"));
        let settings = self.settings.iter().cloned().chain(codec);
        Connection::of_kcat(self.brokers.clone(), settings.collect(), file)
    }

    fn patient_client(&self, connection: &Connection) -> Result<Client> {
        Ok(connection.client()?.with_timeout(self.metadata_timeout))
    }

    fn topic(&self) -> Result<&str> {
        Ok(self.topics.last().context("name the topic with -t")?)
    }

    /// kcat takes a count that is not positive as no limit.
    fn most_records(&self) -> u64 {
        self.count
            .filter(|&count| count > 0)
            .map_or(u64::MAX, i64::unsigned_abs)
    }

    fn produce(self, connection: Connection) -> Result<()> {
        let topic = self.topic()?.to_owned();
        ensure!(
            !self.delimiter.0.is_empty(),
            "-D must not be empty when sending"
        );
        let most_records = self.most_records();
        let mut files: Vec<_> = self.operands.into_iter().map(PathBuf::from).collect();
        ensure!(!self.sends_lines || files.len() <= 1, "-l takes one file");
        let input = files.pop_if(|_| self.sends_lines);
        let mut shape = Shape {
            delimiter: Some(self.delimiter),
            key: self.key,
            headers: self.headers,
            partition: self.partition,
            null_if_empty: self.nulls,
            kcat: Some(KcatShape {
                whole_files: files,
                most_records,
                echoes: self.echoes,
            }),
            ..Shape::default()
        };
        shape.form.key_delimiter = self
            .key_delimiter
            .filter(|delimiter| !delimiter.0.is_empty());
        produce::run_as_kcat(topic, input, shape, connection)
    }
}

fn default_config_file() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    if let Some(path) = variable("KCAT_CONFIG").or_else(|| variable("KAFKACAT_CONFIG")) {
        return Some(path.into());
    }
    let folder = Path::new(&variable("HOME")?).join(".config");
    let paths = ["kcat.conf", "kafkacat.conf"].map(|name| folder.join(name));
    paths.into_iter().find(|path| path.is_file())
}

/// librdkafka's words for the errors that a listing can have. Scripts look for them.
fn error_text(code: ErrorCode) -> String {
    let words = match code {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => "Unknown topic or partition",
        ErrorCode::LEADER_NOT_AVAILABLE => "Leader not available",
        ErrorCode::REPLICA_NOT_AVAILABLE => "Replica not available",
        ErrorCode::INVALID_TOPIC_EXCEPTION => "Invalid topic",
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => "Topic authorization failed",
        other => return format!("Broker: {other}"),
    };
    format!("Broker: {words}")
}
