//! A value for each distinct key or, when there are too many, for a fair sample of them.

use std::collections::HashMap;

/// Its table takes under 20 MiB, and a sample of half as many is still good to 0.5%.
const MOST_KEYS: usize = 400_000;

/// It keeps the keys whose fingerprint starts with `level` zero bits, so a key that is kept has been
/// kept since it first came.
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

    /// The key's value, if it is in the sample.
    pub fn entry(&mut self, fingerprint: u64, first: impl FnOnce() -> T) -> Option<&mut T> {
        if self.kept.len() >= MOST_KEYS {
            self.level += 1;
            self.kept
                .retain(|kept, _| kept.leading_zeros() >= self.level);
        }
        let sampled = fingerprint.leading_zeros() >= self.level;
        sampled.then(|| self.kept.entry(fingerprint).or_insert_with(first))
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
        keys.for_each(|n| _ = distinct.entry(kurier_keys::fingerprint(&n.to_le_bytes()), || ()));
        (distinct.count(|()| true), distinct.is_exact())
    };
    assert_eq!((add(0..1000), add(500..1500)), ((1000, true), (1500, true)));
    assert!(matches!(add(0..900_000), (891_000..909_000, false)));
}
