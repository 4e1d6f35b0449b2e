//! Producer ids and epochs for a producer without transactions.

use std::sync::Arc;

use kurier_cluster::machine::{Cluster, Peer, RequestOptions};
use kurier_cluster::{Backoff, Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode;
use kurier_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Completed;
use super::sequencing::{
    ProducerIdAndEpoch, SendDecision, SequenceState, Sequencing, SequencingReply,
};
use crate::accumulator::IdentitySnapshot;
use crate::config::Config;

/// From this epoch a partition takes a new producer id at the first moment when that is safe.
const WORN_EPOCH: i16 = 30_000;
/// After more failed requests in a row than this, another broker is asked.
const FAILURES_TOLERATED: u32 = 2;

/// `enable.idempotence=false`: batches carry no producer id.
pub(super) struct Unsequenced;

impl Sequencing for Unsequenced {
    fn decide(&mut self, _: &Arc<str>, _: u32, _: SequenceState, _: Time) -> SendDecision {
        SendDecision::Unstamped
    }

    fn tolerates_duplicates(&self) -> bool {
        true
    }
}

/// How far the producer has come in getting a producer id.
#[derive(Clone, Debug)]
enum ProducerId {
    Wanted {
        at: Time,
    },
    Asked,
    /// The id in use, with the lowest epoch that no forgotten partition has had.
    Held(ProducerIdAndEpoch),
    /// The cluster will not give an id. It is asked again for a later record.
    Denied {
        error: Error,
        retry_at: Time,
    },
    /// The cluster will not give an id, and idempotence was only the default.
    DoingWithout,
}

/// A broker keeps a producer's state for each partition, and takes any higher epoch at sequence 0.
/// So each partition bumps its own epoch, and its failures touch no other partition.
pub(super) struct Idempotence {
    /// Whether the user asked for idempotence.
    is_required: bool,
    id: ProducerId,
    failures: u32,
    last_error: Option<Error>,
    backoff: Backoff,
    random: fastrand::Rng,
}

impl Idempotence {
    pub(super) fn new(config: &Config, seed: u64) -> Self {
        Self {
            is_required: config.idempotence.is_some(),
            id: ProducerId::Wanted { at: Time::ZERO },
            failures: 0,
            last_error: None,
            backoff: config.client.retry_backoff,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Asks for a new id, unless `producer_id` has been replaced already.
    fn give_up_id(&mut self, producer_id: i64) {
        if matches!(self.id, ProducerId::Held(held) if held.producer_id == producer_id) {
            self.id = ProducerId::Wanted { at: Time::ZERO };
        }
    }

    /// Unlike a new epoch, a new id does not fence off late requests under the old one. So a
    /// partition changes id when it can have no such request, long before its epochs run out.
    fn replace_if_worn(&mut self, current: ProducerIdAndEpoch) -> ProducerIdAndEpoch {
        let ProducerId::Held(held) = self.id else {
            return current;
        };
        if current.epoch < WORN_EPOCH || held.epoch >= WORN_EPOCH {
            return current;
        }
        if held.producer_id != current.producer_id {
            return held;
        }
        self.give_up_id(current.producer_id);
        current
    }

    fn deny(&mut self, error: Error, retry_at: Time) {
        let error = error.advising(
            "grant Write on the topic (IdempotentWrite on the cluster before Kafka 2.8), or set \
             enable.idempotence=false",
        );
        if self.is_required {
            self.id = ProducerId::Denied { error, retry_at };
            return;
        }
        tracing::warn!(
            %error,
            "going on without idempotence: one batch at a time for each partition, and a batch \
             that may have been written is not sent again"
        );
        self.id = ProducerId::DoingWithout;
    }
}

fn read_id(response: &InitProducerIdResponse) -> Result<ProducerIdAndEpoch, Error> {
    let code = ErrorCode::new(response.error_code);
    if code != ErrorCode::NONE {
        return Err(Error::rejected("no producer id", code, None));
    }
    if *response.producer_id < 0 || response.producer_epoch < 0 {
        return Err(Error::new(
            ErrorKind::Protocol,
            "a broker gave a negative producer id",
        ));
    }
    Ok(ProducerIdAndEpoch {
        producer_id: *response.producer_id,
        epoch: response.producer_epoch,
    })
}

impl Sequencing for Idempotence {
    fn identity(&self) -> Option<IdentitySnapshot> {
        let id_and_epoch = match self.id {
            ProducerId::DoingWithout => return None,
            ProducerId::Held(held) => Some((held.producer_id, held.epoch)),
            _ => None,
        };
        Some(IdentitySnapshot {
            id_and_epoch,
            transaction: None,
        })
    }

    fn decide(&mut self, _: &Arc<str>, _: u32, state: SequenceState, now: Time) -> SendDecision {
        match state {
            SequenceState::New => {}
            SequenceState::Current {
                mut id_and_epoch,
                settled,
            } => {
                if settled {
                    id_and_epoch = self.replace_if_worn(id_and_epoch);
                }
                return SendDecision::Stamped(id_and_epoch);
            }
            SequenceState::Broken(old) => match old.epoch.checked_add(1) {
                Some(epoch) => return SendDecision::Stamped(ProducerIdAndEpoch { epoch, ..old }),
                None => self.give_up_id(old.producer_id),
            },
            SequenceState::Refused(old) => self.give_up_id(old.producer_id),
        }
        match &self.id {
            ProducerId::Held(held) => SendDecision::Stamped(*held),
            ProducerId::Wanted { .. } | ProducerId::Asked => SendDecision::Wait,
            ProducerId::Denied { error, retry_at } if now < *retry_at => {
                SendDecision::Refuse(error.clone())
            }
            ProducerId::Denied { .. } => {
                self.id = ProducerId::Wanted { at: Time::ZERO };
                SendDecision::Wait
            }
            ProducerId::DoingWithout => SendDecision::Unstamped,
        }
    }

    /// If the partition comes back it starts at sequence 0. Under an epoch that it has used, the
    /// broker could take its new batches for duplicates.
    fn retire(&mut self, state: SequenceState) {
        let used = match state {
            SequenceState::New => return,
            SequenceState::Refused(refused) => return self.give_up_id(refused.producer_id),
            SequenceState::Current { id_and_epoch, .. } | SequenceState::Broken(id_and_epoch) => {
                id_and_epoch
            }
        };
        if let ProducerId::Held(held) = &mut self.id
            && held.producer_id == used.producer_id
            && let Some(unused_epoch) = used.epoch.checked_add(1)
        {
            held.epoch = held.epoch.max(unused_epoch);
        } else {
            self.give_up_id(used.producer_id);
        }
    }

    fn request(&mut self, cluster: &mut Cluster<Completed>, now: Time) {
        if self.due(now) > now || !cluster.reach_any_broker(now) {
            return;
        }
        let request = InitProducerIdRequest::default()
            .with_transactional_id(None)
            .with_transaction_timeout_ms(i32::MAX);
        let options = RequestOptions::default();
        let on_reply = |reply| Completed::Sequencing(SequencingReply::ProducerId(reply));
        cluster.send(Peer::AnyBroker, &request, options, now, on_reply);
        self.id = ProducerId::Asked;
    }

    fn take_reply(&mut self, cluster: &mut Cluster<Completed>, reply: SequencingReply, now: Time) {
        let answer = match reply {
            SequencingReply::ProducerId(Ok(answer)) => read_id(&answer.response),
            SequencingReply::ProducerId(Err(lost)) => Err(lost.error),
            SequencingReply::Transaction(_) => return,
        };
        let error = match answer {
            Ok(given) => {
                tracing::debug!(given.producer_id, given.epoch, "got a producer id");
                self.id = ProducerId::Held(given);
                self.failures = 0;
                self.last_error = None;
                return;
            }
            Err(error) => error.at(Stage::ProducerId),
        };
        self.failures = self.failures.saturating_add(1);
        let retry_at = now + self.backoff.after(self.failures, &mut self.random);
        let is_denied = matches!(
            error.code(),
            Some(ErrorCode::CLUSTER_AUTHORIZATION_FAILED | ErrorCode::UNSUPPORTED_VERSION)
        );
        if is_denied || error.kind() == ErrorKind::Unsupported {
            return self.deny(error, retry_at);
        }
        if self.failures > FAILURES_TOLERATED {
            cluster.try_another_broker(now);
        }
        self.id = ProducerId::Wanted { at: retry_at };
        self.last_error = Some(error);
    }

    fn due(&self, _: Time) -> Time {
        match self.id {
            ProducerId::Wanted { at } => at,
            _ => Time::NEVER,
        }
    }

    fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }
}
