use std::fmt;

/// An estimate of how a topic's keyed records are spread, from one producer's recent sends.
///
/// It comes from a sample, in which a record counts half as much for each minute of its age.
#[derive(Clone, Debug)]
pub struct KeyLoad {
    pub(super) hot_keys: Vec<HotKey>,
    pub(super) partition_shares: Vec<f64>,
}

impl KeyLoad {
    /// The heaviest keys, heaviest first: at most 16, each with 1% of the records or more.
    pub fn hot_keys(&self) -> &[HotKey] {
        &self.hot_keys
    }

    /// Each partition's share, from 0 to 1. It is empty until a keyed record has been placed.
    pub fn partition_shares(&self) -> &[f64] {
        &self.partition_shares
    }

    /// The busiest partition's load over the mean: 1 is even, and 0 means no load.
    pub fn skew(&self) -> f64 {
        let busiest = self.partition_shares.iter().copied().fold(0.0, f64::max);
        busiest * self.partition_shares.len() as f64
    }
}

/// A key that has a large share of the records.
#[derive(Clone)]
pub struct HotKey {
    pub(super) key: Vec<u8>,
    pub(super) share: f64,
    pub(super) partition: u32,
}

impl HotKey {
    /// The key, or the first 256 bytes of a longer one.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// Its share of the keyed records, from 0 to 1.
    pub fn share(&self) -> f64 {
        self.share
    }

    /// Where it last went.
    pub fn partition(&self) -> u32 {
        self.partition
    }
}

/// Leaves the key out: it can be personal data.
impl fmt::Debug for HotKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HotKey")
            .field("key_len", &self.key.len())
            .field("share", &self.share)
            .field("partition", &self.partition)
            .finish()
    }
}
