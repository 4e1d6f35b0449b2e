//! Sampling one topic's keys as they are sent.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kurier_cluster::Time;
use kurier_keys::{HeavyKey, HeavyKeys, fingerprint};

use super::{HotKey, KeyLoad};
use crate::sync::{AtomicU32, Mutex};

const COUNTERS: usize = 256;
const KEY_BYTES: usize = 256;
const REPORTED_KEYS: usize = 16;
const HALF_LIFE: Duration = Duration::from_secs(60);
/// A quiet topic has every record counted. A busy one is sampled down to about this many records,
/// and to no less than one in [`LONGEST_STRIDE`].
const SAMPLES: u64 = 2048;
const LONGEST_STRIDE: u64 = 64;
/// With fewer samples than this, a partition can look busy by chance.
const SAMPLES_TO_WARN: u64 = 200;
const WARNING_INTERVAL: Duration = Duration::from_secs(300);

/// A record that was drawn to be counted.
pub(crate) struct Sample<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) partition: u32,
    /// How many partitions it could have gone to.
    pub(crate) partitions: u32,
    /// How many records it stands for.
    pub(crate) weight: u64,
}

pub(crate) struct KeyWatch {
    /// A partition is skewed if it takes this many times the mean.
    skew_ratio: f64,
    /// One record in this many is counted, and weighs as much. A power of two.
    stride: AtomicU32,
    state: Mutex<State>,
}

struct State {
    keys: HeavyKeys,
    by_partition: Vec<u64>,
    total: u64,
    faded_at: Time,
    quiet_until: Time,
}

impl KeyWatch {
    pub(super) fn new(skew_ratio: f64) -> Self {
        let state = State {
            keys: HeavyKeys::new(COUNTERS, KEY_BYTES),
            by_partition: Vec::new(),
            total: 0,
            faded_at: Time::ZERO,
            quiet_until: Time::ZERO,
        };
        Self {
            skew_ratio,
            stride: AtomicU32::new(1),
            state: Mutex::new(state),
        }
    }

    /// The weight of this record, if it is to be counted. The draw is random, as a fixed step could
    /// fall in with a pattern in the keys.
    #[inline]
    pub(crate) fn draw(&self) -> Option<u64> {
        let stride = self.stride.load(Relaxed);
        (fastrand::u32(..) & (stride - 1) == 0).then_some(stride.into())
    }

    /// Returns whether it is time to warn that the sample's partition takes too much.
    pub(crate) fn count(&self, sample: Sample<'_>, now: Time) -> bool {
        let Sample {
            key,
            partition,
            partitions,
            weight,
        } = sample;
        if partition >= partitions {
            return false;
        }
        let fingerprint = fingerprint(key);
        let mut state = self.state.lock();
        state.fade(now);
        state.keys.add(fingerprint, key, partition, weight);
        let len = state.by_partition.len().max(partitions as usize);
        state.by_partition.resize(len, 0);
        state.by_partition[partition as usize] += weight;
        state.total += weight;
        let stride = 1 << (state.total / SAMPLES).clamp(1, LONGEST_STRIDE).ilog2();
        if u64::from(stride) != weight {
            self.stride.store(stride, Relaxed);
        }

        let load = state.by_partition[partition as usize];
        let mean = state.total as f64 / f64::from(partitions);
        // With two partitions, twice the mean would be everything.
        let too_much = (mean * self.skew_ratio).min(state.total as f64 * 0.9);
        let is_skewed =
            partitions > 1 && load >= SAMPLES_TO_WARN * weight && load as f64 > too_much;
        if !is_skewed || now < state.quiet_until {
            return false;
        }
        state.quiet_until = now + WARNING_INTERVAL;
        true
    }

    pub(crate) fn load(&self, now: Time) -> KeyLoad {
        let mut state = self.state.lock();
        state.fade(now);
        let share = |weight: u64| weight as f64 / state.total.max(1) as f64;
        let hot = |key: &HeavyKey| HotKey {
            key: key.bytes.clone(),
            share: share(key.weight).min(1.0),
            partition: key.partition,
        };
        let heaviest = state.keys.heaviest().into_iter().take(REPORTED_KEYS);
        KeyLoad {
            hot_keys: heaviest.map(hot).filter(|key| key.share >= 0.01).collect(),
            partition_shares: state.by_partition.iter().copied().map(share).collect(),
        }
    }
}

impl State {
    fn fade(&mut self, now: Time) {
        if now < self.faded_at + HALF_LIFE {
            return;
        }
        let halvings = ((now - self.faded_at).as_secs() / HALF_LIFE.as_secs()) as u32;
        self.faded_at = self.faded_at + HALF_LIFE * halvings;
        self.keys.fade(halvings);
        for load in &mut self.by_partition {
            *load = load.unbounded_shr(halvings);
        }
        self.total = self.by_partition.iter().sum();
    }
}
