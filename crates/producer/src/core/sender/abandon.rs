//! Failing batches for reasons other than a broker's answer to them, and saying what held them up.

use kurier_cluster::machine::Peer;
use kurier_cluster::{Error, ErrorKind, Time};

use super::Sender;
use super::review::Take;
use crate::accumulator::PartitionId;
use crate::core::partition_queue::InFlight;
use crate::outcome::Fate;

/// Says, from when a batch was created, whether it is to be given up.
type IsDoomed<'a> = &'a dyn Fn(Time) -> bool;

/// Why a partition's batches are not getting through.
struct Diagnosis {
    /// What the partition is waiting for.
    state: String,
    /// The last thing to have gone wrong on its way.
    cause: Option<Error>,
}

impl Sender {
    /// Fails what waits for a peer that TLS or the login has never got through to.
    pub(super) fn take_refusal(&mut self, peer: Peer, error: &Error, now: Time) {
        if self.accumulator.config.waits_for_cluster {
            return;
        }
        match peer {
            Peer::Coordinator(_) | Peer::Controller(_) => {}
            Peer::AnyBroker => {
                self.sequencing.take_refusal(error);
                for topic in self.accumulator.topics.all() {
                    self.abandon_topic(topic.index, &|_| true, error, now);
                }
            }
            Peer::Broker(broker) => {
                for partition in self.ready.partitions_of(broker) {
                    let queue = self.topics.queue(partition);
                    if queue.is_some_and(|queue| queue.leader() == Some(broker)) {
                        self.abandon_waiting(partition, &|_| true, error, now);
                        self.review(partition, now);
                    }
                }
            }
        }
    }

    /// Fails a partition's batches whose delivery timeout has run out.
    pub(super) fn expire(&mut self, partition: PartitionId, now: Time) {
        let timeout = self.accumulator.config.delivery_timeout;
        let Diagnosis { state, cause } = self.diagnose(partition, now);
        let leader = self
            .topics
            .queue(partition)
            .and_then(|queue| queue.leader());
        let error = self.timed_out(&state).on_broker(leader);
        let explain = |own: Option<Error>| error.clone().caused_by(cause.clone().or(own));
        let has_expired = |created_at| created_at + timeout <= now;
        self.abandon(partition, &has_expired, InFlight::Fail, &explain, now);
    }

    /// Fails a topic's staged batches whose delivery timeout has run out.
    pub(super) fn expire_staged(&mut self, topic: u32, now: Time) {
        let timeout = self.accumulator.config.delivery_timeout;
        let cause = self.why_no_metadata(topic);
        let error = self
            .timed_out("no broker has told the topic's partitions")
            .caused_by(cause);
        self.abandon_staged(topic, &|created_at| created_at + timeout <= now, &error);
    }

    /// Fails a topic's oldest batches that are not in flight. The caller reviews it afterwards.
    pub(super) fn abandon_topic(
        &mut self,
        topic: u32,
        is_doomed: IsDoomed<'_>,
        error: &Error,
        now: Time,
    ) {
        self.abandon_staged(topic, is_doomed, error);
        for partition in self.topics.busy_partitions(topic) {
            self.abandon_waiting(partition, is_doomed, error, now);
        }
    }

    /// Fails a partition's oldest batches that are not in flight. The caller reviews it afterwards.
    pub(super) fn abandon_waiting(
        &mut self,
        partition: PartitionId,
        is_doomed: IsDoomed<'_>,
        error: &Error,
        now: Time,
    ) {
        self.abandon(
            partition,
            is_doomed,
            InFlight::Keep,
            &|_| error.clone(),
            now,
        );
    }

    /// Fails everything, with `reason` and whatever had been holding each batch up.
    pub(in crate::core) fn abandon_all(&mut self, reason: &Error, in_flight: InFlight, now: Time) {
        for topic in self.accumulator.topics.all() {
            for partition in self.topics.busy_partitions(topic.index) {
                let Diagnosis { state, cause } = self.diagnose(partition, now);
                let explain = |own: Option<Error>| {
                    reason
                        .clone()
                        .advising(&state)
                        .caused_by(cause.clone().or(own))
                };
                self.abandon(partition, &|_| true, in_flight, &explain, now);
                self.review(partition, now);
            }
            let error = reason.clone().caused_by(self.why_no_metadata(topic.index));
            self.accumulator.fail_unsealed(&topic, &error);
        }
    }

    /// Fails a partition's oldest batches, the open one included. `explain` is given the last error
    /// that each batch met.
    fn abandon(
        &mut self,
        partition: PartitionId,
        is_doomed: IsDoomed<'_>,
        in_flight: InFlight,
        explain: &dyn Fn(Option<Error>) -> Error,
        now: Time,
    ) {
        self.take_batches(partition, Take::Full);
        let open_created_at = self
            .topics
            .queue(partition)
            .and_then(|queue| queue.open_created_at);
        if open_created_at.is_some_and(is_doomed) {
            self.take_batches(partition, Take::FullOrOpen);
        }
        if let Some((queue, mut env)) = self.queue_in_env(partition, now) {
            queue.abandon(is_doomed, in_flight, explain, &mut env);
        }
    }

    fn abandon_staged(&mut self, topic: u32, is_doomed: IsDoomed<'_>, error: &Error) {
        let Some(topic) = self.topics.get(topic) else {
            return;
        };
        // The lock is released before each batch is failed, because failing may take it again.
        let pop_doomed = || {
            let mut batches = topic.buffer.staging.lock();
            if !batches.oldest().is_some_and(is_doomed) {
                return None;
            }
            batches.pop_oldest()
        };
        while let Some(batch) = pop_doomed() {
            self.accumulator.fail_first(
                &topic.buffer,
                None,
                batch,
                Fate::NotWritten,
                error.clone(),
            );
        }
    }

    fn timed_out(&self, state: &str) -> Error {
        let timeout = self.accumulator.config.delivery_timeout;
        let message = format!("not acknowledged in {timeout:?} (delivery.timeout.ms): {state}");
        Error::new(ErrorKind::TimedOut, message)
    }

    fn why_no_metadata(&mut self, topic: u32) -> Option<Error> {
        let connection_error = self.cluster.last_error(Peer::AnyBroker).cloned();
        connection_error.or(self.topics.last_error(topic))
    }

    fn diagnose(&mut self, partition: PartitionId, now: Time) -> Diagnosis {
        let metadata_error = self.why_no_metadata(partition.topic);
        let awaits_old_batches = self.awaits_old_batches(partition);
        let Some(queue) = self.topics.queue(partition) else {
            return Diagnosis {
                state: String::new(),
                cause: metadata_error,
            };
        };
        let own_error = queue.last_error().cloned();
        let Some(leader) = queue.leader() else {
            return Diagnosis {
                state: "the partition has no leader".to_owned(),
                cause: metadata_error.or(own_error),
            };
        };
        if queue.is_parked && awaits_old_batches {
            return Diagnosis {
                state: "the topic has grown, and this new partition waits for an old one's earlier records".to_owned(),
                cause: self.last_batch_error.clone(),
            };
        }
        if queue.is_parked {
            let connection_error = self.cluster.last_error(Peer::AnyBroker);
            return Diagnosis {
                state: "the producer is waiting for a producer id".to_owned(),
                cause: self.sequencing.last_error().or(connection_error).cloned(),
            };
        }
        let peer = Peer::Broker(leader);
        let state = if self.cluster.versions(peer).is_none() {
            "is not connected"
        } else if self.cluster.is_throttled(peer, now) {
            "is throttling this client"
        } else if own_error.is_some() {
            "keeps refusing"
        } else if queue.in_flight() > 0 {
            "has not answered"
        } else {
            "is behind with earlier requests"
        };
        Diagnosis {
            state: format!("broker {leader} {state}"),
            cause: self.cluster.last_error(peer).cloned().or(own_error),
        }
    }
}
