//! What a Produce response, or the lack of one, does to the batches of its request.

use kurier_cluster::machine::{Answer, NoAnswer, ProduceReply};
use kurier_cluster::{Address, BrokerId, Error, ErrorKind, Stage, Time};
use kurier_protocol::messages::ProduceResponse;
use kurier_protocol::messages::produce_response::PartitionProduceResponse;
use kurier_protocol::{Compression, ErrorCode};

use super::Sender;
use crate::accumulator::{BatchId, PartitionId};
use crate::core::RecoveryPath;
use crate::core::partition_queue::Refusal;
use crate::core::produce_request::SentProduce;
use crate::core::verdict::{Remedy, Verdict};
use crate::outcome::Written;

impl Sender {
    pub(super) fn take_produce_reply(
        &mut self,
        sent: &SentProduce,
        reply: ProduceReply,
        now: Time,
    ) {
        let _request = sent.span.enter();
        let errors = match reply {
            Ok(Some(Answer { response, version })) => {
                self.take_response(sent, &response, version, now)
            }
            // Under `acks=0` a request counts as written once it has left.
            Ok(None) => {
                for &(partition, id) in &sent.batches {
                    self.acknowledge(partition, id, None, now);
                }
                0
            }
            Err(NoAnswer { error, was_sent }) => {
                for &(partition, id) in &sent.batches {
                    self.refuse(
                        partition,
                        id,
                        Refusal::unanswered(error.clone(), was_sent),
                        now,
                    );
                    self.review(partition, now);
                }
                sent.batches.len() as u64
            }
        };
        self.accumulator
            .meter
            .note_answered(sent.broker, sent.records, errors);
    }

    /// Returns how many batches were not acknowledged.
    fn take_response(
        &mut self,
        sent: &SentProduce,
        response: &ProduceResponse,
        version: i16,
        now: Time,
    ) -> u64 {
        for node in &response.node_endpoints {
            if let Some(address) = Address::advertised(*node.node_id, &node.host, node.port) {
                self.cluster.learn_broker(address);
            }
        }
        let broker = sent.broker;
        let mut errors = 0;
        for (at, answer) in sent.answers(response, version).into_iter().enumerate() {
            let (partition, id) = sent.batches[at];
            self.topics
                .look_ahead(|turns| Some(sent.batches.get(at + turns)?.0));
            let Some(answer) = answer else {
                let message = format!("broker {broker} left the partition out of its response");
                let error = Error::new(ErrorKind::Protocol, message).on_broker(broker);
                self.refuse(partition, id, Refusal::unanswered(error, true), now);
                self.review(partition, now);
                errors += 1;
                continue;
            };
            match ErrorCode::new(answer.error_code) {
                ErrorCode::NONE => self.acknowledge(partition, id, Some(answer), now),
                ErrorCode::DUPLICATE_SEQUENCE_NUMBER => {
                    self.recoveries.note(RecoveryPath::Duplicate);
                    self.acknowledge(partition, id, None, now);
                }
                _ => {
                    self.take_error(partition, id, broker, answer, now);
                    errors += 1;
                }
            }
        }
        errors
    }

    /// `answer` is `None` if the broker did not say where the batch was stored.
    fn acknowledge(
        &mut self,
        partition: PartitionId,
        id: BatchId,
        answer: Option<&PartitionProduceResponse>,
        now: Time,
    ) {
        self.last_batch_error = None;
        if let Some((queue, mut env)) = self.queue_in_env(partition, now) {
            let mut written = Written {
                partition: partition.number,
                base_offset: None,
                log_append_time: None,
            };
            if let Some(answer) = answer {
                if answer.base_offset >= 0 {
                    written.base_offset = Some(answer.base_offset);
                }
                // For a duplicate, the broker repeats the batch's own time as the append time.
                let time = answer.log_append_time_ms;
                if time >= 0 && Some(time) != queue.timestamp_if_resent(id) {
                    written.log_append_time = Some(time);
                }
            }
            queue.acknowledge(id, written, &mut env);
        }
        self.review(partition, now);
    }

    fn take_error(
        &mut self,
        partition: PartitionId,
        id: BatchId,
        broker: BrokerId,
        answer: &PartitionProduceResponse,
        now: Time,
    ) {
        let config = &self.accumulator.config;
        let verdict = Verdict::of(ErrorCode::new(answer.error_code), config);
        let invalid_records = answer.record_errors.iter();
        let refusal = Refusal {
            verdict,
            error: describe_error(broker, answer, config.compression),
            was_sent: true,
            invalid_records: invalid_records
                .map(|record| record.batch_index as u32)
                .collect(),
        };
        self.refuse(partition, id, refusal, now);

        if verdict.remedy == Remedy::RefreshAndRetry {
            let hint = &answer.current_leader;
            if let Some(leader) = BrokerId::from_wire(*hint.leader_id) {
                self.follow_leader_hint(partition, leader, hint.leader_epoch);
            }
            if let Some(topic) = self.topics.get(partition.topic) {
                self.cluster.refresh(&topic.buffer.name, true);
            }
        }
        self.review(partition, now);
    }

    /// An attempt at a batch has failed. The caller reviews the partition afterwards.
    fn refuse(&mut self, partition: PartitionId, id: BatchId, refusal: Refusal, now: Time) {
        tracing::debug!(partition = partition.number, error = %refusal.error, remedy = ?refusal.verdict.remedy, "batch refused");
        self.last_batch_error = Some(refusal.error.clone());
        if let Some((queue, mut env)) = self.queue_in_env(partition, now) {
            queue.refuse(id, refusal, &mut env);
        }
        if let Some(queue) = self.topics.queue(partition) {
            for piece in queue.uncompressed_pieces(id) {
                self.compressions.add(partition, piece);
            }
        }
    }
}

fn describe_error(
    broker: BrokerId,
    answer: &PartitionProduceResponse,
    codec: Compression,
) -> Error {
    let code = ErrorCode::new(answer.error_code);
    let first_invalid = answer.record_errors.first();
    let about_record = first_invalid.and_then(|record| record.batch_index_error_message.as_deref());
    let words = about_record.or(answer.error_message.as_deref());
    let mut error = Error::rejected(format_args!("broker {broker} refused it"), code, words);
    let may_blame_codec = matches!(
        code,
        ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT | ErrorCode::UNSUPPORTED_COMPRESSION_TYPE
    );
    if may_blame_codec && codec != Compression::None {
        error = error.advising(format_args!(
            "it may not take {codec}; try compression.type=none"
        ));
    }
    error.at(Stage::Produce).on_broker(broker)
}
