//! Finding the heaviest keys of a stream in fixed memory.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

/// A number that stands for a key in memory. It may differ between releases, so it is never stored.
pub fn fingerprint(key: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(key);
    hasher.finish()
}

/// A key that [`HeavyKeys`] is counting.
#[derive(Clone, Debug)]
pub struct HeavyKey {
    /// The key, or its first bytes.
    pub bytes: Vec<u8>,
    /// Whether `bytes` is the whole key.
    pub whole: bool,
    /// The key's weight since the sketch last began to count it. Its true weight is no less.
    pub weight: u64,
    /// The most weight that the key can have had before that.
    pub error: u64,
    /// The partition of the key's latest record.
    pub partition: u32,
    /// Whether the key has gone to another partition too.
    pub split: bool,
}

/// The Space-Saving sketch, with evictions in batches so that an update takes constant time.
///
/// Every key with more than `1 / capacity` of the weight is kept, and no error is above that share.
#[derive(Debug)]
pub struct HeavyKeys {
    capacity: usize,
    key_limit: usize,
    counted: HashMap<u64, HeavyKey>,
    /// The most weight that a key which is not being counted can have had.
    floor: u64,
    /// Evicted keys' buffers and a list to sort in, so that a full sketch allocates nothing.
    spare: Vec<Vec<u8>>,
    bounds: Vec<u64>,
}

impl HeavyKeys {
    /// A sketch that holds at most twice `capacity` keys, and `key_limit` bytes of each.
    pub fn new(capacity: usize, key_limit: usize) -> Self {
        Self {
            capacity,
            key_limit,
            counted: HashMap::new(),
            floor: 0,
            spare: Vec::new(),
            bounds: Vec::new(),
        }
    }

    /// Counts a key, given with its [`fingerprint`].
    pub fn add(&mut self, fingerprint: u64, key: &[u8], partition: u32, weight: u64) {
        let entry = self.counted.entry(fingerprint).or_insert_with(|| {
            let kept = &key[..key.len().min(self.key_limit)];
            let mut bytes = self.spare.pop().unwrap_or_default();
            bytes.clear();
            bytes.reserve_exact(kept.len());
            bytes.extend_from_slice(kept);
            let whole = kept.len() == key.len();
            HeavyKey {
                bytes,
                whole,
                weight: 0,
                error: self.floor,
                partition,
                split: false,
            }
        });
        entry.weight += weight;
        entry.split |= entry.partition != partition;
        entry.partition = partition;
        if self.counted.len() > 2 * self.capacity {
            self.evict_lighter_half();
        }
    }

    fn evict_lighter_half(&mut self) {
        let bound = |key: &HeavyKey| key.weight + key.error;
        self.bounds.clear();
        self.bounds.extend(self.counted.values().map(bound));
        let (_, median, _) = self.bounds.select_nth_unstable(self.capacity);
        self.floor = self.floor.max(*median);
        let evicted = self.counted.extract_if(|_, key| bound(key) <= self.floor);
        self.spare.extend(evicted.map(|(_, key)| key.bytes));
    }

    /// Halves every weight this many times, so that the past counts for less.
    pub fn fade(&mut self, halvings: u32) {
        let fade = |weight: &mut u64| *weight = weight.checked_shr(halvings).unwrap_or(0);
        fade(&mut self.floor);
        self.counted.retain(|_, key| {
            fade(&mut key.weight);
            fade(&mut key.error);
            key.weight > 0
        });
    }

    /// The most weight that any count can lack. At 0, all are exact.
    pub fn greatest_error(&self) -> u64 {
        self.floor
    }

    /// The keys being counted, heaviest first.
    pub fn heaviest(&self) -> Vec<&HeavyKey> {
        let mut keys: Vec<_> = self.counted.values().collect();
        keys.sort_unstable_by_key(|&key| (Reverse(key.weight), &key.bytes));
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_heavy_key_is_kept_within_its_bounds_in_fixed_memory() {
        const RECORDS: u64 = 200_000;
        let mut sketch = HeavyKeys::new(50, 8);
        let mut truth = HashMap::<Vec<u8>, u64>::new();
        let mut random = fastrand::Rng::with_seed(4);
        for n in 0..RECORDS {
            // The keys drift, so that some turn heavy only when the sketch is full.
            let id = (1.0 / random.f64()).powi(2) as u64 % 100_000 + n / 50_000 * 7;
            let key = id.to_string().into_bytes();
            sketch.add(fingerprint(&key), &key, 0, 1);
            *truth.entry(key).or_default() += 1;
            assert!(sketch.counted.len() + sketch.spare.len() <= 101);
        }
        assert!((1..=RECORDS / 50).contains(&sketch.greatest_error()));
        for (key, &count) in &truth {
            match sketch.counted.get(&fingerprint(key)) {
                Some(kept) => assert!((kept.weight..=kept.weight + kept.error).contains(&count)),
                None => assert!(count <= sketch.greatest_error()),
            }
        }
    }
}
