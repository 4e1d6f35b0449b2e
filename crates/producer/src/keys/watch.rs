//! Sampling one topic's keys as they are sent.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kurier_cluster::Time;
use kurier_keys::{HeavyKey, HeavyKeys, Shown, fingerprint};

use super::{HotKey, KeyLoad};
use crate::accumulator::{Command, RecordAccumulator, TopicBuffer};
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

pub(crate) struct KeyWatch {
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
    pub(super) fn new() -> Self {
        let state = State {
            keys: HeavyKeys::new(COUNTERS, KEY_BYTES),
            by_partition: Vec::new(),
            total: 0,
            faded_at: Time::ZERO,
            quiet_until: Time::ZERO,
        };
        Self {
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

    #[inline(never)]
    pub(crate) fn count(
        &self,
        (accumulator, topic): (&RecordAccumulator, u32),
        key: &[u8],
        (partition, partitions): (u32, u32),
        weight: u64,
    ) {
        if partition >= partitions {
            return;
        }
        let (fingerprint, now) = (fingerprint(key), accumulator.clock.now());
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
        if load >= SAMPLES_TO_WARN * weight
            && partitions > 1
            // With two partitions, twice the mean would be everything.
            && load as f64 > (mean * accumulator.config.skew_warning_ratio).min(state.total as f64 * 0.9)
            && state.quiet_until <= now
        {
            state.quiet_until = now + WARNING_INTERVAL;
            drop(state);
            // The core logs it: this thread holds a partition's lock, and a log may lead to Kafka.
            accumulator
                .inbox
                .command(Command::Skewed { topic, partition });
        }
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
        self.by_partition
            .iter_mut()
            .for_each(|load| *load = load.unbounded_shr(halvings));
        self.total = self.by_partition.iter().sum();
    }
}

impl TopicBuffer {
    pub(crate) fn key_load(&self, now: Time) -> Option<KeyLoad> {
        Some(self.key_rules.as_ref()?.watch.as_ref()?.load(now))
    }

    pub(crate) fn warn_of_skew(&self, partition: u32, name_key: bool, now: Time) {
        let Some(load) = self.key_load(now) else {
            return;
        };
        let percent = |share: f64| (share * 100.0).round() as u32;
        let heaviest = load.hot_keys.iter().find(|key| key.partition == partition);
        tracing::warn!(
            topic = %self.name,
            partition,
            percent = load.partition_shares.get(partition as usize).copied().map(percent),
            hot_key_percent = heaviest.map(|key| percent(key.share)),
            hot_key = heaviest.filter(|_| name_key).map(|key| Shown(&key.key).to_string()),
            "one partition takes far more than its share of keyed records; see Topic::key_load"
        );
    }
}
