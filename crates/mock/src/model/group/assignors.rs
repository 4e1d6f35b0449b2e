//! The coordinator's own assignors, for groups of KIP-848.

use std::collections::{BTreeMap, BTreeSet};

use kurier_protocol::Uuid;

/// Partitions, each as its topic's id and its number.
pub(super) type Partitions = BTreeSet<(Uuid, i32)>;
/// The partition count of each topic that a member subscribes to.
pub(super) type Subscription = BTreeMap<Uuid, i32>;

/// One member's side of an assignment.
#[derive(Debug)]
pub(super) struct Share<'a> {
    pub(super) subscription: &'a Subscription,
    /// Comes in as the member's last target, and goes out as its next.
    pub(super) target: &'a mut Partitions,
}

fn all_topics(shares: &[Share<'_>]) -> Subscription {
    let topics = shares.iter().flat_map(|share| share.subscription);
    topics.map(|(&id, &count)| (id, count)).collect()
}

/// Each topic's subscribers take consecutive runs of its partitions.
pub(super) fn range(shares: &mut [Share<'_>]) {
    for share in shares.iter_mut() {
        share.target.clear();
    }
    for (topic, count) in all_topics(shares) {
        let mut subscribers: Vec<_> = shares
            .iter_mut()
            .filter(|share| share.subscription.contains_key(&topic))
            .collect();
        let subscriber_count = subscribers.len();
        for number in 0..count {
            let index = number as usize * subscriber_count / count as usize;
            subscribers[index].target.insert((topic, number));
        }
    }
}

/// Evens out the shares, and otherwise leaves each partition where it is.
pub(super) fn uniform(shares: &mut [Share<'_>]) {
    let mut owners = BTreeMap::new();
    for (index, share) in shares.iter_mut().enumerate() {
        share
            .target
            .retain(|(topic, _)| share.subscription.contains_key(topic));
        owners.extend(share.target.iter().map(|&partition| (partition, index)));
    }
    let topics = all_topics(shares).into_iter();
    let mut partitions: Vec<_> = topics
        .flat_map(|(topic, count)| (0..count).map(move |number| (topic, number)))
        .collect();
    // Partitions with no owner go first, since placing them may leave nothing else to move.
    partitions.sort_by_key(|partition| owners.contains_key(partition));
    let mut is_settled = false;
    while !is_settled {
        is_settled = true;
        for &partition in &partitions {
            let subscribers = (0..shares.len())
                .filter(|&index| shares[index].subscription.contains_key(&partition.0));
            let Some(lightest) = subscribers.min_by_key(|&index| shares[index].target.len()) else {
                continue;
            };
            if let Some(&owner) = owners.get(&partition) {
                if shares[owner].target.len() <= shares[lightest].target.len() + 1 {
                    continue;
                }
                shares[owner].target.remove(&partition);
            }
            shares[lightest].target.insert(partition);
            owners.insert(partition, lightest);
            is_settled = false;
        }
    }
}
