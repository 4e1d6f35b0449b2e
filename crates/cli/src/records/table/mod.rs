//! Keys in a column of a CSV file.

mod annotations;
mod layout;
mod rows;

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};

use crate::WrongCall;
use crate::lines;
use crate::output::{counted, grouped};
use crate::records::{FileRecord, HeldRecord};
use layout::Layout;
use rows::{Rows, bare};

const SEPARATORS: &[u8] = b",;\t|";
/// The header is looked for in this much of the file.
const HEAD_BYTES: u64 = 1 << 20;
/// A file may end with a few totals, such as a subtotal and a grand total.
const MOST_CLOSING_TOTALS: usize = 4;

/// Gives `take` each record, with no key if its cell is empty. Returns notes on the rows that were
/// passed over, and on those that were counted although they may not be records.
pub(super) fn read(
    mut input: impl BufRead,
    column: &str,
    sub_key_column: Option<&str>,
    separator: Option<&[u8]>,
    has_header: bool,
    take: impl FnMut(FileRecord<'_>) -> Result<()>,
) -> Result<Vec<String>> {
    let separators = match separator {
        Some([_, _, ..]) => bail!(WrongCall("--separator takes one byte".into())),
        given => given.unwrap_or(SEPARATORS),
    };
    let head = lines::read_start(&mut input, HEAD_BYTES)?;
    let layout = layout::find(&head, column, separators, has_header)?;
    let find_beside = |column| layout::find(&head, column, &[layout.separator], has_header);
    let sub_key_column = sub_key_column
        .map(find_beside)
        .transpose()?
        .map(|found| found.column);

    let mut rows = Rows::new(head.chain(input), layout.separator);
    let mut notes = Vec::new();
    if has_header {
        notes = pass_over_heading(&mut rows, &layout)?;
    }
    let mut records = Records::new(&layout, sub_key_column, take);
    while advance_past_blanks(&mut rows)? {
        // Files that were joined repeat their header. In one column, that could as well be a key.
        let is_header = has_header && layout.first.len() > 1 && *rows.row() == layout.first;
        if !is_header {
            check_cell_count(&rows, &layout)?;
            records.add(&rows)?;
        }
    }
    notes.extend(records.finish());
    Ok(notes)
}

fn advance_past_blanks(rows: &mut Rows<impl BufRead>) -> Result<bool> {
    while rows.advance()? {
        if rows.row().width() > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Reads the title rows, the header, and a row of units if there is one.
fn pass_over_heading(rows: &mut Rows<impl BufRead>, layout: &Layout) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for _ in 0..=layout.title_rows {
        advance_past_blanks(rows)?;
    }
    if layout.title_rows > 0 {
        let titles = counted(layout.title_rows as u64, "row");
        notes.push(format!("Passed over {titles} above the header."));
    }
    if annotations::starts_with_units(&layout.sample) {
        advance_past_blanks(rows)?;
        notes.push(format!("Passed over {}, which holds units.", rows.place()));
    }
    Ok(notes)
}

fn check_cell_count(rows: &Rows<impl BufRead>, layout: &Layout) -> Result<()> {
    let row = rows.row();
    let fewest = layout.first.width().max(layout.column + 1);
    ensure!(
        row.len() >= fewest && row.width() <= layout.first.len(),
        "{} has {}, and the first row has {}; remove it, quote cells that hold \"{}\", or \
         check --separator",
        rows.place(),
        counted(row.len() as u64, "cell"),
        layout.first.len(),
        layout.separator.escape_ascii(),
    );
    Ok(())
}

/// Sorts the rows under the header into records and totals.
struct Records<F> {
    take: F,
    column: usize,
    sub_key_column: Option<usize>,
    /// A header typed as `a, b` shows that such spaces are layout, and not part of the keys.
    trims_keys: bool,
    /// Rows that look like totals but have a key. They are totals only if no record follows them.
    held: Vec<HeldRow>,
    totals: Mentions,
    records_like_totals: Mentions,
    keyless: Mentions,
}

struct HeldRow {
    record: HeldRecord,
    place: String,
}

impl<F: FnMut(FileRecord<'_>) -> Result<()>> Records<F> {
    fn new(layout: &Layout, sub_key_column: Option<usize>, take: F) -> Self {
        let is_padded = |cell: &[u8]| cell.trim_ascii().len() < cell.len();
        Self {
            take,
            column: layout.column,
            sub_key_column,
            trims_keys: layout.first.len() > 1 && layout.first.cells().any(is_padded),
            held: Vec::new(),
            totals: Mentions::default(),
            records_like_totals: Mentions::default(),
            keyless: Mentions::default(),
        }
    }

    fn add(&mut self, rows: &Rows<impl BufRead>) -> Result<()> {
        let text_in = |column| {
            let cell = rows.row().cell(column);
            if self.trims_keys { bare(cell) } else { cell }
        };
        let key = text_in(self.column);
        let record = FileRecord {
            line: rows.line(),
            key: Some(key).filter(|key| !key.is_empty()),
            sub_key: self
                .sub_key_column
                .map(text_in)
                .filter(|text| !text.is_empty()),
        };
        if annotations::looks_like_totals(rows.row()) {
            if bare(key).is_empty() {
                self.totals.add(|| rows.place());
                return Ok(());
            }
            // Once such a row has proved to be a record, the later ones are records too.
            if self.records_like_totals.rows == 0 && self.held.len() < MOST_CLOSING_TOTALS {
                self.held.push(HeldRow {
                    record: HeldRecord::new(record),
                    place: rows.place(),
                });
                return Ok(());
            }
            self.release_held()?;
            self.records_like_totals.add(|| rows.place());
        }
        self.release_held()?;
        if key.is_empty() {
            self.keyless.add(|| rows.place());
        }
        (self.take)(record).with_context(|| rows.place())
    }

    fn release_held(&mut self) -> Result<()> {
        for HeldRow { record, place } in self.held.drain(..) {
            self.records_like_totals.add(|| place.clone());
            (self.take)(record.record()).context(place)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Vec<String> {
        for row in self.held {
            self.totals.add(|| row.place);
        }
        let notes = [
            self.totals.note("Passed over as totals"),
            self.records_like_totals
                .note("Counted, although labelled as totals"),
            self.keyless
                .note("Counted, although the key's cell is empty"),
        ];
        notes.into_iter().flatten().collect()
    }
}

/// The rows that one note is about.
#[derive(Default)]
struct Mentions {
    rows: u64,
    first_place: String,
}

impl Mentions {
    fn add(&mut self, place: impl FnOnce() -> String) {
        if self.rows == 0 {
            self.first_place = place();
        }
        self.rows += 1;
    }

    fn note(&self, what: &str) -> Option<String> {
        match self.rows.checked_sub(1)? {
            0 => Some(format!("{what}: {}.", self.first_place)),
            others => Some(format!(
                "{what}: {} and {} more.",
                self.first_place,
                grouped(others)
            )),
        }
    }
}
