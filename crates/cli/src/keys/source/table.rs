//! Keys in a column of a CSV file.

use std::cmp::Reverse;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder};

use super::MAX_LINE;
use crate::WrongCall;
use crate::keys::encoding::brief;
use crate::lines::{self, Input};
use crate::output::counted;

const SEPARATORS: &[u8] = b",;\t|";
/// Stands in when there is one column, so that a comma in a key is part of it.
const NO_SEPARATOR: u8 = 0x1f;
/// The header is looked for in this much of the file.
const HEAD_BYTES: u64 = 1 << 20;
const HEAD_ROWS: usize = 50;
/// Is read as a row after the input, unless an open quote has swallowed it.
const END: &[u8] = b"\n\0end";

struct Layout {
    separator: u8,
    /// The header or, with none, the first row; and how many rows that are not blank come before it.
    first: ByteRecord,
    skipped: usize,
    column: usize,
}

/// An empty cell is no key. Returns a note if rows above the header were passed over.
pub(super) fn read(
    mut input: Input,
    column: &str,
    separator: Option<&[u8]>,
    has_header: bool,
    mut take: impl FnMut(Option<&[u8]>) -> Result<()>,
) -> Result<Option<String>> {
    let mut head = Vec::new();
    (&mut input)
        .take(HEAD_BYTES)
        .read_to_end(&mut head)
        .context("cannot read the input")?;
    lines::refuse_utf16(&head)?;
    let separators = match separator {
        Some([_, _, ..]) => bail!(WrongCall("--separator takes one byte".into())),
        given => given.unwrap_or(SEPARATORS),
    };
    let Layout {
        separator,
        first,
        mut skipped,
        column,
    } = match by_name(&head, column, separators).filter(|_| has_header) {
        Some(layout) => layout?,
        None => by_number(&head, column, separators)?,
    };
    let note = (skipped > 0).then(|| {
        format!(
            "Passed over {} above the header.",
            counted(skipped as u64, "row")
        )
    });
    // A header typed as `a, b` shows that such spaces are layout, and not part of the keys.
    let spaced = first.len() > 1
        && first
            .iter()
            .any(|cell| cell.trim_ascii().len() < cell.len());

    let mut reader = parser(separator).from_reader(head.chain(input).chain(END).take(0));
    let (mut row, mut past_header) = (ByteRecord::new(), false);
    loop {
        reader.get_mut().set_limit(MAX_LINE as u64);
        let more = reader
            .read_byte_record(&mut row)
            .context("cannot read the input")?;
        if row.as_slice() == &END[1..] {
            return Ok(note);
        }
        // The parser's line numbers are off after CRLF or a blank line, and its rows are not.
        let place = || {
            let number = row.position().map_or(0, csv::Position::record) + 1;
            let cells: Vec<_> = row
                .iter()
                .map(|cell| cell.strip_suffix(END).unwrap_or(cell))
                .collect();
            format!("row {number} ({})", brief(&cells.join(&separator)))
        };
        ensure!(
            more && reader.get_ref().limit() > 0 && !row.as_slice().ends_with(END),
            "{}: a quote is never closed, or the row is over {MAX_LINE} bytes long",
            place()
        );
        // Files that were joined repeat their header. In one column, that could as well be a key.
        if has_header
            && row == first
            && (first.len() > 1 || !std::mem::replace(&mut past_header, true))
            || width(&row) == 0
        {
            continue;
        } else if skipped > 0 {
            skipped -= 1;
            continue;
        }
        ensure!(
            row.len() >= width(&first).max(column + 1) && width(&row) <= first.len(),
            "{} has {}, and the first row has {}; remove it, quote cells that hold \"{}\", or \
             check --separator",
            place(),
            counted(row.len() as u64, "cell"),
            first.len(),
            separator.escape_ascii(),
        );
        let key = if spaced {
            bare(&row[column])
        } else {
            &row[column]
        };
        take(Some(key).filter(|key| !key.is_empty())).with_context(place)?;
    }
}

fn parser(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true);
    builder
}

fn first_rows(head: &[u8], separator: u8) -> Vec<ByteRecord> {
    let rows = parser(separator)
        .from_reader(head)
        .into_byte_records()
        .map_while(Result::ok);
    rows.filter(|row| width(row) > 0).take(HEAD_ROWS).collect()
}

/// The cells up to the last that is not blank.
fn width(row: &ByteRecord) -> usize {
    (0..row.len())
        .rfind(|&at| !row[at].trim_ascii().is_empty())
        .map_or(0, |last| last + 1)
}

/// A cell without the spaces around it, nor the quotes that those spaces hid from the parser.
fn bare(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] if cell[0] != b'"' => inner,
        trimmed => trimmed,
    }
}

/// The header is the widest of the first rows that holds the name, under any separator.
fn by_name(head: &[u8], name: &str, separators: &[u8]) -> Option<Result<Layout>> {
    let plain = |cell: &[u8]| String::from_utf8_lossy(bare(cell)).to_lowercase();
    let wanted = plain(name.as_bytes());
    let is_name = |cell: &[u8]| plain(cell) == wanted;
    let candidates = separators.iter().filter_map(|&separator| {
        let rows = first_rows(head, separator);
        let named = (0..rows.len()).filter(|&at| rows[at].iter().any(is_name));
        Some((
            named.min_by_key(|&at| Reverse(width(&rows[at])))?,
            rows,
            separator,
        ))
    });
    let rank = |row: &ByteRecord| Reverse((width(row), row.len()));
    let (skipped, rows, separator) = candidates.min_by_key(|(at, rows, _)| rank(&rows[*at]))?;
    let first = rows[skipped].clone();
    let mut columns: Vec<_> = (0..first.len()).filter(|&at| is_name(&first[at])).collect();
    // Below a row as wide as its own, one that has a number, or whose value recurs, is data.
    let recurs = |row: &ByteRecord| *row != first && row.get(columns[0]).is_some_and(is_name);
    let has_number = first.iter().any(|cell| plain(cell).parse::<f64>().is_ok());
    let as_wide = rows[..skipped]
        .iter()
        .filter(|row| width(row) >= width(&first))
        .count();
    if as_wide > 0 && (has_number || rows[skipped..].iter().any(recurs))
        || as_wide > 1 && width(&first) > 1
    {
        return None;
    }
    if columns.len() > 1 {
        columns.retain(|&at| bare(&first[at]) == name.as_bytes());
    }
    let separator = if first.len() == 1 {
        NO_SEPARATOR
    } else {
        separator
    };
    Some(match columns[..] {
        [column] => Ok(Layout {
            separator,
            first,
            skipped,
            column,
        }),
        _ => Err(anyhow::anyhow!(
            "several columns are named {name:?}; give --column a number"
        )),
    })
}

fn by_number(head: &[u8], number: &str, separators: &[u8]) -> Result<Layout> {
    let first_row = |separator| {
        first_rows(head, separator)
            .into_iter()
            .next()
            .unwrap_or_default()
    };
    let Ok(column @ 1..) = number.parse::<usize>() else {
        let rows = separators
            .iter()
            .flat_map(|&separator| first_rows(head, separator));
        let widest = rows
            .min_by_key(|row| Reverse(width(row)))
            .context("the input is empty")?;
        let names = brief(&widest.iter().collect::<Vec<_>>().join(&b", "[..]));
        bail!("no column is named {number:?}; the header seems to be: {names}");
    };
    let mut splitting = separators
        .iter()
        .copied()
        .filter(|&each| first_row(each).len() > 1);
    let separator = splitting.next().unwrap_or(NO_SEPARATOR);
    ensure!(
        splitting.next().is_none(),
        "the first row has two kinds of separator; give --separator"
    );
    let first = first_row(separator);
    let ragged = |&each: &u8| first_rows(head, each).iter().any(|row| row.len() > 1);
    ensure!(
        column <= first.len() && (first.len() > 1 || !separators.iter().any(ragged)),
        "the first row has only {}; if it is a title, name the column or remove the row",
        counted(first.len() as u64, "cell")
    );
    Ok(Layout {
        separator,
        first,
        skipped: 0,
        column: column - 1,
    })
}
