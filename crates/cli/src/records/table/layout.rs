//! Finding the separator, the header and the key's column, from the start of a CSV file.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail, ensure};

use super::annotations;
use super::rows::{Row, Rows, bare};
use crate::output::counted;

/// Stands in when there is one column, so that a comma in a key is part of the key.
const NO_SEPARATOR: u8 = 0x1f;
/// The header is looked for in this many rows.
const HEAD_ROWS: usize = 50;

pub struct Layout {
    pub separator: u8,
    /// The header or, if there is none, the first row.
    pub first: Row,
    /// How many rows that are not blank come before `first`.
    pub title_rows: usize,
    /// The key's column, from 0.
    pub column: usize,
    /// The next few rows after `first`.
    pub sample: Vec<Row>,
}

/// The start of the file, as one separator splits it.
struct Head {
    separator: u8,
    /// The rows that are not blank.
    rows: Vec<Row>,
    /// Why the rows stop, if they stop at one that cannot be read.
    error: Option<anyhow::Error>,
}

impl Head {
    fn split(text: &[u8], separator: u8) -> Self {
        let mut reader = Rows::new(text, separator);
        let mut rows = Vec::new();
        let mut error = None;
        while rows.len() < HEAD_ROWS && error.is_none() {
            match reader.advance() {
                Ok(true) if reader.row().width() == 0 => {}
                Ok(true) => rows.push(reader.row().clone()),
                Ok(false) => break,
                Err(cause) => error = Some(cause),
            }
        }
        Self {
            separator,
            rows,
            error,
        }
    }

    fn first_len(&self) -> usize {
        self.rows.first().map_or(0, Row::len)
    }

    fn layout(&self, title_rows: usize, column: usize) -> Layout {
        let first = self.rows[title_rows].clone();
        Layout {
            separator: if first.len() == 1 {
                NO_SEPARATOR
            } else {
                self.separator
            },
            first,
            title_rows,
            column,
            sample: self.rows[title_rows + 1..].to_vec(),
        }
    }
}

/// `column` is a name in the header or, failing that, a number from 1.
pub fn find(text: &[u8], column: &str, separators: &[u8], has_header: bool) -> Result<Layout> {
    let mut heads: Vec<_> = separators
        .iter()
        .map(|&separator| Head::split(text, separator))
        .collect();
    if has_header && let Some(layout) = by_name(&heads, column)? {
        return Ok(layout);
    }
    for head in &mut heads {
        if head.rows.is_empty()
            && let Some(error) = head.error.take()
        {
            return Err(error);
        }
    }
    let widest = heads
        .iter()
        .flat_map(|head| &head.rows)
        .min_by_key(|row| Reverse(row.width()))
        .context("the input is empty")?;
    match column.parse() {
        Ok(number @ 1..) => by_number(&heads, number, has_header),
        _ => bail!(
            "no column is named {column:?}; the header seems to be: {}",
            widest.brief(b", ")
        ),
    }
}

fn folded(cell: &[u8]) -> String {
    String::from_utf8_lossy(bare(cell)).to_lowercase()
}

/// The header is the widest of the first rows that holds the name, under any separator.
fn by_name(heads: &[Head], name: &str) -> Result<Option<Layout>> {
    let wanted = folded(name.as_bytes());
    let is_name = |cell: &[u8]| folded(cell) == wanted;
    let candidates = heads.iter().filter_map(|head| {
        let index = (0..head.rows.len())
            .filter(|&index| head.rows[index].cells().any(is_name))
            .min_by_key(|&index| Reverse(head.rows[index].width()))?;
        Some((head, index))
    });
    let widest = candidates.min_by_key(|&(head, index)| {
        let row = &head.rows[index];
        Reverse((row.width(), row.len()))
    });
    let Some((head, index)) = widest else {
        return Ok(None);
    };
    let header = &head.rows[index];
    let mut columns: Vec<_> = (0..header.len())
        .filter(|&column| is_name(header.cell(column)))
        .collect();

    // The name may only be a value in a data row. Such a row has a row as wide above it, and also
    // holds a number, or has a value that recurs, or has several rows as wide above it.
    let as_wide_above = head.rows[..index]
        .iter()
        .filter(|row| row.width() >= header.width())
        .count();
    let has_number = header
        .cells()
        .any(|cell| folded(cell).parse::<f64>().is_ok());
    let recurs = head.rows[index..]
        .iter()
        .any(|row| row != header && is_name(row.cell(columns[0])));
    let is_deep_in_table = as_wide_above > 1 && header.width() > 1;
    if as_wide_above > 0 && (has_number || recurs || is_deep_in_table) {
        return Ok(None);
    }

    if columns.len() > 1 {
        columns.retain(|&column| bare(header.cell(column)) == name.as_bytes());
    }
    let [column] = columns[..] else {
        bail!("several columns are named {name:?}; give --column a number");
    };
    Ok(Some(head.layout(index, column)))
}

fn by_number(heads: &[Head], number: usize, has_header: bool) -> Result<Layout> {
    let mut splitting = heads.iter().filter(|head| head.first_len() > 1);
    let head = splitting
        .next()
        .or_else(|| heads.iter().find(|head| head.first_len() == 1))
        .context("the input is empty")?;
    ensure!(
        splitting.next().is_none(),
        "the first row has two kinds of separator; give --separator"
    );
    let mut all_rows = heads.iter().flat_map(|head| &head.rows);
    let is_title = head.first_len() == 1 && all_rows.any(|row| row.len() > 1);
    ensure!(
        number <= head.first_len() && !is_title,
        "the first row has only {}; if it is a title, name the column or remove the row",
        counted(head.first_len() as u64, "cell")
    );
    ensure!(
        !(has_header && annotations::starts_with_title(&head.rows)),
        "the first row ({}) seems to be a title; name the column or remove the row",
        head.rows[0].brief(&[head.separator])
    );
    Ok(head.layout(0, number - 1))
}
