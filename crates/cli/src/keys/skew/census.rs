//! One pass over the keys, in fixed memory.

use kurier::KeyHash;
use kurier_keys::{HeavyKeys, fingerprint};

use super::writers::Placements;
use crate::keys::distinct::Distinct;

/// The sketch's capacity. A key's count lacks at most one record in this many.
const COUNTERS: usize = 8192;
/// A longer key is counted, but shown cut short and never salted.
pub(super) const KEY_BYTES: usize = 1024;
const SPLIT_EXAMPLES: usize = 5;
const SEPARATORS: [&str; 4] = ["#", "~", "#salt-", "~salt~"];

pub(super) struct Census {
    pub(super) partitions: u32,
    pub(super) records: u64,
    pub(super) null_keys: u64,
    /// One for each hash that the writers may use.
    pub(super) hashed: Vec<HashedLoad>,
    pub(super) heavy: HeavyKeys,
    /// A key's first partition, or `None` once the key has been in another.
    pub(super) distinct: Distinct<Option<u32>>,
    pub(super) stored: Option<Stored>,
    /// The salt separators that no key has before a final number, so no salted form is a key in use.
    pub(super) free_separators: Vec<&'static str>,
}

/// The records that one hash puts in each partition.
pub(super) struct HashedLoad {
    pub(super) hash: KeyHash,
    pub(super) load: Vec<u64>,
}

/// A key that was found in two partitions.
pub(super) struct SplitKey {
    pub(super) key: Vec<u8>,
    pub(super) partitions: [u32; 2],
}

/// Where a topic really holds its records.
#[derive(Default)]
pub(super) struct Stored {
    pub(super) load: Vec<u64>,
    pub(super) placements: Placements,
    pub(super) split_examples: Vec<SplitKey>,
}

impl Census {
    pub(super) fn new(partitions: u32, hashes: &[KeyHash], reads_topic: bool) -> Self {
        let zeros = || vec![0; partitions as usize];
        Self {
            partitions,
            records: 0,
            null_keys: 0,
            hashed: hashes
                .iter()
                .map(|&hash| HashedLoad {
                    hash,
                    load: zeros(),
                })
                .collect(),
            heavy: HeavyKeys::new(COUNTERS, KEY_BYTES),
            distinct: Distinct::new(),
            free_separators: SEPARATORS.into(),
            stored: reads_topic.then(|| Stored {
                load: zeros(),
                ..Stored::default()
            }),
        }
    }

    pub(super) fn add(&mut self, key: Option<&[u8]>, stored_in: Option<u32>) {
        // A partition that was added during the reading is left out.
        if stored_in.is_some_and(|partition| partition >= self.partitions) {
            return;
        }
        self.records += 1;
        let mut partition = stored_in;
        for HashedLoad { hash, load } in &mut self.hashed {
            if let Some(hashed_to) = hash.partition(key, self.partitions) {
                load[hashed_to as usize] += 1;
                partition = partition.or(Some(hashed_to));
            }
        }
        let partition = partition.unwrap_or(0);
        if let Some(stored) = &mut self.stored {
            stored.load[partition as usize] += 1;
        }
        match key {
            Some(key) => self.add_key(key, partition),
            None => self.null_keys += 1,
        }
    }

    fn add_key(&mut self, key: &[u8], partition: u32) {
        let final_digits = key
            .iter()
            .rev()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let stem = &key[..key.len() - final_digits];
        self.free_separators
            .retain(|separator| !stem.ends_with(separator.as_bytes()));
        let fingerprint = fingerprint(key);
        self.heavy.add(fingerprint, key, partition, 1);
        let only_partition = self.distinct.entry(fingerprint, || Some(partition));
        let Some(stored) = &mut self.stored else {
            return;
        };
        stored.placements.add(fingerprint, key, partition);
        if let Some(only_partition) = only_partition
            && let Some(first) = *only_partition
            && first != partition
        {
            *only_partition = None;
            if stored.split_examples.len() < SPLIT_EXAMPLES {
                stored.split_examples.push(SplitKey {
                    key: key[..key.len().min(KEY_BYTES)].to_vec(),
                    partitions: [first, partition],
                });
            }
        }
    }
}
