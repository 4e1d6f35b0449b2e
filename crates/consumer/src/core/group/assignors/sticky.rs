//! The cooperative-sticky assignor: balance first, then as few moves as possible, and no partition
//! goes to a new owner in the round that takes it from its old one.

use std::collections::{BTreeMap, BTreeSet};

use kurier_protocol::consumer_protocol::{PartitionsByTopic, StickyUserData};

use super::{Candidate, PartitionCounts, subscribers};

/// Who had a partition last.
#[derive(Clone, Copy, Debug)]
struct Claim {
    /// `None` if two members claim it for the same generation, so that neither can be believed.
    member: Option<usize>,
    generation: Option<i32>,
}

type Partition<'a> = (&'a str, u32);

pub(super) fn assign(
    members: &[Candidate],
    counts: &PartitionCounts<'_>,
) -> Vec<PartitionsByTopic> {
    let user_data: Vec<_> = members
        .iter()
        .map(|member| {
            StickyUserData::decode(member.subscription.user_data.as_deref().unwrap_or_default())
        })
        .collect();
    // An eager member owns nothing while it joins, and says in its user data what it had.
    let mut owners = BTreeMap::new();
    let mut earlier_owners = BTreeMap::new();
    for (index, (member, data)) in members.iter().zip(&user_data).enumerate() {
        let generation = member.subscription.generation.or(data.generation);
        add_claims(&mut owners, &member.subscription.owned, index, generation);
        add_claims(
            &mut earlier_owners,
            &data.partitions,
            index,
            data.generation,
        );
    }

    let mut plan = Plan::new(members, counts);
    let mut unclaimed = Vec::new();
    for (&topic, &count) in counts {
        for partition in (0..count).map(|number| (topic, number)) {
            let claim = owners.get(&partition).or(earlier_owners.get(&partition));
            match claim.and_then(|claim| claim.member) {
                Some(member) if members[member].subscription.topics.contains(topic) => {
                    plan.give(member, partition)
                }
                _ => unclaimed.push(partition),
            }
        }
    }
    // The partitions with the fewest takers are placed while there is still a choice for the rest.
    unclaimed.sort_by_key(|(topic, _)| plan.subscribers[topic].len());
    for partition in unclaimed {
        if let Some(member) = plan.least_loaded(partition.0) {
            plan.give(member, partition);
        }
    }
    while plan.even_out() {}

    let mut shares = vec![PartitionsByTopic::new(); members.len()];
    for (member, held) in plan.held.iter().enumerate() {
        for (&topic, numbers) in held {
            let is_free = |number: &u32| {
                owners
                    .get(&(topic, *number))
                    .is_none_or(|claim: &Claim| claim.member == Some(member))
            };
            let given: BTreeSet<_> = numbers.iter().copied().filter(is_free).collect();
            if !given.is_empty() {
                shares[member].insert(topic.to_owned(), given);
            }
        }
    }
    shares
}

/// Of two claims to a partition, the one of the later generation stands.
fn add_claims<'a>(
    claims: &mut BTreeMap<Partition<'a>, Claim>,
    claimed: &'a PartitionsByTopic,
    member: usize,
    generation: Option<i32>,
) {
    let own = Claim {
        member: Some(member),
        generation,
    };
    for (topic, numbers) in claimed {
        for &number in numbers {
            let claim = claims.entry((topic.as_str(), number)).or_insert(own);
            if generation > claim.generation {
                *claim = own;
            } else if generation == claim.generation && claim.member != own.member {
                claim.member = None;
            }
        }
    }
}

/// Where the partitions are to end up.
struct Plan<'a> {
    subscribers: BTreeMap<&'a str, Vec<usize>>,
    /// By member and topic. Those given last, which the member did not have before, move first.
    held: Vec<BTreeMap<&'a str, Vec<u32>>>,
    loads: Vec<usize>,
}

impl<'a> Plan<'a> {
    fn new(members: &[Candidate], counts: &PartitionCounts<'a>) -> Self {
        Self {
            subscribers: counts
                .keys()
                .map(|&topic| (topic, subscribers(members, topic)))
                .collect(),
            held: vec![BTreeMap::new(); members.len()],
            loads: vec![0; members.len()],
        }
    }

    fn give(&mut self, member: usize, partition: Partition<'a>) {
        let (topic, number) = partition;
        self.held[member].entry(topic).or_default().push(number);
        self.loads[member] += 1;
    }

    fn least_loaded(&self, topic: &str) -> Option<usize> {
        let subscribers = self.subscribers.get(topic)?.iter().copied();
        subscribers.min_by_key(|&member| self.loads[member])
    }

    /// Moves one partition from the fullest member that can give one to a member with at least two
    /// fewer. Returns false if there is no such move.
    fn even_out(&mut self) -> bool {
        let mut by_load: Vec<_> = (0..self.loads.len()).collect();
        by_load.sort_by_key(|&member| std::cmp::Reverse(self.loads[member]));
        for giver in by_load {
            let mut topics = self.held[giver]
                .iter()
                .filter(|(_, numbers)| !numbers.is_empty());
            let found = topics.find_map(|(&topic, _)| {
                let taker = self.least_loaded(topic)?;
                (self.loads[taker] + 2 <= self.loads[giver]).then_some((topic, taker))
            });
            if let Some((topic, taker)) = found
                && let Some(number) = self.held[giver].get_mut(topic).and_then(Vec::pop)
            {
                self.loads[giver] -= 1;
                self.give(taker, (topic, number));
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{member, shown};
    use super::*;

    fn owning(id: &str, generation: i32, numbers: &[u32]) -> Candidate {
        let mut member = member(id, &["a"]);
        member.subscription.generation = Some(generation);
        member.subscription.owned = [("a".to_owned(), numbers.iter().copied().collect())].into();
        member
    }

    #[test]
    fn a_partition_that_moves_is_given_to_nobody_until_its_owner_has_let_go() {
        let counts = [("a", 6)].into();
        let first = [
            owning("1", 4, &[0, 1, 2]),
            owning("2", 4, &[3, 4, 5]),
            member("3", &["a"]),
        ];
        assert_eq!(shown(&assign(&first, &counts)), ["a0 a1", "a3 a4", ""]);
        let second = [
            owning("1", 5, &[0, 1]),
            owning("2", 5, &[3, 4]),
            owning("3", 5, &[]),
        ];
        assert_eq!(
            shown(&assign(&second, &counts)),
            ["a0 a1", "a3 a4", "a2 a5"]
        );
    }

    #[test]
    fn the_newer_of_two_claims_wins_and_equal_claims_both_lose() {
        let counts = [("a", 2)].into();
        let stale = [owning("1", 3, &[0, 1]), owning("2", 4, &[0])];
        assert_eq!(shown(&assign(&stale, &counts)), ["a1", "a0"]);
        let equal = [owning("1", 4, &[0, 1]), owning("2", 4, &[0])];
        assert_eq!(shown(&assign(&equal, &counts)), ["a1", ""]);
    }

    #[test]
    fn an_eager_member_gets_back_what_it_had_and_the_rest_moves_at_once() {
        let mut members = [member("1", &["a"]), member("2", &["a"])];
        let had = StickyUserData {
            partitions: [("a".to_owned(), [0, 1, 2, 3].into())].into(),
            generation: Some(4),
        };
        members[1].subscription.user_data = Some(had.encode());
        assert_eq!(
            shown(&assign(&members, &[("a", 4)].into())),
            ["a2 a3", "a0 a1"]
        );
    }

    #[test]
    fn any_subscriptions_settle_in_two_rounds_with_each_partition_owned_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let counts: PartitionCounts<'_> = ["a", "b", "c"]
                .map(|topic| (topic, random.u32(1..9)))
                .into();
            let mut members: Vec<Candidate> = Vec::new();
            for generation in 0..5 {
                let topics =
                    random.choose_multiple(counts.keys().copied(), 1 + generation as usize % 3);
                members.push(member(&generation.to_string(), &topics));
                for _round in 0..2 {
                    for (share, member) in assign(&members, &counts).into_iter().zip(&mut members) {
                        member.subscription.owned = share;
                        member.subscription.generation = Some(generation);
                    }
                }
                for (&topic, &count) in &counts {
                    let owners = members
                        .iter()
                        .filter_map(|member| member.subscription.owned.get(topic));
                    let mut owned: Vec<_> = owners.flatten().copied().collect();
                    owned.sort_unstable();
                    let expected = if subscribers(&members, topic).is_empty() {
                        0
                    } else {
                        count
                    };
                    assert_eq!(
                        owned,
                        Vec::from_iter(0..expected),
                        "{topic} in {members:#?}"
                    );
                }
            }
        }
    }
}
