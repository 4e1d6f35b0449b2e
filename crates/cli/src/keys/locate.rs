//! `kurier keys where`

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::{Context, Result};
use kurier::KeyHash;
use serde_json::Map;

use super::encoding::Encoding;
use super::source::for_each_line;
use crate::lines;
use crate::output::{json_bytes, json_line};

#[derive(clap::Args)]
pub struct Arguments {
    /// The keys [default: each line of standard input]
    #[arg(value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<OsString>,
    /// The topic's partitions
    #[arg(long, value_name = "N", value_parser = super::partition_count())]
    partitions: u32,
    /// The writers' hash: Java's is murmur2, and librdkafka's is crc32
    #[arg(long, default_value = "murmur2", value_parser = super::hash(), ignore_case = true)]
    hash: KeyHash,
    /// How the writers turn a key into bytes
    #[arg(long, default_value = "string", ignore_case = true)]
    encoding: Encoding,
    /// Print a JSON line for each key
    #[arg(long)]
    json: bool,
}

pub fn run(
    Arguments {
        keys,
        partitions,
        hash,
        encoding,
        json,
    }: Arguments,
) -> Result<()> {
    super::check_supports(hash, partitions)?;
    let (mut out, mut buffer) = (io::stdout().lock(), Vec::new());
    let mut print = |key: &[u8]| {
        let partition = hash.partition(Some(encoding.encode(key, &mut buffer)?), partitions);
        if json {
            let fields = [
                json_bytes("key", Some(key)),
                ("partition".into(), partition.into()),
            ];
            return Ok(json_line(&mut out, &Map::from_iter(fields))?);
        }
        out.write_all(key)?;
        match partition {
            Some(partition) => writeln!(out, "\t{partition}"),
            None => writeln!(out, "\tany"),
        }
        .context("cannot print")
    };
    match keys.is_empty() {
        true => for_each_line(lines::open(None)?, print),
        false => keys
            .iter()
            .try_for_each(|key| print(key.as_encoded_bytes())),
    }
}
