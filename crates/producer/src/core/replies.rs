//! Matching a Produce response to the batches of its request.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use kurier_cluster::machine::{Answer, NoAnswer, ProduceReply};
use kurier_cluster::{Address, BrokerId, Error, ErrorKind, Stage, Time};
use kurier_protocol::messages::ProduceResponse;
use kurier_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kurier_protocol::{Compression, ErrorCode, ProduceEnvelope, Uuid};
use tracing::Span;

use super::partition_queue::{BatchId, Phase, Refusal};
use super::verdict::{Remedy, Verdict};
use super::{Core, RecoveryPath};
use crate::accumulator::PartitionId;
use crate::outcome::Written;

/// What one Produce request held.
#[derive(Debug)]
pub(super) struct SentProduce {
    pub(super) broker: i32,
    pub(super) topics: Vec<SentTopic>,
    /// In order of lane.
    pub(super) batches: Vec<(PartitionId, BatchId)>,
    pub(super) records: u64,
    pub(super) span: Span,
}

#[derive(Debug)]
pub(super) struct SentTopic {
    pub(super) name: Arc<str>,
    pub(super) id: Uuid,
    pub(super) batches: Range<usize>,
}

impl Default for SentProduce {
    fn default() -> Self {
        Self {
            broker: -1,
            topics: Vec::new(),
            batches: Vec::new(),
            records: 0,
            span: Span::none(),
        }
    }
}

/// What names a topic at this version.
fn wire_key<'a>(name: &'a str, id: &'a Uuid, version: i16) -> &'a [u8] {
    if version >= ProduceEnvelope::TOPIC_IDS_SINCE {
        id.as_bytes()
    } else {
        name.as_bytes()
    }
}

impl SentProduce {
    pub(super) fn sort_topics(&mut self, version: i16) {
        (self.topics).sort_unstable_by(|a, b| {
            wire_key(&a.name, &a.id, version).cmp(wire_key(&b.name, &b.id, version))
        });
    }

    /// For each batch, its entry in the response. Brokers answer in an order of their own.
    fn answers<'r>(
        &self,
        response: &'r ProduceResponse,
        version: i16,
    ) -> Vec<Option<&'r PartitionProduceResponse>> {
        let mut answers = vec![None; self.batches.len()];
        for TopicProduceResponse {
            name,
            topic_id,
            partition_responses,
            ..
        } in &response.responses
        {
            let wanted = wire_key(name, topic_id, version);
            let Ok(topic) = self
                .topics
                .binary_search_by(|t| wire_key(&t.name, &t.id, version).cmp(wanted))
            else {
                continue;
            };
            let range = self.topics[topic].batches.clone();
            for answer in partition_responses {
                let batches = &self.batches[range.clone()];
                if let Ok(at) =
                    batches.binary_search_by_key(&(answer.index as u32), |(key, _)| key.partition)
                {
                    answers[range.start + at] = Some(answer);
                }
            }
        }
        answers
    }
}

impl Core {
    pub(super) fn take_produce_reply(
        &mut self,
        sent: &SentProduce,
        reply: ProduceReply,
        now: Time,
    ) {
        let _request = sent.span.enter();
        let errors_before = self.refusals;
        self.match_reply(sent, reply, now);
        self.accumulator
            .meter
            .landed(sent.broker, sent.records, self.refusals - errors_before);
    }

    fn match_reply(&mut self, sent: &SentProduce, reply: ProduceReply, now: Time) {
        let broker = sent.broker;
        let Answer { response, version } = match reply {
            Ok(Some(answer)) => answer,
            Ok(None) => {
                for &(key, id) in &sent.batches {
                    self.acknowledge(key, id, None, now);
                }
                return;
            }
            Err(NoAnswer { error, was_sent }) => {
                for &(key, id) in &sent.batches {
                    self.lose(key, id, error.clone(), was_sent, now);
                }
                return;
            }
        };

        let endpoints = response.node_endpoints.iter();
        for address in
            endpoints.filter_map(|node| Address::advertised(*node.node_id, &node.host, node.port))
        {
            self.cluster.learn_broker(address);
        }
        for (at, answer) in sent.answers(&response, version).into_iter().enumerate() {
            let (key, id) = sent.batches[at];
            self.topics
                .look_ahead(|turns| sent.batches.get(at + turns).map(|&(key, _)| key));
            match answer.map(|answer| (ErrorCode::new(answer.error_code), answer)) {
                Some((ErrorCode::NONE, answer)) => self.acknowledge(key, id, Some(answer), now),
                Some((ErrorCode::DUPLICATE_SEQUENCE_NUMBER, _)) => {
                    self.recoveries.note(RecoveryPath::Duplicate);
                    self.acknowledge(key, id, None, now);
                }
                Some((code, answer)) => self.take_error(key, id, (broker, code), answer, now),
                None => {
                    let message = format!("broker {broker} left the partition out of its response");
                    self.lose(
                        key,
                        id,
                        Error::new(ErrorKind::Protocol, message).on_broker(BrokerId(broker)),
                        true,
                        now,
                    );
                }
            }
        }
    }

    fn acknowledge(
        &mut self,
        key: PartitionId,
        id: BatchId,
        answer: Option<&PartitionProduceResponse>,
        now: Time,
    ) {
        self.last_error = None;
        self.with_lane(key, now, |lane, env| {
            // For a duplicate, the broker repeats the batch's own time as the append time.
            let own_time = lane
                .position(id)
                .and_then(|at| lane.queue[at].time_if_resent());
            let written = Written {
                partition: key.partition,
                base_offset: answer
                    .map(|answer| answer.base_offset)
                    .filter(|&offset| offset >= 0),
                log_append_time: (answer.map(|answer| answer.log_append_time_ms))
                    .filter(|&time| time >= 0 && Some(time) != own_time),
            };
            lane.acknowledge(id, written, env);
        });
        self.review(key, now);
    }

    /// The batch got no answer. It is in doubt if its request `left`.
    fn lose(&mut self, key: PartitionId, id: BatchId, error: Error, left: bool, now: Time) {
        let verdict = Verdict {
            remedy: Remedy::Retry,
            in_doubt: left,
        };
        self.refuse(
            key,
            id,
            Refusal {
                verdict,
                error,
                sent: left,
                culprits: BTreeSet::new(),
            },
            now,
        );
        self.review(key, now);
    }

    fn take_error(
        &mut self,
        key: PartitionId,
        id: BatchId,
        (broker, code): (i32, ErrorCode),
        answer: &PartitionProduceResponse,
        now: Time,
    ) {
        let config = &self.accumulator.config;
        let verdict = Verdict::of(code, config);
        let of_record = answer
            .record_errors
            .first()
            .and_then(|e| e.batch_index_error_message.as_deref());
        let words = of_record.or(answer.error_message.as_deref());
        let mut error = Error::rejected(format_args!("broker {broker} refused it"), code, words);
        let codecs = [
            ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT,
            ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
        ];
        if codecs.contains(&code) && config.compression != Compression::None {
            let codec = config.compression;
            error = error.advising(format_args!(
                "it may not take {codec}; try compression.type=none"
            ));
        }
        let error = error.at(Stage::Produce).on_broker(BrokerId(broker));
        let culprits = answer
            .record_errors
            .iter()
            .map(|record| record.batch_index as u32)
            .collect();
        self.refuse(
            key,
            id,
            Refusal {
                verdict,
                error,
                sent: true,
                culprits,
            },
            now,
        );

        if verdict.remedy == Remedy::RefreshAndRetry {
            self.follow_hint(
                key,
                *answer.current_leader.leader_id,
                answer.current_leader.leader_epoch,
            );
            if let Some(topic) = self.topics.get(key.topic) {
                self.cluster.refresh(&topic.buffer.name, true);
            }
        }
        self.review(key, now);
    }

    fn refuse(&mut self, key: PartitionId, id: BatchId, refusal: Refusal, now: Time) {
        tracing::debug!(key.partition, error = %refusal.error, remedy = ?refusal.verdict.remedy, "batch refused");
        self.refusals += 1;
        self.last_error = Some(refusal.error.clone());
        self.with_lane(key, now, |lane, env| lane.refuse(id, refusal, env));
        // What a refusal leaves of a batch is encoded afresh, and so not yet compressed.
        let Some(lane) = self.topics.lane(key) else {
            return;
        };
        let Some(at) = lane.position(id) else { return };
        let pieces = lane
            .queue
            .range(at..)
            .take(2)
            .filter(|entry| entry.id.serial == id.serial);
        for piece in pieces.filter(|entry| entry.phase == Phase::Compressing) {
            self.compressions.add(key, piece.id);
        }
    }
}
