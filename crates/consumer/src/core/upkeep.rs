//! Following what the caller does with its partitions and its memory.

use std::time::Duration;

use kurier_cluster::{Error, ErrorKind, Time};

use super::assignment::Assignment;
use super::partition::Start;
use crate::buffer::{FetchBuffer, PartitionBuffer, Seek, State, Taker};
use crate::config::ConsumerConfig;
use crate::notice::{Notice, NoticeKind};

/// How often the streams and the messages that are not done are looked over.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Upkeep {
    next_round_at: Time,
    /// Since when a caller has waited for room to unpack, and how many releases there had been.
    blocked: Option<(Time, u64)>,
    /// When that wait ends in an error.
    blocked_until: Option<Time>,
}

impl Upkeep {
    pub(super) fn deadline(&self) -> Time {
        self.next_round_at
            .min(self.blocked_until.unwrap_or(Time::NEVER))
    }

    pub(super) fn run(
        &mut self,
        config: &ConsumerConfig,
        buffer: &FetchBuffer,
        assignment: &mut Assignment,
        is_short_of_room: bool,
        now: Time,
    ) {
        self.time_wait_for_memory(config, buffer, now);
        let is_short_of_room = is_short_of_room || self.blocked.is_some();
        let is_round = self.next_round_at <= now;
        let mut state = buffer.lock();
        if !std::mem::take(&mut state.has_partition_changes) && !is_round {
            return;
        }
        for partition in assignment.partitions_mut() {
            let Some(queue) = state.get_mut(partition.buffer) else {
                continue;
            };
            match queue.seek.take() {
                Some(Seek::To(position)) => partition.start(Start::at(position), config),
                Some(Seek::Stored) => partition.await_stored_offset(),
                None => {}
            }
            if is_round && (queue.taker == Taker::Stream || queue.is_held_back) {
                let was_polled = std::mem::replace(&mut partition.stream_polls, queue.stream_polls)
                    != queue.stream_polls;
                queue.is_neglected |= !was_polled && queue.has_records();
            }
            // Records that nobody takes must not keep the memory from partitions that are read.
            if (queue.is_halted() || queue.is_neglected && is_short_of_room)
                && let Some(position) = queue.evict()
            {
                partition.rewind_to(position);
            }
        }
        if is_round {
            self.next_round_at = now + INTERVAL;
            report_dropped_messages(&mut state);
        }
    }

    /// Only time can tell a caller who holds all the memory from one whose other tasks are slow.
    fn time_wait_for_memory(&mut self, config: &ConsumerConfig, buffer: &FetchBuffer, now: Time) {
        self.blocked = match (buffer.memory.blocked_at_release(), self.blocked) {
            (Some(releases), Some((since, before))) if releases == before => Some((since, before)),
            (releases, _) => releases.map(|releases| (now, releases)),
        };
        self.blocked_until = self.blocked.map(|(since, _)| since + config.buffer_wait);
        if self.blocked_until.is_none_or(|until| now < until) {
            return;
        }
        self.blocked = None;
        self.blocked_until = None;
        let message = format!(
            "the messages that the program still holds fill the consumer's memory, and none was let \
             go in {:?}; drop messages once they are done, or raise fetch.buffer.memory ({} bytes)",
            config.buffer_wait, config.buffer_memory
        );
        buffer
            .lock()
            .push_error(Error::new(ErrorKind::WouldDeadlock, message));
        buffer.memory.wake_receivers();
    }
}

/// Each partition is reported once, for its first dropped message.
fn report_dropped_messages(state: &mut State) {
    for buffer in state.ids() {
        if let Some(notice) = state.get_mut(buffer).and_then(dropped_message) {
            state.metrics.stuck_partitions += 1;
            state.notify(notice);
        }
    }
}

fn dropped_message(queue: &mut PartitionBuffer) -> Option<Notice> {
    if queue.has_reported_drop {
        return None;
    }
    let offset = queue.progress.first_dropped()?.position.offset;
    queue.has_reported_drop = true;
    let text = format!(
        "{}: the message at offset {offset} was dropped without done(), so no commit passes it, and \
         the partition's next owner will read it again",
        queue.id()
    );
    Some(Notice::new(NoticeKind::Dropped, text).about(queue.id(), Some(offset)))
}
