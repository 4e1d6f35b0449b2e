//! What a coordinator's answer, or the lack of one, does to the transaction.

use bytes::Bytes;
use kurier_cluster::machine::{Cluster, Peer, Reply};
use kurier_cluster::{Address, Backoff, Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode as Code;
use kurier_protocol::messages::*;

use super::{Ask, Coordinator};
use crate::core::Sent;
use crate::core::sequencing::Identity;
use crate::transaction::Ending;

/// The last transaction's markers take a few milliseconds to write, and that is routine.
const WHILE_BUSY: Backoff = Backoff::millis(4, 200);

enum Remedy {
    Retry,
    FindAgain,
    Abort,
    GiveUp,
}

impl Coordinator {
    pub(super) fn take_answer(
        &mut self,
        (ask, looking): (&Ask, bool),
        cluster: &mut Cluster<Sent>,
        (peer, reply): (Peer, Reply),
        now: Time,
    ) {
        let (result, left) = match reply {
            Reply::Answer { frame, version } if looking => (
                self.read_broker(ask, cluster, (&frame, version), now),
                false,
            ),
            Reply::Answer { frame, version } => {
                (self.read(ask, cluster, (peer, &frame, version), now), true)
            }
            Reply::Lost { error, sent } => {
                // A copy of it may still be on its way.
                self.epoch_is_tainted |= sent && !looking && !matches!(ask, Ask::Init);
                (Err(error), sent && !looking)
            }
            Reply::Written => return,
        };
        let Err(error) = result.map_err(|error| error.at(Stage::Transaction)) else {
            if !looking {
                self.failures = 0;
                self.set_trouble(None);
            }
            return;
        };
        tracing::debug!(%error, "a coordinator's request failed");
        if matches!(ask, Ask::End(Ending::Committed)) {
            self.weigh_commit(&error, left);
        }
        let backoff = match self.remedy(ask, &error, now) {
            Remedy::GiveUp => return self.desk.die(&self.accumulator, explain_fencing(error)),
            Remedy::Abort => return self.desk.spoil(&self.accumulator, &error),
            Remedy::Retry if error.code() == Some(Code::CONCURRENT_TRANSACTIONS) => WHILE_BUSY,
            Remedy::Retry => self.accumulator.config.client.retry_backoff,
            Remedy::FindAgain => {
                self.forget_broker(ask);
                self.accumulator.config.client.retry_backoff
            }
        };
        self.failures = self.failures.saturating_add(1);
        self.retry_at = now + backoff.after(self.failures, &mut self.random);
        self.set_trouble(Some(error));
        if looking && self.failures > 2 {
            cluster.try_another_broker(now);
        }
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
        self.desk.lock().commit_in_doubt = self.progress.commit_in_doubt;
    }

    fn remedy(&self, ask: &Ask, error: &Error, now: Time) -> Remedy {
        let abort = match ask {
            Ask::Init | Ask::End(Ending::Aborted) => Remedy::GiveUp,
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
            (Code::PRODUCER_FENCED | Code::INVALID_PRODUCER_ID_MAPPING, _)
            | (Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, _)
            | (Code::INVALID_PRODUCER_EPOCH, Ask::End(_)) => Remedy::GiveUp,
            // By now the coordinator has timed the transaction out.
            (_, Ask::AddGroup(job) | Ask::StoreOffsets(job)) if job.born + timeout <= now => abort,
            (
                Code::COORDINATOR_NOT_AVAILABLE | Code::NOT_COORDINATOR | Code::REQUEST_TIMED_OUT,
                _,
            ) => Remedy::FindAgain,
            _ if code.is_retriable() || code == Code::CONCURRENT_TRANSACTIONS => Remedy::Retry,
            // If it was a time-out or a newer producer, the abort will show which.
            _ => abort,
        }
    }

    fn read_broker(
        &mut self,
        ask: &Ask,
        cluster: &mut Cluster<Sent>,
        (frame, version): (&Bytes, i16),
        now: Time,
    ) -> Result<(), Error> {
        let found = cluster.decode::<FindCoordinatorRequest>(Peer::Control, frame, version, now)?;
        check("no coordinator was found", [found.error_code])?;
        let address = Address::advertised(*found.node_id, &found.host, found.port);
        cluster
            .learn_broker(address.ok_or_else(|| unsound("the coordinator has no usable address"))?);
        match ask {
            Ask::StoreOffsets(job) => {
                self.group_broker = Some((job.offsets.group.clone(), *found.node_id))
            }
            _ => self.own_broker = Some(*found.node_id),
        }
        Ok(())
    }

    fn read(
        &mut self,
        ask: &Ask,
        cluster: &mut Cluster<Sent>,
        (peer, frame, version): (Peer, &Bytes, i16),
        now: Time,
    ) -> Result<(), Error> {
        macro_rules! decode {
            ($request:ty) => {{
                let answer = cluster.decode::<$request>(peer, frame, version, now)?;
                cluster.throttle(peer, answer.throttle_time_ms, now);
                answer
            }};
        }
        match ask {
            Ask::Init => {
                let answer = decode!(InitProducerIdRequest);
                check("no producer id was given", [answer.error_code])?;
                self.adopt(answer.producer_id, answer.producer_epoch)?;
                self.needs_epoch = false;
                self.desk.initialized(&self.accumulator);
            }
            Ask::AddPartitions => self.take_partitions(&decode!(AddPartitionsToTxnRequest))?,
            Ask::AddGroup(job) => {
                check(
                    "the group was not added",
                    [decode!(AddOffsetsToTxnRequest).error_code],
                )?;
                self.progress.groups.insert(job.offsets.group.clone());
            }
            Ask::StoreOffsets(job) => {
                let topics = decode!(TxnOffsetCommitRequest).topics;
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
                self.desk.stored(job);
            }
            &Ask::End(ending) => {
                let answer = decode!(EndTxnRequest);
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
        self.identity = Some(Identity { producer_id, epoch });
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
