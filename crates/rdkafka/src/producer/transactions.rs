//! The transactional calls. They run callbacks while they wait, because a transaction cannot end
//! before its delivery reports have been served.

use kurier::{ErrorCode, Recovery, TransactionError};

use super::engine::Engine;
use crate::consumer::ConsumerGroupMetadata;
use crate::context::ClientContext;
use crate::error::{KafkaError, KafkaResult, RDKafkaError, RDKafkaErrorCode as Code};
use crate::topic_partition_list::TopicPartitionList;
use crate::translate;
use crate::util::Timeout;

impl<C: ClientContext> Engine<C> {
    pub(super) fn init_transactions(&self, timeout: Timeout) -> KafkaResult<()> {
        let timeout = match timeout {
            // librdkafka bounds this one call, so that a program with no cluster learns of it.
            Timeout::Never => Timeout::After(self.producer().config().transaction_timeout * 2),
            Timeout::After(_) => timeout,
        };
        self.wait_for(self.producer().init_within(timeout.duration()))
    }

    pub(super) fn begin_transaction(&self) -> KafkaResult<()> {
        self.check_is_transactional()?;
        self.producer()
            .begin_transaction()
            .map_err(translate::transaction)
    }

    pub(super) fn send_offsets(
        &self,
        offsets: &TopicPartitionList,
        group: &ConsumerGroupMetadata,
        timeout: Timeout,
    ) -> KafkaResult<()> {
        let mut native = group.0.clone();
        for (id, stored) in offsets.to_stored() {
            native = native.stored_offset(&*id.topic, id.partition, stored);
        }
        self.wait_for(
            self.producer()
                .send_offsets_within(native, timeout.duration()),
        )
    }

    pub(super) fn commit_transaction(&self, timeout: Timeout) -> KafkaResult<()> {
        self.flush(timeout)?;
        let producer = self.producer();
        self.wait_for(async {
            let Err(error) = producer.commit_within(timeout.duration()).await else {
                return Ok(());
            };
            let epoch_is_stale = error.cause().code() == Some(ErrorCode::INVALID_PRODUCER_EPOCH);
            // Only the coordinator can tell a fenced producer from a transaction that timed out.
            if epoch_is_stale && error.recovery() == Recovery::Abort {
                let _ = producer.abort_within(timeout.duration()).await;
            }
            Err(producer.fatal_error().unwrap_or(error))
        })
    }

    pub(super) fn abort_transaction(&self, timeout: Timeout) -> KafkaResult<()> {
        self.wait_for(self.producer().abort_within(timeout.duration()))
    }

    /// Runs callbacks until `call` ends. The call must have a timeout of its own.
    fn wait_for(
        &self,
        call: impl Future<Output = Result<(), TransactionError>>,
    ) -> KafkaResult<()> {
        self.check_is_transactional()?;
        match self.serve_until(self.deadline_for_reports(Timeout::Never), call) {
            Some(result) => result.map_err(translate::transaction),
            None => Err(KafkaError::Transaction(RDKafkaError::new(
                Code::OperationTimedOut,
                Recovery::Retry,
                "a delivery callback cannot wait for a transaction; call again from outside it",
            ))),
        }
    }

    fn check_is_transactional(&self) -> KafkaResult<()> {
        if self.client.settings.is_transactional() {
            return Ok(());
        }
        Err(KafkaError::Transaction(RDKafkaError::new(
            Code::NotConfigured,
            Recovery::Misuse,
            "the producer is not transactional; set transactional.id",
        )))
    }
}
