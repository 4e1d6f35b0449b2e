//! What to do about a load: which keys to salt, and how many partitions to have.

use kurier::KeyHash;
use kurier::keys::{SaltError, SaltPlan};
use kurier_cluster::state::MAX_PARTITIONS;
use kurier_keys::HeavyKey;

/// A busiest partition of up to this many times the mean is not worth salting for.
pub(super) const EVEN_ENOUGH: f64 = 1.25;
const MOST_SALTED_KEYS: usize = 100;
/// More would be no gain to any topic, and a plan must stay readable.
const MOST_BUCKETS: usize = 4096;
/// A lighter key is not hot, whatever its share of a small input.
const FEWEST_HOT_RECORDS: u64 = 10;

/// The busiest partition's load over the mean.
pub(super) fn skew(load: &[f64]) -> f64 {
    load.iter().copied().fold(0.0, f64::max) * load.len() as f64 / load.iter().sum::<f64>()
}

/// A plan and the load after it. `keys` are heaviest first.
///
/// It takes hot keys off each partition that is too busy, and gives each the fewest buckets that
/// fit on the quietest partitions.
pub(super) fn salting(
    (hash, separator): (KeyHash, &str),
    before: &[f64],
    keys: &[&HeavyKey],
) -> Result<(SaltPlan, Vec<f64>), SaltError> {
    let (partitions, mut load) = (before.len() as u32, before.to_vec());
    let mean = load.iter().sum::<f64>() / f64::from(partitions);
    let is_hot = |key: &HeavyKey| key.weight >= FEWEST_HOT_RECORDS.max((mean / 10.0) as u64);
    let lift = |key: &&&HeavyKey| {
        let home = hash
            .partition(Some(&key.bytes), partitions)
            .map(|at| &mut load[at as usize]);
        let busy = home.filter(|load| **load > mean * EVEN_ENOUGH);
        busy.map(|load| *load -= key.weight as f64).is_some()
    };
    let hot = keys.iter().filter(|key| key.whole && is_hot(key));
    let lifted: Vec<_> = hot.filter(lift).take(MOST_SALTED_KEYS).collect();

    let mut plan = SaltPlan::builder()
        .separator(separator)
        .distinct_partitions(hash, partitions);
    for key in lifted {
        let mut quietest: Vec<_> = (0..load.len()).collect();
        quietest.sort_by(|&a, &b| load[a].total_cmp(&load[b]));
        let part = |buckets: usize| key.weight as f64 / buckets as f64;
        let peak = |buckets: &usize| (load[quietest[buckets - 1]] + part(*buckets)).max(mean * 1.1);
        let choices = 1..=load.len().min(MOST_BUCKETS);
        let buckets = choices
            .min_by(|a, b| peak(a).total_cmp(&peak(b)))
            .unwrap_or(1);
        quietest[..buckets]
            .iter()
            .for_each(|&at| load[at] += part(buckets));
        plan = plan.hot_key_on(&key.bytes, quietest[..buckets].iter().map(|&at| at as u32));
    }
    Ok((plan.build()?, load))
}

/// The fewest partitions, to within 1%, at which none has more than `limit` of the records. The
/// heaviest keys are hashed, and the rest taken as even.
pub(super) fn partitions_needed(
    hash: KeyHash,
    keys: &[&HeavyKey],
    records: u64,
    limit: f64,
) -> Option<u32> {
    let share = |key: &HeavyKey| key.weight as f64 / records as f64;
    let placed = |key: &&&HeavyKey| key.whole && hash.places(Some(&key.bytes));
    let keys: Vec<_> = keys.iter().filter(placed).collect();
    let rest = 1.0 - keys.iter().map(|key| share(key)).sum::<f64>();
    let suffices = |&partitions: &u32| {
        let mut load = vec![rest / f64::from(partitions); partitions as usize];
        keys.iter().all(|key| {
            let at = hash.partition(Some(&key.bytes), partitions).unwrap_or(0) as usize;
            load[at] += share(key);
            load[at] <= limit * (1.0 + 1e-9)
        })
    };
    let fewest = (1.0 / limit - 1e-9).ceil().max(1.0) as u32;
    let counts = std::iter::successors(Some(fewest), |count| count.checked_add(count / 100 + 1));
    let most = MAX_PARTITIONS.min(hash.max_partitions());
    counts.take_while(|&count| count <= most).find(suffices)
}
