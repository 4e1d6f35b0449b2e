//! Turning the input into records.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use kurier::{Header, Record};
use memchr::memmem;

use super::printed::PrintedRecord;
use super::salting::{SaltFlags, Salting};
use crate::lines::{self, Line, LineEnd, Lines};
use crate::records::{FileForm, FileRecord, HeldRecord};
use crate::values::{self, Delimiter};

/// JSON can take six bytes for one.
const JSON_GROWTH: usize = 6;
/// With a mistyped field, a whole file would be sent without keys. So leading records that have none
/// are held back, up to this many and this size, until one has.
const MOST_HELD: (usize, usize) = (1000, 64 << 20);

/// How the input becomes records.
#[derive(clap::Args, Default)]
pub struct Shape {
    /// What ends a record, exactly [default: LF or CRLF]
    #[arg(short = 'D', long, value_name = "DELIM", value_parser = values::delimiter, allow_hyphen_values = true, conflicts_with_all = ["column", "field"])]
    pub delimiter: Option<Delimiter>,
    #[command(flatten)]
    pub form: FileForm,
    /// Read what `consume -J` prints, and copy each record's key, value, headers, time and partition
    #[arg(short = 'J', long, conflicts_with_all = ["form", "encoding", "delimiter", "null_if_empty"])]
    pub from_json: bool,
    /// With -J, place the records by their keys, for a topic with another partition count
    #[arg(long, requires = "from_json")]
    pub repartition: bool,
    /// The key of each record that does not bring its own
    #[arg(short = 'k', long, allow_hyphen_values = true)]
    pub key: Option<OsString>,
    /// A header for each record; NAME alone has a null value; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    pub headers: Vec<String>,
    /// Send to this partition, whatever the key; -1 is any
    #[arg(short = 'p', long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    pub partition: Option<i32>,
    /// Send an empty key or value as null
    #[arg(short = 'Z', long)]
    pub null_if_empty: bool,
    #[command(flatten)]
    pub salt: SaltFlags,
    /// `None` unless the command line is kcat's.
    #[arg(skip)]
    pub kcat: Option<KcatShape>,
}

/// What only kcat's command lines can ask for.
pub struct KcatShape {
    /// Files that are each one record, in place of the input.
    pub whole_files: Vec<PathBuf>,
    pub most_records: u64,
    /// Whether each line is also written to standard output.
    pub echoes: bool,
}

/// Takes a line that was read, with its record or the reason why it has none. An error ends the reading.
pub type Sink<'a> = dyn FnMut(Line<'_>, Result<Record<'_>, String>) -> Result<()> + 'a;

/// One run's way of making records.
pub struct Shaper<'a> {
    shape: &'a Shape,
    headers: Vec<Header<'a>>,
    salting: Salting,
    /// The size of the largest record.
    limit: usize,
}

impl<'a> Shaper<'a> {
    pub fn new(shape: &'a Shape, limit: usize) -> Result<Self> {
        let headers = shape.headers.iter().map(|text| match text.split_once('=') {
            Some((name, value)) => Header::new(name, value),
            None => Header::null(text),
        });
        Ok(Self {
            shape,
            headers: headers.collect(),
            salting: shape.salt.load()?,
            limit,
        })
    }

    /// Whether records go to the partitions that their lines name.
    pub fn keeps_partitions(&self) -> bool {
        self.shape.from_json && self.shape.partition.is_none() && !self.shape.repartition
    }

    pub fn read(&self, input: impl BufRead, sink: &mut Sink<'_>) -> Result<()> {
        match &self.shape.kcat {
            Some(kcat) if !kcat.whole_files.is_empty() => {
                self.read_whole_files(&kcat.whole_files, sink)
            }
            _ if self.shape.from_json => self.read_printed(input, sink),
            _ if self.shape.form.is_structured() => self.read_structured(input, sink),
            _ => self.read_lines(input, sink),
        }
    }

    fn record<'r>(
        &'r self,
        own_key: Option<&'r [u8]>,
        sub_key: Option<&[u8]>,
        value: Option<&'r [u8]>,
    ) -> Result<Record<'r>, String> {
        let is_kept = |bytes: &&[u8]| !(self.shape.null_if_empty && bytes.is_empty());
        let fixed_key = self.shape.key.as_ref().map(|key| key.as_encoded_bytes());
        let key = match self.shape.kcat {
            Some(_) => own_key.filter(is_kept).or(fixed_key),
            None => own_key.or(fixed_key).filter(is_kept),
        };
        let record = Record::from_parts(self.salting.apply(key, sub_key)?, value.filter(is_kept));
        // -1 stands for any partition.
        let partition = self
            .shape
            .partition
            .and_then(|number| u32::try_from(number).ok());
        Ok(record.partition(partition).headers(&self.headers))
    }

    fn read_lines(&self, input: impl BufRead, sink: &mut Sink<'_>) -> Result<()> {
        let Shape { form, kcat, .. } = self.shape;
        let mut lines = Lines::new(input, self.shape.delimiter.clone(), self.limit);
        let mut buffer = Vec::new();
        let mut has_warned = self.shape.key.is_some();
        for _ in 0..kcat.as_ref().map_or(u64::MAX, |kcat| kcat.most_records) {
            let Some(line) = lines.next()? else { break };
            let (key, value) = split(line.bytes, form.key_delimiter.as_ref());
            // A wrong `-K` would otherwise go unnoticed, and records without keys keep no order.
            if key.is_none()
                && form.key_delimiter.is_some()
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(
                    "line {} has no key delimiter; such lines are sent with a null key",
                    line.number
                );
            }
            let key = key
                .map(|text| form.encoding().encode(text, &mut buffer))
                .transpose();
            let key = key.map_err(|error| error.to_string());
            sink(
                line,
                key.and_then(|key| self.record(key, None, Some(value))),
            )?;
            if kcat.as_ref().is_some_and(|kcat| kcat.echoes) {
                io::stdout().write_all(line.bytes)?;
            }
        }
        Ok(())
    }

    fn read_structured(&self, input: impl BufRead, sink: &mut Sink<'_>) -> Result<()> {
        let mut send = |found: FileRecord<'_>| {
            sink(
                found.line,
                self.record(found.key, found.sub_key, Some(found.line.bytes)),
            )
        };
        let form = &self.shape.form;
        let mut held = form.field.is_some().then(Vec::new);
        let mut held_bytes = 0;
        let notes = form.read(input, self.shape.salt.sub_key.as_deref(), |found| {
            if let (Some(held), None) = (&mut held, found.key) {
                held_bytes += found.line.bytes.len();
                ensure!(
                    held.len() < MOST_HELD.0 && held_bytes < MOST_HELD.1,
                    "no record so far has a key, so none was sent; check --field"
                );
                held.push(HeldRecord::new(found));
                return Ok(());
            }
            held.take()
                .iter()
                .flatten()
                .try_for_each(|held| send(held.record()))?;
            send(found)
        })?;
        held.iter()
            .flatten()
            .try_for_each(|held| send(held.record()))?;
        notes.iter().for_each(|note| tracing::warn!("{note}"));
        Ok(())
    }

    fn read_printed(&self, input: impl BufRead, sink: &mut Sink<'_>) -> Result<()> {
        let mut lines = Lines::new(input, None, self.limit.saturating_mul(JSON_GROWTH));
        while let Some(line) = lines.next()? {
            let printed = match PrintedRecord::parse(line.bytes) {
                Ok(printed) => printed,
                Err(why) => {
                    sink(line, Err(why))?;
                    continue;
                }
            };
            let headers: Vec<_> = printed
                .headers()
                .chain(self.headers.iter().copied())
                .collect();
            let record = self.record(printed.key.as_deref(), None, printed.value.as_deref());
            let record = record.map(|mut record| {
                // A key that has been salted belongs elsewhere.
                let is_same_key = record.key_bytes() == printed.key.as_deref();
                if self.keeps_partitions() && is_same_key {
                    record = record.partition(printed.partition);
                }
                printed
                    .timestamp
                    .into_iter()
                    .fold(record.headers(&headers), Record::timestamp)
            });
            sink(line, record)?;
        }
        Ok(())
    }

    fn read_whole_files(&self, paths: &[PathBuf], sink: &mut Sink<'_>) -> Result<()> {
        for (number, path) in (1..).zip(paths) {
            let mut bytes = Vec::new();
            let read = lines::open(Some(path))
                .and_then(|file| Ok(file.take(self.limit as u64 + 1).read_to_end(&mut bytes)?));
            let end = if bytes.len() > self.limit {
                LineEnd::TooLong
            } else {
                LineEnd::Delimiter
            };
            let line = Line {
                number,
                bytes: &bytes,
                end,
            };
            match read {
                Ok(0) => {}
                Ok(_) => sink(line, self.record(None, None, Some(&bytes)))?,
                Err(error) => sink(line, Err(format!("{error:#}")))?,
            }
        }
        Ok(())
    }
}

/// Splits off the line's own key, if it has one.
fn split<'a>(line: &'a [u8], key_delimiter: Option<&Delimiter>) -> (Option<&'a [u8]>, &'a [u8]) {
    if let Some(Delimiter(delimiter)) = key_delimiter
        && let Some(at) = memmem::find(line, delimiter)
    {
        return (Some(&line[..at]), &line[at + delimiter.len()..]);
    }
    (None, line)
}
