//! Turning ready batches into requests.

use std::collections::VecDeque;

use kurier_cluster::machine::{Peer, ProduceSend};
use kurier_cluster::{BrokerId, Error, Stage, Time, wire_millis};
use kurier_protocol::frame::RequestHeader;
use kurier_protocol::messages::ProduceRequest;
use kurier_protocol::{BATCH_HEADER_LEN, Compression, ProduceBatch, ProduceEnvelope, ProduceTopic};

use super::partition_queue::{BatchId, Next, Phase};
use super::replies::{SentProduce, SentTopic};
use super::sequencing::SendDecision;
use super::{Completed, Core};
use crate::accumulator::PartitionId;
use crate::{Acks, KeylessStrategy};

/// The lanes that have something for one broker. When one is due they all go, lingering or not, as
/// another partition in a request costs far less than another request.
#[derive(Debug)]
pub(super) struct BrokerQueue {
    lanes: VecDeque<PartitionId>,
    pub(super) due: Time,
    /// Since when it has been due with the broker unable to take it.
    blocked_since: Option<Time>,
    /// Whether the broker has ever been ready for a request.
    was_reached: bool,
}

impl BrokerQueue {
    pub(super) fn hurry(&mut self) {
        if !self.lanes.is_empty() {
            self.due = Time::ZERO;
        }
    }
}

enum Taken {
    /// With the number of its records.
    Batch(BatchId, u32, ProduceBatch),
    Nothing,
    NoRoom,
}

impl Core {
    /// Puts a lane in its leader's queue.
    pub(super) fn list(&mut self, key: PartitionId, due: Time) {
        let Some(lane) = self.topics.lane(key) else {
            return;
        };
        let Some(broker) = lane.leader() else { return };
        let empty = || BrokerQueue {
            lanes: VecDeque::new(),
            due: Time::NEVER,
            blocked_since: None,
            was_reached: false,
        };
        let queue = self.brokers.entry(broker).or_insert_with(empty);
        queue.due = queue.due.min(due);
        if lane.listed_on.replace(broker) != Some(broker) {
            queue.lanes.push_back(key);
        }
    }

    pub(super) fn drain(&mut self, now: Time) {
        let max_in_flight = self.accumulator.config.max_in_flight;
        let mut cursor = 0;
        while let Some((&broker, _)) = self.brokers.range(cursor..).next() {
            // Connecting starts with the first record, and so overlaps its linger.
            while self.has_lanes(broker, now)
                && self
                    .cluster
                    .reach(Peer::Broker(BrokerId(broker)), max_in_flight, now)
                && self
                    .brokers
                    .get(&broker)
                    .is_some_and(|queue| queue.due <= now)
            {
                self.send_request(broker, now);
            }
            let Some(next) = broker.checked_add(1) else {
                break;
            };
            cursor = next;
        }
        self.publish_availability(now);
    }

    /// Drops lanes from the front that have moved away or lost their batches, so that a broker
    /// that nothing is waiting for is not dialled for ever.
    fn has_lanes(&mut self, broker: i32, now: Time) -> bool {
        let window = self.accumulator.config.max_in_flight;
        let Some(queue) = self.brokers.get_mut(&broker) else {
            return false;
        };
        while let Some(&key) = queue.lanes.front() {
            if let Some(lane) = self
                .topics
                .lane(key)
                .filter(|lane| lane.listed_on == Some(broker))
            {
                if lane.leader() == Some(broker) && lane.next(window, now) != Next::Nothing {
                    return true;
                }
                lane.listed_on = None;
            }
            queue.lanes.pop_front();
        }
        (queue.due, queue.blocked_since) = (Time::NEVER, None);
        false
    }

    fn publish_availability(&mut self, now: Time) {
        let config = &self.accumulator.config;
        let adaptive = config.keyless == KeylessStrategy::AdaptiveSticky;
        let Some(timeout) = config.availability_timeout.filter(|_| adaptive) else {
            return;
        };
        let mut unavailable = self.accumulator.unavailable_brokers.lock();
        unavailable.clear();
        for (&broker, queue) in self
            .brokers
            .iter_mut()
            .filter(|(_, queue)| queue.due <= now)
        {
            if *queue.blocked_since.get_or_insert(now) + timeout < now {
                unavailable.push(broker);
            }
        }
    }

    fn send_request(&mut self, broker: i32, now: Time) {
        let Some(queue) = self.brokers.get_mut(&broker) else {
            return;
        };
        (queue.due, queue.blocked_since) = (Time::NEVER, None);
        if !queue.was_reached {
            queue.was_reached = true;
            self.accumulator.note_progress();
        }
        let mut waiting = std::mem::take(&mut queue.lanes);
        let version = self.produce_version(broker, i16::MAX);

        let (mut visited, mut taken) = (
            Vec::with_capacity(waiting.len()),
            Vec::with_capacity(waiting.len()),
        );
        let (mut room, mut all_records) = (None, 0);
        while let Some(key) = waiting.pop_front() {
            self.topics
                .look_ahead(|turns| waiting.get(turns - 1).copied());
            if self
                .topics
                .lane(key)
                .is_none_or(|lane| lane.listed_on != Some(broker))
            {
                continue;
            }
            let outcome = match &version {
                Ok(_) => self.take_batch(key, broker, room, now),
                Err(error) => self.refuse_lane(key, error, now),
            };
            match outcome {
                Taken::NoRoom => {
                    waiting.push_front(key);
                    break;
                }
                Taken::Batch(id, records, batch) => {
                    let left = room.unwrap_or(self.accumulator.config.max_request_size);
                    room = Some(left.saturating_sub(BATCH_HEADER_LEN + batch.body.len()));
                    taken.push((key, id, batch));
                    all_records += u64::from(records);
                }
                Taken::Nothing => {}
            }
            self.topics
                .lane(key)
                .into_iter()
                .for_each(|lane| lane.listed_on = None);
            visited.push(key);
        }
        // Those left out go first next time, and at once.
        self.brokers.entry(broker).and_modify(|queue| {
            queue.lanes = waiting;
            queue.hurry();
        });
        if let (Ok(version), false) = (version, taken.is_empty()) {
            self.write_request(broker, version, (taken, all_records), now);
        }
        for (at, &key) in visited.iter().enumerate() {
            self.topics
                .look_ahead(|turns| visited.get(at + turns).copied());
            self.review(key, now);
        }
    }

    fn produce_version(&self, broker: i32, max: i16) -> Result<i16, Error> {
        let zstd = self.accumulator.config.compression == Compression::Zstd;
        let (least, most) = self.sequencing.produce_versions().into_inner();
        let wanted = least.max(if zstd { ProduceEnvelope::ZSTD_SINCE } else { 0 })..=max.min(most);
        let none = Default::default();
        let versions = self
            .cluster
            .versions(Peer::Broker(BrokerId(broker)))
            .unwrap_or(&none);
        versions
            .highest_within::<ProduceRequest>(wanted)
            .map_err(|unsupported| {
                let error = Error::from(unsupported)
                    .at(Stage::Produce)
                    .on_broker(BrokerId(broker));
                if zstd {
                    error.advising("compression.type=zstd needs Kafka 2.1 or later")
                } else {
                    error
                }
            })
    }

    /// Fails what waits for a peer that TLS or the login has never got through to.
    pub(super) fn take_refusal(&mut self, peer: Peer, error: &Error, now: Time) {
        match peer {
            _ if self.accumulator.config.waits_for_cluster => {}
            Peer::Coordinator(_) | Peer::Controller(_) => {}
            Peer::AnyBroker => {
                self.sequencing.take_refusal(error);
                for topic in self.accumulator.topics.all() {
                    self.abandon_topic(topic.index, &|_| true, false, error, now);
                }
            }
            Peer::Broker(BrokerId(broker)) => {
                let waiting = self.brokers.get(&broker).map(|queue| queue.lanes.clone());
                for key in waiting.into_iter().flatten() {
                    if self
                        .topics
                        .lane(key)
                        .is_some_and(|lane| lane.leader() == Some(broker))
                    {
                        self.refuse_lane(key, error, now);
                        self.review(key, now);
                    }
                }
            }
        }
    }

    fn refuse_lane(&mut self, key: PartitionId, error: &Error, now: Time) -> Taken {
        self.abandon_lane(key, &|_| true, false, &|_| error.clone(), now);
        Taken::Nothing
    }

    /// `room` is `None` for a request's first batch, which goes whatever its size.
    fn take_batch(
        &mut self,
        key: PartitionId,
        broker: i32,
        room: Option<usize>,
        now: Time,
    ) -> Taken {
        let window = self.accumulator.config.max_in_flight;
        let next = |core: &mut Self| {
            let lane = core
                .topics
                .lane(key)
                .filter(|lane| lane.leader() == Some(broker));
            lane.map_or(Next::Nothing, |lane| lane.next(window, now))
        };
        if let Next::Open(_) = next(self) {
            // Sealed only now that the broker has room, so that it has grown for as long as it could.
            self.collect(key, true);
            self.compress_newest();
        }
        let Next::Queued(index) = next(self) else {
            return Taken::Nothing;
        };
        let first_sequence = self.accumulator.config.first_sequence;
        let found = self
            .topics
            .get(key.topic)
            .and_then(|t| t.lane_and_buffer(key.partition));
        let Some((lane, topic)) = found else {
            return Taken::Nothing;
        };
        let entry = &lane.queue[index];
        debug_assert_eq!(entry.phase, Phase::Ready);
        let len = BATCH_HEADER_LEN + entry.batch.as_ref().map_or(0, |batch| batch.body.len());
        if room.is_some_and(|room| len > room) {
            return Taken::NoRoom;
        }
        if !entry.is_stamped() {
            match self.sequencing.clear(
                (&topic.name, key.partition),
                lane.sequence_state(index),
                now,
            ) {
                SendDecision::Unstamped => {}
                SendDecision::Stamped(id_and_epoch) => {
                    let transactional = self.sequencing.transactional_id().is_some();
                    lane.stamp(
                        index,
                        id_and_epoch,
                        (first_sequence, transactional),
                        &mut self.recoveries,
                    );
                }
                SendDecision::Wait => {
                    lane.parked = true;
                    self.parked.push(key);
                    return Taken::Nothing;
                }
                SendDecision::Refuse(error) => {
                    let error = error.caused_by(lane.last_error.clone());
                    return self.refuse_lane(key, &error, now);
                }
            }
        }
        let entry = &lane.queue[index];
        if let Some(batch) = &entry.batch {
            let waited = (!entry.was_sent).then(|| now - batch.info.created_at);
            self.accumulator.meter.sent(topic, broker, batch, waited);
            if waited.is_some() {
                lane.sent.add_batch(batch);
            }
        }
        let records = lane.queue[index].records;
        lane.launch(index, &mut self.recoveries)
            .map_or(Taken::Nothing, |(id, batch)| {
                Taken::Batch(id, records, batch)
            })
    }

    fn write_request(
        &mut self,
        broker: i32,
        mut version: i16,
        (mut taken, records): (Vec<(PartitionId, BatchId, ProduceBatch)>, u64),
        now: Time,
    ) {
        taken.sort_unstable_by_key(|&(key, ..)| key);
        let batches = Vec::with_capacity(taken.len());
        let mut sent = SentProduce {
            batches,
            records,
            ..SentProduce::default()
        };
        for (at, &(key, id, _)) in taken.iter().enumerate() {
            sent.batches.push((key, id));
            if let Some(topic) = sent
                .topics
                .last_mut()
                .filter(|_| taken[at - 1].0.topic == key.topic)
            {
                topic.batches.end = at + 1;
            } else if let Some(name) = self
                .topics
                .get(key.topic)
                .map(|topic| topic.buffer.name.clone())
            {
                let id = self
                    .cluster
                    .metadata()
                    .topic(&name)
                    .and_then(|topic| topic.id());
                sent.topics.push(SentTopic {
                    name,
                    id: id.unwrap_or_default(),
                    batches: at..at + 1,
                });
            }
        }
        // Some services offer v13 and give no topic ids.
        if sent.topics.iter().any(|topic| topic.id.is_nil()) {
            version = self
                .produce_version(broker, ProduceEnvelope::TOPIC_IDS_SINCE - 1)
                .unwrap_or(version);
        }
        sent.sort_topics(version);

        let batches: Vec<_> = taken.into_iter().map(|(.., batch)| batch).collect();
        let names: Vec<_> = sent.topics.iter().map(|topic| topic.name.clone()).collect();
        let topics: Vec<_> = (sent.topics.iter().zip(&names))
            .map(|(topic, name)| ProduceTopic {
                name,
                id: topic.id,
                batches: &batches[topic.batches.clone()],
            })
            .collect();
        let config = &self.accumulator.config;
        let envelope = ProduceEnvelope {
            transactional_id: self.sequencing.transactional_id(),
            acks: config.acks.wire(),
            timeout_ms: wire_millis(
                config
                    .client
                    .replication_timeout
                    .unwrap_or(config.client.request_timeout),
            ),
            topics: &topics,
        };
        sent.span = tracing::debug_span!("produce", broker, version, batches = batches.len());
        let produce = ProduceSend {
            broker: BrokerId(broker),
            version,
            expects_response: config.acks != Acks::None,
            records: sent.records,
        };
        sent.broker = broker;
        let encode = |header: RequestHeader<'_>| envelope.encode(header);
        self.cluster.send_produce(produce, now, encode, |reply| {
            Completed::Produce(sent, reply)
        });
    }
}
