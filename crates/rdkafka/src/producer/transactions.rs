//! The transactional calls. Callbacks run while they wait, as a transaction's end waits for those.

use kurier::{ErrorCode, Recovery, TransactionError};

use super::engine::Engine;
use crate::client::ClientContext;
use crate::error::{KafkaError, KafkaResult, RDKafkaError, RDKafkaErrorCode as Code};
use crate::translate;
use crate::util::Timeout;

impl<C: ClientContext> Engine<C> {
    pub(super) fn init_transactions(&self, timeout: Timeout) -> KafkaResult<()> {
        // librdkafka bounds this one call, so that a program with no cluster learns of it.
        let bounded = self.client.producer.config().transaction_timeout * 2;
        let timeout = if timeout == Timeout::Never {
            bounded.into()
        } else {
            timeout
        };
        self.finish(self.client.producer.init_within(timeout.duration()))
    }

    pub(super) fn begin_transaction(&self) -> KafkaResult<()> {
        self.check_is_transactional()?;
        self.client
            .producer
            .begin_transaction()
            .map_err(translate::transaction)
    }

    pub(super) fn commit_transaction(&self, timeout: Timeout) -> KafkaResult<()> {
        self.flush(timeout)?;
        let producer = &self.client.producer;
        self.finish(async {
            let Err(error) = producer.commit_within(timeout.duration()).await else {
                return Ok(());
            };
            let is_stale = error.cause().code() == Some(ErrorCode::INVALID_PRODUCER_EPOCH);
            // Only the coordinator can tell a fenced producer from a transaction that timed out.
            if is_stale && error.recovery() == Recovery::Abort {
                let _ = producer.abort_within(timeout.duration()).await;
            }
            Err(producer.fatal_error().unwrap_or(error))
        })
    }

    pub(super) fn abort_transaction(&self, timeout: Timeout) -> KafkaResult<()> {
        self.finish(self.client.producer.abort_within(timeout.duration()))
    }

    /// `call` has a time limit of its own.
    fn finish(&self, call: impl Future<Output = Result<(), TransactionError>>) -> KafkaResult<()> {
        self.check_is_transactional()?;
        let Some(result) = self
            .client
            .serve_until(self.deadline_for_reports(Timeout::Never), call)
        else {
            let why =
                "a delivery callback cannot wait for a transaction; call again from outside it";
            return Err(KafkaError::Transaction(RDKafkaError::new(
                Code::OperationTimedOut,
                Recovery::Retry,
                why,
            )));
        };
        result.map_err(translate::transaction)
    }

    fn check_is_transactional(&self) -> KafkaResult<()> {
        let why = "the producer is not transactional; set transactional.id";
        let refusal = || {
            KafkaError::Transaction(RDKafkaError::new(
                Code::NotConfigured,
                Recovery::Misuse,
                why,
            ))
        };
        self.client
            .settings
            .is_transactional()
            .then_some(())
            .ok_or_else(refusal)
    }
}
