//! One pass over the keys, in fixed memory.

use kurier::KeyHash;
use kurier_keys::{HeavyKeys, fingerprint};

use super::writers::Placements;
use crate::keys::distinct::Distinct;

/// A key's count then lacks at most one record in this many.
const COUNTERS: usize = 8192;
/// A longer key is counted, but shown cut short and never salted.
pub(super) const KEY_BYTES: usize = 1024;
const SPLIT_EXAMPLES: usize = 5;
const SEPARATORS: [&str; 4] = ["#", "~", "#salt-", "~salt~"];

pub(super) struct Census {
    pub(super) partitions: u32,
    pub(super) records: u64,
    pub(super) null_keys: u64,
    /// For each hash that the writers may use, the records that it puts in each partition.
    pub(super) hashed: Vec<(KeyHash, Vec<u64>)>,
    pub(super) heavy: HeavyKeys,
    /// A key's first partition, or `None` once it has been in another.
    pub(super) distinct: Distinct<Option<u32>>,
    pub(super) stored: Option<Stored>,
    /// Those that no key has before a final number, so that no salted form can be a key in use.
    pub(super) free_separators: Vec<&'static str>,
}

/// Where a topic really holds its records.
#[derive(Default)]
pub(super) struct Stored {
    pub(super) load: Vec<u64>,
    pub(super) placements: Placements,
    /// Keys, each with two of its partitions.
    pub(super) splits: Vec<(Vec<u8>, [u32; 2])>,
}

impl Census {
    pub(super) fn new(partitions: u32, hashes: &[KeyHash], live: bool) -> Self {
        let zeros = || vec![0; partitions as usize];
        Self {
            partitions,
            records: 0,
            null_keys: 0,
            hashed: hashes.iter().map(|&hash| (hash, zeros())).collect(),
            heavy: HeavyKeys::new(COUNTERS, KEY_BYTES),
            distinct: Distinct::new(),
            free_separators: SEPARATORS.into(),
            stored: live.then(|| Stored {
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
        for (hash, load) in &mut self.hashed {
            let hashed_to = hash.partition(key, self.partitions);
            hashed_to.into_iter().for_each(|at| load[at as usize] += 1);
            partition = partition.or(hashed_to);
        }
        let partition = partition.unwrap_or(0);
        self.stored
            .iter_mut()
            .for_each(|stored| stored.load[partition as usize] += 1);
        let Some(key) = key else {
            return self.null_keys += 1;
        };
        let stem = &key[..key
            .iter()
            .rposition(|byte| !byte.is_ascii_digit())
            .map_or(0, |at| at + 1)];
        self.free_separators
            .retain(|separator| !stem.ends_with(separator.as_bytes()));
        let fingerprint = fingerprint(key);
        self.heavy.add(fingerprint, key, partition, 1);
        let home = self.distinct.entry(fingerprint, || Some(partition));
        let Some(stored) = &mut self.stored else {
            return;
        };
        stored.placements.add(fingerprint, key, partition);
        if let Some(first) = home.and_then(|home| home.take_if(|first| *first != partition))
            && stored.splits.len() < SPLIT_EXAMPLES
        {
            stored
                .splits
                .push((key[..key.len().min(KEY_BYTES)].to_vec(), [first, partition]));
        }
    }
}
