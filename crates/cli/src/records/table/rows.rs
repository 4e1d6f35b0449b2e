//! Splitting CSV into rows, in bounded memory.

use std::io::BufRead;

use anyhow::{Context, Result, bail};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use crate::encoding::brief;
use crate::lines::{Line, LineEnd, UTF8_MARK};
use crate::records::MAX_RECORD_BYTES;

/// Each cell takes memory even if it is empty. A spreadsheet has at most 16,384 columns.
const MAX_CELLS: usize = 100_000;

#[derive(Clone, Default, PartialEq)]
pub struct Row {
    /// The cells, one after another, without their quotes and separators.
    bytes: Vec<u8>,
    /// Where each cell ends in `bytes`.
    ends: Vec<usize>,
}

impl Row {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The cell in this column, from 0. A cell past the row's end is empty.
    pub fn cell(&self, column: usize) -> &[u8] {
        let Some(&end) = self.ends.get(column) else {
            return &[];
        };
        let start = column.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..end]
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|column| self.cell(column))
    }

    /// The number of cells up to the last one that is not blank.
    pub fn width(&self) -> usize {
        (0..self.len())
            .rfind(|&column| !self.cell(column).trim_ascii().is_empty())
            .map_or(0, |last| last + 1)
    }

    /// The start of the row, for a message.
    pub fn brief(&self, separator: &[u8]) -> String {
        let cells: Vec<_> = self.cells().take(200).collect();
        brief(&cells.join(separator))
    }
}

/// A cell without the spaces around it, nor the quotes that those spaces hid from the parser.
pub fn bare(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] if cell[0] != b'"' => inner,
        trimmed => trimmed,
    }
}

fn count_line_feeds(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

pub struct Rows<R> {
    input: R,
    parser: Reader,
    separator: u8,
    row: Row,
    /// The present row's number, from 1. Empty lines are not rows.
    number: u64,
    /// The present row as the file has it, with the line ends around it.
    text: Vec<u8>,
    /// How many line feeds come before `text`.
    lines_before: u64,
    end: LineEnd,
    /// The parser's output, which is moved to `row` piece by piece.
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl<R: BufRead> Rows<R> {
    pub fn new(input: R, separator: u8) -> Self {
        Self {
            input,
            parser: ReaderBuilder::new().delimiter(separator).build(),
            separator,
            row: Row::default(),
            number: 0,
            text: Vec::new(),
            lines_before: 0,
            end: LineEnd::Delimiter,
            bytes: vec![0; 8192],
            ends: vec![0; 256],
        }
    }

    /// The row that [`Rows::advance`] last read.
    pub fn row(&self) -> &Row {
        &self.row
    }

    /// The present row as the file has it, with its quotes.
    pub fn line(&self) -> Line<'_> {
        let mut text = &self.text[..];
        if self.number == 1 {
            text = text.strip_prefix(UTF8_MARK).unwrap_or(text);
        }
        let is_line_end = |byte: &&u8| b"\r\n".contains(byte);
        let (blank_lines, text) = text.split_at(text.iter().take_while(is_line_end).count());
        Line {
            number: self.lines_before + count_line_feeds(blank_lines) + 1,
            bytes: &text[..text.len() - text.iter().rev().take_while(is_line_end).count()],
            end: self.end,
        }
    }

    /// Names the present row, for a message.
    pub fn place(&self) -> String {
        format!(
            "row {} ({})",
            self.number,
            self.row.brief(&[self.separator])
        )
    }

    /// Reads the next row. Returns `false` at the end of the input.
    pub fn advance(&mut self) -> Result<bool> {
        self.row.bytes.clear();
        self.row.ends.clear();
        self.lines_before += count_line_feeds(&self.text);
        self.text.clear();
        self.number += 1;
        loop {
            let buffered = self.input.fill_buf().context("cannot read the input")?;
            // A line feed after the input ends a last row that has none, unless a quote is open.
            let at_end = buffered.is_empty();
            let text = if at_end { b"\n" } else { buffered };
            let (result, read, bytes, ends) =
                self.parser
                    .read_record(text, &mut self.bytes, &mut self.ends);
            if at_end && bytes > 0 {
                self.row.ends.push(self.row.bytes.len());
                bail!("{}: a quote is never closed", self.place());
            }
            if at_end {
                self.end = LineEnd::EndOfInput;
            } else {
                self.text.extend_from_slice(&text[..read]);
                self.input.consume(read);
            }
            if self.row.ends.is_empty() && self.text.iter().all(|byte| b"\r\n".contains(byte)) {
                self.lines_before += count_line_feeds(&self.text);
                self.text.clear();
            }
            self.row.bytes.extend_from_slice(&self.bytes[..bytes]);
            self.row.ends.extend_from_slice(&self.ends[..ends]);
            self.check_size()?;
            if result == ReadRecordResult::Record {
                return Ok(true);
            }
            if at_end {
                return Ok(false);
            }
        }
    }

    fn check_size(&mut self) -> Result<()> {
        if self.row.len() > MAX_CELLS {
            bail!(
                "{} has over {MAX_CELLS} cells; check that the file is CSV, and --separator",
                self.place()
            );
        }
        if self.row.bytes.len() > MAX_RECORD_BYTES {
            self.row.ends.push(self.row.bytes.len());
            bail!(
                "{}: the row is over {MAX_RECORD_BYTES} bytes long, or a quote is never closed",
                self.place()
            );
        }
        Ok(())
    }
}
