//! How the leader of a classic group shares out the partitions.

mod sticky;

use std::collections::BTreeMap;

use kurier_protocol::consumer_protocol::{PartitionsByTopic, Subscription};

use crate::config::Assignor;

/// One member, as its leader sees it.
#[derive(Clone, Debug, Default)]
pub(super) struct Candidate {
    pub(super) member_id: String,
    pub(super) instance_id: Option<String>,
    pub(super) subscription: Subscription,
}

/// The number of partitions of each topic that exists.
pub(super) type PartitionCounts<'a> = BTreeMap<&'a str, u32>;

/// Each member's partitions, in the order in which it leaves `members`.
pub(super) fn assign(
    assignor: Assignor,
    members: &mut [Candidate],
    counts: &PartitionCounts<'_>,
) -> Vec<PartitionsByTopic> {
    // A static member gets a new member id at each restart, so its place goes by its instance id.
    members.sort_by(|a, b| {
        let key = |member: &Candidate| (member.instance_id.is_none(), member.instance_id.clone());
        key(a)
            .cmp(&key(b))
            .then_with(|| a.member_id.cmp(&b.member_id))
    });
    match assignor {
        Assignor::Range => range(members, counts),
        Assignor::RoundRobin => round_robin(members, counts),
        Assignor::CooperativeSticky => sticky::assign(members, counts),
    }
}

/// The indexes of the members that want a topic.
fn subscribers(members: &[Candidate], topic: &str) -> Vec<usize> {
    let wants = |&index: &usize| members[index].subscription.topics.contains(topic);
    (0..members.len()).filter(wants).collect()
}

fn range(members: &[Candidate], counts: &PartitionCounts<'_>) -> Vec<PartitionsByTopic> {
    let mut shares = vec![PartitionsByTopic::new(); members.len()];
    for (&topic, &count) in counts {
        let subscribers = subscribers(members, topic);
        let mut next = 0;
        for (turn, &member) in subscribers.iter().enumerate() {
            let share = (count - next).div_ceil((subscribers.len() - turn) as u32);
            if share > 0 {
                shares[member].insert(topic.to_owned(), (next..next + share).collect());
            }
            next += share;
        }
    }
    shares
}

fn round_robin(members: &[Candidate], counts: &PartitionCounts<'_>) -> Vec<PartitionsByTopic> {
    let mut shares = vec![PartitionsByTopic::new(); members.len()];
    let mut next_member = 0;
    for (&topic, &count) in counts {
        let subscribers = subscribers(members, topic);
        let first = subscribers.partition_point(|&member| member < next_member);
        for (partition, &member) in (0..count).zip(subscribers.iter().cycle().skip(first)) {
            shares[member]
                .entry(topic.to_owned())
                .or_default()
                .insert(partition);
            next_member = member + 1;
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn member(id: &str, topics: &[&str]) -> Candidate {
        let mut member = Candidate {
            member_id: id.to_owned(),
            ..Candidate::default()
        };
        member.subscription.topics = topics.iter().map(|&topic| topic.to_owned()).collect();
        member
    }

    /// Each member's share, as in "a0 a1 b0".
    pub(super) fn shown(shares: &[PartitionsByTopic]) -> Vec<String> {
        let show = |share: &PartitionsByTopic| {
            let names = share.iter().flat_map(|(topic, numbers)| {
                numbers.iter().map(move |number| format!("{topic}{number}"))
            });
            names.collect::<Vec<_>>().join(" ")
        };
        shares.iter().map(show).collect()
    }

    #[test]
    fn range_and_round_robin_share_out_as_the_other_clients_do() {
        let mut members = [
            member("2", &["a", "b"]),
            member("1", &["a", "b"]),
            member("3", &["b", "gone"]),
        ];
        let counts = [("a", 3), ("b", 4)].into();
        let shares = assign(Assignor::Range, &mut members, &counts);
        assert_eq!(shown(&shares), ["a0 a1 b0 b1", "a2 b2", "b3"]);
        let shares = assign(Assignor::RoundRobin, &mut members, &counts);
        assert_eq!(shown(&shares), ["a0 a2 b2", "a1 b0 b3", "b1"]);
    }

    #[test]
    fn static_members_come_first_by_instance_id_and_a_spare_member_gets_an_empty_share() {
        let mut members = [
            member("1", &["a"]),
            member("2", &["a"]),
            member("3", &["a"]),
        ];
        members[1].instance_id = Some("y".to_owned());
        members[2].instance_id = Some("x".to_owned());
        let shares = assign(Assignor::Range, &mut members, &[("a", 2)].into());
        assert_eq!(members.map(|member| member.member_id), ["3", "2", "1"]);
        assert_eq!(shown(&shares), ["a0", "a1", ""]);
    }
}
