//! Reading records from people's files: lines, CSV or JSON, each with its key.

mod json;
mod oddities;
mod table;

use std::io::BufRead;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;

pub use oddities::Oddities;

use crate::WrongCall;
use crate::encoding::Encoding;
use crate::lines::{Line, LineEnd, Lines};
use crate::values::{self, Delimiter};

/// The longest line, CSV row or JSON object.
const MAX_RECORD_BYTES: usize = 16 << 20;

/// One record of a file.
#[derive(Clone, Copy)]
pub struct FileRecord<'a> {
    /// The whole line, row or object as the file has it. Its number is that of its first line, or its
    /// place among the objects if those are not one to a line.
    pub line: Line<'a>,
    pub key: Option<&'a [u8]>,
    /// The text of the second column or field, if one was asked for.
    pub sub_key: Option<&'a [u8]>,
}

/// The flags that say where a file has its keys.
#[derive(clap::Args, Default)]
#[command(group = clap::ArgGroup::new("form").args(["column", "field", "key_delimiter"]))]
pub struct FileForm {
    /// A key ends at a line's first DELIM, and a line without one has no key; takes \t and \xNN
    #[arg(short = 'K', long, value_name = "DELIM", value_parser = values::delimiter, allow_hyphen_values = true)]
    pub key_delimiter: Option<Delimiter>,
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
    pub field: Option<String>,
    /// How the writers turn a key into bytes [default: string]
    #[arg(long, ignore_case = true)]
    encoding: Option<Encoding>,
}

impl FileForm {
    pub fn encoding(&self) -> Encoding {
        self.encoding.unwrap_or_default()
    }

    /// Whether the file is CSV or JSON.
    pub fn is_structured(&self) -> bool {
        self.column.is_some() || self.field.is_some()
    }

    /// Gives `take` each record, with its key encoded. With no flag, a whole line is its key. Returns
    /// what the user should know of how the file was read.
    pub fn read(
        &self,
        input: impl BufRead,
        sub_key: Option<&str>,
        mut take: impl FnMut(FileRecord<'_>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let encoding = self.encoding();
        let mut buffer = Vec::new();
        let mut oddities = Oddities::default();
        let mut take = |record: FileRecord<'_>| {
            let Some(text) = record.key else {
                return take(record);
            };
            oddities.inspect(text, encoding);
            let key = Some(encoding.encode(text, &mut buffer)?);
            take(FileRecord { key, ..record })
        };
        let mut notes = Vec::new();
        if let Some(column) = &self.column {
            let separator = self.separator.as_ref().map(|Delimiter(bytes)| &bytes[..]);
            notes = table::read(input, column, sub_key, separator, !self.no_header, take)?;
        } else if let Some(field) = &self.field {
            let has_numbers = json::read(input, field, sub_key, take)?;
            if has_numbers && self.encoding.is_none() {
                notes.push("Numbers in the field were taken as text. If the writers send them as numbers, add \
                     --encoding long or integer: the partitions differ.".to_owned());
            }
        } else if let Some(Delimiter(delimiter)) = &self.key_delimiter {
            read_keyed_lines(input, delimiter, take)?;
        } else {
            for_each_line(input, |line| {
                take(FileRecord::keyed(line, Some(line.bytes)))
            })?;
        }
        notes.extend(oddities.notes());
        Ok(notes)
    }

    /// Refuses a CSV or JSON file without its flag, as whole rows would look like a perfectly even load.
    pub fn check_suits(&self, path: Option<&Path>) -> Result<()> {
        if self.is_structured() || self.key_delimiter.is_some() {
            return Ok(());
        }
        let extension = path.and_then(Path::extension).unwrap_or_default();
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

impl<'a> FileRecord<'a> {
    fn keyed(line: Line<'a>, key: Option<&'a [u8]>) -> Self {
        Self {
            line,
            key,
            sub_key: None,
        }
    }
}

/// A [`FileRecord`] that is kept for later.
pub struct HeldRecord {
    number: u64,
    bytes: Vec<u8>,
    end: LineEnd,
    key: Option<Vec<u8>>,
    sub_key: Option<Vec<u8>>,
}

impl HeldRecord {
    pub fn new(record: FileRecord<'_>) -> Self {
        Self {
            number: record.line.number,
            bytes: record.line.bytes.to_vec(),
            end: record.line.end,
            key: record.key.map(<[u8]>::to_vec),
            sub_key: record.sub_key.map(<[u8]>::to_vec),
        }
    }

    pub fn record(&self) -> FileRecord<'_> {
        FileRecord {
            line: Line {
                number: self.number,
                bytes: &self.bytes,
                end: self.end,
            },
            key: self.key.as_deref(),
            sub_key: self.sub_key.as_deref(),
        }
    }
}

/// Reads lines as `produce -K` does, where a line without the delimiter has a null key.
fn read_keyed_lines(
    input: impl BufRead,
    delimiter: &[u8],
    mut take: impl FnMut(FileRecord<'_>) -> Result<()>,
) -> Result<()> {
    let mut has_lines = false;
    let mut has_keys = false;
    for_each_line(input, |line| {
        let key = memmem::find(line.bytes, delimiter).map(|end| &line.bytes[..end]);
        has_lines = true;
        has_keys |= key.is_some();
        take(FileRecord::keyed(line, key))
    })?;
    ensure!(
        has_keys || !has_lines,
        "no line has a \"{}\" to end its key; check -K",
        delimiter.escape_ascii()
    );
    Ok(())
}

/// Calls `each` for every line that is not blank. An error names the line.
pub fn for_each_line(
    input: impl BufRead,
    mut each: impl FnMut(Line<'_>) -> Result<()>,
) -> Result<()> {
    let mut lines = Lines::new(input, None, MAX_RECORD_BYTES);
    while let Some(line @ Line { number, bytes, end }) = lines.next()? {
        ensure!(
            end != LineEnd::TooLong,
            "line {number} is over {MAX_RECORD_BYTES} bytes long"
        );
        if !bytes.trim_ascii().is_empty() {
            each(line).with_context(|| format!("line {number}"))?;
        }
    }
    Ok(())
}
