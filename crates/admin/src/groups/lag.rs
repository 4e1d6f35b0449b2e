//! How far a group is behind, in records and in time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kurier_cluster::state::MetadataQuery;
use kurier_cluster::{Error, TopicPartition};
use kurier_protocol::ErrorCode;

use super::{description, offsets};
use crate::core::Requester;
use crate::description::partitions_of;
use crate::leaders::{self, ByPartition};
use crate::timestamps::{self, NextRecord};

/// Where a group stands in one partition.
#[derive(Clone, Debug)]
pub struct Lag {
    stored: Option<i64>,
    log: Range<i64>,
    /// `None` if the record could not be fetched.
    next: Option<NextRecord>,
    client_id: Option<String>,
}

impl Lag {
    /// The group's stored offset.
    pub fn stored_offset(&self) -> Option<i64> {
        self.stored
    }

    /// From the partition's oldest offset to the one that its next record will get.
    pub fn log(&self) -> Range<i64> {
        self.log.clone()
    }

    /// The offsets between the stored one and the end, as Kafka's own tool counts them. That includes
    /// the markers of transactions, and records that have been removed.
    pub fn records(&self) -> Option<u64> {
        Some(self.log.end.saturating_sub(self.stored?).max(0) as u64)
    }

    /// Whether the log holds a record that the group has not finished. With no stored offset, that
    /// is any record.
    pub fn is_behind(&self) -> bool {
        !matches!(self.next, Some(NextRecord::None))
    }

    /// The age of the oldest record that the group has not finished, by the record's own timestamp.
    /// It is zero if there is no such record, and `None` if the record has no time or may not be read.
    pub fn time_behind(&self, now: SystemTime) -> Option<Duration> {
        let NextRecord::Found(millis) = self.next? else {
            return Some(Duration::ZERO);
        };
        let written = UNIX_EPOCH.checked_add(Duration::from_millis(millis?.try_into().ok()?))?;
        Some(now.duration_since(written).unwrap_or_default())
    }

    /// The `client.id` of the member that owns the partition.
    pub fn owner(&self) -> Option<&str> {
        self.client_id.as_deref()
    }

    fn first_unfinished(&self) -> i64 {
        self.stored.unwrap_or(0).max(self.log.start)
    }
}

/// For every partition of the topics that the group has offsets for or owns, or of `only` among those.
pub(crate) async fn lag(
    mut requester: Requester,
    group: Arc<str>,
    only: Option<Arc<str>>,
) -> Result<ByPartition<Lag>, Error> {
    let mut stored = offsets::fetch_all(&mut requester, &group).await?;
    let members = match description::describe(&mut requester, &group).await {
        Ok(described) => described.members,
        // Kafka Streams' own kind of group has offsets, and answers neither request.
        Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) && !stored.is_empty() => {
            Vec::new()
        }
        Err(error) => return Err(error),
    };
    let mut owners = BTreeMap::new();
    for member in members {
        owners.extend(
            member
                .partitions
                .into_iter()
                .map(|id| (id, member.client_id.clone())),
        );
    }
    let mut partitions: BTreeSet<_> = stored.keys().chain(owners.keys()).cloned().collect();
    partitions.retain(|id| only.as_ref().is_none_or(|topic| id.topic == *topic));
    add_other_partitions(&mut requester, &mut partitions).await?;

    let mut lags = ByPartition::new();
    for (id, log) in leaders::ranges_of(&mut requester, &Vec::from_iter(partitions)).await? {
        let lag = log.and_then(|log| {
            Ok(Lag {
                stored: stored.remove(&id).transpose()?,
                log,
                next: Some(NextRecord::None),
                client_id: owners.remove(&id),
            })
        });
        lags.insert(id, lag);
    }
    find_next_records(&mut requester, &mut lags).await?;
    Ok(lags)
}

async fn add_other_partitions(
    requester: &mut Requester,
    partitions: &mut BTreeSet<TopicPartition>,
) -> Result<(), Error> {
    let topics: BTreeSet<_> = partitions.iter().map(|id| id.topic.clone()).collect();
    let metadata = requester
        .metadata(&MetadataQuery::topics(topics.clone()))
        .await?;
    for topic in topics {
        // If the topic has gone, the partitions that are known get that error.
        partitions.extend(partitions_of(&metadata, &topic).unwrap_or_default());
    }
    Ok(())
}

async fn find_next_records(
    requester: &mut Requester,
    lags: &mut ByPartition<Lag>,
) -> Result<(), Error> {
    let mut wanted = BTreeMap::new();
    for (id, lag) in lags.iter_mut() {
        if let Ok(lag) = lag
            && lag.first_unfinished() < lag.log.end
        {
            lag.next = None;
            wanted.insert(id.clone(), lag.first_unfinished());
        }
    }
    for (id, next) in timestamps::next_records(requester, wanted).await? {
        if let Some(Ok(lag)) = lags.get_mut(&id) {
            lag.next = next.ok();
        }
    }
    Ok(())
}
