//! `kurier consume`

pub mod group;

use std::io::{self, Write};
use std::task::Poll;

use anyhow::{Result, bail};
use kurier::{Message, Position, Reader};
use serde_json::{Map, Value, json};

use crate::WrongCall;
use crate::connection::Connection;
use crate::format::Format;
use crate::output::{Output, buffered_output, json_bytes, json_line};
use crate::values::{self, Delimiter};
use group::GroupRun;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic to read; with -G, one or more
    #[arg(short = 't', long = "topic", value_name = "TOPIC", required = true, num_args = 1..)]
    topics: Vec<String>,
    /// Join this consumer group, and commit what has been printed
    #[arg(short = 'G', long, conflicts_with = "partition")]
    group: Option<String>,
    /// Read only this partition
    #[arg(short = 'p', long, value_name = "N")]
    partition: Option<u32>,
    /// Where to start: stored, beginning, end, an offset, -N for the last N, or s@MILLIS for a time.
    /// Without -G nothing is stored, so the default is the beginning
    #[arg(short = 'o', long, default_value = "stored", value_parser = start, allow_negative_numbers = true)]
    offset: Start,
    /// Exit at the end, in place of waiting for more
    #[arg(short = 'e', long)]
    exit_at_end: bool,
    /// Exit after this many records
    #[arg(short = 'c', long, value_name = "N")]
    count: Option<u64>,
    /// Print each key, and then DELIM, before its value
    #[arg(short = 'K', long, value_name = "DELIM", value_parser = values::delimiter, allow_hyphen_values = true)]
    key_delimiter: Option<Delimiter>,
    /// What to print after each record
    #[arg(short = 'D', long, value_name = "DELIM", default_value = "\\n", value_parser = values::delimiter, allow_hyphen_values = true)]
    delimiter: Delimiter,
    /// How to print each record: %s value, %k key, %t topic, %p partition, %o offset, %T time,
    /// %h headers, %S and %K lengths, %R binary length, and \n, \r, \t or \xNN
    #[arg(short = 'f', long, value_parser = Format::parse, allow_hyphen_values = true, conflicts_with_all = ["key_delimiter", "delimiter", "json"])]
    format: Option<Format>,
    /// Print a JSON line with all of each record
    #[arg(short = 'J', long, conflicts_with_all = ["key_delimiter", "delimiter"])]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy)]
enum Start {
    Stored,
    At(Position),
}

fn start(text: &str) -> Result<Start, &'static str> {
    if text.eq_ignore_ascii_case("stored") {
        return Ok(Start::Stored);
    }
    values::position(text).map(Start::At)
}

pub fn run(arguments: Arguments) -> Result<()> {
    let printer = arguments.printer();
    match &arguments.group {
        Some(group) => arguments
            .join(group)?
            .run(|out, message| printer.print(out, message)),
        None => print_topic(&arguments, &printer),
    }
}

fn print_topic(arguments: &Arguments, printer: &Printer) -> Result<()> {
    let mut reader = arguments.open_reader()?;
    let mut out = buffered_output();
    for _ in 0..arguments.count.unwrap_or(u64::MAX) {
        let Some(message) = next_message(&mut reader, &mut out)? else {
            break;
        };
        printer.print(&mut out, &message)?;
    }
    Ok(out.flush()?)
}

/// Flushes `out` before it waits, so that each record shows as it comes.
pub fn next_message(reader: &mut Reader, out: &mut Output) -> Result<Option<Message>> {
    if let Poll::Ready(next) = reader.try_recv() {
        return Ok(next?);
    }
    out.flush()?;
    Ok(reader.recv_blocking()?)
}

impl Arguments {
    /// `None` leaves the start to the group's stored offsets.
    fn position(&self) -> Option<Position> {
        match self.offset {
            Start::Stored => None,
            // Partitions differ in length, so one that lacks the offset must not stop the others.
            Start::At(Position::Offset(offset)) if self.partition.is_none() => {
                Some(Position::Nearest(offset))
            }
            Start::At(position) => Some(position),
        }
    }

    fn open_reader(&self) -> Result<Reader> {
        let [topic] = &self.topics[..] else {
            bail!(WrongCall(
                "reading several topics needs a group; add -G GROUP".into()
            ));
        };
        let client = self.connection.client()?;
        let builder = Reader::builder(&client, topic).stop_at_end(self.exit_at_end);
        let start = self.position().unwrap_or(Position::Beginning);
        let builder = match self.partition {
            Some(partition) => builder.partition(partition, start),
            None => builder.start(start),
        };
        Ok(builder.open())
    }

    fn join(&self, group: &str) -> Result<GroupRun> {
        let builder = self
            .connection
            .consumer()?
            .group(group)
            .subscribe(&self.topics);
        Ok(GroupRun {
            consumer: builder.partition_streams(true).build()?,
            start: self.position(),
            count: self.count.unwrap_or(u64::MAX),
            exits_at_end: self.exit_at_end,
        })
    }

    fn printer(&self) -> Printer {
        if self.json {
            return Printer::Json;
        }
        let delimited = || Format::delimited(self.key_delimiter.as_ref(), &self.delimiter);
        Printer::Format(self.format.clone().unwrap_or_else(delimited))
    }
}

enum Printer {
    Json,
    Format(Format),
}

impl Printer {
    fn print(&self, out: &mut impl Write, message: &Message) -> io::Result<()> {
        match self {
            Self::Json => print_json(out, message),
            Self::Format(format) => format.print(out, message),
        }
    }
}

fn print_json(out: &mut impl Write, message: &Message) -> io::Result<()> {
    let record = message.record();
    let header = |header: kurier::Header<'_>| {
        Map::from_iter([
            ("name".into(), header.name().into()),
            // This repeats the first, unless the name is not UTF-8.
            json_bytes("name", Some(header.name_bytes())),
            json_bytes("value", header.value()),
        ])
    };
    let fields: [(String, Value); _] = [
        ("topic".into(), message.topic().into()),
        ("partition".into(), message.partition().into()),
        ("offset".into(), message.offset().into()),
        ("timestamp".into(), record.timestamp_millis().into()),
        json_bytes("key", record.key_bytes()),
        json_bytes("value", record.value_bytes()),
        (
            "headers".into(),
            json!(record.header_iter().map(header).collect::<Vec<_>>()),
        ),
    ];
    json_line(out, &Map::from_iter(fields))
}
