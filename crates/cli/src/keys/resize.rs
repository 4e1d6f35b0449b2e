//! `kurier keys resize`

use anyhow::{Result, ensure};
use kurier::KeyHash;
use kurier_keys::fingerprint;
use serde::Serialize;

use super::distinct::Distinct;
use super::source::Source;
use crate::document::{Bar, Bars, Destination, Document};
use crate::output::{counted, percent};

const MADE_UP_KEYS: u32 = 100_000;

#[derive(clap::Args)]
#[command(
    after_help = "With no file or topic it uses 100,000 made-up keys; give - for standard input."
)]
pub struct Arguments {
    /// The partitions now [default: the topic's]
    #[arg(long, value_name = "N", required_unless_present = "topic", value_parser = super::partition_count())]
    from: Option<u32>,
    /// The partitions after
    #[arg(long, value_name = "M", value_parser = super::partition_count())]
    to: u32,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Findings {
    from: u32,
    to: u32,
    made_up_keys: bool,
    /// The records that have a key.
    records: u64,
    distinct_keys: u64,
    /// The names of the figures that are not exact.
    estimates: &'static [&'static str],
    hashes: Vec<Moved>,
    notes: Vec<String>,
}

/// What one hash moves, as shares from 0 to 1.
#[derive(Serialize)]
struct Moved {
    hash: &'static str,
    keys_moved: f64,
    records_moved: f64,
}

pub(super) fn made_up_keys() -> impl Iterator<Item = String> {
    (0..MADE_UP_KEYS).map(|number| format!("key-{number}"))
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        from,
        to,
        destination,
        source,
    } = arguments;
    let from = from.or(source.partitions()?).unwrap_or(1);
    let mut moves = Moves::new(from, to);
    let made_up_keys = !source.is_named();
    let mut notes = Vec::new();
    if made_up_keys {
        self::made_up_keys().for_each(|key| moves.add(key.as_bytes()));
    } else {
        notes = source.read(&mut |key, _| {
            if let Some(key) = key {
                moves.add(key);
            }
        })?;
    }
    ensure!(moves.records > 0, "there are no keys to count");

    let estimates: &[_] = if moves.distinct.is_exact() {
        &[]
    } else {
        &["distinct_keys", "keys_moved"]
    };
    let findings = Findings {
        from,
        to,
        made_up_keys,
        records: moves.records,
        distinct_keys: moves.distinct_keys(),
        estimates,
        hashes: moves.shares(),
        notes,
    };
    destination.deliver(&findings.document(), &findings)
}

/// Counts the records and the keys that each hash puts in another partition.
struct Moves {
    from: u32,
    to: u32,
    hashes: Vec<KeyHash>,
    records: u64,
    /// In the order of `hashes`.
    records_moved: Vec<u64>,
    /// For each key, bit N is set if `hashes[N]` moves that key.
    distinct: Distinct<u8>,
}

impl Moves {
    fn new(from: u32, to: u32) -> Self {
        let hashes = super::hashes_for(from.max(to));
        Self {
            from,
            to,
            records: 0,
            records_moved: vec![0; hashes.len()],
            hashes,
            distinct: Distinct::new(),
        }
    }

    fn add(&mut self, key: &[u8]) {
        let mut moved_by = 0;
        for (index, hash) in self.hashes.iter().enumerate() {
            if hash.partition(Some(key), self.from) != hash.partition(Some(key), self.to) {
                moved_by |= 1 << index;
                self.records_moved[index] += 1;
            }
        }
        self.records += 1;
        self.distinct.entry(fingerprint(key), || moved_by);
    }

    fn distinct_keys(&self) -> u64 {
        self.distinct.count(|_| true)
    }

    fn shares(&self) -> Vec<Moved> {
        let mut shares = Vec::new();
        for (index, hash) in self.hashes.iter().enumerate() {
            let keys_moved = self.distinct.count(|moved_by| moved_by & (1 << index) != 0);
            shares.push(Moved {
                hash: hash.name(),
                keys_moved: keys_moved as f64 / self.distinct_keys() as f64,
                records_moved: self.records_moved[index] as f64 / self.records as f64,
            });
        }
        shares
    }
}

impl Findings {
    fn document(&self) -> Document {
        let Self { from, to, .. } = *self;
        let mut page = Document::new(format!(
            "From {} to {to}",
            counted(from.into(), "partition")
        ));
        let keys = counted(self.distinct_keys, "distinct key");
        let records = counted(self.records, "keyed record");
        if self.made_up_keys {
            page.text(format!("These figures are for {keys} made up. For your own, name a file, a topic, or - for \
                 standard input."));
        } else if self.estimates.is_empty() {
            page.text(format!("{records}, with {keys}."));
        } else {
            page.text(format!(
                "{records}, with about {keys}. The shares of keys are estimates."
            ));
        }
        for note in &self.notes {
            page.text(note);
        }

        let mut chart = |heading, share: fn(&Moved) -> f64| {
            let bar = |moved: &Moved| Bar {
                label: moved.hash.to_owned(),
                value: share(moved),
                caption: percent(share(moved)),
                stands_out: false,
            };
            page.heading(heading);
            page.bars(Bars {
                bars: self.hashes.iter().map(bar).collect(),
                scale: 1.0,
                mark: None,
            });
        };
        chart("Keys that move", |moved| moved.keys_moved);
        if !self.made_up_keys {
            chart("Traffic that moves", |moved| moved.records_moved);
        }
        page.text("Each figure holds for a topic that already uses that hash: a change of hash moves nearly every key.");

        page.heading("Keeping order");
        page.text("A key that moves has old records in one partition and new ones in another, which can be read first.");
        if to < from {
            page.text("Kafka cannot take partitions away, so this needs a new topic.");
        } else {
            page.text(format!(
                "Drain first: pin the writers to {from} (partitioner.pinned.partitions) and grow the \
                 topic. Then stop them, let readers catch up, and have every writer adopt {to}."
            ));
        }
        page.text(format!(
            "Move to a new topic: create it with {to} partitions and switch the writers to it. Readers \
             finish the old topic first. A compacted topic needs this way, with its records copied."
        ));
        page
    }
}
