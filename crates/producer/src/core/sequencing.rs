//! Where producer ids and epochs come from. A transactional producer is one more implementation.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kurier_cluster::machine::{Cluster, NoAnswer, Peer, Reply, RequestOptions};
use kurier_cluster::state::CoordinatorKey;
use kurier_cluster::{Backoff, Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode;
use kurier_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Completed;
use super::coordinator::{Coordinator, TransactionResponse};
use crate::accumulator::RecordAccumulator;

/// From this epoch a partition takes a new producer id at the first moment when that is safe.
const WORN_EPOCH: i16 = 30_000;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Identity {
    pub(super) producer_id: i64,
    pub(super) epoch: i16,
}

/// A partition's history, for the choice of its next epoch.
#[derive(Clone, Copy, Debug)]
pub(super) enum Standing {
    /// It has stamped nothing yet.
    New,
    /// It can go on as it is. `settled` says that all it ever sent is acknowledged or fenced off.
    Current { identity: Identity, settled: bool },
    /// Its sequence has a hole, or the broker disagrees with it.
    Broken(Identity),
    /// The broker refuses the producer id itself.
    Refused(Identity),
}

impl Standing {
    /// Whether no request that it has sent can still be appended.
    pub(super) fn is_fenced(self) -> bool {
        matches!(self, Self::New | Self::Current { settled: true, .. })
    }

    pub(super) fn identity(self) -> Option<Identity> {
        match self {
            Self::New => None,
            Self::Current { identity, .. } | Self::Broken(identity) | Self::Refused(identity) => {
                Some(identity)
            }
        }
    }
}

/// What a transaction needs of the lanes.
pub(super) enum Wish {
    Nothing,
    /// Fail what is not in flight, for this reason.
    Discard(Error),
    /// The same if there is a reason; and then say when no batch or request is left.
    Quiet(Option<Error>),
}

/// Whether a partition's next batch may go, and under what stamp.
#[derive(Debug)]
pub(super) enum Clearance {
    Unstamped,
    /// If this differs from the partition's identity, its sequence starts again.
    Stamped(Identity),
    /// Ask again after the next reply.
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
    fn clear(&mut self, lane: (&Arc<str>, u32), standing: Standing, now: Time) -> Clearance;

    fn may_retire(&self, _standing: Standing) -> bool {
        true
    }

    /// A partition is being forgotten.
    fn retire(&mut self, _standing: Standing) {}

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

    fn wish(&self) -> Wish {
        Wish::Nothing
    }

    /// [`Wish::Quiet`] has come true, and this is how each lane stands.
    fn take_quiet(&mut self, _standings: &mut dyn Iterator<Item = Standing>) {}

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
    fn trouble(&self) -> Option<&Error> {
        None
    }
}

pub(super) fn for_producer(accumulator: &Arc<RecordAccumulator>, seed: u64) -> Box<dyn Sequencing> {
    if let Some(desk) = accumulator.transactions.clone() {
        return Box::new(Coordinator::new(accumulator.clone(), desk, seed));
    }
    let config = &accumulator.config;
    match config.idempotence {
        Some(false) => Box::new(Unsequenced),
        requested => Box::new(Idempotence {
            required: requested.is_some(),
            supply: Supply::Wanted { at: Time::ZERO },
            failures: 0,
            trouble: None,
            backoff: config.client.retry_backoff,
            random: fastrand::Rng::with_seed(seed),
        }),
    }
}

struct Unsequenced;

impl Sequencing for Unsequenced {
    fn clear(&mut self, _: (&Arc<str>, u32), _: Standing, _: Time) -> Clearance {
        Clearance::Unstamped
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
    Held(Identity),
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
    trouble: Option<Error>,
    backoff: Backoff,
    random: fastrand::Rng,
}

impl Idempotence {
    fn give_up_id(&mut self, producer_id: i64) {
        if matches!(self.supply, Supply::Held(held) if held.producer_id == producer_id) {
            self.supply = Supply::Wanted { at: Time::ZERO };
        }
    }

    fn read(response: &InitProducerIdResponse) -> Result<Identity, Error> {
        let identity = Identity {
            producer_id: *response.producer_id,
            epoch: response.producer_epoch,
        };
        match ErrorCode::new(response.error_code) {
            ErrorCode::NONE if identity.producer_id >= 0 && identity.epoch >= 0 => Ok(identity),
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
    fn clear(&mut self, _: (&Arc<str>, u32), standing: Standing, now: Time) -> Clearance {
        match standing {
            Standing::New => {}
            // Unlike a new epoch, a new id does not fence off late requests under the old one. So
            // it is taken when there can be none, long before the epochs run out.
            Standing::Current { identity, settled } => {
                let worn = identity.epoch >= WORN_EPOCH;
                return Clearance::Stamped(match self.supply {
                    Supply::Held(held) if worn && settled && held.epoch < WORN_EPOCH => {
                        self.give_up_id(identity.producer_id);
                        if held.producer_id == identity.producer_id {
                            identity
                        } else {
                            held
                        }
                    }
                    _ => identity,
                });
            }
            Standing::Broken(identity) => match identity.epoch.checked_add(1) {
                Some(epoch) => return Clearance::Stamped(Identity { epoch, ..identity }),
                None => self.give_up_id(identity.producer_id),
            },
            Standing::Refused(identity) => self.give_up_id(identity.producer_id),
        }
        match &self.supply {
            Supply::Held(identity) => Clearance::Stamped(*identity),
            Supply::Wanted { .. } | Supply::Asked => Clearance::Wait,
            Supply::Denied { error, retry_at } if now < *retry_at => {
                Clearance::Refuse(error.clone())
            }
            Supply::Denied { .. } => {
                self.supply = Supply::Wanted { at: Time::ZERO };
                Clearance::Wait
            }
            Supply::DoingWithout => Clearance::Unstamped,
        }
    }

    /// If the partition comes back it starts at sequence 0, and under an epoch that it has used
    /// the broker could take its new batches for duplicates.
    fn retire(&mut self, standing: Standing) {
        let used = match standing {
            Standing::New => return,
            Standing::Refused(identity) => return self.give_up_id(identity.producer_id),
            Standing::Current { identity, .. } | Standing::Broken(identity) => identity,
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
            Ok(identity) => {
                tracing::debug!(identity.producer_id, identity.epoch, "got a producer id");
                (self.supply, self.failures, self.trouble) = (Supply::Held(identity), 0, None);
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
        (self.supply, self.trouble) = (Supply::Wanted { at: retry_at }, Some(error));
    }

    fn due(&self, _: Time) -> Time {
        if let Supply::Wanted { at } = self.supply {
            at
        } else {
            Time::NEVER
        }
    }

    fn trouble(&self) -> Option<&Error> {
        self.trouble.as_ref()
    }
}
