//! `kurier consume`

use std::io::{self, BufWriter, Write};
use std::task::Poll;

use anyhow::Result;
use kurier::{Message, Position, Reader};
use serde_json::{Map, Value, json};

use crate::connection::Connection;
use crate::output::{json_bytes, json_line};
use crate::values::{self, Delimiter};

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic to read
    #[arg(short = 't', long)]
    topic: String,
    /// Read only this partition
    #[arg(short = 'p', long, value_name = "N")]
    partition: Option<u32>,
    /// Where to start: beginning, end, an offset, -N for the last N, or s@MILLIS for a time
    #[arg(short = 'o', long, default_value = "beginning", value_parser = values::position, allow_negative_numbers = true)]
    offset: Position,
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
    /// Print a JSON line with all of each record
    #[arg(short = 'J', long, conflicts_with_all = ["key_delimiter", "delimiter"])]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut reader = arguments.open_reader()?;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    for _ in 0..arguments.count.unwrap_or(u64::MAX) {
        let next = match reader.try_recv() {
            Poll::Ready(next) => next,
            Poll::Pending => {
                out.flush()?;
                reader.recv_blocking()
            }
        };
        let Some(message) = next? else { break };
        arguments.print(&mut out, &message)?;
    }
    Ok(out.flush()?)
}

impl Arguments {
    fn open_reader(&self) -> Result<Reader> {
        let client = self.connection.client()?;
        let builder = Reader::builder(&client, &self.topic).stop_at_end(self.exit_at_end);
        let builder = match (self.partition, self.offset) {
            (Some(partition), start) => builder.partition(partition, start),
            // Partitions differ in length, so one that lacks the offset must not stop the others.
            (None, Position::Offset(offset)) => builder.start(Position::Nearest(offset)),
            (None, start) => builder.start(start),
        };
        Ok(builder.open())
    }

    fn print(&self, out: &mut impl Write, message: &Message) -> io::Result<()> {
        let record = message.record();
        if self.json {
            let header = |header: kurier::Header<'_>| {
                Map::from_iter([
                    ("name".into(), header.name().into()),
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
            return json_line(out, &Map::from_iter(fields));
        }
        if let Some(Delimiter(delimiter)) = &self.key_delimiter {
            out.write_all(record.key_bytes().unwrap_or_default())?;
            out.write_all(delimiter)?;
        }
        out.write_all(record.value_bytes().unwrap_or_default())?;
        out.write_all(&self.delimiter.0)
    }
}
