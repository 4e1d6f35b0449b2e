//! Describing a manual consumer's partitions to its caller.

use crate::core::group::Parts;
use crate::event::{Event, GroupSnapshot, PartitionSnapshot, Snapshot};

pub(super) fn give(group: Option<GroupSnapshot>, parts: &Parts<'_>) {
    let mut buffer = parts.buffer.lock();
    let mut partitions = Vec::new();
    for queue in buffer.all() {
        let id = queue.id();
        let state = parts.assignment.get(id);
        let topic = parts.cluster.metadata().topic(&id.topic);
        let leader = topic.and_then(|topic| topic.leader(id.partition).broker);
        let (waiting_records, waiting_bytes) = queue.waiting();
        partitions.push(PartitionSnapshot {
            topic: id.topic.clone(),
            partition: id.partition,
            leader: leader.map(|broker| broker.0),
            fetch_offset: state.and_then(|state| state.fetch_offset()),
            position: queue.manual.position,
            stored: queue.manual.stored.as_ref().map(|stored| stored.offset),
            committed: queue.committed,
            log_start: state.and_then(|state| state.log_start),
            high_watermark: state.and_then(|state| state.high_watermark),
            readable_end: state.and_then(|state| state.readable_end),
            waiting_records,
            waiting_bytes,
            fetched_records: queue.manual.fetched_records,
            fetched_bytes: queue.manual.fetched_bytes,
        });
    }
    let (earlier_records, earlier_bytes) = buffer.manual().fetched_earlier;
    let snapshot = Snapshot {
        group,
        waiting_events: buffer.manual().events.len(),
        fetched_records: earlier_records
            + partitions
                .iter()
                .map(|each| each.fetched_records)
                .sum::<u64>(),
        fetched_bytes: earlier_bytes
            + partitions
                .iter()
                .map(|each| each.fetched_bytes)
                .sum::<u64>(),
        partitions,
    };
    buffer.push_event(Event::Snapshot(Box::new(snapshot)));
}
