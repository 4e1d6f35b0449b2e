//! Feeds the checker: the logs, and the few records for which Kafka itself cannot keep a promise.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use bytes::Bytes;
use kurier::Record;
use kurier_checker::{Excuse, History, Id, Tally};
use kurier_mock::model::{Log, Model, Topic};
use kurier_protocol::frame::IncomingRequest;
use kurier_protocol::messages::ProduceRequest;
use kurier_protocol::messages::produce_request::PartitionProduceData;
use kurier_protocol::{Api, Batch, MAX_DECOMPRESSED_LEN, Stamp};

use super::plan::Plan;
use crate::net::ClusterFault::{ProducersForgotten, TopicRecreated};
use crate::net::{Connections, Observation, TOPICS};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
struct PartitionId {
    /// An index in [`TOPICS`].
    topic: u8,
    partition: u32,
}

/// What a record's value starts with.
#[derive(Clone, Copy, Debug)]
pub struct Label {
    pub id: Id,
    /// An index in [`TOPICS`].
    pub topic: u8,
}

impl Label {
    pub fn of(record: &Record<'_>) -> Self {
        match record.value_bytes() {
            Some(&[a, b, c, d, topic, ..]) => Self {
                id: Id::from_be_bytes([a, b, c, d]),
                topic,
            },
            _ => Self {
                id: Id::MAX,
                topic: u8::MAX,
            },
        }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [&self.id.to_be_bytes()[..], &[self.topic]].concat()
    }
}

struct SentBatch {
    partition: PartitionId,
    stamp: Option<Stamp>,
    ids: Vec<Id>,
}

impl SentBatch {
    fn read(data: PartitionProduceData) -> Option<Self> {
        let batch = Batch::parse(data.records.as_ref()?).ok()?;
        let body = batch.decompress(MAX_DECOMPRESSED_LEN).ok()?;
        let records = batch.header.records(&body).flatten();
        let labels: Vec<_> = records.map(|(_, record)| Label::of(&record)).collect();
        Some(Self {
            partition: PartitionId {
                topic: labels.first()?.topic,
                partition: data.index as u32,
            },
            stamp: batch.header.stamp,
            ids: labels.iter().map(|label| label.id).collect(),
        })
    }
}

/// The batches of a Produce request. Any other request has none.
fn batches(request: &Bytes) -> Vec<SentBatch> {
    if let Ok(request) = IncomingRequest::parse(request)
        && request.key == ProduceRequest::KEY
        && let Ok(produce) = request.decode::<ProduceRequest>()
    {
        let topics = produce.topic_data.into_iter();
        let partitions = topics.flat_map(|topic| topic.partition_data);
        partitions.filter_map(SentBatch::read).collect()
    } else {
        Vec::new()
    }
}

/// Each record's offset and label.
fn contents(log: &Log) -> Vec<(i64, Label)> {
    let mut records = Vec::new();
    log.for_each_record(|offset, record| records.push((offset, Label::of(record))));
    records
}

fn index_of(topic: &str) -> u8 {
    TOPICS.iter().take_while(|&&name| name != topic).count() as u8
}

pub struct Audit {
    pub history: History,
    /// The batches that were sent with sequences on both sides of the wrap to 0.
    pub sequence_wraps: u64,
    /// Reading every request is slow, so only the seeds that need it do.
    reads_requests: bool,
    awaits_replicas: bool,
    sent: BTreeMap<PartitionId, BTreeSet<Id>>,
    /// By partition and producer id: why the partition no longer knows that producer.
    forgotten: BTreeMap<(PartitionId, i64), Excuse>,
}

impl Audit {
    pub fn new(history: History, plan: &Plan, awaits_replicas: bool) -> Self {
        let mut faults = plan.cluster.cluster_faults.iter();
        let forgets = faults.any(|fault| matches!(fault, ProducersForgotten | TopicRecreated));
        let is_traced = tracing::enabled!(tracing::Level::TRACE);
        Self {
            history,
            sequence_wraps: 0,
            reads_requests: forgets || plan.first_sequence > 0 || is_traced,
            awaits_replicas,
            sent: BTreeMap::new(),
            forgotten: BTreeMap::new(),
        }
    }

    pub fn observe(&mut self, observation: Observation<'_>) {
        match observation {
            Observation::RequestLeft { request } if self.reads_requests => self.note_sent(request),
            Observation::RequestArrives { request, net, .. } if !self.forgotten.is_empty() => {
                for batch in batches(request) {
                    self.excuse_if_unchecked(&batch, &net.brokers.model, &net.connections);
                }
            }
            Observation::ForgettingProducers {
                topic,
                partition,
                log,
            } => self.note_forgotten(topic, partition, log, Excuse::ProducerForgotten),
            Observation::TopicDeleted { name, topic } => {
                for (index, partition) in (0..).zip(&topic.partitions) {
                    self.note_forgotten(name, index, &partition.log, Excuse::TopicDeleted);
                }
            }
            Observation::Truncating { log, offset } if !self.awaits_replicas => {
                for (at, label) in contents(log) {
                    if at >= offset {
                        self.history.excuse(label.id, Excuse::NotReplicated);
                    }
                }
            }
            _ => {}
        }
    }

    fn note_sent(&mut self, request: &Bytes) {
        for SentBatch {
            partition,
            stamp,
            ids,
        } in batches(request)
        {
            tracing::trace!("sends {ids:?} to {partition:?} under {stamp:?}");
            if let Some(Stamp { sequence, .. }) = stamp
                && sequence.after(ids.len() as u32).0 < sequence.0
            {
                self.sequence_wraps += 1;
            }
            self.sent.entry(partition).or_default().extend(ids);
        }
    }

    fn note_forgotten(&mut self, topic: &str, partition: u32, log: &Log, excuse: Excuse) {
        let partition = PartitionId {
            topic: index_of(topic),
            partition,
        };
        for producer_id in log.producer_ids() {
            self.forgotten.insert((partition, producer_id), excuse);
        }
    }

    /// A partition that has forgotten a producer takes its next batch unchecked. That batch, and
    /// those that are unsettled or on their way beside it, are then beyond any client's control.
    fn excuse_if_unchecked(&mut self, batch: &SentBatch, model: &Model, connections: &Connections) {
        let id = batch.partition;
        if let Some(topic) = model.topics.get(TOPICS[usize::from(id.topic)])
            && let Some(partition) = topic.partitions.get(id.partition as usize)
            && let Some(Stamp { producer_id, .. }) = batch.stamp
            && let Some(&excuse) = self.forgotten.get(&(id, producer_id))
            && !partition
                .log
                .producer_ids()
                .any(|known| known == producer_id)
        {
            let sent = self.sent.get(&id).into_iter().flatten().copied();
            let unsettled = sent.filter(|&record| self.history.outcome(record).is_none());
            let in_transit = connections.in_transit().flat_map(batches);
            let beside = in_transit.filter(|other| other.partition == id);
            let excused: Vec<_> = unsettled
                .chain(beside.flat_map(|other| other.ids))
                .collect();
            for record in excused {
                self.history.excuse(record, excuse);
            }
        }
    }

    /// The logs of deleted topics are still evidence.
    pub fn verdict(&self, model: &Model, deleted: &[(String, Topic)]) -> Result<Tally> {
        let mut judge = self.history.judge();
        let deleted = deleted.iter().map(|(name, topic)| (name, topic));
        for (name, topic) in deleted.chain(&model.topics) {
            for (partition, state) in (0..).zip(&topic.partitions) {
                let log = &state.log;
                let records = contents(log);
                let stray = records
                    .iter()
                    .find(|(_, label)| label.topic != index_of(name));
                ensure!(stray.is_none(), "{stray:?} is in another topic's log");
                let ids = records.iter().map(|(offset, label)| (*offset, label.id));
                tracing::trace!(
                    "log of {name}-{partition}: {:?}",
                    Vec::from_iter(ids.clone())
                );
                judge.read(partition, ids)?;
                if !self.history.endings().is_empty() {
                    ensure!(
                        log.stable_offset() == log.end_offset(),
                        "a transaction hangs"
                    );
                    let mut committed = Vec::new();
                    log.for_each_committed(|_, record| committed.push(Label::of(record).id));
                    judge.read_committed(committed)?;
                }
            }
        }
        Ok(judge.finish()?)
    }
}
