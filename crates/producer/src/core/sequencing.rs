//! Where producer ids and epochs come from. A transactional producer is one more implementation.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kurier_cluster::machine::{Cluster, NoAnswer, Peer, Reply, RequestOptions};
use kurier_cluster::state::CoordinatorKey;
use kurier_cluster::{Backoff, Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode;
use kurier_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Completed;
use super::transaction_manager::{TransactionManager, TransactionResponse};
use crate::accumulator::RecordAccumulator;

/// From this epoch a partition takes a new producer id at the first moment when that is safe.
const WORN_EPOCH: i16 = 30_000;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct ProducerIdAndEpoch {
    pub(super) producer_id: i64,
    pub(super) epoch: i16,
}

/// A partition's history, for the choice of its next epoch.
#[derive(Clone, Copy, Debug)]
pub(super) enum SequenceState {
    /// It has stamped nothing yet.
    New,
    /// It can go on as it is. `settled` says that all it ever sent is acknowledged or fenced off.
    Current {
        id_and_epoch: ProducerIdAndEpoch,
        settled: bool,
    },
    /// Its sequence has a hole, or the broker disagrees with it.
    Broken(ProducerIdAndEpoch),
    /// The broker refuses the producer id itself.
    Refused(ProducerIdAndEpoch),
}

impl SequenceState {
    /// Whether no request that it has sent can still be appended.
    pub(super) fn is_fenced(self) -> bool {
        matches!(self, Self::New | Self::Current { settled: true, .. })
    }

    pub(super) fn id_and_epoch(self) -> Option<ProducerIdAndEpoch> {
        match self {
            Self::New => None,
            Self::Current { id_and_epoch, .. }
            | Self::Broken(id_and_epoch)
            | Self::Refused(id_and_epoch) => Some(id_and_epoch),
        }
    }
}

/// What a transaction needs of the lanes.
pub(super) enum DrainRequest {
    Nothing,
    /// Fail what is not in flight, for this reason.
    Discard(Error),
    /// The same if there is a reason; and then say when no batch or request is left.
    Quiet(Option<Error>),
}

/// Whether a partition's next batch may go, and under what stamp.
#[derive(Debug)]
pub(super) enum SendDecision {
    Unstamped,
    /// If this differs from the partition's id_and_epoch, its sequence starts again.
    Stamped(ProducerIdAndEpoch),
    /// TransactionRequest again after the next reply.
    Wait,
    Refuse(Error),
}

/// How a request of a [`Sequencing`] ended.
#[derive(Debug)]
pub(super) enum SequencingReply {
    ProducerId(Reply<InitProducerIdResponse>),
    Transaction(Result<TransactionResponse, NoAnswer>),
}

pub(super) trait Sequencing: Send {
    /// The drain gate, and the rule for epoch bumps. Asked before a batch is first stamped.
    fn clear(
        &mut self,
        lane: (&Arc<str>, u32),
        sequence_state: SequenceState,
        now: Time,
    ) -> SendDecision;

    fn may_retire(&self, _standing: SequenceState) -> bool {
        true
    }

    /// A partition is being forgotten.
    fn retire(&mut self, _standing: SequenceState) {}

    /// Whether the user has accepted that an unstamped retry can double or reorder records.
    fn tolerates_duplicates(&self) -> bool {
        false
    }

    /// If present, it goes in each request, and batches get the transactional bit.
    fn transactional_id(&self) -> Option<&str> {
        None
    }

    fn produce_versions(&self) -> RangeInclusive<i16> {
        0..=i16::MAX
    }

    fn drain_request(&self) -> DrainRequest {
        DrainRequest::Nothing
    }

    /// [`DrainRequest::Quiet`] has come true, and this is how each lane stands.
    fn take_quiet(&mut self, _standings: &mut dyn Iterator<Item = SequenceState>) {}

    /// Whether a close need not wait for it.
    fn is_settled(&self) -> bool {
        true
    }

    /// Sends a request of its own, if one is due.
    fn request(&mut self, _cluster: &mut Cluster<Completed>, _now: Time) {}

    fn take_reply(
        &mut self,
        _cluster: &mut Cluster<Completed>,
        _reply: SequencingReply,
        _now: Time,
    ) {
    }

    /// A coordinator was not found.
    fn take_lookup_failure(&mut self, _key: &CoordinatorKey, _error: Error, _now: Time) {}

    /// TLS or the login has failed with settings that have never worked.
    fn take_refusal(&mut self, _error: &Error) {}

    /// When it must next be run.
    fn due(&self, _now: Time) -> Time {
        Time::NEVER
    }

    /// Why lanes are waiting.
    fn last_error(&self) -> Option<&Error> {
        None
    }
}

pub(super) fn for_producer(accumulator: &Arc<RecordAccumulator>, seed: u64) -> Box<dyn Sequencing> {
    if let Some(shared) = accumulator.transactions.clone() {
        return Box::new(TransactionManager::new(accumulator.clone(), shared, seed));
    }
    let config = &accumulator.config;
    match config.idempotence {
        Some(false) => Box::new(Unsequenced),
        requested => Box::new(Idempotence {
            required: requested.is_some(),
            supply: Supply::Wanted { at: Time::ZERO },
            failures: 0,
            last_error: None,
            backoff: config.client.retry_backoff,
            random: fastrand::Rng::with_seed(seed),
        }),
    }
}

struct Unsequenced;

impl Sequencing for Unsequenced {
    fn clear(&mut self, _: (&Arc<str>, u32), _: SequenceState, _: Time) -> SendDecision {
        SendDecision::Unstamped
    }

    fn tolerates_duplicates(&self) -> bool {
        true
    }
}

#[derive(Clone, Debug)]
enum Supply {
    Wanted {
        at: Time,
    },
    Asked,
    /// The id in use, with the lowest epoch that no forgotten partition has had.
    Held(ProducerIdAndEpoch),
    /// The cluster will not give one. It is asked again for a later record.
    Denied {
        error: Error,
        retry_at: Time,
    },
    /// The same, when idempotence was only the default.
    DoingWithout,
}

/// A broker keeps a producer's state for each partition, and takes any higher epoch at sequence 0.
/// So each partition bumps its own epoch, and its troubles touch no other.
struct Idempotence {
    required: bool,
    supply: Supply,
    failures: u32,
    last_error: Option<Error>,
    backoff: Backoff,
    random: fastrand::Rng,
}

impl Idempotence {
    fn give_up_id(&mut self, producer_id: i64) {
        if matches!(self.supply, Supply::Held(held) if held.producer_id == producer_id) {
            self.supply = Supply::Wanted { at: Time::ZERO };
        }
    }

    fn read(response: &InitProducerIdResponse) -> Result<ProducerIdAndEpoch, Error> {
        let id_and_epoch = ProducerIdAndEpoch {
            producer_id: *response.producer_id,
            epoch: response.producer_epoch,
        };
        match ErrorCode::new(response.error_code) {
            ErrorCode::NONE if id_and_epoch.producer_id >= 0 && id_and_epoch.epoch >= 0 => {
                Ok(id_and_epoch)
            }
            ErrorCode::NONE => Err(Error::new(
                ErrorKind::Protocol,
                "a broker gave a negative producer id",
            )),
            code => Err(Error::rejected("no producer id", code, None)),
        }
    }

    fn deny(&mut self, error: Error, retry_at: Time) {
        let error = error.advising(
            "grant Write on the topic (IdempotentWrite on the cluster before Kafka 2.8), or set \
             enable.idempotence=false",
        );
        if !self.required {
            tracing::warn!(
                %error,
                "going on without idempotence: one batch at a time for each partition, and a batch \
                 that may have been written is not sent again"
            );
        }
        let denied = Supply::Denied { error, retry_at };
        self.supply = if self.required {
            denied
        } else {
            Supply::DoingWithout
        };
    }
}

impl Sequencing for Idempotence {
    fn clear(
        &mut self,
        _: (&Arc<str>, u32),
        sequence_state: SequenceState,
        now: Time,
    ) -> SendDecision {
        match sequence_state {
            SequenceState::New => {}
            // Unlike a new epoch, a new id does not fence off late requests under the old one. So
            // it is taken when there can be none, long before the epochs run out.
            SequenceState::Current {
                id_and_epoch,
                settled,
            } => {
                let worn = id_and_epoch.epoch >= WORN_EPOCH;
                return SendDecision::Stamped(match self.supply {
                    Supply::Held(held) if worn && settled && held.epoch < WORN_EPOCH => {
                        self.give_up_id(id_and_epoch.producer_id);
                        if held.producer_id == id_and_epoch.producer_id {
                            id_and_epoch
                        } else {
                            held
                        }
                    }
                    _ => id_and_epoch,
                });
            }
            SequenceState::Broken(id_and_epoch) => match id_and_epoch.epoch.checked_add(1) {
                Some(epoch) => {
                    return SendDecision::Stamped(ProducerIdAndEpoch {
                        epoch,
                        ..id_and_epoch
                    });
                }
                None => self.give_up_id(id_and_epoch.producer_id),
            },
            SequenceState::Refused(id_and_epoch) => self.give_up_id(id_and_epoch.producer_id),
        }
        match &self.supply {
            Supply::Held(id_and_epoch) => SendDecision::Stamped(*id_and_epoch),
            Supply::Wanted { .. } | Supply::Asked => SendDecision::Wait,
            Supply::Denied { error, retry_at } if now < *retry_at => {
                SendDecision::Refuse(error.clone())
            }
            Supply::Denied { .. } => {
                self.supply = Supply::Wanted { at: Time::ZERO };
                SendDecision::Wait
            }
            Supply::DoingWithout => SendDecision::Unstamped,
        }
    }

    /// If the partition comes back it starts at sequence 0, and under an epoch that it has used
    /// the broker could take its new batches for duplicates.
    fn retire(&mut self, sequence_state: SequenceState) {
        let used = match sequence_state {
            SequenceState::New => return,
            SequenceState::Refused(id_and_epoch) => {
                return self.give_up_id(id_and_epoch.producer_id);
            }
            SequenceState::Current { id_and_epoch, .. } | SequenceState::Broken(id_and_epoch) => {
                id_and_epoch
            }
        };
        match (&mut self.supply, used.epoch.checked_add(1)) {
            (Supply::Held(held), Some(next)) if held.producer_id == used.producer_id => {
                held.epoch = held.epoch.max(next);
            }
            _ => self.give_up_id(used.producer_id),
        }
    }

    fn request(&mut self, cluster: &mut Cluster<Completed>, now: Time) {
        if self.due(now) > now || !cluster.reach_any_broker(now) {
            return;
        }
        let request = InitProducerIdRequest::default()
            .with_transactional_id(None)
            .with_transaction_timeout_ms(i32::MAX);
        cluster.send(
            Peer::AnyBroker,
            &request,
            RequestOptions::default(),
            now,
            |reply| Completed::Sequencing(SequencingReply::ProducerId(reply)),
        );
        self.supply = Supply::Asked;
    }

    fn take_reply(&mut self, cluster: &mut Cluster<Completed>, reply: SequencingReply, now: Time) {
        let answer = match reply {
            SequencingReply::ProducerId(Ok(answer)) => Self::read(&answer.response),
            SequencingReply::ProducerId(Err(lost)) => Err(lost.error),
            SequencingReply::Transaction(_) => return,
        };
        let error = match answer {
            Ok(id_and_epoch) => {
                tracing::debug!(
                    id_and_epoch.producer_id,
                    id_and_epoch.epoch,
                    "got a producer id"
                );
                (self.supply, self.failures, self.last_error) =
                    (Supply::Held(id_and_epoch), 0, None);
                return;
            }
            Err(error) => error.at(Stage::ProducerId),
        };
        self.failures = self.failures.saturating_add(1);
        let retry_at = now + self.backoff.after(self.failures, &mut self.random);
        let denied = [
            ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            ErrorCode::UNSUPPORTED_VERSION,
        ];
        if error.kind() == ErrorKind::Unsupported
            || error.code().is_some_and(|code| denied.contains(&code))
        {
            return self.deny(error, retry_at);
        }
        if self.failures > 2 {
            cluster.try_another_broker(now);
        }
        (self.supply, self.last_error) = (Supply::Wanted { at: retry_at }, Some(error));
    }

    fn due(&self, _: Time) -> Time {
        if let Supply::Wanted { at } = self.supply {
            at
        } else {
            Time::NEVER
        }
    }

    fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }
}
