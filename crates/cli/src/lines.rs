//! Splitting an input into lines, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::values::Delimiter;

const UTF8_MARK: &[u8] = b"\xEF\xBB\xBF";

pub type Input = BufReader<Box<dyn Read + Send>>;

/// The file, or standard input if there is none or it is `-`.
pub fn open(path: Option<&Path>) -> Result<Input> {
    let source: Box<dyn Read + Send> = match path.filter(|path| *path != Path::new("-")) {
        Some(path) => Box::new(File::open(path).with_context(|| format!("cannot open {path:?}"))?),
        None => Box::new(io::stdin()),
    };
    Ok(BufReader::with_capacity(256 << 10, source))
}

/// Taken as bytes, its keys would match no other writer's.
pub fn refuse_utf16(start: &[u8]) -> Result<()> {
    let marked = matches!(start, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]);
    ensure!(!marked, "the input is UTF-16; save it as UTF-8");
    Ok(())
}

pub struct Line<'a> {
    /// From 1. Empty lines are counted, and not given.
    pub number: u64,
    /// `None` if the line was longer than the limit.
    pub bytes: Option<&'a [u8]>,
}

/// With no delimiter the input is text: a line ends in LF or CRLF, and a byte-order mark is not
/// part of the first. With one, every other byte is kept.
pub struct Lines<R> {
    input: R,
    delimiter: Option<Delimiter>,
    limit: usize,
    number: u64,
    line: Vec<u8>,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R, delimiter: Option<Delimiter>, limit: usize) -> Self {
        Self {
            input,
            delimiter,
            limit,
            number: 0,
            line: Vec::new(),
        }
    }

    pub fn next(&mut self) -> Result<Option<Line<'_>>> {
        loop {
            let Some((fits, ended)) = self.fill().context("cannot read the input")? else {
                return Ok(None);
            };
            self.number += 1;
            if self.delimiter.is_none() {
                self.line.pop_if(|byte| *byte == b'\r');
                if self.number == 1 {
                    self.check_first(fits && ended)?;
                }
            }
            if !fits || !self.line.is_empty() {
                return Ok(Some(Line {
                    number: self.number,
                    bytes: fits.then_some(&self.line),
                }));
            }
        }
    }

    fn check_first(&mut self, has_line_feed: bool) -> Result<()> {
        if self.line.starts_with(UTF8_MARK) {
            self.line.drain(..UTF8_MARK.len());
        }
        refuse_utf16(&self.line)?;
        if !has_line_feed && self.line.contains(&b'\r') {
            bail!("the input's lines end in CR alone; save it with LF, or give `produce` -D '\\r'");
        }
        Ok(())
    }

    /// Reads to the next delimiter. Says whether the line fits, and whether a delimiter ended it.
    fn fill(&mut self) -> io::Result<Option<(bool, bool)>> {
        let delimiter = self.delimiter.as_ref().map_or(&b"\n"[..], |given| &given.0);
        let (last, most) = (
            delimiter[delimiter.len() - 1],
            self.limit + delimiter.len() + 1,
        );
        let mut fits = true;
        self.line.clear();
        loop {
            let room = (most - self.line.len()) as u64;
            if (&mut self.input)
                .take(room)
                .read_until(last, &mut self.line)?
                == 0
            {
                return Ok((!fits || !self.line.is_empty()).then_some((fits, false)));
            }
            if self.line.ends_with(delimiter) {
                self.line.truncate(self.line.len() - delimiter.len());
                return Ok(Some((fits, true)));
            }
            if self.line.len() == most {
                // The tail stays, as a delimiter may have begun in it.
                self.line.drain(..most - delimiter.len());
                fits = false;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(input: &[u8], delimiter: Option<&str>) -> Result<Vec<String>> {
        let delimiter = delimiter.map(|text| Delimiter(text.into()));
        let (mut lines, mut read) = (Lines::new(input, delimiter, 8), Vec::new());
        while let Some(Line { number, bytes }) = lines.next()? {
            read.push(format!(
                "{number}:{}",
                bytes.unwrap_or(b"(long)").escape_ascii()
            ));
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
}
