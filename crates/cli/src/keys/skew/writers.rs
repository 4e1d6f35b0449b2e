//! Working out, from where keys are, which hash put them there.

use std::collections::BTreeMap;

use kurier::KeyHash;
use kurier_keys::fingerprint;

use super::census::KEY_BYTES;

const SAMPLE: usize = 2000;
/// Counts up to this are tried too, since a topic that has grown holds keys placed by its old one.
const MOST_EARLIER_PARTITIONS: u32 = 512;
const MOST_WRITERS: usize = 4;
/// How often chance alone may be taken for a hash.
const FALSE_ALARM: f64 = 0.01;

/// A fair sample of the distinct pairs of a key and its partition, so that a hot key counts once.
#[derive(Default)]
pub(super) struct Placements(BTreeMap<u64, (Vec<u8>, u32)>);

pub(super) struct Writer {
    pub(super) hash: KeyHash,
    pub(super) partitions: u32,
    /// Of the sample, leaving out what an earlier writer explains.
    pub(super) share: f64,
}

impl Placements {
    pub(super) fn add(&mut self, key_fingerprint: u64, key: &[u8], partition: u32) {
        let rank = fingerprint(&(key_fingerprint ^ u64::from(partition)).to_le_bytes());
        let full = self.0.len() >= SAMPLE;
        if key.len() > KEY_BYTES || full && self.0.last_key_value().is_some_and(|l| *l.0 <= rank) {
            return;
        }
        self.0
            .entry(rank)
            .or_insert_with(|| (key.to_vec(), partition));
        if self.0.len() > SAMPLE {
            self.0.pop_last();
        }
    }

    /// The hashes and counts that explain the sample, each the best for what those before it leave.
    pub(super) fn writers(&self, partitions: u32) -> Vec<Writer> {
        let earlier = (2..partitions.min(MOST_EARLIER_PARTITIONS + 1)).rev();
        let guesses: Vec<_> = ([partitions].into_iter().chain(earlier))
            .flat_map(|count| {
                crate::keys::hashes_for(count)
                    .into_iter()
                    .map(move |h| (h, count))
            })
            .collect();
        let (mut left, mut writers): (Vec<_>, Vec<_>) = (self.0.values().collect(), Vec::new());
        while writers.len() < MOST_WRITERS {
            let fits = |(hash, count): (KeyHash, u32), (key, partition): &(Vec<u8>, u32)| {
                *partition < count && hash.partition(Some(key), count) == Some(*partition)
            };
            let scored = guesses.iter().filter_map(|&guess| {
                let hits = left.iter().filter(|pair| fits(guess, pair)).count();
                let tries = left
                    .iter()
                    .filter(|(_, partition)| *partition < guess.1)
                    .count();
                let luck = chance(hits, tries, 1.0 / f64::from(guess.1)) * guesses.len() as f64;
                (luck < FALSE_ALARM).then_some((guess, hits))
            });
            let Some((best, hits)) = scored.min_by_key(|&(_, hits)| std::cmp::Reverse(hits)) else {
                break;
            };
            left.retain(|pair| !fits(best, pair));
            let share = hits as f64 / self.0.len() as f64;
            writers.push(Writer {
                hash: best.0,
                partitions: best.1,
                share,
            });
        }
        writers
    }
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
        for (n, key) in (0..keys).map(|n| (n, format!("order-{n}").into_bytes())) {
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
