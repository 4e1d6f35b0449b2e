//! Choosing the suffixes of a new plan.

use std::collections::HashSet;
use std::fmt;

use super::{Draft, MAX_FORMS, SaltError, SaltPlan, too_large};
use crate::key_hash::KeyHash;

/// The most suffixes that are tried for one key: enough to reach each of 500,000 partitions.
const MAX_TRIES: u64 = 10_000_000;

/// Makes a [`SaltPlan`]. A suffix is the separator and a decimal number.
#[derive(Clone)]
#[must_use]
pub struct SaltPlanBuilder {
    keys: Vec<(Vec<u8>, Buckets)>,
    separator: Vec<u8>,
    first_number: u32,
    /// If this is set, each of a key's buckets must land on a partition of its own.
    layout: Option<Layout>,
}

#[derive(Clone, Copy)]
struct Layout {
    hash: KeyHash,
    partitions: u32,
}

#[derive(Clone)]
enum Buckets {
    Count(u32),
    Suffixes(Vec<Vec<u8>>),
    /// One bucket on each of these partitions.
    On(HashSet<u32>),
}

impl Default for SaltPlanBuilder {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            separator: b"#".to_vec(),
            first_number: 0,
            layout: None,
        }
    }
}

impl SaltPlanBuilder {
    /// Spreads a key over this many salted forms.
    pub fn hot_key(self, key: impl AsRef<[u8]>, buckets: u32) -> Self {
        self.with(key.as_ref(), Buckets::Count(buckets))
    }

    /// Gives a key these suffixes, by bucket, each with its separator.
    pub fn hot_key_with_suffixes(
        self,
        key: impl AsRef<[u8]>,
        suffixes: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Self {
        let suffixes = suffixes
            .into_iter()
            .take(MAX_FORMS + 1)
            .map(|s| s.as_ref().to_vec());
        self.with(key.as_ref(), Buckets::Suffixes(suffixes.collect()))
    }

    /// Gives a key one bucket on each of these partitions. It needs `distinct_partitions`.
    #[doc(hidden)]
    pub fn hot_key_on(self, key: &[u8], partitions: impl IntoIterator<Item = u32>) -> Self {
        self.with(key, Buckets::On(partitions.into_iter().collect()))
    }

    /// What stands between a key and its number (`#`).
    pub fn separator(self, separator: impl AsRef<[u8]>) -> Self {
        Self {
            separator: separator.as_ref().to_vec(),
            ..self
        }
    }

    /// The first bucket's number (0).
    pub fn first_number(self, first_number: u32) -> Self {
        Self {
            first_number,
            ..self
        }
    }

    /// Skips numbers until each of a key's buckets lands on a partition of its own, under this hash
    /// and with this many partitions. Numbers in a row collide, and spread a key less.
    ///
    /// The plan keeps the suffixes and not the count: it stays the same when the topic grows.
    pub fn distinct_partitions(self, hash: KeyHash, partitions: u32) -> Self {
        Self {
            layout: Some(Layout { hash, partitions }),
            ..self
        }
    }

    /// Works out the suffixes.
    ///
    /// # Errors
    ///
    /// If two keys or salted forms are equal, or a key has no buckets or more than can be placed.
    pub fn build(self) -> Result<SaltPlan, SaltError> {
        let mut draft = Draft::default();
        for (key, buckets) in &self.keys {
            let suffixes = match buckets {
                Buckets::Suffixes(suffixes) => suffixes.clone(),
                Buckets::Count(count) => self.search(key, *count as usize, |_| true)?,
                Buckets::On(chosen) => {
                    self.search(key, chosen.len(), |partition| chosen.contains(&partition))?
                }
            };
            draft.add(key, suffixes)?;
        }
        Ok(draft.finish())
    }

    fn with(mut self, key: &[u8], buckets: Buckets) -> Self {
        self.keys.push((key.to_vec(), buckets));
        self
    }

    /// The first `buckets` numbered suffixes that, under the layout, reach distinct `wanted` partitions.
    fn search(
        &self,
        key: &[u8],
        buckets: usize,
        wanted: impl Fn(u32) -> bool,
    ) -> Result<Vec<Vec<u8>>, SaltError> {
        if buckets > MAX_FORMS {
            return Err(too_large());
        }
        let numbers = (u64::from(self.first_number)..).take(MAX_TRIES as usize);
        let suffixes = numbers.map(|n| [&self.separator, n.to_string().as_bytes()].concat());
        let Some(Layout { hash, partitions }) = self.layout else {
            return Ok(suffixes.take(buckets).collect());
        };
        let is_possible = buckets <= partitions as usize && partitions <= hash.max_partitions();
        let mut reached = HashSet::new();
        let mut found = Vec::new();
        for suffix in suffixes {
            if !is_possible || found.len() == buckets {
                break;
            }
            if let Some(partition) = hash.partition(Some(&[key, &suffix].concat()), partitions)
                && wanted(partition)
                && !reached.contains(&partition)
            {
                reached.insert(partition);
                found.push(suffix);
            }
        }
        if found.len() < buckets {
            return Err(SaltError(format!(
                "{buckets} buckets cannot each have one of {partitions} partitions under {hash}; \
                 ask for fewer"
            )));
        }
        Ok(found)
    }
}

impl fmt::Debug for SaltPlanBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SaltPlanBuilder")
            .field("hot_keys", &self.keys.len())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partitions_reached(builder: SaltPlanBuilder, hash: KeyHash, partitions: u32) -> usize {
        let plan = builder.build().unwrap();
        let forms = plan.salted_forms(b"cust-big");
        forms
            .map(|form| hash.partition(Some(form), partitions))
            .collect::<HashSet<_>>()
            .len()
    }

    #[test]
    fn numbers_in_a_row_collide_and_chosen_ones_do_not() {
        let plain = |buckets| SaltPlan::builder().hot_key("cust-big", buckets);
        assert_eq!(partitions_reached(plain(8), KeyHash::Murmur2, 12), 6);
        for &hash in KeyHash::ALL {
            for (buckets, partitions) in [(8, 12), (1, 1), (256, 256)] {
                let chosen = plain(buckets).distinct_partitions(hash, partitions);
                assert_eq!(
                    partitions_reached(chosen, hash, partitions),
                    buckets as usize
                );
            }
        }
        assert!(
            plain(13)
                .distinct_partitions(KeyHash::Murmur2, 12)
                .build()
                .is_err()
        );
    }
}
