//! Fetch.

use std::time::Duration;

use kurier_protocol::ErrorCode;
use kurier_protocol::messages::fetch_request::FetchPartition;
use kurier_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kurier_protocol::messages::{FetchRequest, FetchResponse};

use super::fetch_sessions::{FetchedTopic, TOPIC_IDS_SINCE, has_records, is_incremental};
use super::metadata::replicas;
use super::{Answer, Call, Log, Model};

/// A broker's `fetch.max.bytes`.
const MAX_FETCH_BYTES: usize = 55 << 20;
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

/// What a broker does about one partition of a Fetch.
enum Source<'a> {
    /// It serves the log, up to this high watermark.
    Log(&'a Log, i64),
    /// KIP-392: it sends the client to this follower.
    Follower(&'a Log, i32),
}

impl Model {
    fn fetched_topic_name(&self, call: Call, topic: &FetchedTopic) -> Result<String, ErrorCode> {
        if call.version < TOPIC_IDS_SINCE {
            return Ok(topic.name.to_string());
        }
        let name = self.topic_name(topic.id).map(str::to_owned);
        name.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
    }

    /// The first running replica in the client's rack, as Kafka's `RackAwareReplicaSelector` chooses.
    fn nearest_replica(&self, leader: i32, rack: &str) -> Option<i32> {
        replicas(leader as usize - 1, self.brokers.len()).find(|id| {
            let broker = self.brokers.get(id);
            broker.is_some_and(|broker| broker.is_running && broker.rack.as_deref() == Some(rack))
        })
    }

    /// A follower serves only the clients that it is nearest to.
    fn source(
        &mut self,
        call: Call,
        rack: &str,
        topic: &str,
        at: &FetchPartition,
    ) -> Result<Source<'_>, ErrorCode> {
        let partition = self.partition(topic, at.partition as u32);
        let (leader, chosen) =
            partition.map_or((None, None), |found| (found.leader, found.follower));
        let follower = chosen
            .or_else(|| self.nearest_replica(leader?, rack))
            .filter(|&nearest| leader.is_some_and(|leader| leader != nearest));
        let is_follower = follower == Some(call.broker);
        let acting_for = match leader {
            Some(leader) if is_follower => leader,
            _ => call.broker,
        };
        let partition =
            self.led_in_epoch(acting_for, topic, at.partition, at.current_leader_epoch)?;
        let log = &partition.log;
        let mut start = log.start_offset();
        let mut high_watermark = log.end_offset();
        if is_follower {
            start = partition.follower_start.unwrap_or(start);
            let end = partition.follower_end.or(log.first_unreplicated_offset());
            high_watermark = high_watermark.min(end.unwrap_or(i64::MAX));
        }
        if !(start..=high_watermark).contains(&at.fetch_offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        let copied_to = partition.follower_end.or(log.first_unreplicated_offset());
        let copied = partition.follower_start.unwrap_or(start)..=copied_to.unwrap_or(i64::MAX);
        let is_copied = copied.contains(&at.fetch_offset);
        Ok(match follower {
            Some(follower) if !is_follower && is_copied => Source::Follower(log, follower),
            _ => Source::Log(log, high_watermark),
        })
    }

    /// How long the request may wait, if there is nothing to tell yet.
    pub(super) fn fetch_wait(&mut self, call: Call, request: &FetchRequest) -> Option<Duration> {
        if request.max_wait_ms <= 0 || request.min_bytes <= 0 {
            return None;
        }
        let sessions = &self.brokers.get(&call.broker)?.fetch_sessions;
        for wanted in sessions.wanted(call, request).ok()? {
            let name = self.fetched_topic_name(call, &wanted.topic).ok()?;
            let source = self.source(call, &request.rack_id, &name, &wanted.at);
            let Ok(Source::Log(log, high_watermark)) = source else {
                return None;
            };
            if visible_end(log, request.isolation_level).min(high_watermark)
                > wanted.at.fetch_offset
            {
                return None;
            }
        }
        Some(Duration::from_millis(request.max_wait_ms as u64))
    }

    pub(super) fn fetch(&mut self, call: Call, request: FetchRequest) -> Option<Answer> {
        let mut response = FetchResponse::default().with_throttle_time_ms(call.throttle_millis);
        let sessions = &self.brokers.get(&call.broker)?.fetch_sessions;
        let partitions = match sessions.wanted(call, &request) {
            Ok(partitions) => partitions,
            Err(code) => {
                return call.reply::<FetchRequest>(&response.with_error_code(code.number()));
            }
        };
        let mut room = Room {
            bytes: (request.max_bytes.max(0) as usize).min(MAX_FETCH_BYTES),
            is_untouched: true,
        };
        let mut passed_over = Vec::new();
        let mut served = Vec::new();
        for mut wanted in partitions {
            let at = &wanted.at;
            let name = self.fetched_topic_name(call, &wanted.topic);
            let read = name.clone().and_then(|name| {
                self.scripted(call, Some(&name), Some(at.partition as u32))?;
                let source = self.source(call, &request.rack_id, &name, at)?;
                Ok(read_partition(
                    source,
                    at,
                    request.isolation_level,
                    &mut room,
                ))
            });
            let data = read.unwrap_or_else(|code| {
                let name = name.as_deref().unwrap_or_default();
                self.refuse_partition(call, name, at.partition, code, &mut response)
            });
            let data = data.with_partition_index(at.partition);
            let goes_to_back = is_incremental(&request) && has_records(&data);
            if wanted.note_read(&data) {
                add_partition(&mut response, &wanted.topic, data);
            }
            if goes_to_back {
                served.push(wanted);
            } else {
                passed_over.push(wanted);
            }
        }
        passed_over.append(&mut served);
        let sessions = &mut self.brokers.get_mut(&call.broker)?.fetch_sessions;
        response.session_id =
            sessions.note_answer(call, &request, passed_over, self.fetch_session_slots);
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

fn add_partition(response: &mut FetchResponse, topic: &FetchedTopic, data: PartitionData) {
    match response.responses.last_mut() {
        Some(last) if last.topic == topic.name && last.topic_id == topic.id => {
            last.partitions.push(data)
        }
        _ => response.responses.push(
            FetchableTopicResponse::default()
                .with_topic(topic.name.clone())
                .with_topic_id(topic.id)
                .with_partitions(vec![data]),
        ),
    }
}

/// What is left of a response's limit.
struct Room {
    bytes: usize,
    /// Whether the response has no batch yet. Its first goes whole, however large.
    is_untouched: bool,
}

fn bounds(log: &Log, high_watermark: i64) -> PartitionData {
    PartitionData::default()
        .with_high_watermark(high_watermark)
        .with_last_stable_offset(log.stable_offset().min(high_watermark))
        .with_log_start_offset(log.start_offset())
}

fn read_partition(
    source: Source<'_>,
    at: &FetchPartition,
    isolation_level: i8,
    room: &mut Room,
) -> PartitionData {
    let (log, high_watermark) = match source {
        Source::Log(log, high_watermark) => (log, high_watermark),
        Source::Follower(log, id) => {
            return bounds(log, log.end_offset()).with_preferred_read_replica(id.into());
        }
    };
    let limit = room.bytes.min(at.partition_max_bytes.max(0) as usize);
    let offsets = at.fetch_offset..visible_end(log, isolation_level).min(high_watermark);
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
    bounds(log, high_watermark)
        .with_aborted_transactions((isolation_level != 0).then(|| aborted.collect()))
        .with_records(Some(records.into()))
}
