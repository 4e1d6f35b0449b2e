//! The calls about groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use kurier_cluster::TopicPartition;
use kurier_protocol::offset_fetch::StoredOffset;

use super::Client;
use crate::groups::{
    self, GroupDescription, GroupList, Lag, OffsetChange, ResetTo, description, lag, listing,
    offsets, reset,
};
use crate::leaders::ByPartition;
use crate::pending::Pending;

impl Client {
    /// The groups of every broker that answers, and the errors of those that do not.
    pub fn list_groups(&self) -> Pending<GroupList> {
        self.call(listing::list)
    }

    /// A group of either protocol, with its members and their partitions.
    pub fn describe_group(&self, group: &str) -> Pending<GroupDescription> {
        let group = group.to_owned();
        self.call(async move |mut requester| description::describe(&mut requester, &group).await)
    }

    /// Every offset that a group has stored. A group that does not exist has none.
    pub fn group_offsets(&self, group: &str) -> Pending<ByPartition<i64>> {
        let group = group.to_owned();
        self.call(async move |mut requester| offsets::fetch_all(&mut requester, &group).await)
    }

    /// How far a group is behind, in each partition of the topics that it reads.
    pub fn group_lag(&self, group: &str) -> Pending<ByPartition<Lag>> {
        let group = group.into();
        self.call(|requester| lag::lag(requester, group, None))
    }

    /// [`Client::group_lag`] for one topic. It is empty if the group does not read the topic.
    pub fn group_lag_in(&self, group: &str, topic: &str) -> Pending<ByPartition<Lag>> {
        let group = group.into();
        self.call_about(topic, |requester, topic| {
            lag::lag(requester, group, Some(topic))
        })
    }

    /// Where a reset would move a group's offsets. It changes nothing: give the new offsets to
    /// [`Client::set_group_offsets`].
    pub fn plan_reset(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
        target: ResetTo,
    ) -> Pending<ByPartition<OffsetChange>> {
        let group = group.into();
        let partitions = partitions.into_iter().collect();
        self.call(move |requester| reset::plan(requester, group, partitions, target))
    }

    /// Stores offsets for a group that has no members.
    pub fn set_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Pending<ByPartition<()>> {
        let group = group.into();
        let wanted = offsets.into_iter().collect();
        self.call(|requester| offsets::store(requester, group, wanted))
    }

    /// Deletes a group that has no members, with its offsets.
    pub fn delete_group(&self, group: &str) -> Pending<()> {
        let group = group.into();
        self.call(|requester| groups::delete(requester, group))
    }
}

#[doc(hidden)]
impl Client {
    /// Every group, or only the one with this id if it exists, as DescribeGroups gives them.
    pub fn describe_classic_groups(&self, only: Option<&str>) -> Pending<Vec<GroupDescription>> {
        let only = only.map(str::to_owned);
        self.call(|requester| listing::describe_all(requester, only))
    }

    /// What a group has stored. At `read_committed` it waits for the transactions that hold offsets.
    pub fn stored_offsets(
        &self,
        group: &str,
        partitions: BTreeSet<TopicPartition>,
    ) -> Pending<ByPartition<Option<StoredOffset>>> {
        let group = Arc::<str>::from(group);
        let requires_stable = self.shared.config.read_committed;
        self.call(async move |mut requester| {
            offsets::fetch(&mut requester, &group, Some(partitions), requires_stable).await
        })
    }
}
