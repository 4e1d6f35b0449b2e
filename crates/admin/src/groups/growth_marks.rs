//! The growth marks that new offsets must carry, so that a reset does not cost moved keys their order.

use std::collections::{BTreeMap, BTreeSet};

use kurier_cluster::state::MetadataQuery;
use kurier_cluster::{Error, TopicPartition};
use kurier_protocol::growth_mark::{GrowthMark, StoredWait, count_before};

use crate::core::Requester;
use crate::leaders::ByPartition;
use kurier_protocol::offset_fetch::StoredOffset;

/// A member holds this to its own `group.growth.order.ms`.
const WHOLE_WAIT: u32 = u32::MAX;

/// A topic that has no mark gets none, since other clients may have a use of their own for the metadata.
pub(super) async fn for_new_offsets(
    requester: &mut Requester,
    stored: ByPartition<Option<StoredOffset>>,
    offsets: &BTreeMap<TopicPartition, i64>,
) -> Result<BTreeMap<TopicPartition, GrowthMark>, Error> {
    let mut present = BTreeMap::new();
    let mut counts = BTreeMap::<_, BTreeSet<_>>::new();
    for (id, stored) in stored {
        if let Ok(Some(stored)) = stored
            && let (Some(mark), _) = GrowthMark::split_off(&stored.metadata)
        {
            counts
                .entry(id.topic.clone())
                .or_default()
                .insert(mark.partitions);
            present.insert(id, (mark, stored.offset));
        }
    }
    let metadata = requester
        .metadata(&MetadataQuery::topics(counts.keys().cloned()))
        .await?;
    let mark_for = |id: &TopicPartition, offset: i64| {
        let old_count = count_before(id.partition, counts.get(&id.topic)?);
        let wait = |seconds| old_count.map(|old_count| StoredWait { old_count, seconds });
        Some(match present.get(id) {
            // Records that are read again wait, once, for the old partitions to be read again.
            Some(&(mark, before)) if offset < before => GrowthMark {
                wait: mark.wait.or(wait(0)),
                ..mark
            },
            Some(&(mark, _)) => mark,
            None => GrowthMark {
                partitions: metadata.described_topic(&id.topic).ok()?.partitions.len() as u32,
                wait: wait(WHOLE_WAIT),
            },
        })
    };
    let marks = offsets
        .iter()
        .filter_map(|(id, &offset)| Some((id.clone(), mark_for(id, offset)?)));
    Ok(marks.collect())
}
