//! `kurier keys resize`

use anyhow::{Result, ensure};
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
    /// Those that have a key.
    records: u64,
    distinct_keys: u64,
    /// The names of the figures that are not exact.
    estimates: &'static [&'static str],
    hashes: Vec<Moved>,
    notes: Vec<String>,
}

/// Shares, from 0 to 1.
#[derive(Serialize)]
struct Moved {
    hash: &'static str,
    keys_moved: f64,
    records_moved: f64,
}

pub fn run(
    Arguments {
        from,
        to,
        destination,
        source,
    }: Arguments,
) -> Result<()> {
    let from = from.or(source.partitions()?).unwrap_or(1);
    let hashes = super::hashes_for(from.max(to));
    let (mut records, mut moved, mut distinct) = (0, vec![0_u64; hashes.len()], Distinct::new());
    let mut count = |key: &[u8]| {
        // One bit for each hash that moves the key.
        let mut movers = 0_u8;
        for (at, hash) in hashes.iter().enumerate() {
            let moves = hash.partition(Some(key), from) != hash.partition(Some(key), to);
            movers |= u8::from(moves) << at;
            moved[at] += u64::from(moves);
        }
        records += 1;
        distinct.entry(fingerprint(key), || movers);
    };
    let (made_up_keys, mut notes) = (!source.is_named(), Vec::new());
    if made_up_keys {
        (0..MADE_UP_KEYS).for_each(|n| count(format!("key-{n}").as_bytes()));
    } else {
        notes = source.read(&mut |key, _| key.into_iter().for_each(&mut count))?;
    }
    ensure!(records > 0, "there are no keys to count");

    let distinct_keys = distinct.count(|_| true);
    let share = |(at, hash): (usize, &kurier::KeyHash)| Moved {
        hash: hash.name(),
        keys_moved: distinct.count(|movers| movers >> at & 1 == 1) as f64 / distinct_keys as f64,
        records_moved: moved[at] as f64 / records as f64,
    };
    let hashes = hashes.iter().enumerate().map(share).collect();
    let estimates: &[_] = if distinct.is_exact() {
        &[]
    } else {
        &["distinct_keys", "keys_moved"]
    };
    let findings = Findings {
        from,
        to,
        made_up_keys,
        records,
        distinct_keys,
        estimates,
        hashes,
        notes,
    };
    destination.deliver(&findings.document(), &findings)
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
        page.text(match (self.made_up_keys, self.estimates) {
            (true, _) => format!("These figures are for {keys} made up. For your own, name a file, a topic, or - for standard input."),
            (_, []) => format!("{records}, with {keys}."),
            _ => format!("{records}, with about {keys}. The shares of keys are estimates."),
        });
        self.notes.iter().for_each(|note| page.text(note));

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
