//! Turning ready batches into Produce requests.

use kurier_cluster::machine::{Peer, ProduceSend};
use kurier_cluster::{BrokerId, Error, Stage, Time, wire_millis};
use kurier_protocol::frame::RequestHeader;
use kurier_protocol::messages::ProduceRequest;
use kurier_protocol::{BATCH_HEADER_LEN, Compression, ProduceEnvelope, ProduceTopic};

use super::Sender;
use super::review::Take;
use crate::accumulator::PartitionId;
use crate::config::Acks;
use crate::core::Completed;
use crate::core::partition_queue::Next;
use crate::core::produce_request::{OutgoingBatch, SentProduce, SentTopic};
use crate::core::sequencing::SendDecision;
use crate::partitioner::KeylessStrategy;

/// What a partition gives to a request.
enum Taken {
    Batch(OutgoingBatch),
    Nothing,
    /// Its next batch does not fit.
    NoRoom,
}

impl Sender {
    pub(super) fn drain(&mut self, now: Time) {
        let max_in_flight = self.accumulator.config.max_in_flight;
        let mut previous = None;
        while let Some(broker) = self.ready.broker_after(previous) {
            // `reach` comes before `is_due`, so that connecting overlaps the first record's linger.
            while self
                .ready
                .has_partitions(broker, &mut self.topics, max_in_flight, now)
                && self.cluster.reach(Peer::Broker(broker), max_in_flight, now)
                && self.ready.is_due(broker, now)
            {
                self.send_request(broker, now);
            }
            previous = Some(broker);
        }

        let config = &self.accumulator.config;
        if config.keyless == KeylessStrategy::AdaptiveSticky
            && let Some(timeout) = config.availability_timeout
        {
            let mut unavailable = self.accumulator.unavailable_brokers.lock();
            self.ready.find_blocked(timeout, now, &mut unavailable);
        }
    }

    /// Sends one batch of each of the broker's partitions, or as many as fit in a request.
    fn send_request(&mut self, broker: BrokerId, now: Time) {
        if self.ready.note_reached(broker) {
            self.accumulator.note_progress();
        }
        let version = self.produce_version(broker, i16::MAX);
        let mut waiting = self.ready.take(broker);
        let mut visited = Vec::with_capacity(waiting.len());
        let mut batches = Vec::with_capacity(waiting.len());
        // The first batch goes whatever its size.
        let mut room = None;
        while let Some(partition) = waiting.pop_front() {
            self.topics
                .look_ahead(|turns| waiting.get(turns - 1).copied());
            let queue = self.topics.queue(partition);
            if queue.is_none_or(|queue| queue.listed_on != Some(broker)) {
                continue;
            }
            match &version {
                Err(error) => self.abandon_waiting(partition, &|_| true, error, now),
                Ok(_) => match self.take_next_batch(partition, broker, room, now) {
                    Taken::NoRoom => {
                        waiting.push_front(partition);
                        break;
                    }
                    Taken::Batch(batch) => {
                        let left = room.unwrap_or(self.accumulator.config.max_request_size);
                        room = Some(left.saturating_sub(BATCH_HEADER_LEN + batch.wire.body.len()));
                        batches.push(batch);
                    }
                    Taken::Nothing => {}
                },
            }
            if let Some(queue) = self.topics.queue(partition) {
                queue.listed_on = None;
            }
            visited.push(partition);
        }
        self.ready.put_back(broker, waiting);
        if let Ok(version) = version
            && !batches.is_empty()
        {
            self.write_request(broker, version, batches, now);
        }
        for (at, &partition) in visited.iter().enumerate() {
            self.topics
                .look_ahead(|turns| visited.get(at + turns).copied());
            self.review(partition, now);
        }
    }

    /// The highest version, up to `max`, that suits the broker, the codec and the transaction
    /// protocol.
    fn produce_version(&self, broker: BrokerId, max: i16) -> Result<i16, Error> {
        let uses_zstd = self.accumulator.config.compression == Compression::Zstd;
        let (mut least, most) = self.sequencing.produce_versions().into_inner();
        if uses_zstd {
            least = least.max(ProduceEnvelope::ZSTD_SINCE);
        }
        let none = Default::default();
        let offered = self.cluster.versions(Peer::Broker(broker)).unwrap_or(&none);
        let version = offered.highest_within::<ProduceRequest>(least..=max.min(most));
        version.map_err(|unsupported| {
            let error = Error::from(unsupported)
                .at(Stage::Produce)
                .on_broker(broker);
            if uses_zstd {
                return error.advising("compression.type=zstd needs Kafka 2.1 or later");
            }
            error
        })
    }

    /// What the partition could send to this broker.
    fn next_for(&mut self, partition: PartitionId, broker: BrokerId, now: Time) -> Next {
        match self.topics.queue(partition) {
            Some(queue) if queue.leader() == Some(broker) => {
                queue.next(self.accumulator.config.max_in_flight, now)
            }
            _ => Next::Nothing,
        }
    }

    /// Stamps the partition's next batch and puts it in flight, if it takes no more than `room`.
    fn take_next_batch(
        &mut self,
        partition: PartitionId,
        broker: BrokerId,
        room: Option<usize>,
        now: Time,
    ) -> Taken {
        if let Next::Open(_) = self.next_for(partition, broker, now) {
            // The batch is sealed only now that its broker has room, so it has grown all it could.
            self.take_batches(partition, Take::FullOrOpen);
            self.compressions.compress_newest(&mut self.topics);
        }
        let Next::Queued(index) = self.next_for(partition, broker, now) else {
            return Taken::Nothing;
        };
        let awaits_old_batches = self.awaits_old_batches(partition);
        let Some((queue, topic)) = self.topics.queue_and_topic(partition) else {
            return Taken::Nothing;
        };
        if awaits_old_batches && !queue.is_stamped(index) {
            queue.is_parked = true;
            self.parked.push(partition);
            return Taken::Nothing;
        }
        if room.is_some_and(|room| queue.wire_len(index) > room) {
            return Taken::NoRoom;
        }
        if !queue.is_stamped(index) {
            let state = queue.sequence_state(index);
            match self
                .sequencing
                .decide(&topic.name, partition.number, state, now)
            {
                SendDecision::Unstamped => {}
                SendDecision::Stamped(id_and_epoch) => {
                    let first_sequence = self.accumulator.config.first_sequence;
                    let is_transactional = self.sequencing.transactional_id().is_some();
                    queue.stamp(
                        index,
                        id_and_epoch,
                        first_sequence,
                        is_transactional,
                        &mut self.recoveries,
                    );
                }
                SendDecision::Wait => {
                    queue.is_parked = true;
                    self.parked.push(partition);
                    return Taken::Nothing;
                }
                SendDecision::Refuse(error) => {
                    let error = error.caused_by(queue.last_error().cloned());
                    self.abandon_waiting(partition, &|_| true, &error, now);
                    return Taken::Nothing;
                }
            }
        }
        if let Some(attempt) = queue.count_attempt(index, now) {
            self.accumulator
                .meter
                .note_sent(&topic.meter, broker, &attempt);
        }
        match queue.launch(partition, index, &mut self.recoveries) {
            Some(batch) => Taken::Batch(batch),
            None => Taken::Nothing,
        }
    }

    fn write_request(
        &mut self,
        broker: BrokerId,
        mut version: i16,
        mut batches: Vec<OutgoingBatch>,
        now: Time,
    ) {
        batches.sort_unstable_by_key(|batch| batch.partition);
        let mut topics = self.group_by_topic(&batches);
        // Some services offer v13 and give no topic ids.
        if topics.iter().any(|topic| topic.id.is_nil()) {
            let by_name = self.produce_version(broker, ProduceEnvelope::TOPIC_IDS_SINCE - 1);
            version = by_name.unwrap_or(version);
        }
        topics.sort_unstable_by(|a, b| a.wire_key(version).cmp(b.wire_key(version)));
        let sent = SentProduce {
            broker,
            topics: topics.clone(),
            batches: batches
                .iter()
                .map(|batch| (batch.partition, batch.id))
                .collect(),
            records: batches.iter().map(|batch| u64::from(batch.records)).sum(),
            span: tracing::debug_span!(
                "produce",
                broker = broker.0,
                version,
                batches = batches.len()
            ),
        };

        let wire_batches: Vec<_> = batches.into_iter().map(|batch| batch.wire).collect();
        let wire_topics: Vec<_> = topics
            .iter()
            .map(|topic| ProduceTopic {
                name: &topic.name,
                id: topic.id,
                batches: &wire_batches[topic.batches.clone()],
            })
            .collect();
        let config = &self.accumulator.config;
        let timeout = config
            .client
            .replication_timeout
            .unwrap_or(config.client.request_timeout);
        let envelope = ProduceEnvelope {
            transactional_id: self.sequencing.transactional_id(),
            acks: config.acks.wire(),
            timeout_ms: wire_millis(timeout),
            topics: &wire_topics,
        };
        let produce = ProduceSend {
            broker,
            version,
            expects_response: config.acks != Acks::None,
            records: sent.records,
        };
        let encode = |header: RequestHeader<'_>| envelope.encode(header);
        let on_reply = |reply| Completed::Produce(sent, reply);
        self.cluster.send_produce(produce, now, encode, on_reply);
    }

    /// `batches` must be sorted by partition.
    fn group_by_topic(&mut self, batches: &[OutgoingBatch]) -> Vec<SentTopic> {
        let mut topics = Vec::new();
        let mut start = 0;
        for run in batches.chunk_by(|a, b| a.partition.topic == b.partition.topic) {
            if let Some(topic) = self.topics.get(run[0].partition.topic) {
                let name = topic.buffer.name.clone();
                let metadata = self.cluster.metadata().topic(&name);
                let id = metadata.and_then(|topic| topic.id()).unwrap_or_default();
                topics.push(SentTopic {
                    name,
                    id,
                    batches: start..start + run.len(),
                });
            }
            start += run.len();
        }
        topics
    }
}
