//! Where keys come from: lines, a CSV column, a JSON field or a topic.

mod json;
mod table;

use std::io::{self, BufRead, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kurier::{Position, Reader};
use memchr::memmem;

use super::encoding::Encoding;
use super::oddities::Oddities;
use crate::WrongCall;
use crate::connection::Connection;
use crate::lines::{self, Line, LineEnd, Lines};
use crate::output::{Progress, counted};
use crate::values::{self, Delimiter};

/// The longest line, CSV row or JSON object.
const MAX_RECORD_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Keys")]
#[command(group = clap::ArgGroup::new("form").args(["column", "field", "key_delimiter", "topic"]))]
#[command(group = clap::ArgGroup::new("place").args(["path", "file", "topic"]))]
pub struct Source {
    /// A file with one key on each line, unless a flag says otherwise [default: standard input]
    #[arg(value_name = "FILE")]
    path: Option<PathBuf>,
    /// The same, as `produce` takes it
    #[arg(short = 'l', long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// A key ends at a line's first DELIM; takes \t and \xNN
    #[arg(short = 'K', long, value_name = "DELIM", value_parser = values::delimiter, allow_hyphen_values = true)]
    key_delimiter: Option<Delimiter>,
    /// The file is CSV, with keys in the column of this name, or of this number from 1
    #[arg(long)]
    column: Option<String>,
    /// What separates the columns [default: whichever of , ; \t | the header has]
    #[arg(long, value_name = "CHAR", requires = "column", value_parser = values::delimiter)]
    separator: Option<Delimiter>,
    /// The first row is data, and --column is a number
    #[arg(long, requires = "column")]
    no_header: bool,
    /// The file is JSON Lines or a JSON array of objects, with keys in this field, such as customer.id
    #[arg(long)]
    field: Option<String>,
    /// How the writers turn a key into bytes [default: string]
    #[arg(long, ignore_case = true)]
    encoding: Option<Encoding>,
    /// Read this topic's keys, up to its present end
    #[arg(short = 't', long)]
    topic: Option<String>,
    /// Where to start in the topic, as in `consume` [default: beginning]
    #[arg(short = 'o', long, requires = "topic", value_parser = values::position, allow_negative_numbers = true)]
    offset: Option<Position>,
    #[command(flatten)]
    connection: Connection,
}

/// Takes one record's key, and the partition that holds it if it came from a topic.
pub type Sink<'a> = dyn FnMut(Option<&[u8]>, Option<u32>) + 'a;

impl Source {
    pub fn encoding(&self) -> Encoding {
        self.encoding.unwrap_or_default()
    }

    fn path(&self) -> Option<&Path> {
        self.path.as_deref().or(self.file.as_deref())
    }

    /// Whether a file, a topic or a file's form was named.
    pub fn is_named(&self) -> bool {
        self.path().is_some()
            || self.topic.is_some()
            || self.column.is_some()
            || self.field.is_some()
            || self.key_delimiter.is_some()
    }

    /// Whether someone is typing the keys at a terminal.
    fn is_typed(&self) -> bool {
        self.path().is_none() && self.topic.is_none() && io::stdin().is_terminal()
    }

    /// The topic's partition count, if the source is a topic.
    pub fn partitions(&self) -> Result<Option<u32>> {
        let Some(topic) = &self.topic else {
            if self.connection.is_given()? {
                bail!(WrongCall("name the topic to read with -t".into()));
            }
            return Ok(None);
        };
        let description = self.connection.client()?.describe_topic(topic).wait()?;
        Ok(Some(description.partitions().len() as u32))
    }

    /// Gives every key to `sink`, and returns what the user should know of how they were read.
    pub fn read(&self, sink: &mut Sink<'_>) -> Result<Vec<String>> {
        let mut progress = Progress::new(!self.is_typed());
        let mut records = 0;
        let mut sink = |key: Option<&[u8]>, partition| {
            sink(key, partition);
            records += 1;
            if records % 65_536 == 0 {
                progress.show(|| format!("{} read", counted(records, "record")));
            }
        };
        let Some(topic) = &self.topic else {
            return self.read_file(&mut sink);
        };
        let mut reader = Reader::builder(&self.connection.client()?, topic)
            .stop_at_end(true)
            .start(self.offset.unwrap_or(Position::Beginning))
            .open();
        while let Some(message) = reader.recv_blocking()? {
            sink(message.key(), Some(message.partition()));
        }
        Ok(Vec::new())
    }

    fn read_file(&self, sink: &mut Sink<'_>) -> Result<Vec<String>> {
        let input = lines::open(self.path())?;
        let encoding = self.encoding();
        let mut buffer = Vec::new();
        let mut oddities = Oddities::default();
        let mut take = |text: Option<&[u8]>| {
            match text {
                Some(text) => {
                    oddities.inspect(text, encoding);
                    sink(Some(encoding.encode(text, &mut buffer)?), None);
                }
                None => sink(None, None),
            }
            Ok(())
        };
        let mut notes = Vec::new();
        if let Some(column) = &self.column {
            let separator = self.separator.as_ref().map(|Delimiter(bytes)| &bytes[..]);
            notes.extend(table::read(
                input,
                column,
                separator,
                !self.no_header,
                take,
            )?);
        } else if let Some(field) = &self.field {
            let has_numbers = json::read(input, field, take)?;
            if has_numbers && self.encoding.is_none() {
                notes.push("Numbers in the field were taken as text. If the writers send them as numbers, add \
                     --encoding long or integer: the partitions differ.".to_owned());
            }
        } else if let Some(Delimiter(delimiter)) = &self.key_delimiter {
            read_keyed_lines(input, delimiter, take)?;
        } else {
            self.check_is_plain()?;
            for_each_line(input, |line| take(Some(line)))?;
        }
        notes.extend(oddities.notes());
        Ok(notes)
    }

    /// Refuses a CSV or JSON file without its flag, as whole rows would look like a perfectly even load.
    fn check_is_plain(&self) -> Result<()> {
        let extension = self.path().and_then(Path::extension).unwrap_or_default();
        let flag = match extension.to_ascii_lowercase().to_str() {
            Some("csv" | "tsv") => "column with --column",
            Some("json" | "jsonl" | "ndjson") => "field with --field",
            _ => return Ok(()),
        };
        bail!(WrongCall(format!(
            "name the key's {flag}; or, if each whole line is a key, give the file as standard input"
        )))
    }
}

/// Reads lines as `produce -K` does, where a line without the delimiter has a null key.
fn read_keyed_lines(
    input: impl BufRead,
    delimiter: &[u8],
    mut take: impl FnMut(Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    let mut has_lines = false;
    let mut has_keys = false;
    for_each_line(input, |line| {
        let key = memmem::find(line, delimiter).map(|end| &line[..end]);
        has_lines = true;
        has_keys |= key.is_some();
        take(key)
    })?;
    ensure!(
        has_keys || !has_lines,
        "no line has a \"{}\" to end its key; check -K",
        delimiter.escape_ascii()
    );
    Ok(())
}

/// Calls `each` for every line that is not blank. An error names the line.
pub fn for_each_line(input: impl BufRead, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut lines = Lines::new(input, None, MAX_RECORD_BYTES);
    while let Some(Line { number, bytes, end }) = lines.next()? {
        ensure!(
            end != LineEnd::TooLong,
            "line {number} is over {MAX_RECORD_BYTES} bytes long"
        );
        if !bytes.trim_ascii().is_empty() {
            each(bytes).with_context(|| format!("line {number}"))?;
        }
    }
    Ok(())
}
