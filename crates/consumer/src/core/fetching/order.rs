//! Which of a broker's partitions a Fetch names, and in what order.

use kurier_cluster::Time;

use crate::config::ConsumerConfig;
use crate::core::assignment::Assignment;
use crate::core::partition::{Need, PartitionState};
use crate::core::request::Asked;

/// A Fetch names partitions until their backlog is expected to fill it this many times.
const FILLING_MARGIN: usize = 2;

/// A broker fills its response in order, so the partitions that have waited longest go first. Those
/// that it would have no room for are left out, because it reads each named partition's log, and
/// with a wide backlog that would be most of its work.
pub(super) fn choose_partitions(
    asked: &mut Vec<Asked>,
    fetch_bytes: usize,
    config: &ConsumerConfig,
    assignment: &Assignment,
    now: Time,
) {
    let mut by_turn: Vec<_> = asked
        .drain(..)
        .filter_map(|each| Some((assignment.get(&each.id)?, each)))
        .collect();
    by_turn.sort_by_key(|(state, _)| state.last_served);
    // A partition that has not been read yet is taken to have records like the last one that has.
    let mut latest_first = by_turn.iter().rev();
    let usual_size = latest_first.find_map(|(state, _)| state.bytes_per_offset);
    let mut room = fetch_bytes.saturating_mul(FILLING_MARGIN);
    for (state, each) in by_turn {
        // The response also says where each named partition ends, which keeps its lag fresh.
        if room > 0 || state.end_is_stale(now) || state.stall.is_some() {
            let backlog = backlog_bytes(state, each.need, usual_size).unwrap_or(0);
            room = room.saturating_sub(backlog.min(config.partition_fetch_max_bytes));
            asked.push(each);
        }
    }
}

/// The bytes that the partition is expected to have for this Fetch. Only a partition whose last
/// answer was good counts, since any other could leave the broker waiting with nothing to send.
fn backlog_bytes(state: &PartitionState, need: Need, usual_size: Option<usize>) -> Option<usize> {
    let Need::Records { offset } = need else {
        return None;
    };
    if state.stall.is_some() || state.wants_quick_answer {
        return None;
    }
    let offsets = usize::try_from(state.readable_end?.saturating_sub(offset)).ok()?;
    Some(offsets.saturating_mul(state.bytes_per_offset.or(usual_size)?))
}
