//! Turning lines into records, and sending them.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::SyncSender;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use kurier::{ErrorKind, Header, Receipt, Record, Topic};
use memchr::memmem;

use crate::lines::{Input, Line, Lines};
use crate::values::{self, Delimiter};

/// How a line becomes a record.
#[derive(clap::Args)]
pub struct Shape {
    /// Split each line into key and value at the first DELIM; takes \t and \xNN
    #[arg(short = 'K', long, value_name = "DELIM", value_parser = values::delimiter, allow_hyphen_values = true)]
    key_delimiter: Option<Delimiter>,
    /// The key of each record that does not bring its own
    #[arg(short = 'k', long, allow_hyphen_values = true)]
    key: Option<OsString>,
    /// A header for each record; NAME alone has a null value; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<String>,
    /// Send to this partition, whatever the key; -1 is any
    #[arg(short = 'p', long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    partition: Option<i32>,
    /// Send an empty key or value as null
    #[arg(short = 'Z', long)]
    null_if_empty: bool,
}

impl Shape {
    fn headers(&self) -> Vec<Header<'_>> {
        let header = |text| match str::split_once(text, '=') {
            Some((name, value)) => Header::new(name, value),
            None => Header::null(text),
        };
        self.headers
            .iter()
            .map(|text| header(text.as_str()))
            .collect()
    }

    fn record<'a>(&'a self, line: &'a [u8]) -> Result<Record<'a>, String> {
        let (mut key, mut value) = (self.key.as_ref().map(|key| key.as_encoded_bytes()), line);
        if let Some(Delimiter(delimiter)) = &self.key_delimiter {
            match memmem::find(line, delimiter) {
                Some(at) => (key, value) = (Some(&line[..at]), &line[at + delimiter.len()..]),
                None if key.is_some() => {}
                // Sent without its key, it would quietly lose its place in that key's order.
                None => {
                    let delimiter = delimiter.escape_ascii();
                    return Err(format!(
                        "the line has no \"{delimiter}\" to end its key; check -K, or give such lines a key with -k"
                    ));
                }
            }
        }
        let kept = |bytes: &&[u8]| !(self.null_if_empty && bytes.is_empty());
        let partition = self
            .partition
            .and_then(|partition| u32::try_from(partition).ok());
        Ok(Record::from_parts(key.filter(kept), Some(value).filter(kept)).partition(partition))
    }
}

/// A line that has been sent, or why it could not be.
pub struct Pending {
    pub line: u64,
    pub sent: Result<Receipt, String>,
}

pub struct Feed {
    topic: Topic,
    shape: Shape,
    stops_at_a_gap: bool,
    /// Why every record is refused, if no broker could be reached.
    unreachable: Option<kurier::Error>,
    /// Held across each send, so that the feed never ends between a send and its entry here.
    pending: Mutex<Option<SyncSender<Pending>>>,
    failure: Mutex<Option<anyhow::Error>>,
    interrupted: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Feed {
    pub fn new(
        topic: Topic,
        (shape, stops_at_a_gap): (Shape, bool),
        pending: SyncSender<Pending>,
        unreachable: Option<kurier::Error>,
    ) -> Self {
        let (pending, failure) = (Mutex::new(Some(pending)), Mutex::new(None));
        Self {
            topic,
            shape,
            stops_at_a_gap,
            unreachable,
            pending,
            failure,
            interrupted: AtomicBool::new(false),
        }
    }

    pub fn send_lines(&self, mut lines: Lines<Input>) -> Result<()> {
        let headers = self.shape.headers();
        while let Some(Line { number, bytes }) = lines.next()? {
            let too_long = "the line is longer than max.request.size; raise that with -X, \
                            together with the topic's max.message.bytes";
            let record = match &self.unreachable {
                Some(error) => Err(error.to_string()),
                None => bytes
                    .ok_or_else(|| too_long.to_owned())
                    .and_then(|line| self.shape.record(line)),
            };
            let Some(pending) = &*lock(&self.pending) else {
                break;
            };
            let sent = match record.map(|record| self.topic.send_blocking(record.headers(&headers)))
            {
                Ok(Err(error)) if error.kind() == ErrorKind::Closed => break,
                sent => sent.and_then(|sent| sent.map_err(|error| error.to_string())),
            };
            let refused = sent.is_err();
            pending.send(Pending { line: number, sent })?;
            ensure!(
                !(refused && self.stops_at_a_gap),
                "stopped at line {number}; no later line was sent"
            );
        }
        Ok(())
    }

    /// Takes no more lines.
    pub fn end(&self, result: Result<()>) {
        if let Err(error) = result {
            *lock(&self.failure) = Some(error);
        }
        lock(&self.pending).take();
    }

    /// Whether the input could be read.
    pub fn take_result(&self) -> Result<()> {
        lock(&self.failure).take().map_or(Ok(()), Err)
    }

    /// Returns whether it already had been.
    pub fn interrupt(&self) -> bool {
        self.interrupted.swap(true, SeqCst)
    }

    pub fn was_interrupted(&self) -> bool {
        self.interrupted.load(SeqCst)
    }
}
