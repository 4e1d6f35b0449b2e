//! `kcat -C` and `kcat -G`

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};

use anyhow::{Context, Result, anyhow, ensure};
use kurier::{Client, ConsumerBuilder, Message, Position, Reader};

use super::Arguments;
use super::json::Json;
use crate::connection::Connection;
use crate::consume::group::GroupRun;
use crate::consume::next_message;
use crate::format::Format;
use crate::output::{Output, buffered_output};
use crate::values;

/// What the `-o` flags say.
#[derive(Default)]
struct Bounds {
    start: Option<Position>,
    is_stored: bool,
    /// A partition ends at its first record from this time on.
    stop_millis: Option<i64>,
}

impl Bounds {
    fn parse(flags: &[String]) -> Result<Self> {
        let mut bounds = Self::default();
        for text in flags {
            if let Some(millis) = text.strip_prefix("e@") {
                bounds.stop_millis = Some(
                    millis
                        .parse()
                        .context("-o e@ takes milliseconds since 1970")?,
                );
                continue;
            }
            bounds.is_stored = text == "stored";
            let start = (!bounds.is_stored).then(|| values::position(text));
            bounds.start = match start.transpose().map_err(|why| anyhow!("-o: {why}"))? {
                Some(Position::Offset(offset)) => Some(Position::Nearest(offset)),
                other => other,
            };
        }
        Ok(bounds)
    }
}

pub fn run(arguments: &Arguments, connection: &Connection) -> Result<()> {
    let bounds = Bounds::parse(&arguments.offsets)?;
    let mut printer = Printer::new(arguments, connection)?;
    let consumer = match &arguments.group {
        Some(group) => subscribed(connection.consumer()?.group(group), arguments)?,
        None if bounds.is_stored => {
            let topic = arguments.topic()?;
            let partitions = chosen_partitions(arguments, connection)?.into_iter();
            connection
                .consumer()?
                .assign(partitions.map(|number| (topic, number)))
        }
        None => return print_topic(arguments, connection, &bounds, &mut printer),
    };
    ensure!(
        bounds.stop_millis.is_none(),
        "-o e@ cannot be used with a group"
    );
    let consumer = consumer.partition_streams(true).build()?;
    ensure!(
        consumer.config().group_id.is_some(),
        "-o stored needs -X group.id=GROUP"
    );
    let run = GroupRun {
        consumer,
        start: bounds.start,
        count: arguments.most_records(),
        exits_at_end: arguments.exits_at_end,
    };
    run.run(|out, message| printer.print(out, message))
}

fn subscribed(consumer: ConsumerBuilder, arguments: &Arguments) -> Result<ConsumerBuilder> {
    let topics: Vec<_> = arguments
        .operands
        .iter()
        .map(|name| name.to_string_lossy())
        .collect();
    ensure!(
        !topics.is_empty(),
        "name the topics after the flags, as in -G GROUP TOPIC…"
    );
    if !topics.iter().any(|topic| topic.starts_with('^')) {
        return Ok(consumer.subscribe(topics));
    }
    // librdkafka's patterns need match only the start of a name.
    let patterns = topics.iter().map(|topic| match topic.starts_with('^') {
        true => format!("(?:{topic}).*"),
        false => topic.replace('.', "\\."),
    });
    Ok(consumer.subscribe_pattern(Vec::from_iter(patterns).join("|")))
}

fn chosen_partitions(arguments: &Arguments, connection: &Connection) -> Result<BTreeSet<u32>> {
    let topic = arguments.topic()?;
    let count = connection.partition_count(topic)?;
    let Some(Ok(partition)) = arguments.partition.map(u32::try_from) else {
        return Ok((0..count).collect());
    };
    ensure!(
        partition < count,
        "topic {topic:?} has {count} partitions, and no partition {partition}"
    );
    Ok([partition].into())
}

fn print_topic(
    arguments: &Arguments,
    connection: &Connection,
    bounds: &Bounds,
    printer: &mut Printer,
) -> Result<()> {
    let mut unfinished = chosen_partitions(arguments, connection)?;
    let start = bounds.start.unwrap_or(Position::Beginning);
    let mut reader = Reader::builder(&connection.client()?, arguments.topic()?)
        .stop_at_end(arguments.exits_at_end);
    for &partition in &unfinished {
        reader = reader.partition(partition, start);
    }
    let mut reader = reader.open();
    let mut out = buffered_output();
    let mut left = arguments.most_records();
    while left > 0
        && !unfinished.is_empty()
        && let Some(message) = next_message(&mut reader, &mut out)?
    {
        if bounds.stop_millis.is_some() && message.record().timestamp_millis() >= bounds.stop_millis
        {
            unfinished.remove(&message.partition());
        }
        if unfinished.contains(&message.partition()) {
            printer.print(&mut out, &message)?;
            left -= 1;
        }
    }
    Ok(out.flush()?)
}

enum Printer {
    Format(Format),
    Json {
        leaders: Leaders,
        delimiter: Vec<u8>,
    },
}

impl Printer {
    fn new(arguments: &Arguments, connection: &Connection) -> Result<Self> {
        if arguments.json {
            let leaders = Leaders {
                client: connection.client()?,
                known: HashMap::new(),
            };
            let delimiter = arguments.delimiter.0.clone();
            return Ok(Self::Json { leaders, delimiter });
        }
        let delimited =
            || Format::delimited(arguments.key_delimiter.as_ref(), &arguments.delimiter);
        let format = arguments.format.clone().unwrap_or_else(delimited);
        Ok(Self::Format(if arguments.nulls {
            format.showing_nulls()
        } else {
            format
        }))
    }

    fn print(&mut self, out: &mut Output, message: &Message) -> io::Result<()> {
        match self {
            Self::Format(format) => format.print(out, message),
            Self::Json { leaders, delimiter } => {
                to_json(message, leaders.of(message)).write(out)?;
                out.write_all(delimiter)
            }
        }
    }
}

/// Each partition's leader when it was first printed, or -1.
struct Leaders {
    client: Client,
    known: HashMap<String, HashMap<u32, i32>>,
}

impl Leaders {
    fn of(&mut self, message: &Message) -> i32 {
        let topic = self.known.get(message.topic());
        if let Some(&leader) = topic.and_then(|leaders| leaders.get(&message.partition())) {
            return leader;
        }
        let leaders = self.known.entry(message.topic().to_owned()).or_default();
        if let Ok(topic) = self.client.describe_topic(message.topic()).wait() {
            leaders.extend(
                topic
                    .partitions()
                    .iter()
                    .map(|each| (each.partition(), each.leader().unwrap_or(-1))),
            );
        }
        *leaders.entry(message.partition()).or_insert(-1)
    }
}

fn to_json(message: &Message, broker: i32) -> Json<'_> {
    let record = message.record();
    let time = record.timestamp_millis();
    let time_type = if message.has_append_time() {
        "logappend"
    } else {
        "create"
    };
    let headers = record
        .header_iter()
        .flat_map(|header| [Some(header.name_bytes()), header.value()]);
    let headers: Vec<_> = headers.map(Json::Bytes).collect();
    Json::object([
        ("topic", Some(Json::text(message.topic()))),
        ("partition", Some(Json::number(message.partition()))),
        ("offset", Some(Json::Number(message.offset()))),
        ("tstype", time.map(|_| Json::text(time_type))),
        ("ts", time.map(Json::Number)),
        ("broker", Some(Json::number(broker))),
        (
            "headers",
            (!headers.is_empty()).then_some(Json::Array(headers)),
        ),
        ("key", Some(Json::Bytes(record.key_bytes()))),
        ("payload", Some(Json::Bytes(record.value_bytes()))),
    ])
}
