//! Fetch.

use std::time::Duration;

use kurier_protocol::ErrorCode;
use kurier_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kurier_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kurier_protocol::messages::{FetchRequest, FetchResponse};

use super::{Answer, Call, Log, Model};

/// A broker's `fetch.max.bytes`.
const MAX_FETCH_BYTES: usize = 55 << 20;
/// The first version that names a topic by its id.
const TOPIC_IDS_SINCE: i16 = 13;
/// The first version in which a broker that does not lead a partition says which one does.
const HINTS_SINCE: i16 = 16;

/// How far a reader at this isolation level may read.
pub(super) fn visible_end(log: &Log, isolation_level: i8) -> i64 {
    if isolation_level == 0 {
        log.end_offset()
    } else {
        log.stable_offset()
    }
}

impl Model {
    fn fetched_topic_name(&self, call: Call, topic: &FetchTopic) -> Result<String, ErrorCode> {
        if call.version < TOPIC_IDS_SINCE {
            return Ok(topic.topic.to_string());
        }
        let name = self.topic_name(topic.topic_id).map(str::to_owned);
        name.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
    }

    fn readable(
        &mut self,
        call: Call,
        topic: &str,
        at: &FetchPartition,
    ) -> Result<&Log, ErrorCode> {
        let log = &self
            .led_in_epoch(call.broker, topic, at.partition, at.current_leader_epoch)?
            .log;
        if !(log.start_offset()..=log.end_offset()).contains(&at.fetch_offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        Ok(log)
    }

    /// How long the request may wait, if there is nothing to tell yet.
    pub(super) fn fetch_wait(&mut self, call: Call, request: &FetchRequest) -> Option<Duration> {
        if request.max_wait_ms <= 0 || request.min_bytes <= 0 {
            return None;
        }
        for topic in &request.topics {
            let name = self.fetched_topic_name(call, topic).ok()?;
            for at in &topic.partitions {
                let log = self.readable(call, &name, at).ok()?;
                if visible_end(log, request.isolation_level) > at.fetch_offset {
                    return None;
                }
            }
        }
        Some(Duration::from_millis(request.max_wait_ms as u64))
    }

    pub(super) fn fetch(&mut self, call: Call, request: FetchRequest) -> Option<Answer> {
        let mut room = Room {
            bytes: (request.max_bytes.max(0) as usize).min(MAX_FETCH_BYTES),
            is_untouched: true,
        };
        let mut response = FetchResponse::default().with_throttle_time_ms(call.throttle_millis);
        for topic in request.topics {
            let name = self.fetched_topic_name(call, &topic);
            let mut partitions = Vec::new();
            for at in &topic.partitions {
                let read = name.clone().and_then(|name| {
                    self.scripted(call, Some(&name), Some(at.partition as u32))?;
                    let log = self.readable(call, &name, at)?;
                    Ok(read_partition(log, at, request.isolation_level, &mut room))
                });
                let data = read.unwrap_or_else(|code| {
                    let name = name.as_deref().unwrap_or_default();
                    self.refuse_partition(call, name, at.partition, code, &mut response)
                });
                partitions.push(data.with_partition_index(at.partition));
            }
            let entry = FetchableTopicResponse::default()
                .with_topic(topic.topic)
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions);
            response.responses.push(entry);
        }
        call.reply::<FetchRequest>(&response)
    }

    /// KIP-951: where it can, the refusal names the leader, whose address joins the response.
    fn refuse_partition(
        &mut self,
        call: Call,
        topic: &str,
        index: i32,
        code: ErrorCode,
        response: &mut FetchResponse,
    ) -> PartitionData {
        let mut data = PartitionData::default()
            .with_error_code(code.number())
            .with_high_watermark(-1);
        let is_about_leader = matches!(
            code,
            ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH
        );
        if is_about_leader
            && call.version >= HINTS_SINCE
            && let Some((Some(leader), epoch)) = self.leader_seen_by(call.broker, topic, index)
            && let Some(broker) = self.brokers.get(&leader)
        {
            data.current_leader = LeaderIdAndEpoch::default()
                .with_leader_id(leader.into())
                .with_leader_epoch(epoch);
            if !response
                .node_endpoints
                .iter()
                .any(|listed| *listed.node_id == leader)
            {
                let endpoint = NodeEndpoint::default()
                    .with_node_id(leader.into())
                    .with_host(broker.host.clone().into())
                    .with_port(broker.port.into());
                response.node_endpoints.push(endpoint);
            }
        }
        data
    }
}

/// What is left of a response's limit.
struct Room {
    bytes: usize,
    /// Whether the response has no batch yet. Its first goes whole, however large.
    is_untouched: bool,
}

fn read_partition(
    log: &Log,
    at: &FetchPartition,
    isolation_level: i8,
    room: &mut Room,
) -> PartitionData {
    let limit = room.bytes.min(at.partition_max_bytes.max(0) as usize);
    let offsets = at.fetch_offset..visible_end(log, isolation_level);
    let mut records = Vec::new();
    for batch in log.batches_in(offsets.clone()) {
        let fitting = if room.is_untouched {
            batch.len()
        } else {
            batch.len().min(limit.saturating_sub(records.len()))
        };
        room.is_untouched = false;
        records.extend_from_slice(&batch[..fitting]);
        if records.len() >= limit {
            break;
        }
    }
    room.bytes = room.bytes.saturating_sub(records.len());
    let aborted = log
        .aborted_within(offsets)
        .map(|(producer_id, first_offset)| {
            AbortedTransaction::default()
                .with_producer_id(producer_id.into())
                .with_first_offset(first_offset)
        });
    PartitionData::default()
        .with_high_watermark(log.end_offset())
        .with_last_stable_offset(log.stable_offset())
        .with_log_start_offset(log.start_offset())
        .with_aborted_transactions((isolation_level != 0).then(|| aborted.collect()))
        .with_records(Some(records.into()))
}
