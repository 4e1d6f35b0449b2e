//! Working out where a reset would move a group's offsets.

use std::sync::Arc;

use kurier_cluster::{Error, ErrorKind, TopicPartition};
use kurier_protocol::list_offsets::{IsolationLevel, LogPoint};

use super::offsets;
use crate::core::Requester;
use crate::leaders::{self, ByPartition};

/// Where to move a group's offsets. An offset that the log does not hold becomes its nearer end.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ResetTo {
    /// The oldest record.
    Earliest,
    /// Past the newest record.
    Latest,
    /// This offset.
    Offset(i64),
    /// The first record at or after these milliseconds since 1970, or else past the newest.
    Time(i64),
    /// The stored offset plus this number, which may be negative.
    Shift(i64),
}

/// One partition's part in a reset.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct OffsetChange {
    /// The offset that the group has stored.
    pub from: Option<i64>,
    /// The offset that would replace it.
    pub to: i64,
}

pub(crate) async fn plan(
    mut requester: Requester,
    group: Arc<str>,
    partitions: Vec<TopicPartition>,
    target: ResetTo,
) -> Result<ByPartition<OffsetChange>, Error> {
    let mut stored = offsets::fetch_all(&mut requester, &group).await?;
    // The ends come before the times, so that a record which is written between them is not passed over.
    let logs = leaders::ranges_of(&mut requester, &partitions).await?;
    let mut at_time = ByPartition::new();
    if let ResetTo::Time(millis) = target {
        let points = partitions
            .into_iter()
            .map(|id| (id, LogPoint::Time(millis)));
        at_time = leaders::offsets_of(
            &mut requester,
            points.collect(),
            IsolationLevel::ReadUncommitted,
        )
        .await?;
    }
    let changes = logs.into_iter().map(|(id, log)| {
        let change = log.and_then(|log| {
            let from = stored.remove(&id).transpose()?;
            let wanted = match target {
                ResetTo::Earliest => log.start,
                ResetTo::Latest => log.end,
                ResetTo::Offset(offset) => offset,
                ResetTo::Time(_) => at_time
                    .remove(&id)
                    .transpose()?
                    .flatten()
                    .unwrap_or(log.end),
                ResetTo::Shift(by) => from
                    .ok_or_else(|| nothing_to_shift(&id))?
                    .saturating_add(by),
            };
            let to = wanted.min(log.end).max(log.start);
            Ok(OffsetChange { from, to })
        });
        (id, change)
    });
    Ok(changes.collect())
}

fn nothing_to_shift(id: &TopicPartition) -> Error {
    let message = format!("the group has no offset to shift for {id}; name an offset or a time");
    Error::new(ErrorKind::Rejected, message)
}
