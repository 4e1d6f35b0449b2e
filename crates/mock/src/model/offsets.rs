//! The requests that find an offset: ListOffsets and OffsetForLeaderEpoch.

use kurier_protocol::ErrorCode;
use kurier_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kurier_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kurier_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kurier_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kurier_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};

use super::fetch::visible_end;
use super::{Answer, Call, Model};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

impl Model {
    pub(super) fn list_offsets(
        &mut self,
        call: Call,
        request: ListOffsetsRequest,
    ) -> Option<Answer> {
        let mut response =
            ListOffsetsResponse::default().with_throttle_time_ms(call.throttle_millis);
        for topic in request.topics {
            let answers = topic.partitions.iter().map(|at| {
                let answer = self.look_up(call, &topic.name, at, request.isolation_level);
                let refusal = |code: ErrorCode| {
                    ListOffsetsPartitionResponse::default().with_error_code(code.number())
                };
                answer
                    .unwrap_or_else(refusal)
                    .with_partition_index(at.partition_index)
            });
            let entry = ListOffsetsTopicResponse::default().with_partitions(answers.collect());
            response.topics.push(entry.with_name(topic.name));
        }
        call.reply::<ListOffsetsRequest>(&response)
    }

    fn look_up(
        &mut self,
        call: Call,
        topic: &str,
        at: &ListOffsetsPartition,
        isolation_level: i8,
    ) -> Result<ListOffsetsPartitionResponse, ErrorCode> {
        self.scripted(call, Some(topic), Some(at.partition_index as u32))?;
        let log = &self
            .led_in_epoch(
                call.broker,
                topic,
                at.partition_index,
                at.current_leader_epoch,
            )?
            .log;
        let end = visible_end(log, isolation_level);
        // As in Kafka, a search by time finds nothing past the end that the reader may see.
        let search = |time| log.first_at(time).filter(|&(offset, _)| offset < end);
        let found = match at.timestamp {
            LATEST => Some((end, -1)),
            EARLIEST => Some((log.start_offset(), -1)),
            MAX_TIMESTAMP => log.max_timestamp().and_then(search),
            time => search(time),
        };
        let (offset, time) = found.unwrap_or((-1, -1));
        Ok(ListOffsetsPartitionResponse::default()
            .with_offset(offset)
            .with_timestamp(time))
    }

    pub(super) fn epoch_ends(
        &mut self,
        call: Call,
        request: OffsetForLeaderEpochRequest,
    ) -> Option<Answer> {
        let mut response =
            OffsetForLeaderEpochResponse::default().with_throttle_time_ms(call.throttle_millis);
        for topic in request.topics {
            let answers = topic.partitions.iter().map(|at| {
                let refusal =
                    |code: ErrorCode| EpochEndOffset::default().with_error_code(code.number());
                self.epoch_end(call, &topic.topic, at)
                    .unwrap_or_else(refusal)
                    .with_partition(at.partition)
            });
            let entry = OffsetForLeaderTopicResult::default().with_partitions(answers.collect());
            response.topics.push(entry.with_topic(topic.topic));
        }
        call.reply::<OffsetForLeaderEpochRequest>(&response)
    }

    fn epoch_end(
        &mut self,
        call: Call,
        topic: &str,
        at: &OffsetForLeaderPartition,
    ) -> Result<EpochEndOffset, ErrorCode> {
        self.scripted(call, Some(topic), Some(at.partition as u32))?;
        let partition =
            self.led_in_epoch(call.broker, topic, at.partition, at.current_leader_epoch)?;
        if !(0..=partition.leader_epoch).contains(&at.leader_epoch) {
            return Ok(EpochEndOffset::default());
        }
        let end = partition.log.end_of_epoch(at.leader_epoch);
        Ok(EpochEndOffset::default()
            .with_leader_epoch(at.leader_epoch)
            .with_end_offset(end))
    }
}
