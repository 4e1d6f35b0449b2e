//! What a coordinator's answer, or the lack of one, does to the transaction.

use kurier_cluster::machine::{Cluster, NoAnswer};
use kurier_cluster::{Backoff, Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode as Code;
use kurier_protocol::messages::*;

use super::{TransactionManager, TransactionRequest};
use crate::core::Completed;
use crate::core::sequencing::ProducerIdAndEpoch;
use crate::transaction::Ending;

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
        ask: &TransactionRequest,
        cluster: &mut Cluster<Completed>,
        reply: Result<TransactionResponse, NoAnswer>,
        now: Time,
    ) {
        let was_sent = reply.as_ref().err().is_none_or(|lost| lost.was_sent);
        let result = match reply {
            Ok(response) => self.read(ask, response),
            Err(lost) => {
                // A copy of the request may still be on its way.
                self.epoch_is_tainted |= lost.was_sent && !matches!(ask, TransactionRequest::Init);
                Err(lost.error)
            }
        };
        let Err(error) = result.map_err(|error| error.at(Stage::Transaction)) else {
            self.failures = 0;
            self.accumulator.note_progress();
            self.set_last_error(None);
            return;
        };
        if matches!(ask, TransactionRequest::End(Ending::Committed)) {
            self.weigh_commit(&error, was_sent);
        }
        let is_busy = error.code() == Some(Code::CONCURRENT_TRANSACTIONS);
        match self.take_error(ask, error, now) {
            Remedy::GiveUp | Remedy::Abort => return,
            Remedy::FindAgain => cluster.forget_coordinator(&self.coordinator_of(ask)),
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
        ask: &TransactionRequest,
        error: Error,
        now: Time,
    ) -> Remedy {
        tracing::debug!(%error, "a coordinator's request failed");
        let remedy = self.remedy(ask, &error, now);
        let error = self
            .shared
            .explain_timeout(&self.accumulator, explain_missing_member(ask, error));
        match remedy {
            Remedy::GiveUp => self.shared.die(&self.accumulator, explain_fencing(error)),
            Remedy::Abort => self.shared.spoil(&self.accumulator, &error),
            Remedy::Retry | Remedy::FindAgain => self.set_last_error(Some(error)),
        }
        remedy
    }

    /// A commit stays in doubt once any attempt may have taken effect.
    fn weigh_commit(&mut self, error: &Error, left: bool) {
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
            _ => self.progress.commit_in_doubt || left,
        };
        self.shared.lock().commit_in_doubt = self.progress.commit_in_doubt;
    }

    fn remedy(&self, ask: &TransactionRequest, error: &Error, now: Time) -> Remedy {
        let abort = match ask {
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
        match (code, ask) {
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
            // If it was a time-out or a newer producer, the abort will show which.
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
        ask: &TransactionRequest,
        response: TransactionResponse,
    ) -> Result<(), Error> {
        match (ask, response) {
            (TransactionRequest::Init, TransactionResponse::InitProducerId(answer)) => {
                check("no producer id was given", [answer.error_code])?;
                self.adopt(answer.producer_id, answer.producer_epoch)?;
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
                    return Err(unsound(
                        "the group's coordinator left an offset out of its answer",
                    ));
                }
                self.shared.stored(job);
            }
            (&TransactionRequest::End(ending), TransactionResponse::EndTxn(answer)) => {
                if ending == Ending::Aborted
                    && self.can_renew_id_after(Code::new(answer.error_code))
                {
                    // The coordinator has nothing to abort, so the abort ends once InitProducerId has been
                    // answered. That request names the old producer id, and fails if the id has a new owner.
                    self.needs_epoch = true;
                    self.progress.touched = false;
                    return Ok(());
                }
                let is_empty = self.progress.added.is_empty() && self.progress.groups.is_empty();
                let had_nothing_to_abort = answer.error_code == Code::INVALID_TXN_STATE.number()
                    && (ending, is_empty, self.has_kip_890) == (Ending::Aborted, true, false);
                if !had_nothing_to_abort {
                    check("the transaction's end was refused", [answer.error_code])?;
                }
                if self.has_kip_890 {
                    self.adopt(answer.producer_id, answer.producer_epoch)?;
                }
                self.conclude(ending);
            }
            _ => return Err(unsound("the response is for another request")),
        }
        Ok(())
    }

    fn adopt(&mut self, ProducerId(producer_id): ProducerId, epoch: i16) -> Result<(), Error> {
        if producer_id < 0 || epoch < 0 {
            return Err(unsound(
                "the coordinator gave a negative producer id or epoch",
            ));
        }
        tracing::debug!(producer_id, epoch, "got a producer id");
        self.id_and_epoch = Some(ProducerIdAndEpoch { producer_id, epoch });
        Ok(())
    }

    fn take_partitions(&mut self, answer: &AddPartitionsToTxnResponse) -> Result<(), Error> {
        let (progress, mut added_any) = (&mut self.progress, false);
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
            for result in topic
                .results_by_partition
                .iter()
                .filter(|r| r.partition_error_code == 0)
            {
                let taken = wanted.take(&(result.partition_index as u32));
                added_any |= taken.is_some();
                progress
                    .added
                    .entry(name.clone())
                    .or_default()
                    .extend(taken);
            }
            progress
                .wanted
                .extend((!wanted.is_empty()).then_some((name, wanted)));
        }
        added_any
            .then_some(())
            .ok_or_else(|| unsound("the coordinator added no partition, and gave no reason"))
    }
}

/// Of several errors, one that will not pass comes first.
fn check(what: impl std::fmt::Display, codes: impl IntoIterator<Item = i16>) -> Result<(), Error> {
    let errors = codes.into_iter().filter(|&code| code != 0).map(Code::new);
    errors
        .min_by_key(|code| code.is_retriable())
        .map_or(Ok(()), |code| Err(Error::rejected(what, code, None)))
}

fn unsound(message: &str) -> Error {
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
