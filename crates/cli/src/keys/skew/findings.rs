//! What a census shows, as `--json` prints it. Shares run from 0 to 1.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kurier::KeyHash;
use kurier_keys::HeavyKey;
use serde::Serialize;

use super::census::{Census, KEY_BYTES, SplitKey, Stored};
use super::{Arguments, advice, writers};
use crate::encoding::Encoding;

#[derive(Serialize)]
pub(super) struct Findings {
    /// The group whose lag was read, if only that was.
    pub(super) group: Option<String>,
    pub(super) partitions: u32,
    pub(super) hash: &'static str,
    pub(super) encoding: Encoding,
    pub(super) records: u64,
    pub(super) null_keys: u64,
    pub(super) distinct_keys: u64,
    /// From a file or a topic that has grown, this is where the hash puts the records now, with those
    /// that have no key spread evenly.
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
    /// The key as text, for people to read.
    pub(super) key: String,
    key_base64: String,
}

#[derive(Serialize)]
pub(super) struct HotKey {
    #[serde(flatten)]
    pub(super) key: Key,
    pub(super) records: u64,
    /// This is above `records` if that count is an estimate.
    pub(super) records_at_most: u64,
    pub(super) share: f64,
    /// Null if the key has no single partition.
    pub(super) partition: Option<u32>,
}

#[derive(Serialize)]
pub(super) struct Salting {
    /// The stored form of a `SaltPlan`.
    pub(super) plan: String,
    pub(super) predicted_records_by_partition: Vec<u64>,
    pub(super) predicted_skew: f64,
}

#[derive(Serialize)]
pub(super) struct Capacity {
    pub(super) target_rate: f64,
    pub(super) consumer_rate: f64,
    pub(super) partitions_if_even: u64,
    /// Null if no partition count is enough.
    pub(super) partitions_for_these_keys: Option<u32>,
    pub(super) heaviest_key_rate: f64,
}

#[derive(Serialize)]
pub(super) struct Topic {
    stored_records_by_partition: Vec<u64>,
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

impl Findings {
    pub(super) fn new(census: &Census, asked: &Arguments, mut notes: Vec<String>) -> Result<Self> {
        let Census {
            partitions,
            records,
            null_keys,
            ..
        } = *census;
        let encoding = asked.source.encoding();
        let heaviest = census.heavy.heaviest();
        let stored = census.stored.as_ref();
        let writers = stored
            .map(|stored| stored.placements.writers(partitions))
            .unwrap_or_default();
        // The hash is that of the topic's main writer, if one was found.
        let main_hash = writers.first().map(|writer| writer.hash);
        let hashed = census
            .hashed
            .iter()
            .find(|hashed| Some(hashed.hash) == main_hash)
            .unwrap_or(&census.hashed[0]);
        let hash = hashed.hash;
        let hashed_load = with_keyless_spread(&hashed.load, records);
        let group = asked.source.group.clone();
        if let Some(group) = &group {
            notes.push(format!(
                "These are the records that group {group:?} has yet to finish."
            ));
        }
        // The partitions that were there first hold more, which says nothing of the keys. A lag,
        // though, is wherever its records are.
        let earlier = writers.iter().find(|writer| writer.partitions < partitions);
        let earlier = earlier.filter(|_| group.is_none());
        if let Some(writer) = earlier {
            notes.push(format!(
                "Some keys were placed among {} partitions, so the load is shown as {hash} places every \
                 record among the present {partitions}.",
                writer.partitions
            ));
        }
        let stored_as_judged = stored.filter(|_| earlier.is_none());
        let load = stored_as_judged.map_or(&hashed_load, |stored| &stored.load);
        let skew = advice::skew(&as_floats(load));

        // A count within the sketch's error may be that of any key at all.
        let hot_keys: Vec<_> = heaviest
            .iter()
            .filter(|key| key.weight > census.heavy.greatest_error())
            .take(asked.top.into())
            .map(|key| {
                let partition = match stored_as_judged {
                    Some(_) => (!key.split).then_some(key.partition),
                    None if stored.is_some() && key.bytes.len() < KEY_BYTES => {
                        hash.partition(Some(&key.bytes), partitions)
                    }
                    None => (hash.places(Some(&key.bytes)) && !key.split).then_some(key.partition),
                };
                HotKey::new(key, partition, census, encoding)
            })
            .collect();
        let mut salting = None;
        if let Some(separator) = census.free_separators.first() {
            let proposal = advice::salting(hash, separator, &as_floats(&hashed_load), &heaviest)?;
            salting = Salting::if_it_helps(&proposal, skew);
        }
        let mut capacity = None;
        if let Some(target_rate) = asked.target_rate
            && let Some(consumer_rate) = asked.consumer_rate
        {
            capacity = Some(Capacity::new(
                target_rate,
                consumer_rate,
                hash,
                &heaviest,
                records,
            ));
        }
        Ok(Self {
            group,
            partitions,
            hash: hash.name(),
            encoding,
            records,
            null_keys,
            distinct_keys: census.distinct.count(|_| true).min(records - null_keys),
            empty_partitions: (0..load.len())
                .filter(|&partition| load[partition] == 0)
                .collect(),
            skew,
            records_by_partition: load.clone(),
            estimates: estimates(census, &hot_keys),
            hot_keys,
            salting,
            capacity,
            topic: stored.map(|stored| Topic::new(census, stored, &writers, encoding)),
            notes,
        })
    }
}

fn estimates(census: &Census, hot_keys: &[HotKey]) -> Vec<&'static str> {
    let is_sampled = !census.distinct.is_exact();
    let mut names = Vec::new();
    if is_sampled {
        names.push("distinct_keys");
    }
    if hot_keys.iter().any(|key| key.records_at_most > key.records) {
        names.push("hot_keys");
    }
    if is_sampled && census.stored.is_some() {
        names.push("split_keys");
    }
    names
}

fn as_floats(load: &[u64]) -> Vec<f64> {
    load.iter().map(|&records| records as f64).collect()
}

/// Adds an even share of the records that the hash did not place to each partition's load.
fn with_keyless_spread(keyed_load: &[u64], records: u64) -> Vec<u64> {
    let keyless = records - keyed_load.iter().sum::<u64>();
    let partitions = keyed_load.len() as u64;
    let share = |partition| keyless / partitions + u64::from(partition < keyless % partitions);
    (0..)
        .zip(keyed_load)
        .map(|(partition, keyed)| keyed + share(partition))
        .collect()
}

impl HotKey {
    fn new(key: &HeavyKey, partition: Option<u32>, census: &Census, encoding: Encoding) -> Self {
        Self {
            key: Key::new(&key.bytes, encoding),
            records: key.weight,
            records_at_most: key.weight + key.error,
            share: key.weight as f64 / census.records as f64,
            partition,
        }
    }
}

impl Salting {
    /// The proposal is judged against the real skew, as a topic's writers may already spread hot keys.
    fn if_it_helps(proposal: &advice::Proposal, skew: f64) -> Option<Self> {
        let predicted_skew = advice::skew(&proposal.load);
        let helps = skew > advice::EVEN_ENOUGH && predicted_skew < skew * 0.9;
        helps.then(|| Self {
            plan: proposal.plan.to_string(),
            predicted_records_by_partition: proposal
                .load
                .iter()
                .map(|load| load.round() as u64)
                .collect(),
            predicted_skew,
        })
    }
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
    fn new(
        target_rate: f64,
        consumer_rate: f64,
        hash: KeyHash,
        heaviest: &[&HeavyKey],
        records: u64,
    ) -> Self {
        let heaviest_key = heaviest.iter().find(|key| hash.places(Some(&key.bytes)));
        let heaviest_share = heaviest_key.map_or(0, |key| key.weight) as f64 / records as f64;
        let heaviest_key_rate = heaviest_share * target_rate;
        let partitions_for_these_keys = if heaviest_key_rate <= consumer_rate {
            advice::partitions_needed(hash, heaviest, records, consumer_rate / target_rate)
        } else {
            None
        };
        Self {
            target_rate,
            consumer_rate,
            partitions_if_even: (target_rate / consumer_rate).ceil() as u64,
            partitions_for_these_keys,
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
        let writer = |found: &writers::Writer| Writer {
            hash: found.hash.name(),
            partitions: found.partitions,
            share: found.share,
        };
        let split = |example: &SplitKey| Split {
            key: Key::new(&example.key, encoding),
            partitions: example.partitions,
        };
        // The sample can miss the only split key, and the sketch has every heavy one.
        let heavy = census
            .heavy
            .heaviest()
            .iter()
            .filter(|key| key.split)
            .count();
        let seen = heavy.max(stored.split_examples.len()) as u64;
        Self {
            stored_records_by_partition: stored.load.clone(),
            writers: writers.iter().map(writer).collect(),
            split_keys: census.distinct.count(Option::is_none).max(seen),
            split_examples: stored.split_examples.iter().map(split).collect(),
        }
    }
}
