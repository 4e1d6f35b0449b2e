//! What to do about a load: which keys to salt, and how many partitions to have.

use kurier::KeyHash;
use kurier::keys::{SaltError, SaltPlan};
use kurier_cluster::state::MAX_PARTITIONS;
use kurier_keys::HeavyKey;

/// A busiest partition of up to this many times the mean is not worth salting for.
pub(super) const EVEN_ENOUGH: f64 = 1.25;
const MOST_SALTED_KEYS: usize = 100;
/// More buckets would be no gain to any topic, and a plan must stay readable.
const MOST_BUCKETS: usize = 4096;
/// A key with fewer records is not hot, whatever its share of a small input.
const FEWEST_HOT_RECORDS: u64 = 10;

/// The busiest partition's load over the mean.
pub(super) fn skew(load: &[f64]) -> f64 {
    load.iter().copied().fold(0.0, f64::max) * load.len() as f64 / load.iter().sum::<f64>()
}

/// A salting plan, and each partition's load under it.
pub(super) struct Proposal {
    pub(super) plan: SaltPlan,
    pub(super) load: Vec<f64>,
}

/// Takes hot keys off each partition that is too busy, and gives each key the fewest buckets that
/// fit on the quietest partitions. `keys` are heaviest first.
pub(super) fn salting(
    hash: KeyHash,
    separator: &str,
    load_before: &[f64],
    keys: &[&HeavyKey],
) -> Result<Proposal, SaltError> {
    let partitions = load_before.len() as u32;
    let mut load = load_before.to_vec();
    let mean = load.iter().sum::<f64>() / f64::from(partitions);
    let least_hot_weight = FEWEST_HOT_RECORDS.max((mean / 10.0) as u64);

    let mut salted_keys = Vec::new();
    for key in keys {
        if salted_keys.len() < MOST_SALTED_KEYS
            && key.whole
            && key.weight >= least_hot_weight
            && let Some(partition) = hash.partition(Some(&key.bytes), partitions)
            && load[partition as usize] > mean * EVEN_ENOUGH
        {
            load[partition as usize] -= key.weight as f64;
            salted_keys.push(key);
        }
    }

    let mut plan = SaltPlan::builder()
        .separator(separator)
        .distinct_partitions(hash, partitions);
    for key in salted_keys {
        let mut quietest: Vec<_> = (0..load.len()).collect();
        quietest.sort_by(|&a, &b| load[a].total_cmp(&load[b]));
        let bucket_weight = |buckets: usize| key.weight as f64 / buckets as f64;
        // Any peak within 10% of the mean is as good as another, so the fewest buckets then win.
        let peak =
            |buckets: usize| (load[quietest[buckets - 1]] + bucket_weight(buckets)).max(mean * 1.1);
        let buckets = (1..=load.len().min(MOST_BUCKETS))
            .min_by(|&a, &b| peak(a).total_cmp(&peak(b)))
            .unwrap_or(1);
        let chosen = &quietest[..buckets];
        for &partition in chosen {
            load[partition] += bucket_weight(buckets);
        }
        plan = plan.hot_key_on(&key.bytes, chosen.iter().map(|&partition| partition as u32));
    }
    Ok(Proposal {
        plan: plan.build()?,
        load,
    })
}

/// The fewest partitions, to within 1%, at which none has a share of the records above `limit`. The
/// heaviest keys are hashed, and the rest are taken as even.
pub(super) fn partitions_needed(
    hash: KeyHash,
    keys: &[&HeavyKey],
    records: u64,
    limit: f64,
) -> Option<u32> {
    /// Allows for rounding, so that a load which fits exactly is taken to fit.
    const TOLERANCE: f64 = 1e-9;

    let share = |key: &HeavyKey| key.weight as f64 / records as f64;
    let hashed_keys: Vec<_> = keys
        .iter()
        .filter(|key| key.whole && hash.places(Some(&key.bytes)))
        .collect();
    let even_share = 1.0 - hashed_keys.iter().map(|key| share(key)).sum::<f64>();
    let is_enough = |partitions: u32| {
        let mut load = vec![even_share / f64::from(partitions); partitions as usize];
        for key in &hashed_keys {
            let partition = hash.partition(Some(&key.bytes), partitions).unwrap_or(0) as usize;
            load[partition] += share(key);
            if load[partition] > limit * (1.0 + TOLERANCE) {
                return false;
            }
        }
        true
    };
    let mut partitions = (1.0 / limit - TOLERANCE).ceil().max(1.0) as u32;
    while partitions <= MAX_PARTITIONS.min(hash.max_partitions()) {
        if is_enough(partitions) {
            return Some(partitions);
        }
        partitions += partitions / 100 + 1;
    }
    None
}
