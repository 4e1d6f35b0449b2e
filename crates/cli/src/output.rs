//! Writing results to standard output, and progress to a terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use kurier_keys::{Shown, needs_escape};
use serde::Serialize;
use serde_json::ser::Formatter;
use serde_json::{Serializer, Value};

pub type Output = BufWriter<io::StdoutLock<'static>>;

/// Standard output, for printing many records.
pub fn buffered_output() -> Output {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// Writes one JSON value on a line of its own.
pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, TerminalSafe))?;
    writeln!(out)
}

/// Compact JSON that also escapes the characters which JSON allows and a terminal would act on. A
/// parser reads the same strings from it.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut rest = text;
        while let Some((at, character)) = rest.char_indices().find(|&(_, c)| needs_escape(c)) {
            out.write_all(&rest.as_bytes()[..at])?;
            for unit in character.encode_utf16(&mut [0; 2]) {
                write!(out, "\\u{unit:04x}")?;
            }
            rest = &rest[at + character.len_utf8()..];
        }
        out.write_all(rest.as_bytes())
    }
}

/// A JSON field for bytes: `name` if they are null or UTF-8, and otherwise `name_base64`.
pub fn json_bytes(name: &str, bytes: Option<&[u8]>) -> (String, Value) {
    match bytes.map(str::from_utf8).transpose() {
        Ok(text) => (name.to_owned(), text.into()),
        Err(_) => (
            format!("{name}_base64"),
            bytes.map(|b| BASE64_STANDARD.encode(b)).into(),
        ),
    }
}

/// Lines up rows under their headings. The first `text_columns` are set left, the rest right.
pub fn table(
    out: &mut impl Write,
    headings: &[&str],
    text_columns: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let mut all_rows = vec![headings.iter().map(|&heading| heading.to_owned()).collect()];
    // A cell can hold a name that someone else chose.
    let escaped = |cell: String| Shown(cell.as_bytes()).to_string();
    all_rows.extend(
        rows.into_iter()
            .map(|row| row.into_iter().map(escaped).collect::<Vec<_>>()),
    );
    let mut widths = vec![0; headings.len()];
    for row in &all_rows {
        for (width, text) in widths.iter_mut().zip(row) {
            *width = text.chars().count().max(*width);
        }
    }
    for row in &all_rows {
        let mut cells = Vec::new();
        for (column, text) in row.iter().enumerate() {
            let width = widths[column];
            if column < text_columns {
                cells.push(format!("{text:width$}"));
            } else {
                cells.push(format!("{text:>width$}"));
            }
        }
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}

/// Prints a change's report, and then fails with its errors. Those win over a reader that has gone,
/// which alone would count as success.
pub fn print_then_fail(
    report: &[u8],
    errors: impl IntoIterator<Item: Display>,
) -> anyhow::Result<()> {
    let printed = io::stdout().write_all(report);
    fail_if_any(errors)?;
    Ok(printed?)
}

/// Fails with the errors of the items that failed, once the others have been printed.
pub fn fail_if_any(errors: impl IntoIterator<Item: Display>) -> anyhow::Result<()> {
    const MOST_SHOWN: usize = 10;
    let mut errors = errors.into_iter().map(|error| error.to_string());
    let mut lines: Vec<_> = errors.by_ref().take(MOST_SHOWN).collect();
    if let more @ 1.. = errors.count() {
        lines.push(format!("and {more} more"));
    }
    anyhow::ensure!(lines.is_empty(), "{}", lines.join("\n"));
    Ok(())
}

/// A table's cell for something that may be unknown.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// Items with commas between them.
pub fn listed(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(",")
}

/// A whole number with its thousands set apart.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A count with its noun, such as "1 record" or "2 records".
pub fn counted(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(number),
        if number == 1 { "" } else { "s" }
    )
}

/// A share from 0 to 1, such as "7.7%".
pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// At most this many characters of a text, and an ellipsis for the rest.
pub fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A line on standard error that is rewritten in place. It shows only on a terminal.
pub struct Progress {
    enabled: bool,
    shown: bool,
    next_update: Instant,
}

impl Progress {
    const INTERVAL: Duration = Duration::from_millis(200);

    pub fn new(wanted: bool) -> Self {
        Self {
            enabled: wanted && io::stderr().is_terminal(),
            shown: false,
            next_update: Instant::now(),
        }
    }

    pub fn show<T: Display>(&mut self, text: impl FnOnce() -> T) {
        if self.enabled && self.next_update <= Instant::now() {
            self.shown = true;
            self.next_update = Instant::now() + Self::INTERVAL;
            let _ = write!(io::stderr(), "\x1b[K{}\r", text());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
}
