//! Giving a batch its one outcome.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use kurier_cluster::{Error, ErrorKind};
use kurier_protocol::Record;

use super::batch::BatchInfo;
use super::incomplete::Lease;
use super::{Budget, RecordAccumulator, SealedBatch, TopicBuffer};
use crate::outcome::{Ack, Contents, DeliveryError, Failure, Fate, Outcome, Written};

/// Is handed each failed batch, and each written one if it asks. It runs on the I/O task, so it
/// only queues the batch for another thread.
pub(crate) struct CompletionHook {
    pub(crate) wants_successes: bool,
    pub(crate) deliver: Box<dyn Fn(CompletedBatch) + Send>,
}

/// A batch that has its outcome. Until it is dropped it keeps its share of the budget and of the
/// record limit, and a flush waits for it.
pub struct CompletedBatch {
    topic: Arc<str>,
    outcome: Result<Written, Arc<Failure>>,
    contents: Contents,
    tokens: Vec<u64>,
    _records: RecordQuota,
    _lease: Lease,
}

impl CompletedBatch {
    /// The topic that it was sent to.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// How many records it has.
    #[allow(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> u32 {
        self.contents.count()
    }

    /// One record's outcome.
    pub fn outcome(&self, index: u32) -> Result<Ack, DeliveryError> {
        match &self.outcome {
            Ok(written) => Ok(written.ack(index)),
            Err(failure) => Err(DeliveryError {
                failure: failure.clone(),
                index,
            }),
        }
    }

    /// One record, as it was sent.
    pub fn record(&self, index: u32) -> Record<'_> {
        self.contents.record(index)
    }

    /// The token that a record was sent with, or 0.
    pub fn token(&self, index: u32) -> u64 {
        self.tokens.get(index as usize).copied().unwrap_or(0)
    }
}

impl Drop for CompletedBatch {
    fn drop(&mut self) {
        mark_called_back(&self.outcome);
    }
}

fn mark_called_back(outcome: &Result<Written, Arc<Failure>>) {
    if let Err(failure) = outcome
        && let Some(logged) = &failure.logged
    {
        logged.mark_called_back();
    }
}

impl fmt::Debug for CompletedBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletedBatch")
            .field("topic", &self.topic)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

/// Gives a batch's records back to the limit on their number, when it is dropped.
struct RecordQuota {
    budget: Arc<Budget>,
    records: u32,
}

impl Drop for RecordQuota {
    fn drop(&mut self) {
        self.budget.return_records(self.records);
    }
}

impl RecordAccumulator {
    pub(crate) fn set_hook(&self, hook: CompletionHook) {
        *self.hook.lock() = Some(hook);
    }

    pub(crate) fn has_hook(&self) -> bool {
        self.hook.lock().is_some()
    }

    pub(crate) fn acknowledge(&self, topic: &TopicBuffer, batch: SealedBatch, written: Written) {
        tracing::trace!(
            topic = %topic.name,
            partition = written.partition,
            records = batch.info.header.count,
            base_offset = written.base_offset,
            "batch written"
        );
        topic.meter.note_written(batch.info.header.count);
        self.note_progress();
        self.complete(topic, batch, Ok(written));
    }

    pub(crate) fn fail(
        &self,
        topic: &TopicBuffer,
        partition: Option<u32>,
        batch: SealedBatch,
        fate: Fate,
        cause: Error,
    ) {
        let cause = match &self.transactions {
            Some(shared) if cause.kind() != ErrorKind::Aborted => {
                shared.explain_timeout(self, cause)
            }
            _ => cause,
        };
        let BatchInfo {
            header,
            explicit_partitions,
            ..
        } = &batch.info;
        topic.meter.note_failed(header.count, fate);
        // An abort was asked for, or follows a failure that has been reported.
        if cause.kind() != ErrorKind::Aborted {
            tracing::warn!(topic = %topic.name, partition, records = header.count, %cause, "a batch {fate}");
            self.first_failure.get_or_init(|| cause.clone());
        }
        let was_asked_for = matches!(cause.kind(), ErrorKind::Aborted | ErrorKind::Purged);
        let logged = (!was_asked_for).then(|| self.failures.add(fate, header.count, &cause));
        if let Some(shared) = &self.transactions {
            shared.set_abortable_error(self, &cause);
        }
        // The bytes are copied, so that a receipt that is kept for ever does not keep part of the
        // budget.
        let contents = Contents::new(
            *header,
            Bytes::copy_from_slice(&batch.body),
            explicit_partitions.clone(),
        );
        let failure = Failure {
            topic: topic.name.clone(),
            partition,
            fate,
            cause,
            contents,
            logged,
        };
        self.complete(topic, batch, Err(Arc::new(failure)));
    }

    /// Memory is freed before receipts resolve, and they resolve before a flush returns.
    fn complete(
        &self,
        topic: &TopicBuffer,
        batch: SealedBatch,
        outcome: Result<Written, Arc<Failure>>,
    ) {
        let SealedBatch { body, info } = batch;
        let BatchInfo {
            header,
            cell,
            mut lease,
            explicit_partitions,
            tokens,
            ..
        } = info;
        let records = RecordQuota {
            budget: self.budget.clone(),
            records: header.count,
        };
        let for_receipts = outcome
            .clone()
            .map_or_else(Outcome::Failed, Outcome::Written);
        let wanted = self
            .hook
            .lock()
            .as_ref()
            .is_some_and(|hook| hook.wants_successes || outcome.is_err());
        if !wanted {
            mark_called_back(&outcome);
            drop(body);
            drop(records);
            cell.resolve(for_receipts);
            drop(lease);
            return;
        }
        cell.resolve(for_receipts);
        lease.note_awaiting_callbacks();

        let batch = CompletedBatch {
            topic: topic.name.clone(),
            outcome,
            contents: Contents::new(header, body, explicit_partitions),
            tokens,
            _records: records,
            _lease: lease,
        };
        if let Some(hook) = &*self.hook.lock() {
            (hook.deliver)(batch);
        }
    }
}
