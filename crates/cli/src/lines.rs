//! Splitting an input into lines, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::values::Delimiter;

pub const UTF8_MARK: &[u8] = b"\xEF\xBB\xBF";

/// How much of an input is read at a time.
pub const BUFFER_BYTES: usize = 256 << 10;

pub type Input = BufReader<Box<dyn Read>>;

/// Opens the file at `path`. Returns `None` for standard input, which is no path or `-`.
pub fn open_file(path: Option<&Path>) -> Result<Option<File>> {
    let Some(path) = path.filter(|path| *path != Path::new("-")) else {
        return Ok(None);
    };
    let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
    Ok(Some(file))
}

/// Opens the file at `path`, or standard input, for buffered reading.
pub fn open(path: Option<&Path>) -> Result<Input> {
    let source: Box<dyn Read> = match open_file(path)? {
        Some(file) => Box::new(file),
        None => Box::new(io::stdin()),
    };
    Ok(BufReader::with_capacity(BUFFER_BYTES, source))
}

/// Reads up to `len` bytes from the start of a text, from which a caller can tell the text's form.
pub fn read_start(input: &mut impl Read, len: u64) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    input
        .take(len)
        .read_to_end(&mut start)
        .context("cannot read the input")?;
    refuse_utf16(&start)?;
    Ok(start)
}

/// Refuses an input that starts as UTF-16 does. Taken as bytes, its keys would match no other writer's.
pub fn refuse_utf16(start: &[u8]) -> Result<()> {
    let marked = matches!(start, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]);
    ensure!(!marked, "the input is UTF-16; save it as UTF-8");
    Ok(())
}

#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// Counted from 1. Empty lines are counted, although they are not returned.
    pub number: u64,
    /// The line without its delimiter. Of a line that is too long, this is only the start.
    pub bytes: &'a [u8],
    pub end: LineEnd,
}

/// Why the reading of a line stopped.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum LineEnd {
    Delimiter,
    /// The input ended first. The line may be whole, or its writer may have been cut off.
    EndOfInput,
    /// The line is over the limit. The next call passes over the rest of it, so a caller that
    /// refuses long lines never waits for an endless one.
    TooLong,
}

/// With no delimiter the input is text: a line ends in LF or CRLF, and a byte-order mark is not
/// part of the first line. With a delimiter, every other byte is kept.
pub struct Lines<R> {
    input: R,
    delimiter: Option<Delimiter>,
    limit: usize,
    number: u64,
    line: Vec<u8>,
    last_end: LineEnd,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R, delimiter: Option<Delimiter>, limit: usize) -> Self {
        Self {
            input,
            delimiter,
            limit,
            number: 0,
            line: Vec::new(),
            last_end: LineEnd::Delimiter,
        }
    }

    /// The next line that is not empty.
    pub fn next(&mut self) -> Result<Option<Line<'_>>> {
        self.pass_over_long_line()?;
        while self.last_end == LineEnd::Delimiter {
            self.line.clear();
            self.last_end = self.read_to_delimiter()?;
            self.number += 1;
            if self.delimiter.is_none() {
                self.tidy_text()?;
            }
            if !self.line.is_empty() {
                return Ok(Some(Line {
                    number: self.number,
                    bytes: &self.line,
                    end: self.last_end,
                }));
            }
        }
        Ok(None)
    }

    fn pass_over_long_line(&mut self) -> Result<()> {
        while self.last_end == LineEnd::TooLong {
            // The tail stays, because a delimiter of several bytes may have begun in it.
            let tail = self.delimiter.as_ref().map_or(0, |given| given.0.len() - 1);
            self.line.drain(..self.line.len() - tail);
            self.last_end = self.read_to_delimiter()?;
        }
        Ok(())
    }

    /// Drops the CR of a CRLF and the byte-order mark, and refuses text that is not in lines.
    fn tidy_text(&mut self) -> Result<()> {
        self.line.pop_if(|byte| *byte == b'\r');
        if self.number > 1 {
            return Ok(());
        }
        if self.line.starts_with(UTF8_MARK) {
            self.line.drain(..UTF8_MARK.len());
        }
        refuse_utf16(&self.line)?;
        if self.last_end != LineEnd::Delimiter && self.line.contains(&b'\r') {
            bail!("the input's lines end in CR alone; save it with LF, or give `produce` -D '\\r'");
        }
        Ok(())
    }

    /// Appends to `self.line` until a delimiter, the end of the input, or the limit.
    fn read_to_delimiter(&mut self) -> Result<LineEnd> {
        let delimiter = self.delimiter.as_ref().map_or(&b"\n"[..], |given| &given.0);
        let last_byte = delimiter[delimiter.len() - 1];
        // One more byte leaves room for the CR of a CRLF.
        let capacity = self.limit + delimiter.len() + 1;
        while self.line.len() < capacity {
            let room = (capacity - self.line.len()) as u64;
            let read = (&mut self.input)
                .take(room)
                .read_until(last_byte, &mut self.line)
                .context("cannot read the input")?;
            if self.line.ends_with(delimiter) {
                self.line.truncate(self.line.len() - delimiter.len());
                return Ok(LineEnd::Delimiter);
            }
            let found_last_byte = read > 0 && self.line.ends_with(&[last_byte]);
            if !found_last_byte && (read as u64) < room {
                return Ok(LineEnd::EndOfInput);
            }
        }
        Ok(LineEnd::TooLong)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(input: &[u8], delimiter: Option<&str>) -> Result<Vec<String>> {
        let delimiter = delimiter.map(|text| Delimiter(text.into()));
        let mut lines = Lines::new(input, delimiter, 8);
        let mut read = Vec::new();
        while let Some(Line { number, bytes, end }) = lines.next()? {
            if end == LineEnd::TooLong {
                read.push(format!("{number}:(long)"));
            } else {
                read.push(format!("{number}:{}", bytes.escape_ascii()));
            }
        }
        Ok(read)
    }

    #[test]
    fn text_is_read_as_people_save_it() {
        let lines = read(b"\xEF\xBB\xBFa\r\n\r\n b \nc\rd\n\xFF", None).unwrap();
        assert_eq!(lines, ["1:a", "3: b ", "4:c\\rd", "5:\\xff"]);
        assert!(
            read(b"\xFF\xFEa\0\n\0", None)
                .unwrap_err()
                .to_string()
                .contains("UTF-16")
        );
        assert!(
            read(b"a\rb\r", None)
                .unwrap_err()
                .to_string()
                .contains("CR alone")
        );
    }

    #[test]
    fn a_stated_delimiter_keeps_every_other_byte() {
        assert_eq!(
            read(b"a\r\nb|c||d", Some("||")).unwrap(),
            ["1:a\\r\\nb|c", "2:d"]
        );
    }

    #[test]
    fn a_long_line_is_passed_over_wherever_it_ends() {
        for len in 12..40 {
            let input = [&vec![b'x'; len][..], b"<>ok"].concat();
            assert_eq!(
                read(&input, Some("<>")).unwrap(),
                ["1:(long)", "2:ok"],
                "{len}"
            );
        }
    }

    #[test]
    fn an_endless_line_is_named_as_soon_as_it_is_over_the_limit() {
        let mut lines = Lines::new(BufReader::new(io::repeat(b'x')), None, 8);
        assert_eq!(lines.next().unwrap().unwrap().end, LineEnd::TooLong);
    }
}
