//! What a census shows, as `--json` prints it. Shares run from 0 to 1.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kurier::KeyHash;
use kurier_keys::HeavyKey;
use serde::Serialize;

use super::census::{Census, Stored};
use super::{Arguments, advice, writers};
use crate::keys::encoding::Encoding;

#[derive(Serialize)]
pub(super) struct Findings {
    pub(super) partitions: u32,
    pub(super) hash: &'static str,
    pub(super) encoding: Encoding,
    pub(super) records: u64,
    pub(super) null_keys: u64,
    pub(super) distinct_keys: u64,
    /// From a file, records without a key are spread evenly.
    pub(super) records_by_partition: Vec<u64>,
    pub(super) empty_partitions: Vec<usize>,
    /// The busiest partition over the mean.
    pub(super) skew: f64,
    pub(super) hot_keys: Vec<HotKey>,
    pub(super) salting: Option<Salting>,
    pub(super) capacity: Option<Capacity>,
    pub(super) topic: Option<Topic>,
    /// The names of the counts that are not exact.
    pub(super) estimates: Vec<&'static str>,
    pub(super) notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Key {
    /// For people to read.
    pub(super) key: String,
    key_base64: String,
}

#[derive(Serialize)]
pub(super) struct HotKey {
    #[serde(flatten)]
    pub(super) key: Key,
    pub(super) records: u64,
    /// Above `records` if that is an estimate.
    pub(super) records_at_most: u64,
    pub(super) share: f64,
    /// Null if it has no one partition.
    pub(super) partition: Option<u32>,
}

#[derive(Serialize)]
pub(super) struct Salting {
    /// As `SaltPlan` parses it.
    pub(super) plan: String,
    pub(super) predicted_records_by_partition: Vec<u64>,
    pub(super) predicted_skew: f64,
}

#[derive(Serialize)]
pub(super) struct Capacity {
    pub(super) target_rate: f64,
    pub(super) consumer_rate: f64,
    pub(super) partitions_if_even: u64,
    /// Null if no count is enough.
    pub(super) partitions_for_these_keys: Option<u32>,
    pub(super) heaviest_key_rate: f64,
}

#[derive(Serialize)]
pub(super) struct Topic {
    pub(super) writers: Vec<Writer>,
    pub(super) split_keys: u64,
    pub(super) split_examples: Vec<Split>,
}

#[derive(Serialize)]
pub(super) struct Writer {
    pub(super) hash: &'static str,
    pub(super) partitions: u32,
    pub(super) share: f64,
}

#[derive(Serialize)]
pub(super) struct Split {
    #[serde(flatten)]
    pub(super) key: Key,
    pub(super) partitions: [u32; 2],
}

pub(super) fn draw(census: &Census, asked: &Arguments, notes: Vec<String>) -> Result<Findings> {
    let Census {
        partitions,
        records,
        null_keys,
        ..
    } = *census;
    let (encoding, heaviest) = (asked.source.encoding(), census.heavy.heaviest());
    let stored = census.stored.as_ref();
    let writers = stored
        .map(|stored| stored.placements.writers(partitions))
        .unwrap_or_default();
    let found = |(hash, _): &&(KeyHash, _)| writers.first().is_some_and(|main| main.hash == *hash);
    let (hash, hashed) = census
        .hashed
        .iter()
        .find(found)
        .unwrap_or(&census.hashed[0]);
    let hashed = with_keyless_spread(hashed, records);
    let load = stored.map_or(&hashed, |stored| &stored.load);

    let hot_key = |key: &&HeavyKey| HotKey {
        key: Key::new(&key.bytes, encoding),
        records: key.weight,
        records_at_most: key.weight + key.error,
        share: key.weight as f64 / records as f64,
        partition: Some(key.partition)
            .filter(|_| !key.split && (stored.is_some() || hash.places(Some(&key.bytes)))),
    };
    // A count within the sketch's error may be of any key at all.
    let certain = heaviest
        .iter()
        .filter(|key| key.weight > census.heavy.greatest_error());
    let hot_keys: Vec<_> = certain.take(asked.top.into()).map(hot_key).collect();
    let skew = advice::skew(&real(load));
    let plan = |&separator| advice::salting((*hash, separator), &real(&hashed), &heaviest);
    let salting = census.free_separators.first().map(plan).transpose()?;
    // A topic's writers may already spread its hot keys.
    let helps = |after: &[f64]| skew > advice::EVEN_ENOUGH && advice::skew(after) < skew * 0.9;
    let salting = salting
        .filter(|(_, after)| helps(after))
        .map(|(plan, after)| Salting {
            plan: plan.to_string(),
            predicted_records_by_partition: after.iter().map(|load| load.round() as u64).collect(),
            predicted_skew: advice::skew(&after),
        });
    let rates = asked.target_rate.zip(asked.consumer_rate);
    let sampled = !census.distinct.is_exact();
    let estimates = [
        ("distinct_keys", sampled),
        (
            "hot_keys",
            hot_keys.iter().any(|key| key.records_at_most > key.records),
        ),
        ("split_keys", sampled && stored.is_some()),
    ];
    Ok(Findings {
        partitions,
        hash: hash.name(),
        encoding,
        records,
        null_keys,
        distinct_keys: census.distinct.count(|_| true).min(records - null_keys),
        empty_partitions: (0..load.len()).filter(|&at| load[at] == 0).collect(),
        skew,
        records_by_partition: load.clone(),
        hot_keys,
        salting,
        capacity: rates.map(|rates| Capacity::new(rates, *hash, &heaviest, records)),
        topic: stored.map(|stored| Topic::new(census, stored, &writers, encoding)),
        estimates: estimates
            .into_iter()
            .filter_map(|(name, is)| is.then_some(name))
            .collect(),
        notes,
    })
}

fn real(load: &[u64]) -> Vec<f64> {
    load.iter().map(|&records| records as f64).collect()
}

fn with_keyless_spread(hashed: &[u64], records: u64) -> Vec<u64> {
    let (keyless, partitions) = (records - hashed.iter().sum::<u64>(), hashed.len() as u64);
    let own = |at| keyless / partitions + u64::from(at < keyless % partitions);
    (0..)
        .zip(hashed)
        .map(|(at, keyed)| keyed + own(at))
        .collect()
}

impl Key {
    fn new(bytes: &[u8], encoding: Encoding) -> Self {
        Self {
            key: encoding.show(bytes),
            key_base64: BASE64_STANDARD.encode(bytes),
        }
    }
}

impl Capacity {
    fn new(rates: (f64, f64), hash: KeyHash, heaviest: &[&HeavyKey], records: u64) -> Self {
        let (target_rate, consumer_rate) = rates;
        let first = heaviest.iter().find(|key| hash.places(Some(&key.bytes)));
        let heaviest_key_rate = first.map_or(0, |k| k.weight) as f64 / records as f64 * target_rate;
        let needed =
            || advice::partitions_needed(hash, heaviest, records, consumer_rate / target_rate);
        Self {
            target_rate,
            consumer_rate,
            partitions_if_even: (target_rate / consumer_rate).ceil() as u64,
            partitions_for_these_keys: (heaviest_key_rate <= consumer_rate).then(needed).flatten(),
            heaviest_key_rate,
        }
    }
}

impl Topic {
    fn new(
        census: &Census,
        stored: &Stored,
        writers: &[writers::Writer],
        encoding: Encoding,
    ) -> Self {
        let writer = |&writers::Writer {
                          hash,
                          partitions,
                          share,
                      }| Writer {
            hash: hash.name(),
            partitions,
            share,
        };
        let split = |(key, partitions): &(Vec<u8>, _)| Split {
            key: Key::new(key, encoding),
            partitions: *partitions,
        };
        // The sample can miss the only split key, and the sketch has every heavy one.
        let heavy = census
            .heavy
            .heaviest()
            .iter()
            .filter(|key| key.split)
            .count();
        let seen = heavy.max(stored.splits.len()) as u64;
        Self {
            writers: writers.iter().map(writer).collect(),
            split_keys: census.distinct.count(Option::is_none).max(seen),
            split_examples: stored.splits.iter().map(split).collect(),
        }
    }
}
