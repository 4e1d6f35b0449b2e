//! A value for each distinct key or, when there are too many, for a fair sample of them.

use std::collections::HashMap;

/// A table of this many keys takes under 20 MiB, and a sample of half as many is still good to 0.5%.
const MOST_KEYS: usize = 400_000;

/// The sample is the keys whose fingerprint starts with `level` zero bits. The level only rises, so
/// a key in the sample has been in it since that key first came.
pub struct Distinct<T> {
    kept: HashMap<u64, T>,
    level: u32,
}

impl<T> Distinct<T> {
    pub fn new() -> Self {
        Self {
            kept: HashMap::new(),
            level: 0,
        }
    }

    /// The key's value, if the key is in the sample. `first` makes the value of a new key.
    pub fn entry(&mut self, fingerprint: u64, first: impl FnOnce() -> T) -> Option<&mut T> {
        if self.kept.len() >= MOST_KEYS {
            self.level += 1;
            self.kept
                .retain(|kept, _| kept.leading_zeros() >= self.level);
        }
        if fingerprint.leading_zeros() < self.level {
            return None;
        }
        Some(self.kept.entry(fingerprint).or_insert_with(first))
    }

    pub fn is_exact(&self) -> bool {
        self.level == 0
    }

    /// How many distinct keys have a value for which this holds.
    pub fn count(&self, holds: impl Fn(&T) -> bool) -> u64 {
        (self.kept.values().filter(|value| holds(value)).count() as u64) << self.level
    }
}

#[test]
fn a_count_is_exact_while_it_fits_and_close_after() {
    let mut distinct = Distinct::new();
    let mut add = |keys: std::ops::Range<u32>| {
        for key in keys {
            distinct.entry(kurier_keys::fingerprint(&key.to_le_bytes()), || ());
        }
        (distinct.count(|()| true), distinct.is_exact())
    };
    assert_eq!(add(0..1000), (1000, true));
    assert_eq!(add(500..1500), (1500, true));
    assert!(matches!(add(0..900_000), (891_000..909_000, false)));
}
