//! Writing a Fetch request, and taking one partition's part of the response.

use std::time::Duration;

use kurier_cluster::{Error, ErrorKind, Stage, Time, TopicPartition, wire_millis};
use kurier_protocol::list_offsets::IsolationLevel;
use kurier_protocol::messages::FetchRequest;
use kurier_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kurier_protocol::messages::fetch_response::PartitionData;
use kurier_protocol::{ErrorCode, FetchedBatches, Uuid, wire_topic_name};

use super::cursor::{AbortFilter, Cursor, Step};
use super::partition::{Failure, Need, PartitionState};
use super::request::Asked;
use crate::buffer::Fetched;
use crate::config::ConsumerConfig;
use crate::message::PartitionBatch;
use crate::position::Checkpoint;

/// The first version that names a topic by its id. A topic that was deleted and made again is then
/// never taken for the old one.
pub(super) const TOPIC_IDS_SINCE: i16 = 13;

/// A broker fills its response in the order of `asked`.
pub(super) fn request(
    topic: &str,
    topic_id: Option<Uuid>,
    asked: &[Asked],
    max_bytes: usize,
    max_wait: Duration,
    config: &ConsumerConfig,
) -> FetchRequest {
    let wire_bytes = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
    let partitions = asked.iter().filter_map(|each| match each.need {
        Need::Records { offset } => Some(
            FetchPartition::default()
                .with_partition(each.partition as i32)
                .with_current_leader_epoch(each.leader.epoch.unwrap_or(-1))
                .with_fetch_offset(offset)
                .with_partition_max_bytes(wire_bytes(config.partition_fetch_max_bytes)),
        ),
        _ => None,
    });
    let topic = FetchTopic::default()
        .with_topic(wire_topic_name(topic))
        .with_topic_id(topic_id.unwrap_or_default())
        .with_partitions(partitions.collect());
    FetchRequest::default()
        .with_max_wait_ms(wire_millis(max_wait))
        .with_isolation_level(config.isolation as i8)
        .with_min_bytes(1)
        .with_max_bytes(wire_bytes(max_bytes))
        .with_topics(vec![topic])
}

/// Takes the partitions of one response, one after another.
pub(super) struct ResponseReader<'a> {
    pub(super) config: &'a ConsumerConfig,
    pub(super) topic_id: Option<Uuid>,
    pub(super) serial: u64,
    pub(super) now: Time,
    /// How many more bytes may be taken. Messages in the old formats grow as they are converted,
    /// and what does not fit is left to the next Fetch.
    pub(super) room: usize,
    /// Whether any partition of the response came with records.
    pub(super) has_records: bool,
    /// Whether any partition has moved.
    pub(super) made_progress: bool,
    /// What the caller is to get. It is good even if a partition then fails.
    pub(super) fetched: Vec<Fetched>,
}

impl ResponseReader<'_> {
    pub(super) fn take_partition(
        &mut self,
        state: &mut PartitionState,
        asked: &Asked,
        data: PartitionData,
    ) -> Result<(), Failure> {
        match ErrorCode::new(data.error_code) {
            ErrorCode::NONE => {}
            ErrorCode::OFFSET_OUT_OF_RANGE => return state.note_out_of_range(self.config),
            code => return Err(state.refusal(code)),
        }
        let id = state.id.clone();
        let announces_start = !state.is_confirmed && state.has_moving_start();
        let Some(cursor) = state.cursor_mut() else {
            return Ok(());
        };
        let asked_from = cursor.next;
        let delivered_before = cursor.delivered();
        let mut batches = Vec::new();
        let outcome = self.take_batches(&id, cursor, &data, &mut batches);
        cursor.note_high_watermark(data.high_watermark);

        let has_moved = cursor.next != asked_from || cursor.delivered() != delivered_before;
        let mut deliver = |batches, position| {
            let position = Checkpoint {
                partition: id.partition,
                position,
                topic_id: self.topic_id,
            };
            self.fetched.push(Fetched { batches, position });
        };
        if announces_start {
            deliver(Vec::new(), delivered_before);
        }
        if cursor.delivered() != delivered_before {
            deliver(batches, cursor.delivered());
        }
        outcome?;
        let obstacle = if has_moved {
            None
        } else {
            self.obstacle(cursor, &data)
        };
        if has_moved {
            self.made_progress = true;
            state.last_served = self.serial;
        }
        match obstacle {
            Some(why) => {
                let error = Error::new(ErrorKind::TimedOut, why).at(Stage::Fetch);
                state.note_stall(error, self.config, self.now);
            }
            None => state.stall = None,
        }
        state.note_fetched(asked.leader);
        Ok(())
    }

    fn take_batches(
        &mut self,
        id: &TopicPartition,
        cursor: &mut Cursor,
        data: &PartitionData,
        taken: &mut Vec<PartitionBatch>,
    ) -> Result<(), Failure> {
        let mut batches = FetchedBatches::new(data.records.clone().unwrap_or_default());
        let mut filter = AbortFilter::new(data.aborted_transactions.clone().unwrap_or_default());
        while self.room > 0
            && !cursor.is_at_end()
            && let Some(batch) = batches.next()
        {
            let batch = batch.map_err(|error| {
                let place = format_args!("{id}, offset {}", cursor.next.offset);
                Failure::Fatal(Error::from(error).within(place).at(Stage::Fetch))
            })?;
            match cursor.advance(&batch.header, filter.classify(&batch.header)) {
                Step::Deliver(wanted) => {
                    let batch = PartitionBatch {
                        topic: id.topic.clone(),
                        topic_id: self.topic_id,
                        partition: id.partition,
                        header: batch.header,
                        body: batch.body,
                        wanted,
                    };
                    self.room = self.room.saturating_sub(batch.size());
                    taken.push(batch);
                }
                Step::Skip => {}
                Step::Stop => break,
            }
        }
        Ok(())
    }

    /// Why a partition that has not moved is stuck, unless it merely waits for new records or for
    /// its turn in a response.
    fn obstacle(&self, cursor: &Cursor, data: &PartitionData) -> Option<String> {
        let offset = cursor.next.offset;
        if cursor.is_at_end() {
            return None;
        }
        // A response's first batch comes whole, however large. Later ones may be cut off.
        if !self.made_progress && data.records.as_ref().is_some_and(|bytes| !bytes.is_empty()) {
            return Some(format!(
                "the leader sends no whole batch from offset {offset}"
            ));
        }
        let end = cursor.end_offset()?;
        let is_behind_transaction = self.config.isolation == IsolationLevel::ReadCommitted
            && data.last_stable_offset <= offset
            && offset < data.high_watermark;
        if is_behind_transaction {
            Some(format!(
                "the end of the log, offset {end}, was not reached: a transaction that began at \
                 offset {} is still open; wait until it ends, or set \
                 isolation.level=read_uncommitted",
                data.last_stable_offset
            ))
        } else if data.high_watermark <= offset || !self.has_records {
            Some(format!(
                "the end of the log, offset {end}, was not reached: the leader sends nothing from \
                 offset {offset}, and its log now ends at {}",
                data.high_watermark
            ))
        } else {
            None
        }
    }
}
