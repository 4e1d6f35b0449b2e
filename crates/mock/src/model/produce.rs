//! The Produce request.

use std::collections::{BTreeMap, BTreeSet};

use kurier_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
    TopicProduceResponse,
};
use kurier_protocol::messages::{ProduceRequest, ProduceResponse};
use kurier_protocol::{BatchHeader, ErrorCode, ProduceEnvelope, Sequence, Stamp, wire_topic_name};

use super::coordinator::IMPLICIT_ADD_SINCE;
use super::validate::{Rejection, check_header, check_records};
use super::{Answer, Call, Model};

/// The first version whose responses can name the new leader.
const HINTS_SINCE: i16 = 10;

/// The topic and partition of each batch.
pub(super) fn entries(request: &ProduceRequest) -> impl Iterator<Item = (&str, u32)> + Clone {
    request.topic_data.iter().flat_map(|topic| {
        topic
            .partition_data
            .iter()
            .map(|entry| (topic.name.as_str(), entry.index as u32))
    })
}

impl Model {
    /// Fills in the names of topics that came as ids. An unknown id's name stays empty.
    pub(super) fn name_topics(&self, call: Call, mut request: ProduceRequest) -> ProduceRequest {
        if call.version >= ProduceEnvelope::TOPIC_IDS_SINCE {
            for entry in &mut request.topic_data {
                entry.name = wire_topic_name(self.topic_name(entry.topic_id).unwrap_or_default());
            }
        }
        request
    }

    pub(super) fn produce(&mut self, call: Call, request: ProduceRequest) -> Option<Answer> {
        let mut batches = request
            .topic_data
            .iter()
            .flat_map(|topic| &topic.partition_data);
        if batches.any(|entry| entry.records.is_none()) {
            return Some(Answer::Nothing);
        }
        let mut response = ProduceResponse::default().with_throttle_time_ms(call.throttle_millis);
        // Kafka answers in an order of its own, so this one answers backwards.
        for topic in request.topic_data.into_iter().rev() {
            // Of two batches for one partition, the first is dropped without a word.
            let batches: BTreeMap<_, _> = (topic.partition_data.into_iter())
                .filter_map(|entry| Some((entry.index, entry.records?)))
                .collect();
            let answer = |(index, bytes): (i32, bytes::Bytes)| {
                let id = request.transactional_id.as_ref().map(|id| id.as_str());
                let written = self.write(call, request.acks, id, &topic.name, index, &bytes);
                written.unwrap_or_else(|why| self.refusal(call, &topic.name, index, why))
            };
            let answers = batches.into_iter().rev().map(answer).collect();
            let entry = TopicProduceResponse::default().with_partition_responses(answers);
            response
                .responses
                .push(entry.with_name(topic.name).with_topic_id(topic.topic_id));
        }

        let answers = response
            .responses
            .iter()
            .flat_map(|topic| &topic.partition_responses);
        if request.acks == 0 {
            // Closing the connection is the only way to tell such a client of an error.
            return answers
                .clone()
                .all(|answer| answer.error_code == 0)
                .then_some(Answer::Nothing);
        }
        let hinted: BTreeSet<i32> = answers
            .map(|answer| *answer.current_leader.leader_id)
            .collect();
        for (&id, broker) in self.brokers.iter().filter(|(id, _)| hinted.contains(id)) {
            let endpoint = NodeEndpoint::default().with_node_id(id.into());
            (response.node_endpoints).push(
                endpoint
                    .with_host(broker.host.clone().into())
                    .with_port(broker.port.into()),
            );
        }
        call.reply::<ProduceRequest>(&response)
    }

    fn write(
        &mut self,
        call: Call,
        acks: i16,
        transactional_id: Option<&str>,
        topic: &str,
        index: i32,
        bytes: &[u8],
    ) -> Result<PartitionProduceResponse, Rejection> {
        if !(-1..=1).contains(&acks) {
            return Err(ErrorCode::INVALID_REQUIRED_ACKS.into());
        }
        if topic.is_empty() && call.version >= ProduceEnvelope::TOPIC_IDS_SINCE {
            return Err(ErrorCode::UNKNOWN_TOPIC_ID.into());
        }
        let fault = self.struck(call, Some(topic), Some(index as u32));
        if let Some(fault) = fault.filter(|fault| !fault.after_append) {
            return Err(fault.code.into());
        }
        let Self {
            discard,
            refuse_unknown_producers,
            stored_bytes,
            retention_bytes,
            ..
        } = *self;
        let revoked = self.revoked;
        // DUPLICATE_SEQUENCE_NUMBER is the one error that vouches for the batch.
        let replicated = fault.is_none_or(|f| f.code == ErrorCode::DUPLICATE_SEQUENCE_NUMBER)
            && (acks == -1 || !self.followers_lag);
        let config = self.led(call.broker, topic, index)?.1;
        let batch = check_header(call, bytes, &config)?;
        let header = if discard {
            batch.header
        } else {
            check_records(call, &batch, &config)?
        };
        if let Some(stamp) = header.stamp {
            self.admit(call, transactional_id, stamp, topic, index)?;
        }
        let partition = self.led(call.broker, topic, index)?.0;
        let header = BatchHeader {
            leader_epoch: Some(partition.leader_epoch),
            ..header
        };
        let log = &mut partition.log;
        if let Some((stamp, (highest, code))) = header.stamp.zip(revoked)
            && stamp.producer_id <= highest
        {
            return Err(code.into());
        }
        let judge = |stamp| {
            log.producers
                .judge(stamp, header.count, refuse_unknown_producers)
        };
        let held_before = log.stored_bytes();
        let (offset, time) = match header.stamp.map_or(Ok(None), judge)? {
            Some(duplicate) => (duplicate.offset, duplicate.max_timestamp),
            None => (
                log.append(header, &batch, !discard, replicated),
                if config.log_append_time {
                    call.now_millis
                } else {
                    -1
                },
            ),
        };
        if replicated {
            log.replicate_through(offset);
        }
        let held = stored_bytes + (log.stored_bytes() - held_before);
        let freed = log.trim(held.saturating_sub(retention_bytes));
        let response = PartitionProduceResponse::default()
            .with_index(index)
            .with_base_offset(offset)
            .with_log_append_time_ms(time)
            .with_log_start_offset(log.start_offset());
        self.stored_bytes = held.saturating_sub(freed);
        // An error after the append still carries the real offset.
        Ok(response.with_error_code(fault.map_or(0, |fault| fault.code.number())))
    }

    /// The rules of transactions, which come before those of sequences.
    fn admit(
        &mut self,
        call: Call,
        transactional_id: Option<&str>,
        stamp: Stamp,
        topic: &str,
        index: i32,
    ) -> Result<(), ErrorCode> {
        let verifies = self.verifies_transactions;
        let log = &mut self.led(call.broker, topic, index)?.0.log;
        let open_epoch = log.producers.open_epoch(stamp.producer_id);
        if !stamp.transactional {
            return open_epoch.map_or(Ok(()), |_| Err(ErrorCode::INVALID_TXN_STATE));
        }
        let id = transactional_id.ok_or(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)?;
        if open_epoch == Some(stamp.epoch) {
            log.first_asked.remove(&stamp.producer_id);
            return Ok(());
        }
        let lowest = log.first_asked.entry(stamp.producer_id).or_insert(stamp);
        if (stamp.epoch, lowest.sequence.0) > (lowest.epoch, stamp.sequence.0) {
            *lowest = stamp;
        }
        let in_order = match call.version {
            IMPLICIT_ADD_SINCE.. => {
                stamp.sequence == Sequence(0)
                    || log.producers.ids().any(|id| id == stamp.producer_id)
            }
            _ => !verifies || lowest.sequence == stamp.sequence,
        };
        self.verify_write(call, id, stamp, (topic.to_owned(), index))?;
        in_order
            .then_some(())
            .ok_or(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    }

    fn refusal(
        &mut self,
        call: Call,
        topic: &str,
        index: i32,
        Rejection { code, culprits }: Rejection,
    ) -> PartitionProduceResponse {
        let culprit = |(index, words): (i32, &'static str)| {
            BatchIndexAndErrorMessage::default()
                .with_batch_index(index)
                .with_batch_index_error_message(Some(words.into()))
        };
        let mut response = PartitionProduceResponse::default()
            .with_index(index)
            .with_error_code(code.number())
            .with_base_offset(-1)
            .with_record_errors(culprits.into_iter().map(culprit).collect());
        if code == ErrorCode::NOT_LEADER_OR_FOLLOWER
            && call.version >= HINTS_SINCE
            && let Some((Some(leader), epoch)) = self.leader_seen_by(call.broker, topic, index)
        {
            response.current_leader = LeaderIdAndEpoch::default()
                .with_leader_id(leader.into())
                .with_leader_epoch(epoch);
        }
        response
    }
}
