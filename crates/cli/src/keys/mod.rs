//! `kurier keys`

mod distinct;
pub mod growth;
mod locate;
mod resize;
mod skew;
mod source;

use anyhow::{Result, ensure};
use clap::builder::TypedValueParser;
use kurier::KeyHash;

use crate::{WrongCall, values};

/// The hashes that differ on keys that are neither null nor empty.
const HASHES: [KeyHash; 5] = [
    KeyHash::Murmur2,
    KeyHash::Crc32,
    KeyHash::Fnv1a,
    KeyHash::Jump,
    KeyHash::Ketama,
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print each key's partition
    Where(locate::Arguments),
    /// Show load by partition and the hot keys, and suggest a salting
    Skew(skew::Arguments),
    /// Show what a new partition count moves, under each hash
    Resize(resize::Arguments),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Where(arguments) => locate::run(arguments),
        Command::Skew(arguments) => skew::run(arguments),
        Command::Resize(arguments) => resize::run(arguments),
    }
}

pub fn hash() -> impl TypedValueParser<Value = KeyHash> {
    values::one_of(KeyHash::ALL, KeyHash::name)
}

fn partition_count() -> impl TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=i64::from(kurier_cluster::state::MAX_PARTITIONS))
}

fn check_supports(hash: KeyHash, partitions: u32) -> Result<()> {
    let most = hash.max_partitions();
    ensure!(
        partitions <= most,
        WrongCall(format!("{hash} supports at most {most} partitions"))
    );
    Ok(())
}

/// The hashes to compare over this many partitions.
fn hashes_for(partitions: u32) -> Vec<KeyHash> {
    HASHES
        .into_iter()
        .filter(|hash| partitions <= hash.max_partitions())
        .collect()
}
