//! Finding a coordinator, and the requests that go to that of a transaction.

use kurier_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kurier_protocol::messages::*;
use kurier_protocol::{ErrorCode, Stamp};

use super::{Answer, Call, Model};

/// The first version of EndTxn and of TxnOffsetCommit that follows KIP-890.
pub(super) const KIP_890_SINCE: i16 = 5;
/// The first Produce versions that know TRANSACTION_ABORTABLE, and that add their partitions.
const ABORTABLE_SINCE: i16 = 11;
pub(super) const IMPLICIT_ADD_SINCE: i16 = 12;

/// `knows_fenced` says whether the request's version has PRODUCER_FENCED.
pub(super) fn number<T>(result: &Result<T, ErrorCode>, knows_fenced: bool) -> i16 {
    match result {
        Ok(_) => ErrorCode::NONE,
        Err(ErrorCode::PRODUCER_FENCED) if !knows_fenced => ErrorCode::INVALID_PRODUCER_EPOCH,
        Err(code) => *code,
    }
    .number()
}

impl Model {
    pub(super) fn coordinates(&mut self, call: Call) -> Result<(), ErrorCode> {
        self.scripted(call, None, None)?;
        (call.broker == self.coordinator)
            .then_some(())
            .ok_or(ErrorCode::NOT_COORDINATOR)
    }

    pub(super) fn find_coordinator(
        &mut self,
        call: Call,
        _: FindCoordinatorRequest,
    ) -> Option<Answer> {
        let code = number(&self.scripted(call, None, None), true);
        let stale = self.brokers.get(&call.broker)?.stale_coordinator;
        let coordinator = stale.unwrap_or(self.coordinator);
        let broker = self.brokers.get(&coordinator)?;
        let response = FindCoordinatorResponse::default()
            .with_error_code(code)
            .with_node_id(coordinator.into())
            .with_host(broker.host.clone().into())
            .with_port(broker.port.into());
        call.reply::<FindCoordinatorRequest>(&response)
    }

    pub(super) fn init_producer_id(
        &mut self,
        call: Call,
        request: InitProducerIdRequest,
    ) -> Option<Answer> {
        let claimed =
            Some((*request.producer_id, request.producer_epoch)).filter(|&(id, _)| id >= 0);
        let result = match &request.transactional_id {
            None => self
                .scripted(call, None, None)
                .map(|()| self.new_identity(self.first_epoch)),
            Some(id) => (self.coordinates(call))
                .and_then(|()| self.init_transactions(id, request.transaction_timeout_ms, claimed)),
        };
        let (producer_id, epoch) = result.unwrap_or((-1, -1));
        let response = InitProducerIdResponse::default()
            .with_throttle_time_ms(call.throttle_millis)
            .with_error_code(number(&result, call.version >= 4))
            .with_producer_id(producer_id.into())
            .with_producer_epoch(epoch);
        call.reply::<InitProducerIdRequest>(&response)
    }

    /// It adds all of the partitions, or none.
    pub(super) fn add_partitions(
        &mut self,
        call: Call,
        request: AddPartitionsToTxnRequest,
    ) -> Option<Answer> {
        let topics = &request.v3_and_below_topics;
        let asked = || {
            topics
                .iter()
                .flat_map(|t| t.partitions.iter().map(|&p| (t.name.to_string(), p)))
        };
        let missing: Vec<_> = asked()
            .filter(|(t, p)| self.partition(t, *p as u32).is_err())
            .collect();
        let identity = (
            *request.v3_and_below_producer_id,
            request.v3_and_below_producer_epoch,
        );
        let result = self.coordinates(call).and_then(|()| {
            missing
                .is_empty()
                .then_some(())
                .ok_or(ErrorCode::OPERATION_NOT_ATTEMPTED)?;
            let transaction = self.owned(&request.v3_and_below_transactional_id, identity)?;
            transaction.begin(call.now_millis, false);
            transaction.partitions.extend(asked());
            Ok(())
        });
        let results = topics.iter().map(|topic| {
            let each = topic.partitions.iter().map(|&index| {
                let is_missing = missing.contains(&(topic.name.to_string(), index));
                let own = if is_missing {
                    Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
                } else {
                    result
                };
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(number(&own, call.version >= 2))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(each.collect())
        });
        let response =
            AddPartitionsToTxnResponse::default().with_throttle_time_ms(call.throttle_millis);
        call.reply::<AddPartitionsToTxnRequest>(
            &response.with_results_by_topic_v3_and_below(results.collect()),
        )
    }

    pub(super) fn add_offsets(
        &mut self,
        call: Call,
        request: AddOffsetsToTxnRequest,
    ) -> Option<Answer> {
        let result = self.coordinates(call).and_then(|()| {
            let transaction = self.owned(
                &request.transactional_id,
                (*request.producer_id, request.producer_epoch),
            )?;
            transaction.begin(call.now_millis, false);
            Ok(transaction.groups.insert(request.group_id.to_string()))
        });
        let response =
            AddOffsetsToTxnResponse::default().with_throttle_time_ms(call.throttle_millis);
        call.reply::<AddOffsetsToTxnRequest>(
            &response.with_error_code(number(&result, call.version >= 2)),
        )
    }

    pub(super) fn end_txn(&mut self, call: Call, request: EndTxnRequest) -> Option<Answer> {
        let id = request.transactional_id.as_str();
        let claimed = (*request.producer_id, request.producer_epoch);
        let has_kip_890 = call.version >= KIP_890_SINCE;
        let result = (self.coordinates(call))
            .and_then(|()| self.end_transaction(id, claimed, request.committed, has_kip_890));
        let (producer_id, epoch) = match result {
            Ok(identity) if has_kip_890 => identity,
            _ => (-1, -1),
        };
        let response = EndTxnResponse::default()
            .with_throttle_time_ms(call.throttle_millis)
            .with_error_code(number(&result, call.version >= 2))
            .with_producer_id(producer_id.into())
            .with_producer_epoch(epoch);
        call.reply::<EndTxnRequest>(&response)
    }

    /// What a leader asks the coordinator before a transaction's first write to a partition.
    pub(super) fn verify_write(
        &mut self,
        call: Call,
        id: &str,
        stamp: Stamp,
        partition: (String, i32),
    ) -> Result<(), ErrorCode> {
        if !self.verifies_transactions {
            return Ok(());
        }
        let transaction = self
            .owned(id, (stamp.producer_id, stamp.epoch))
            .map_err(|code| match code {
                ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
                other => other,
            })?;
        match call.version {
            IMPLICIT_ADD_SINCE.. => {
                transaction.begin(call.now_millis, true);
                transaction.partitions.insert(partition);
                Ok(())
            }
            _ if transaction.partitions.contains(&partition) => Ok(()),
            ABORTABLE_SINCE => Err(ErrorCode::TRANSACTION_ABORTABLE),
            _ => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }
}
