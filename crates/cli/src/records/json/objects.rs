//! Splitting JSON into its objects, one at a time and in bounded memory.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Context, Result, anyhow};
use serde::Deserializer as _;
use serde::de::{self, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::lines::{self, Line, LineEnd, UTF8_MARK};
use crate::records::{MAX_RECORD_BYTES, for_each_line};

/// The input's form is told from at most this much of its start.
const HEAD_BYTES: u64 = 4096;
/// The parser's input is read in pieces of this size, so the limit on an object is this exact.
const PIECE_BYTES: usize = 8192;

/// Calls `each` with the text of every record. The input is an array, JSON Lines, or objects that
/// are spread over lines as `jq` prints them. An error names the record.
pub fn for_each(mut input: impl BufRead, each: impl FnMut(Line<'_>) -> Result<()>) -> Result<()> {
    let mut head = read_first_line(&mut input)?;
    if head.starts_with(UTF8_MARK) {
        head.drain(..UTF8_MARK.len());
    }
    let start = head.trim_ascii_start();
    let is_array = start.starts_with(b"[");
    let first_line = start.split(|byte| b"\r\n".contains(byte)).next();
    let is_spread = first_line.is_some_and(|line| line.trim_ascii() == b"{");

    let input = Cursor::new(head).chain(input);
    if !is_array && !is_spread {
        return for_each_line(input, each);
    }
    let room = Cell::new(MAX_RECORD_BYTES);
    let input = BufReader::with_capacity(PIECE_BYTES, Rationed { input, room: &room });
    let mut stream = Stream {
        each,
        room: &room,
        records: 0,
        failure: None,
    };
    let parser = Deserializer::from_reader(input);
    let parsed = if is_array {
        stream.read_arrays(parser)
    } else {
        stream.read_objects(parser)
    };
    parsed.map_err(|error| stream.explain(&error))
}

/// Reads past the first line that is not blank, and no further, since a pipe's next may be long in coming.
fn read_first_line(input: &mut impl BufRead) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    let mut input = input.take(HEAD_BYTES);
    while head
        .strip_prefix(UTF8_MARK)
        .unwrap_or(&head)
        .trim_ascii()
        .is_empty()
    {
        if input
            .read_until(b'\n', &mut head)
            .context("cannot read the input")?
            == 0
        {
            break;
        }
    }
    lines::refuse_utf16(&head)?;
    Ok(head)
}

/// Fails once `room` is used up, because the parser holds a whole record however long it is.
struct Rationed<'a, R> {
    input: R,
    room: &'a Cell<usize>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.room.get() == 0 {
            return Err(io::Error::other(format!(
                "it is over {MAX_RECORD_BYTES} bytes long"
            )));
        }
        let len = self.input.read(buffer)?;
        self.room.set(self.room.get().saturating_sub(len));
        Ok(len)
    }
}

type Parser<R> = Deserializer<serde_json::de::IoRead<R>>;

struct Stream<'a, F> {
    each: F,
    room: &'a Cell<usize>,
    records: u64,
    /// The error of `each`, which cannot pass through the parser whole.
    failure: Option<anyhow::Error>,
}

impl<F: FnMut(Line<'_>) -> Result<()>> Stream<'_, F> {
    /// Exports that were joined, or fetched a page at a time, are several arrays in a row.
    fn read_arrays(&mut self, mut parser: Parser<impl Read>) -> serde_json::Result<()> {
        loop {
            parser.deserialize_seq(&mut *self)?;
            match parser.end() {
                Err(error) if error.is_syntax() => {}
                ended => return ended,
            }
        }
    }

    fn read_objects(&mut self, parser: Parser<impl Read>) -> serde_json::Result<()> {
        for record in parser.into_iter::<Box<RawValue>>() {
            self.take::<serde_json::Error>(&record?)?;
        }
        Ok(())
    }

    fn take<E: de::Error>(&mut self, record: &RawValue) -> Result<(), E> {
        let line = Line {
            number: self.records + 1,
            bytes: record.get().as_bytes(),
            end: LineEnd::Delimiter,
        };
        if let Err(failure) = (self.each)(line) {
            self.failure = Some(failure);
            return Err(E::custom("the record was refused"));
        }
        self.records += 1;
        self.room.set(MAX_RECORD_BYTES);
        Ok(())
    }

    fn explain(&mut self, error: &serde_json::Error) -> anyhow::Error {
        let cause = match self.failure.take() {
            Some(failure) => failure,
            None if error.is_io() => anyhow!("{error}"),
            None if error.is_eof() => anyhow!("the JSON is cut short ({error})"),
            None => anyhow!("the JSON is not valid ({error})"),
        };
        cause.context(format!("record {}", self.records + 1))
    }
}

impl<'de, F: FnMut(Line<'_>) -> Result<()>> Visitor<'de> for &mut Stream<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(record) = array.next_element::<Box<RawValue>>()? {
            self.take(&record)?;
        }
        Ok(())
    }
}
