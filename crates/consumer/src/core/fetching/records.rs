//! Writing a Fetch request, and taking one partition's part of the response.

use std::collections::VecDeque;
use std::time::Duration;

use kurier_cluster::{BrokerId, Error, ErrorKind, Stage, Time, TopicPartition, wire_millis};
use kurier_protocol::list_offsets::IsolationLevel;
use kurier_protocol::messages::FetchRequest;
use kurier_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kurier_protocol::messages::fetch_response::PartitionData;
use kurier_protocol::{BATCH_HEADER_LEN, ErrorCode, FetchedBatches, wire_topic_name};

use super::session::Listing;
use crate::buffer::BufferId;
use crate::config::ConsumerConfig;
use crate::core::cursor::{AbortFilter, Cursor, Step};
use crate::core::partition::{Failure, Need, PartitionState};
use crate::core::request::{Asked, SentRequest};
use crate::records::{Fetched, PartitionBatch};

/// The first version that names a topic by its id. A topic that was deleted and made again is then
/// never taken for the old one.
pub(super) const TOPIC_IDS_SINCE: i16 = 13;

pub(super) fn request(
    listing: Listing<'_>,
    max_bytes: usize,
    max_wait: Duration,
    config: &ConsumerConfig,
) -> FetchRequest {
    let wire_bytes = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
    let partition = |each: &&Asked| match each.need {
        Need::Records { offset } => Some(
            FetchPartition::default()
                .with_partition(each.id.partition as i32)
                .with_current_leader_epoch(each.leader.epoch.unwrap_or(-1))
                .with_fetch_offset(offset)
                .with_partition_max_bytes(wire_bytes(config.partition_fetch_max_bytes)),
        ),
        _ => None,
    };
    // The order is kept, so a topic can have several entries.
    let topics = listing
        .listed
        .chunk_by(|a, b| a.id.topic == b.id.topic)
        .map(|of_topic| {
            FetchTopic::default()
                .with_topic(wire_topic_name(&of_topic[0].id.topic))
                .with_topic_id(of_topic[0].topic_id.unwrap_or_default())
                .with_partitions(of_topic.iter().filter_map(partition).collect())
        });
    let forgotten = listing
        .forgotten
        .chunk_by(|a, b| a.0.topic == b.0.topic && a.1 == b.1)
        .map(|of_topic| {
            let (first, topic_id) = &of_topic[0];
            ForgottenTopic::default()
                .with_topic(wire_topic_name(&first.topic))
                .with_topic_id(topic_id.unwrap_or_default())
                .with_partitions(of_topic.iter().map(|(id, _)| id.partition as i32).collect())
        });
    FetchRequest::default()
        .with_session_id(listing.session_id)
        .with_session_epoch(listing.epoch)
        .with_max_wait_ms(wire_millis(max_wait))
        .with_isolation_level(config.isolation() as i8)
        .with_min_bytes(wire_bytes(config.fetch_min_bytes.min(max_bytes)))
        .with_max_bytes(wire_bytes(max_bytes))
        .with_rack_id(config.rack.clone().unwrap_or_default().into())
        .with_topics(topics.collect())
        .with_forgotten_topics_data(forgotten.collect())
}

/// Takes the partitions of one response, one after another.
pub(super) struct ResponseReader<'a> {
    config: &'a ConsumerConfig,
    sent: &'a SentRequest,
    now: Time,
    /// The size of the response's records.
    record_bytes: usize,
    /// The size of the batches that have been taken, and the most that it may be. Batches take more
    /// room than their bytes, above all those in the old formats, and what does not fit is left to
    /// the next Fetch.
    taken_bytes: usize,
    taken_limit: usize,
    /// Whether any partition has moved.
    pub(super) made_progress: bool,
    /// What the caller is to get. It is good even if a partition then fails.
    pub(super) fetched: Vec<(BufferId, Fetched)>,
}

impl<'a> ResponseReader<'a> {
    pub(super) fn new(
        config: &'a ConsumerConfig,
        sent: &'a SentRequest,
        max_bytes: usize,
        record_bytes: usize,
        now: Time,
    ) -> Self {
        Self {
            config,
            sent,
            now,
            record_bytes,
            taken_bytes: 0,
            taken_limit: max_bytes.saturating_mul(2),
            made_progress: false,
            fetched: Vec::new(),
        }
    }

    /// The memory that stays in use until every batch that was taken has been unpacked.
    pub(super) fn held_bytes(&self) -> usize {
        self.taken_bytes.max(self.record_bytes)
    }

    pub(super) fn take_partition(
        &mut self,
        state: &mut PartitionState,
        asked: &Asked,
        data: &PartitionData,
    ) -> Result<(), Failure> {
        let is_from_leader = asked.leader.broker == Some(self.sent.broker);
        match ErrorCode::new(data.error_code) {
            ErrorCode::NONE => {}
            ErrorCode::OFFSET_OUT_OF_RANGE if is_from_leader => {
                return state.note_out_of_range(self.config);
            }
            // A follower can be behind, so only the leader is believed.
            code @ ErrorCode::OFFSET_OUT_OF_RANGE => {
                return Err(Failure::Passing(state.error(code)));
            }
            code => return Err(state.refusal(code)),
        }
        state.high_watermark = Some(data.high_watermark.max(0));
        state.log_start = Some(data.log_start_offset);
        state.readable_end = Some(match self.config.isolation() {
            IsolationLevel::ReadCommitted => data.last_stable_offset,
            IsolationLevel::ReadUncommitted => data.high_watermark,
        });
        if let Some(replica) = BrokerId::from_wire(*data.preferred_read_replica)
            && replica != self.sent.broker
        {
            state.prefer_replica(replica, self.config, self.now);
            return Ok(());
        }
        let id = state.id.clone();
        let buffer = state.buffer;
        let held_from = state.held_from;
        let announces_start = !state.is_confirmed && state.has_moving_start();
        let Some(cursor) = state.cursor_mut() else {
            return Ok(());
        };
        let asked_from = cursor.next;
        let delivered_before = cursor.delivered();
        let taken_before = self.taken_bytes;
        let mut batches = VecDeque::new();
        let outcome = self.take_batches(&id, cursor, held_from, data, &mut batches);
        cursor.note_high_watermark(data.high_watermark);

        let passed = cursor.next.offset.saturating_sub(asked_from.offset).max(0);
        let overhead = batches.len() * (size_of::<PartitionBatch>() - BATCH_HEADER_LEN);
        let bytes_per_offset =
            (self.taken_bytes - taken_before - overhead).checked_div(passed as usize);
        let has_moved = cursor.next != asked_from || cursor.delivered() != delivered_before;
        if announces_start {
            self.fetched.push((
                buffer,
                Fetched::position_only(delivered_before, asked.topic_id),
            ));
        }
        if cursor.delivered() != delivered_before {
            let fetched = Fetched {
                batches,
                ..Fetched::position_only(cursor.delivered(), asked.topic_id)
            };
            self.fetched.push((buffer, fetched));
        }
        let is_held_back = outcome?;
        let obstacle = if has_moved || is_held_back {
            None
        } else {
            self.obstacle(cursor, data)
        };
        if has_moved {
            self.made_progress = true;
            state.last_served = self.sent.serial;
            state.bytes_per_offset = bytes_per_offset;
        }
        match obstacle {
            Some(why) => {
                let error = Error::new(ErrorKind::TimedOut, why).at(Stage::Fetch);
                state.note_stall(error, self.config, self.now);
            }
            None => state.stall = None,
        }
        state.is_held_back = is_held_back;
        self.note_fetched(state, asked);
        Ok(())
    }

    /// The broker has answered for the partition, or has said that it has no news of it.
    pub(super) fn note_fetched(&mut self, state: &mut PartitionState, asked: &Asked) {
        state.note_fetched(asked.leader, self.now);
        if let Some(end) = state.take_new_end(self.config) {
            let fetched = Fetched {
                is_log_end: true,
                ..Fetched::position_only(end, asked.topic_id)
            };
            self.fetched.push((state.buffer, fetched));
        }
    }

    /// Returns whether a batch was left because it is at or past `held_from`.
    fn take_batches(
        &mut self,
        id: &TopicPartition,
        cursor: &mut Cursor,
        held_from: Option<i64>,
        data: &PartitionData,
        taken: &mut VecDeque<PartitionBatch>,
    ) -> Result<bool, Failure> {
        let mut batches = FetchedBatches::new(data.records.clone().unwrap_or_default());
        let mut filter = AbortFilter::new(data.aborted_transactions.clone().unwrap_or_default());
        while self.taken_bytes < self.taken_limit
            && !cursor.is_at_end()
            && let Some(batch) = batches.next()
        {
            let batch = batch.map_err(|error| {
                let place = format_args!("{id}, offset {}", cursor.next.offset);
                Failure::Fatal(Error::from(error).within(place).at(Stage::Fetch))
            })?;
            if held_from.is_some_and(|offset| batch.header.base_offset >= offset) {
                // The batch has used up room in the response, so others' may have been cut off.
                self.made_progress = true;
                return Ok(true);
            }
            match cursor.advance(&batch.header, filter.classify(&batch.header)) {
                Step::Deliver(wanted) => {
                    let batch = PartitionBatch {
                        partition: id.partition,
                        header: batch.header,
                        body: batch.body,
                        wanted,
                    };
                    self.taken_bytes += batch.size();
                    taken.push_back(batch);
                }
                Step::Skip => {}
                Step::Stop => break,
            }
        }
        Ok(false)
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
        let is_behind_transaction = self.config.isolation() == IsolationLevel::ReadCommitted
            && data.last_stable_offset <= offset
            && offset < data.high_watermark;
        if is_behind_transaction {
            Some(format!(
                "the end of the log, offset {end}, was not reached: a transaction that began at \
                 offset {} is still open; wait until it ends, or set \
                 isolation.level=read_uncommitted",
                data.last_stable_offset
            ))
        } else if data.high_watermark <= offset || self.record_bytes == 0 {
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
