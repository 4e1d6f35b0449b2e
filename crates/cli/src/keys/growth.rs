//! Which of a live topic's keys a new partition count would move.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use kurier::{Client, KeyHash, Position, Reader};
use kurier_keys::fingerprint;
use serde::Serialize;

use super::resize::made_up_keys;

/// How many of the topic's latest records are read, in all.
const SAMPLE_RECORDS: u64 = 20_000;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub struct MovedKeys {
    pub hash: &'static str,
    /// Whether the keys are made up, as the topic gave none.
    pub made_up_keys: bool,
    pub sampled_keys: u64,
    /// The share of the keys that get another partition.
    pub keys_moved: f64,
    /// The share that move from one of the present partitions to another.
    pub keys_moved_among_old: f64,
}

/// What one hash does with the sample.
#[derive(Clone, Copy, Default)]
struct Tally {
    keys: u64,
    /// The keys that are stored where this hash puts them.
    explained: u64,
    moved: u64,
    moved_among_old: u64,
}

struct Sample {
    from: u32,
    to: u32,
    tallies: Vec<(KeyHash, Tally)>,
    seen: HashSet<u64>,
}

/// With no `hash`, it takes the one that best explains where the keys are.
pub fn moved_keys(
    client: &Client,
    topic: &str,
    from: u32,
    to: u32,
    hash: Option<KeyHash>,
) -> Result<MovedKeys> {
    let hashes = match hash {
        Some(hash) => super::check_supports(hash, to).map(|()| vec![hash])?,
        None => super::hashes_for(to),
    };
    let mut sample = Sample {
        from,
        to,
        tallies: hashes
            .into_iter()
            .map(|hash| (hash, Tally::default()))
            .collect(),
        seen: HashSet::new(),
    };
    if let Err(error) = sample.read(client, topic) {
        tracing::warn!("the topic's keys could not all be read: {error}");
    }
    let has_no_keys = sample.seen.is_empty();
    if has_no_keys {
        made_up_keys().for_each(|key| sample.add(key.as_bytes(), None));
    }
    // Of hashes that explain as many, the first is the commonest.
    let best = sample
        .tallies
        .iter()
        .rev()
        .max_by_key(|(_, tally)| tally.explained);
    let (hash, tally) = best.copied().unwrap_or_default();
    Ok(MovedKeys {
        hash: hash.name(),
        made_up_keys: has_no_keys,
        sampled_keys: tally.keys,
        keys_moved: tally.moved as f64 / tally.keys as f64,
        keys_moved_among_old: tally.moved_among_old as f64 / tally.keys as f64,
    })
}

impl Sample {
    fn read(&mut self, client: &Client, topic: &str) -> Result<(), kurier::Error> {
        let mut reader = Reader::builder(client, topic)
            .start(Position::BeforeEnd(
                SAMPLE_RECORDS.div_ceil(self.from.into()),
            ))
            .read_committed(false)
            .retry_timeout(READ_TIMEOUT)
            .stop_at_end(true)
            .open();
        while let Some(message) = reader.recv_blocking()? {
            if let Some(key) = message.key() {
                self.add(key, Some(message.partition()));
            }
        }
        Ok(())
    }

    fn add(&mut self, key: &[u8], stored_in: Option<u32>) {
        if !self.seen.insert(fingerprint(key)) {
            return;
        }
        for (hash, tally) in &mut self.tallies {
            let before = hash.partition(Some(key), self.from);
            let after = hash.partition(Some(key), self.to);
            tally.keys += 1;
            tally.explained += u64::from(stored_in.is_some() && before == stored_in);
            tally.moved += u64::from(before != after);
            tally.moved_among_old += u64::from(before != after && after < Some(self.from));
        }
    }
}
