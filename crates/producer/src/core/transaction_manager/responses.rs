//! What a coordinator's answer, or the lack of one, does to the transaction.

use kurier_cluster::machine::{Cluster, NoAnswer};
use kurier_cluster::{Backoff, Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode as Code;
use kurier_protocol::messages::*;

use super::{TransactionManager, TransactionRequest};
use crate::accumulator::Ending;
use crate::core::Completed;
use crate::core::sequencing::ProducerIdAndEpoch;

/// The last transaction's markers take a few milliseconds to write, and that is routine.
const WHILE_BUSY: Backoff = Backoff::millis(4, 200);

/// A coordinator's response.
#[derive(Debug)]
pub(in crate::core) enum TransactionResponse {
    InitProducerId(InitProducerIdResponse),
    AddPartitions(AddPartitionsToTxnResponse),
    AddOffsets(AddOffsetsToTxnResponse),
    TxnOffsetCommit(TxnOffsetCommitResponse),
    EndTxn(EndTxnResponse),
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Remedy {
    Retry,
    FindAgain,
    Abort,
    GiveUp,
}

impl TransactionManager {
    pub(super) fn take_answer(
        &mut self,
        request: &TransactionRequest,
        cluster: &mut Cluster<Completed>,
        reply: Result<TransactionResponse, NoAnswer>,
        now: Time,
    ) {
        let was_sent = reply.as_ref().err().is_none_or(|lost| lost.was_sent);
        let result = match reply {
            Ok(response) => self.read(request, response),
            Err(lost) => {
                // A copy of the request may still be on its way.
                self.needs_epoch_after_end |=
                    lost.was_sent && !matches!(request, TransactionRequest::Init);
                Err(lost.error)
            }
        };
        let Err(error) = result.map_err(|error| error.at(Stage::Transaction)) else {
            self.failures = 0;
            self.accumulator.note_progress();
            self.set_last_error(None);
            return;
        };
        if matches!(request, TransactionRequest::End(Ending::Committed)) {
            self.update_commit_doubt(&error, was_sent);
        }
        let is_busy = error.code() == Some(Code::CONCURRENT_TRANSACTIONS);
        match self.take_error(request, error, now) {
            Remedy::GiveUp | Remedy::Abort => return,
            Remedy::FindAgain => cluster.forget_coordinator(&self.coordinator_of(request)),
            Remedy::Retry => {}
        }
        let backoff = if is_busy {
            WHILE_BUSY
        } else {
            self.accumulator.config.client.retry_backoff
        };
        self.failures = self.failures.saturating_add(1);
        self.retry_at = now + backoff.after(self.failures, &mut self.random);
    }

    /// Ends the transaction or the producer if the error calls for that, and returns the remedy.
    pub(super) fn take_error(
        &mut self,
        request: &TransactionRequest,
        error: Error,
        now: Time,
    ) -> Remedy {
        tracing::debug!(%error, "a coordinator's request failed");
        let remedy = self.remedy(request, &error, now);
        let error = self
            .shared
            .explain_timeout(&self.accumulator, explain_missing_member(request, error));
        match remedy {
            Remedy::GiveUp => self
                .shared
                .set_fatal_error(&self.accumulator, explain_fencing(error)),
            Remedy::Abort => self.shared.set_abortable_error(&self.accumulator, &error),
            Remedy::Retry | Remedy::FindAgain => self.set_last_error(Some(error)),
        }
        remedy
    }

    /// A commit stays in doubt once any attempt may have taken effect.
    fn update_commit_doubt(&mut self, error: &Error, was_sent: bool) {
        let refusals = [
            Code::INVALID_PRODUCER_EPOCH,
            Code::PRODUCER_FENCED,
            Code::INVALID_PRODUCER_ID_MAPPING,
            Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
            Code::TRANSACTION_ABORTABLE,
        ];
        self.progress.commit_in_doubt = match error.code() {
            // A repeat of a commit that took effect would have succeeded.
            Some(Code::INVALID_TXN_STATE) if self.has_kip_890 => false,
            Some(code) if refusals.contains(&code) => self.progress.commit_in_doubt,
            _ => self.progress.commit_in_doubt || was_sent,
        };
        self.shared.lock().commit_in_doubt = self.progress.commit_in_doubt;
    }

    fn remedy(&self, request: &TransactionRequest, error: &Error, now: Time) -> Remedy {
        let abort = match request {
            TransactionRequest::Init | TransactionRequest::End(Ending::Aborted) => Remedy::GiveUp,
            _ if self.progress.commit_in_doubt => Remedy::GiveUp,
            _ => Remedy::Abort,
        };
        let timeout = self.accumulator.config.transaction_timeout;
        let Some(code) = error.code() else {
            return if error.kind() == ErrorKind::Unsupported {
                abort
            } else {
                Remedy::FindAgain
            };
        };
        match (code, request) {
            // A broken connection can carry the code of a login that was refused.
            _ if error.is_security() => Remedy::FindAgain,
            _ if self.can_renew_id_after(code) => abort,
            (Code::PRODUCER_FENCED | Code::INVALID_PRODUCER_ID_MAPPING, _)
            | (Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, _)
            | (Code::INVALID_PRODUCER_EPOCH, TransactionRequest::End(_)) => Remedy::GiveUp,
            // By now the coordinator has timed the transaction out.
            (_, TransactionRequest::AddGroup(job) | TransactionRequest::StoreOffsets(job))
                if job.created_at + timeout <= now =>
            {
                abort
            }
            (
                Code::COORDINATOR_NOT_AVAILABLE | Code::NOT_COORDINATOR | Code::REQUEST_TIMED_OUT,
                _,
            ) => Remedy::FindAgain,
            _ if code.is_retriable() || code == Code::CONCURRENT_TRANSACTIONS => Remedy::Retry,
            // If the cause was a timeout or a newer producer, the abort will show which.
            _ => abort,
        }
    }

    /// Whether `code` says that the transactional id has expired, and the producer may take it anew.
    fn can_renew_id_after(&self, code: Code) -> bool {
        code == Code::INVALID_PRODUCER_ID_MAPPING
            && self.accumulator.config.renews_expired_transactional_id
    }

    fn read(
        &mut self,
        request: &TransactionRequest,
        response: TransactionResponse,
    ) -> Result<(), Error> {
        match (request, response) {
            (TransactionRequest::Init, TransactionResponse::InitProducerId(answer)) => {
                check("no producer id was given", [answer.error_code])?;
                self.adopt(*answer.producer_id, answer.producer_epoch)?;
                self.needs_epoch = false;
                self.shared.initialized(&self.accumulator);
            }
            (TransactionRequest::AddPartitions, TransactionResponse::AddPartitions(answer)) => {
                self.take_partitions(&answer)?
            }
            (TransactionRequest::AddGroup(job), TransactionResponse::AddOffsets(answer)) => {
                check("the group was not added", [answer.error_code])?;
                self.progress.groups.insert(job.offsets.group.clone());
            }
            (
                TransactionRequest::StoreOffsets(job),
                TransactionResponse::TxnOffsetCommit(answer),
            ) => {
                let topics = answer.topics;
                let codes = topics
                    .iter()
                    .flat_map(|topic| &topic.partitions)
                    .map(|p| p.error_code);
                check(
                    format_args!("the offsets of group {:?} were refused", job.offsets.group),
                    codes.clone(),
                )?;
                if codes.count() < job.offsets.offsets.values().map(|all| all.len()).sum() {
                    return Err(protocol_error(
                        "the group's coordinator left an offset out of its answer",
                    ));
                }
                self.shared.stored(job);
            }
            (&TransactionRequest::End(ending), TransactionResponse::EndTxn(answer)) => {
                if ending == Ending::Aborted
                    && self.can_renew_id_after(Code::new(answer.error_code))
                {
                    // The coordinator has nothing to abort, so the abort ends once InitProducerId
                    // has been answered. That request names the old producer id, and fails if the
                    // id has a new owner.
                    self.needs_epoch = true;
                    self.progress.is_announced = false;
                    return Ok(());
                }
                let is_empty = self.progress.added.is_empty() && self.progress.groups.is_empty();
                let had_nothing_to_abort = answer.error_code == Code::INVALID_TXN_STATE.number()
                    && ending == Ending::Aborted
                    && is_empty
                    && !self.has_kip_890;
                if !had_nothing_to_abort {
                    check("the transaction's end was refused", [answer.error_code])?;
                }
                if self.has_kip_890 {
                    self.adopt(*answer.producer_id, answer.producer_epoch)?;
                }
                self.conclude(ending);
            }
            _ => return Err(protocol_error("the response is for another request")),
        }
        Ok(())
    }

    fn adopt(&mut self, producer_id: i64, epoch: i16) -> Result<(), Error> {
        if producer_id < 0 || epoch < 0 {
            return Err(protocol_error(
                "the coordinator gave a negative producer id or epoch",
            ));
        }
        tracing::debug!(producer_id, epoch, "got a producer id");
        self.id_and_epoch = Some(ProducerIdAndEpoch { producer_id, epoch });
        Ok(())
    }

    fn take_partitions(&mut self, answer: &AddPartitionsToTxnResponse) -> Result<(), Error> {
        let progress = &mut self.progress;
        let mut added_any = false;
        for topic in &answer.results_by_topic_v3_and_below {
            let codes = topic
                .results_by_partition
                .iter()
                .map(|result| result.partition_error_code);
            let own = codes.filter(|&code| code != Code::OPERATION_NOT_ATTEMPTED.number());
            check(
                format_args!(
                    "topic {:?} was not added to the transaction",
                    topic.name.as_str()
                ),
                own,
            )?;
        }
        for topic in &answer.results_by_topic_v3_and_below {
            let Some((name, mut wanted)) = progress.wanted.remove_entry(topic.name.as_str()) else {
                continue;
            };
            for result in &topic.results_by_partition {
                let partition = result.partition_index as u32;
                if result.partition_error_code == 0 && wanted.remove(&partition) {
                    progress
                        .added
                        .entry(name.clone())
                        .or_default()
                        .insert(partition);
                    added_any = true;
                }
            }
            if !wanted.is_empty() {
                progress.wanted.insert(name, wanted);
            }
        }
        if !added_any {
            return Err(protocol_error(
                "the coordinator added no partition, and gave no reason",
            ));
        }
        Ok(())
    }
}

/// Fails if any code is an error. An error that cannot be retried is reported before one that can.
fn check(what: impl std::fmt::Display, codes: impl IntoIterator<Item = i16>) -> Result<(), Error> {
    let errors = codes.into_iter().filter(|&code| code != 0).map(Code::new);
    errors
        .min_by_key(|code| code.is_retriable())
        .map_or(Ok(()), |code| Err(Error::rejected(what, code, None)))
}

fn protocol_error(message: &str) -> Error {
    Error::new(ErrorKind::Protocol, message)
}

fn explain_missing_member(request: &TransactionRequest, error: Error) -> Error {
    if let TransactionRequest::StoreOffsets(job) = request
        && job.offsets.is_anonymous()
        && error.code() == Some(Code::UNKNOWN_MEMBER_ID)
    {
        return error.advising(
            "the group has members, so say which of them read the records, with GroupOffsets::member",
        );
    }
    error
}

fn explain_fencing(error: Error) -> Error {
    if !matches!(
        error.code(),
        Some(Code::PRODUCER_FENCED | Code::INVALID_PRODUCER_EPOCH)
    ) {
        return error;
    }
    let message = "a newer producer has this transactional.id, or the transaction outlasted \
                   transaction.timeout.ms";
    Error::new(ErrorKind::Fenced, message).caused_by(error)
}
