//! The calls about the logs of a topic's partitions.

use std::ops::Range;

use kurier_cluster::state::MetadataQuery;
use kurier_cluster::{Error, TopicPartition};
use kurier_protocol::list_offsets::{IsolationLevel, LogPoint};

use super::Client;
use crate::core::Requester;
use crate::description::partitions_of;
use crate::leaders::{self, ByPartition};
use crate::pending::Pending;

impl Client {
    /// For each partition, the range from its oldest offset to the one that its next record will get.
    pub fn topic_offsets(&self, topic: &str) -> Pending<ByPartition<Range<i64>>> {
        self.call_about(topic, async |mut requester, topic| {
            let partitions = look_up(&mut requester, &topic).await?;
            leaders::ranges_of(&mut requester, &partitions).await
        })
    }

    /// For each partition, the offset of the first record at or after these milliseconds since 1970,
    /// or `None` if no record is that late.
    pub fn offsets_by_time(&self, topic: &str, millis: i64) -> Pending<ByPartition<Option<i64>>> {
        self.call_about(topic, async move |mut requester, topic| {
            let partitions = look_up(&mut requester, &topic).await?.into_iter();
            let points = partitions.map(|id| (id, LogPoint::Time(millis))).collect();
            leaders::offsets_of(&mut requester, points, IsolationLevel::ReadUncommitted).await
        })
    }

    /// For each partition, the bytes of its log on its leader. It needs the right to describe the cluster.
    pub fn topic_sizes(&self, topic: &str) -> Pending<ByPartition<u64>> {
        self.call_about(topic, async |mut requester, topic| {
            let partitions = look_up(&mut requester, &topic).await?;
            leaders::sizes_of(&mut requester, partitions).await
        })
    }

    /// Deletes each partition's records before an offset, and gives its new oldest offset.
    pub fn delete_records(
        &self,
        before: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Pending<ByPartition<i64>> {
        // On the wire, -1 would mean every record.
        let offsets = before
            .into_iter()
            .map(|(id, offset)| (id, Some(offset.max(0))));
        self.delete_records_or_all(offsets.collect())
    }

    /// [`Client::delete_records`], where `None` is the partition's end.
    #[doc(hidden)]
    pub fn delete_records_or_all(
        &self,
        offsets: std::collections::BTreeMap<TopicPartition, Option<i64>>,
    ) -> Pending<ByPartition<i64>> {
        self.call(async |mut requester| leaders::delete_records(&mut requester, offsets).await)
    }
}

async fn look_up(requester: &mut Requester, topic: &str) -> Result<Vec<TopicPartition>, Error> {
    let metadata = requester.metadata(&MetadataQuery::topics([topic])).await?;
    partitions_of(&metadata, topic)
}
