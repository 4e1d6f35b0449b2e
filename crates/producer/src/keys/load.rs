use std::fmt;

use kurier_keys::Shown;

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

    pub(crate) fn warn_of_skew(&self, topic: &str, partition: u32, may_name_key: bool) {
        let percent = |share: f64| (share * 100.0).round() as u32;
        let heaviest = self.hot_keys.iter().find(|key| key.partition == partition);
        let named = if may_name_key { heaviest } else { None };
        tracing::warn!(
            %topic,
            partition,
            percent = self.partition_shares.get(partition as usize).copied().map(percent),
            hot_key_percent = heaviest.map(|key| percent(key.share)),
            hot_key = named.map(|key| Shown(&key.key).to_string()),
            "one partition takes far more than its share of keyed records; see Topic::key_load"
        );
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
