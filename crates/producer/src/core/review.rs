//! After anything has touched a lane: end what is overdue, and put the lane where it will next be
//! needed. Idle lanes are in no list, so they cost nothing.

use std::sync::atomic::Ordering::Relaxed;

use kurier_cluster::machine::Peer;
use kurier_cluster::{BrokerId, Error, ErrorKind, Time};
use kurier_protocol::Compression;

use super::Core;
use super::partition_queue::{Env, Next, PartitionQueue, Phase};
use crate::Fate;
use crate::accumulator::{PartitionId, STAGING};

impl Core {
    /// Runs `work` on a lane, if it exists.
    pub(super) fn with_lane<T>(
        &mut self,
        key: PartitionId,
        now: Time,
        work: impl FnOnce(&mut PartitionQueue, &mut Env<'_>) -> T,
    ) -> Option<T> {
        let (lane, topic) = self.topics.get(key.topic)?.lane_and_buffer(key.partition)?;
        let mut env = Env {
            accumulator: &self.accumulator,
            topic,
            now,
            random: &mut self.random,
            recoveries: &mut self.recoveries,
            tolerates_duplicates: self.sequencing.tolerates_duplicates(),
        };
        Some(work(lane, &mut env))
    }

    /// Moves the slot's full batches into the lane. With `seal`, the open one if there are none.
    pub(super) fn collect(&mut self, key: PartitionId, seal: bool) {
        let Some((lane, topic)) = self
            .topics
            .get(key.topic)
            .and_then(|t| t.lane_and_buffer(key.partition))
        else {
            return;
        };
        let compress = self.accumulator.config.compression != Compression::None;
        let mut slot = topic.slot(key.partition).lock();
        let mut next = if seal {
            slot.pop_oldest()
        } else {
            slot.pop_full()
        };
        while let Some(batch) = next {
            self.batches_taken += 1;
            let id = lane.push(
                batch,
                if compress {
                    Phase::Compressing
                } else {
                    Phase::Ready
                },
            );
            if compress {
                self.compressions.add(key, id);
            }
            next = slot.pop_full();
        }
        lane.open_created_at = slot.open_created_at();
        slot.mark_seen();
    }

    /// A batch's deadline runs from its first record. Ending a batch that has long been open keeps
    /// later records, in an outage, from losing more than an eighth of their time.
    fn stale_at(&self, created_at: Time) -> Time {
        let config = &self.accumulator.config;
        created_at + config.linger + config.delivery_timeout / 8
    }

    pub(super) fn review(&mut self, key: PartitionId, now: Time) {
        if key.partition == STAGING {
            return self.review_staging(key, now);
        }
        let config = &self.accumulator.config;
        let (timeout, linger, window) =
            (config.delivery_timeout, config.linger, config.max_in_flight);
        let Some((open_created_at, oldest)) = self
            .topics
            .lane(key)
            .map(|lane| (lane.open_created_at, lane.oldest()))
        else {
            return;
        };
        if open_created_at.is_some_and(|created_at| self.stale_at(created_at) <= now) {
            self.collect(key, true);
        }
        if oldest.is_some_and(|created_at| created_at + timeout <= now) {
            self.expire(key, now);
        }
        let Some((next, open_created_at, oldest)) = self.with_lane(key, now, |lane, env| {
            lane.fail_halted(env);
            lane.unstick(env);
            lane.fail_halted(env);
            lane.shrink();
            env.topic
                .slot(key.partition)
                .queued
                .store(lane.queued() as u32, Relaxed);
            (lane.next(window, now), lane.open_created_at, lane.oldest())
        }) else {
            return;
        };

        let mut wake_at = oldest.map_or(Time::NEVER, |created_at| created_at + timeout);
        wake_at = wake_at
            .min(open_created_at.map_or(Time::NEVER, |created_at| self.stale_at(created_at)));
        match next {
            Next::Queued(_) => self.list(key, Time::ZERO),
            Next::Open(created_at) if Some(created_at) <= self.hurried => {
                self.list(key, Time::ZERO)
            }
            Next::Open(created_at) => self.list(key, created_at + linger),
            Next::BackingOff(until) => wake_at = wake_at.min(until),
            Next::Nothing => {
                if oldest.is_some()
                    && self
                        .topics
                        .lane(key)
                        .is_some_and(|lane| lane.leader().is_none())
                {
                    self.ask_for_records(key.topic);
                }
            }
        }
        self.arm(key, wake_at);
    }

    fn review_staging(&mut self, key: PartitionId, now: Time) {
        let timeout = self.accumulator.config.delivery_timeout;
        let Some(buffer) = self.topics.get(key.topic).map(|topic| topic.buffer.clone()) else {
            return;
        };
        if buffer
            .staging
            .lock()
            .oldest()
            .is_some_and(|created_at| created_at + timeout <= now)
        {
            let cause = self
                .topics
                .get(key.topic)
                .and_then(|topic| topic.last_error.clone())
                .map(|(e, _)| e);
            let cause = self.connection_error(None).cloned().or(cause);
            let error = self.timed_out("no broker has told the topic's partitions", cause);
            self.abandon_staged(key.topic, &|created_at| created_at + timeout <= now, &error);
        }
        let mut staging = buffer.staging.lock();
        staging.mark_seen();
        if staging
            .open_created_at()
            .is_some_and(|created_at| self.stale_at(created_at) <= now)
        {
            staging.close_open();
        }
        let (oldest, open_created_at) = (staging.oldest(), staging.open_created_at());
        drop(staging);
        if let Some(oldest) = oldest {
            self.ask_for_records(key.topic);
            self.arm(
                key,
                (oldest + timeout).min(
                    open_created_at.map_or(Time::NEVER, |created_at| self.stale_at(created_at)),
                ),
            );
        }
    }

    /// Asks for metadata that records are waiting for, with leave to create the topic.
    fn ask_for_records(&mut self, index: u32) {
        let Some(topic) = self.topics.get(index).filter(|topic| !topic.placing) else {
            return;
        };
        self.cluster.refresh(&topic.buffer.name, true);
        if topic.buffer.partition_count() == 0
            && !std::mem::replace(&mut topic.creation_asked, true)
        {
            self.cluster.hurry_refresh();
        }
    }

    /// A timer that is already set for sooner is left: its review sets the next.
    fn arm(&mut self, key: PartitionId, at: Time) {
        if let Some(timer) = self.topics.timer(key).filter(|timer| at < **timer) {
            self.timers.remove(&(std::mem::replace(timer, at), key));
            self.timers.insert((at, key));
        }
    }

    pub(super) fn unpark(&mut self, now: Time) {
        for key in std::mem::take(&mut self.parked) {
            self.with_lane(key, now, |lane, _| lane.parked = false);
            self.review(key, now);
        }
    }

    fn timed_out(&self, state: &str, cause: Option<Error>) -> Error {
        let timeout = self.accumulator.config.delivery_timeout;
        let message = format!("not acknowledged in {timeout:?} (delivery.timeout.ms): {state}");
        Error::new(ErrorKind::TimedOut, message).caused_by(cause)
    }

    /// What a lane is waiting for, and the last thing to have gone wrong on its way.
    fn diagnose(&mut self, key: PartitionId, now: Time) -> (String, Option<Error>) {
        let topic_error = self
            .topics
            .get(key.topic)
            .and_then(|t| t.last_error.clone())
            .map(|(e, _)| e);
        let Some(lane) = self.topics.lane(key) else {
            return (String::new(), topic_error);
        };
        let (leader, parked, in_flight, own) = (
            lane.leader(),
            lane.parked,
            lane.in_flight(),
            lane.last_error.clone(),
        );
        let connection = |broker| self.connection_error(broker).cloned();
        match leader {
            None => (
                "the partition has no leader".to_owned(),
                connection(None).or(topic_error).or(own),
            ),
            Some(_) if parked => {
                let cause = self.sequencing.last_error().cloned().or(connection(None));
                (
                    "the producer is waiting for a producer id".to_owned(),
                    cause,
                )
            }
            Some(id) => {
                let peer = Peer::Broker(BrokerId(id));
                let state = match self.cluster.versions(peer) {
                    None => "is not connected",
                    Some(_) if self.cluster.is_throttled(peer, now) => "is throttling this client",
                    Some(_) if own.is_some() => "keeps refusing",
                    Some(_) if in_flight > 0 => "has not answered",
                    Some(_) => "is behind with earlier requests",
                };
                (format!("broker {id} {state}"), connection(leader).or(own))
            }
        }
    }

    fn expire(&mut self, key: PartitionId, now: Time) {
        let timeout = self.accumulator.config.delivery_timeout;
        let (state, cause) = self.diagnose(key, now);
        let leader = self.topics.lane(key).and_then(|lane| lane.leader());
        let error = self.timed_out(&state, None).on_broker(leader.map(BrokerId));
        let explain = |own: Option<Error>| error.clone().caused_by(cause.clone().or(own));
        self.abandon_lane(
            key,
            &|created_at| created_at + timeout <= now,
            true,
            &explain,
            now,
        );
    }

    /// Fails a lane's oldest batches, the open one included. The caller reviews it afterwards.
    pub(super) fn abandon_lane(
        &mut self,
        key: PartitionId,
        doomed: &dyn Fn(Time) -> bool,
        in_flight_too: bool,
        explain: &dyn Fn(Option<Error>) -> Error,
        now: Time,
    ) {
        self.collect(key, false);
        if self
            .topics
            .lane(key)
            .and_then(|lane| lane.open_created_at)
            .is_some_and(doomed)
        {
            self.collect(key, true);
        }
        self.with_lane(key, now, |lane, env| {
            lane.abandon(doomed, in_flight_too, explain, env)
        });
    }

    fn abandon_staged(&mut self, index: u32, doomed: &dyn Fn(Time) -> bool, error: &Error) {
        let Some(topic) = self.topics.get(index) else {
            return;
        };
        let next = || {
            let mut staging = topic.buffer.staging.lock();
            staging
                .oldest()
                .filter(|&created_at| doomed(created_at))
                .and_then(|_| staging.pop_oldest())
        };
        while let Some(batch) = next() {
            self.accumulator.fail_first(
                &topic.buffer,
                None,
                batch,
                Fate::NotWritten,
                error.clone(),
            );
        }
    }

    pub(super) fn abandon_topic(
        &mut self,
        index: u32,
        doomed: &dyn Fn(Time) -> bool,
        in_flight_too: bool,
        error: &Error,
        now: Time,
    ) {
        self.abandon_staged(index, doomed, error);
        for key in self
            .topics
            .get(index)
            .map(|topic| topic.busy_lanes())
            .unwrap_or_default()
        {
            self.abandon_lane(key, doomed, in_flight_too, &|_| error.clone(), now);
        }
    }

    /// Fails everything, with `reason` and whatever had been holding each batch up.
    pub(super) fn abandon_all(&mut self, reason: &Error, in_flight_too: bool, now: Time) {
        for buffer in self.accumulator.topics.all() {
            let topic = self.topics.get(buffer.index);
            let lanes = topic
                .as_ref()
                .map(|topic| topic.busy_lanes())
                .unwrap_or_default();
            let last_error = topic
                .and_then(|topic| topic.last_error.clone())
                .map(|(error, _)| error);
            for key in lanes {
                let (state, cause) = self.diagnose(key, now);
                let explain = |own: Option<Error>| {
                    reason
                        .clone()
                        .advising(&state)
                        .caused_by(cause.clone().or(own))
                };
                self.abandon_lane(key, &|_| true, in_flight_too, &explain, now);
                self.review(key, now);
            }
            let cause = self.connection_error(None).cloned().or(last_error);
            self.accumulator
                .fail_slots(&buffer, &reason.clone().caused_by(cause));
        }
    }
}
