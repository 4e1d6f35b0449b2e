//! The requests that read a log: Fetch and ListOffsets.

use std::time::Duration;

use kurier_protocol::ErrorCode;
use kurier_protocol::messages::fetch_request::FetchPartition;
use kurier_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use kurier_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kurier_protocol::messages::{
    FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse,
};

use super::{Answer, Call, Log, Model};

/// A broker's `fetch.max.bytes`.
const MAX_FETCH_BYTES: usize = 55 << 20;
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

/// How far a reader at this isolation level may read.
fn visible_end(log: &Log, isolation_level: i8) -> i64 {
    if isolation_level == 0 {
        log.end_offset()
    } else {
        log.stable_offset()
    }
}

impl Model {
    fn readable(
        &mut self,
        call: Call,
        topic: &str,
        at: &FetchPartition,
    ) -> Result<&Log, ErrorCode> {
        let log = &self.led(call.broker, topic, at.partition)?.0.log;
        let kept = log.start_offset()..=log.end_offset();
        kept.contains(&at.fetch_offset)
            .then_some(log)
            .ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)
    }

    /// How long the request may wait, if there is nothing to tell yet.
    pub(super) fn fetch_wait(&mut self, call: Call, request: &FetchRequest) -> Option<Duration> {
        let idle = request.topics.iter().all(|topic| {
            topic.partitions.iter().all(|at| {
                self.readable(call, &topic.topic, at)
                    .is_ok_and(|log| visible_end(log, request.isolation_level) <= at.fetch_offset)
            })
        });
        let wait = u64::try_from(request.max_wait_ms)
            .ok()
            .filter(|&millis| millis > 0);
        wait.filter(|_| idle && request.min_bytes > 0)
            .map(Duration::from_millis)
    }

    pub(super) fn fetch(&mut self, call: Call, request: FetchRequest) -> Option<Answer> {
        let limit = (request.max_bytes.max(0) as usize).min(MAX_FETCH_BYTES);
        let mut sent = 0;
        let mut response = FetchResponse::default().with_throttle_time_ms(call.throttle_millis);
        for topic in request.topics {
            let read = |at: &FetchPartition| {
                let data = PartitionData::default().with_partition_index(at.partition);
                let allowed = self.scripted(call, Some(&topic.topic), Some(at.partition as u32));
                let log = match allowed.and_then(|()| self.readable(call, &topic.topic, at)) {
                    Ok(log) => log,
                    Err(code) => {
                        return data.with_error_code(code.number()).with_high_watermark(-1);
                    }
                };
                let room = limit
                    .saturating_sub(sent)
                    .min(at.partition_max_bytes.max(0) as usize);
                let mut bytes = Vec::new();
                let offsets = at.fetch_offset..visible_end(log, request.isolation_level);
                let aborted = log
                    .aborted_within(offsets.clone())
                    .map(|(producer_id, first)| {
                        AbortedTransaction::default()
                            .with_producer_id(producer_id.into())
                            .with_first_offset(first)
                    });
                for batch in log.batches_in(offsets) {
                    // A response's first batch goes whole, and a later one is cut off at the limit.
                    let first = sent == 0 && bytes.is_empty();
                    let left = if first {
                        batch.len()
                    } else {
                        room.saturating_sub(bytes.len())
                    };
                    bytes.extend_from_slice(&batch[..left.min(batch.len())]);
                    if bytes.len() >= room {
                        break;
                    }
                }
                sent += bytes.len();
                data.with_high_watermark(log.end_offset())
                    .with_last_stable_offset(log.stable_offset())
                    .with_aborted_transactions(
                        (request.isolation_level != 0).then(|| aborted.collect()),
                    )
                    .with_log_start_offset(log.start_offset())
                    .with_records(Some(bytes.into()))
            };
            let partitions = topic.partitions.iter().map(read).collect();
            let entry = FetchableTopicResponse::default().with_partitions(partitions);
            response.responses.push(entry.with_topic(topic.topic));
        }
        call.reply::<FetchRequest>(&response)
    }

    pub(super) fn list_offsets(
        &mut self,
        call: Call,
        request: ListOffsetsRequest,
    ) -> Option<Answer> {
        let mut response = ListOffsetsResponse::default();
        for topic in request.topics {
            let answers = topic.partitions.iter().map(|at| {
                let answer = ListOffsetsPartitionResponse::default()
                    .with_partition_index(at.partition_index);
                match self.look_up(
                    call,
                    (&topic.name, at.partition_index),
                    (at.timestamp, request.isolation_level),
                ) {
                    Ok((offset, time)) => answer.with_offset(offset).with_timestamp(time),
                    Err(code) => answer.with_error_code(code.number()),
                }
            });
            let entry = ListOffsetsTopicResponse::default().with_partitions(answers.collect());
            response.topics.push(entry.with_name(topic.name));
        }
        call.reply::<ListOffsetsRequest>(&response)
    }

    fn look_up(
        &mut self,
        call: Call,
        (topic, index): (&str, i32),
        (time, isolation_level): (i64, i8),
    ) -> Result<(i64, i64), ErrorCode> {
        self.scripted(call, Some(topic), Some(index as u32))?;
        let log = &self.led(call.broker, topic, index)?.0.log;
        let found = match time {
            LATEST => Some((visible_end(log, isolation_level), -1)),
            EARLIEST => Some((log.start_offset(), -1)),
            MAX_TIMESTAMP => log.max_timestamp().and_then(|time| log.first_at(time)),
            _ => log.first_at(time),
        };
        Ok(found.unwrap_or((-1, -1)))
    }
}
