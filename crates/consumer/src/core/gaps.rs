//! Going on, and saying so, where a log no longer holds the next offset.

use kurier_cluster::{Error, ErrorKind, Stage, Time, TopicPartition};
use kurier_protocol::Uuid;

use super::assignment::{AssignedTopic, TopicIdentity};
use super::partition::{Gap, GapKind, PartitionState, Start};
use super::whole_topic::WholeTopic;
use crate::buffer::{PartitionBuffer, State};
use crate::config::{ConsumerConfig, GapPolicy, OffsetReset};
use crate::notice::Notice;
use crate::position::{LogPosition, Position};
use crate::records::Fetched;

const RECREATED: &str = "the topic was deleted and made again";

/// Moves a partition past a gap, so that as few records as possible are missed.
pub(super) fn pass(
    gap: &Gap,
    state: &mut PartitionState,
    topic_id: Option<Uuid>,
    buffer: &mut State,
    config: &ConsumerConfig,
    now: Time,
) {
    let Some(queue) = buffer
        .get_mut(state.buffer)
        .filter(|queue| queue.seek.is_none())
    else {
        return;
    };
    let resumed_at = match gap.kind {
        // librdkafka's rule, which the callers of a manual consumer expect.
        GapKind::Removed { ref held }
            if config.manual.is_some() && config.offset_reset == OffsetReset::Latest =>
        {
            restart_in_other_log(queue, config);
            state.start(Start::at(Position::Offset(held.end)), config);
            held.end
        }
        GapKind::Removed { ref held } => {
            // What was fetched before the gap is still delivered.
            state.jump_to(held.start);
            buffer.push(
                state.buffer,
                Fetched::position_only(LogPosition::at(held.start), topic_id),
            );
            held.start
        }
        GapKind::Truncated { cut_at } => {
            // Restarting forgets the messages that are not done, so those are read again too.
            let undone_from = queue
                .done_before()
                .map_or(cut_at, |position| position.offset);
            restart_in_other_log(queue, config);
            state.start(Start::at(Position::Offset(cut_at.min(undone_from))), config);
            cut_at.min(undone_from)
        }
        GapKind::BeyondEnd { ref held } => {
            let offset = match config.offset_reset {
                OffsetReset::Latest => held.end,
                OffsetReset::Earliest | OffsetReset::Fail => held.start,
            };
            restart_in_other_log(queue, config);
            state.start(Start::at(Position::Offset(offset)), config);
            offset
        }
        GapKind::OlderLog => {
            restart_in_other_log(queue, config);
            state.start(Start::at(Position::Beginning), config);
            0
        }
    };
    // A broker that reports one gap after another must not make the core spin.
    state.not_before = now + config.client.retry_backoff.base;
    report(
        buffer,
        Notice::gap(&state.id, gap.missing, resumed_at, &gap.explanation()),
    );
}

/// The log is no longer the one that a manual consumer's offsets were stored for. Kept, they would
/// hold back every commit of a lower offset, or be committed themselves and skip records.
fn restart_in_other_log(queue: &mut PartitionBuffer, config: &ConsumerConfig) {
    queue.restart();
    if config.manual.is_some() {
        queue.manual.stored = None;
        queue.committed = None;
    }
}

fn report(buffer: &mut State, notice: Notice) {
    buffer.metrics.gaps += 1;
    buffer.notify(notice);
}

fn next_offset(state: &PartitionState, buffer: &State) -> i64 {
    let position = buffer.get(state.buffer).and_then(|queue| queue.position());
    position.map_or(0, |position| position.offset)
}

pub(super) fn follow_reader_topic(
    identity: TopicIdentity,
    whole: &mut WholeTopic,
    topic: &mut AssignedTopic,
    buffer: &mut State,
    config: &ConsumerConfig,
) -> Result<(), Error> {
    match identity {
        TopicIdentity::Same | TopicIdentity::Doubtful => return Ok(()),
        TopicIdentity::Replaced => {}
        TopicIdentity::Recreated if config.gap_policy() == GapPolicy::Fail => {
            return Err(whole.recreated());
        }
        TopicIdentity::Recreated => {
            let mut missing = whole.forget_positions();
            if whole.has_started() {
                let partitions = topic.partitions.iter();
                missing = partitions
                    .map(|(&number, state)| (number, next_offset(state, buffer)))
                    .collect();
            }
            for (partition, offset) in missing {
                let id = TopicPartition::new(whole.name().clone(), partition);
                report(buffer, Notice::gap(&id, offset, 0, RECREATED));
            }
        }
    }
    whole.start_over(topic, buffer);
    Ok(())
}

pub(super) fn follow_consumer_topic(
    identity: TopicIdentity,
    topic: &mut AssignedTopic,
    buffer: &mut State,
    config: &ConsumerConfig,
) {
    if matches!(identity, TopicIdentity::Same | TopicIdentity::Doubtful) {
        return;
    }
    for state in topic.partitions.values_mut() {
        let missing = next_offset(state, buffer);
        let Some(queue) = buffer.get_mut(state.buffer) else {
            continue;
        };
        restart_in_other_log(queue, config);
        if identity == TopicIdentity::Replaced {
            state.start_again(config);
        } else if config.gap_policy() == GapPolicy::Report {
            state.start(Start::at(Position::Beginning), config);
            report(buffer, Notice::gap(&state.id, missing, 0, RECREATED));
        } else {
            state.await_seek();
            let message = format!(
                "{}: {RECREATED} after offset {missing}; seek to read the new one",
                state.id
            );
            buffer.push_error(Error::new(ErrorKind::UnknownTopic, message).at(Stage::Metadata));
        }
    }
}
