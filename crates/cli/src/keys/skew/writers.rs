//! Working out, from where keys are, which hash put them there.

use std::collections::BTreeMap;

use kurier::KeyHash;
use kurier_keys::fingerprint;

use super::census::KEY_BYTES;

const SAMPLE: usize = 2000;
/// Lower partition counts are tried up to this, since a grown topic holds keys placed by an old count.
const MOST_EARLIER_PARTITIONS: u32 = 512;
const MOST_WRITERS: usize = 4;
/// How often chance alone may be taken for a hash.
const FALSE_ALARM: f64 = 0.01;

/// A fair sample of the distinct pairs of a key and its partition, so that a hot key counts once.
/// It keeps the pairs whose fingerprints are lowest.
#[derive(Default)]
pub(super) struct Placements(BTreeMap<u64, Placement>);

struct Placement {
    key: Vec<u8>,
    partition: u32,
}

/// A hash and a partition count that some writer may have used.
#[derive(Clone, Copy)]
struct Guess {
    hash: KeyHash,
    partitions: u32,
}

impl Guess {
    fn explains(self, placement: &Placement) -> bool {
        placement.partition < self.partitions
            && self.hash.partition(Some(&placement.key), self.partitions)
                == Some(placement.partition)
    }
}

pub(super) struct Writer {
    pub(super) hash: KeyHash,
    pub(super) partitions: u32,
    /// The share of the sample that this writer explains, leaving out what an earlier writer explains.
    pub(super) share: f64,
}

impl Placements {
    pub(super) fn add(&mut self, key_fingerprint: u64, key: &[u8], partition: u32) {
        let rank = fingerprint(&(key_fingerprint ^ u64::from(partition)).to_le_bytes());
        let is_full = self.0.len() >= SAMPLE;
        let ranks_last = || {
            self.0
                .last_key_value()
                .is_some_and(|(&highest, _)| highest <= rank)
        };
        if key.len() > KEY_BYTES || (is_full && ranks_last()) {
            return;
        }
        self.0.entry(rank).or_insert_with(|| Placement {
            key: key.to_vec(),
            partition,
        });
        if self.0.len() > SAMPLE {
            self.0.pop_last();
        }
    }

    /// The writers that explain the sample. Each is the best guess for what those before it leave.
    pub(super) fn writers(&self, partitions: u32) -> Vec<Writer> {
        let guesses = guesses(partitions);
        let mut unexplained: Vec<_> = self.0.values().collect();
        let mut writers = Vec::new();
        while writers.len() < MOST_WRITERS
            && let Some(best) = best_guess(&guesses, &unexplained)
        {
            let before = unexplained.len();
            unexplained.retain(|placement| !best.explains(placement));
            writers.push(Writer {
                hash: best.hash,
                partitions: best.partitions,
                share: (before - unexplained.len()) as f64 / self.0.len() as f64,
            });
        }
        writers
    }
}

/// Every hash under the present count, and then under each earlier one.
fn guesses(present: u32) -> Vec<Guess> {
    let earlier = (2..present.min(MOST_EARLIER_PARTITIONS + 1)).rev();
    let mut guesses = Vec::new();
    for partitions in [present].into_iter().chain(earlier) {
        for hash in crate::keys::hashes_for(partitions) {
            guesses.push(Guess { hash, partitions });
        }
    }
    guesses
}

/// Of the guesses that do better than chance, the first that explains the most placements.
fn best_guess(guesses: &[Guess], placements: &[&Placement]) -> Option<Guess> {
    let mut best = None;
    let mut most_hits = 0;
    for &guess in guesses {
        let hits = placements
            .iter()
            .filter(|placement| guess.explains(placement))
            .count();
        let tries = placements
            .iter()
            .filter(|placement| placement.partition < guess.partitions)
            .count();
        let odds = 1.0 / f64::from(guess.partitions);
        let chance_for_any_guess = chance(hits, tries, odds) * guesses.len() as f64;
        if chance_for_any_guess < FALSE_ALARM && hits > most_hits {
            best = Some(guess);
            most_hits = hits;
        }
    }
    best
}

/// Chernoff's bound on the chance of this many hits or more, when each try hits with `odds`.
fn chance(hits: usize, tries: usize, odds: f64) -> f64 {
    let rate = hits as f64 / tries.max(1) as f64;
    let term = |seen: f64, due: f64| {
        if seen > 0.0 {
            seen * (seen / due).ln()
        } else {
            0.0
        }
    };
    let divergence = term(rate, odds) + term(1.0 - rate, 1.0 - odds);
    if rate > odds {
        (-divergence * tries as f64).exp()
    } else {
        1.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use KeyHash::*;

    fn found(keys: u32, place: impl Fn(u32, &[u8]) -> Option<u32>) -> Vec<(KeyHash, u32)> {
        let mut placements = Placements::default();
        for n in 0..keys {
            let key = format!("order-{n}").into_bytes();
            placements.add(fingerprint(&key), &key, place(n, &key).unwrap());
        }
        placements
            .writers(12)
            .iter()
            .map(|writer| (writer.hash, writer.partitions))
            .collect()
    }

    #[test]
    fn each_hash_a_mix_and_an_earlier_count_are_told_from_chance() {
        for hash in crate::keys::HASHES {
            assert_eq!(
                found(20, |_, key| hash.partition(Some(key), 12)),
                [(hash, 12)]
            );
        }
        let mixed = |n, key: &[u8]| if n < 50 { Crc32 } else { Murmur2 }.partition(Some(key), 12);
        assert_eq!(found(500, mixed), [(Murmur2, 12), (Crc32, 12)]);
        let grown = |n, key: &[u8]| Murmur2.partition(Some(key), if n < 400 { 6 } else { 12 });
        assert_eq!(found(500, grown), [(Murmur2, 6), (Murmur2, 12)]);
        assert_eq!(found(3000, |n, _| Some(n / 250)), []);
        assert_eq!(found(1, |_, key| Murmur2.partition(Some(key), 12)), []);
    }
}
