//! `kurier keys where`

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::{Context, Result};
use kurier::KeyHash;
use kurier_keys::Shown;
use serde_json::Map;

use crate::connection::Connection;
use crate::encoding::Encoding;
use crate::lines;
use crate::output::{json_bytes, json_line};
use crate::records::{Oddities, for_each_line};

#[derive(clap::Args)]
pub struct Arguments {
    /// The keys [default: each line of standard input]
    #[arg(value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<OsString>,
    /// The topic's partitions
    #[arg(long, value_name = "N", required_unless_present = "topic", conflicts_with = "topic", value_parser = super::partition_count())]
    partitions: Option<u32>,
    /// Take the partition count from this topic
    #[arg(short = 't', long)]
    topic: Option<String>,
    /// The writers' hash: Java's is murmur2, and librdkafka's is crc32 [default: the one that `produce`
    /// would use with these settings, which is murmur2 unless they say otherwise]
    #[arg(long, value_parser = super::hash(), ignore_case = true)]
    hash: Option<KeyHash>,
    /// How the writers turn a key into bytes
    #[arg(long, default_value = "string", ignore_case = true)]
    encoding: Encoding,
    /// Print a JSON line for each key
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let partitions = match &arguments.topic {
        Some(topic) => arguments.connection.partition_count(topic)?,
        None => arguments.partitions.unwrap_or(1),
    };
    let hash = match arguments.hash {
        Some(hash) => hash,
        None => arguments.connection.key_hash()?,
    };
    super::check_supports(hash, partitions)?;
    let mut out = io::stdout().lock();
    let mut buffer = Vec::new();
    let mut oddities = Oddities::default();
    let mut locate = |typed: &[u8]| {
        oddities.inspect(typed, arguments.encoding);
        let key = arguments.encoding.encode(typed, &mut buffer)?;
        let partition = hash.partition(Some(key), partitions);
        print(&mut out, typed, partition, arguments.json).context("cannot print")
    };
    if arguments.keys.is_empty() {
        for_each_line(lines::open(None)?, |line| locate(line.bytes))?;
    } else {
        for key in &arguments.keys {
            locate(key.as_encoded_bytes())?;
        }
    }
    for note in oddities.notes() {
        tracing::warn!("{note}");
    }
    Ok(())
}

/// A key has no partition if the hash takes it as absent, as crc32 does an empty key.
fn print(out: &mut impl Write, key: &[u8], partition: Option<u32>, json: bool) -> io::Result<()> {
    if json {
        let fields = [
            json_bytes("key", Some(key)),
            ("partition".into(), partition.into()),
        ];
        return json_line(out, &Map::from_iter(fields));
    }
    match partition {
        Some(partition) => writeln!(out, "{}\t{partition}", Shown(key)),
        None => writeln!(out, "{}\tany", Shown(key)),
    }
}
