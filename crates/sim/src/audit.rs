//! Feeds the checker: the logs, and the few records for which Kafka itself cannot keep a promise.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use bytes::Bytes;
use kurier::Record;
use kurier_checker::{Excuse, History, Id, Tally};
use kurier_mock::model::{Log, Model, Topic};
use kurier_protocol::frame::IncomingRequest;
use kurier_protocol::messages::ProduceRequest;
use kurier_protocol::{Api, Batch, MAX_DECOMPRESSED_LEN, Stamp};

use crate::agenda::Agenda;
use crate::counts::Seen;
use crate::faults::ClusterFault::{ProducersForgotten, TopicRecreated};
use crate::network::Network;
use crate::plan::{Plan, TOPICS};

/// A topic's index in [`TOPICS`], and a partition.
type Lane = (u8, u32);

/// A record's value starts with its id and its topic's index.
pub fn label(id: Id, topic: usize) -> Vec<u8> {
    [&id.to_be_bytes()[..], &[topic as u8]].concat()
}

pub fn read_label(record: &Record<'_>) -> (Id, u8) {
    match record.value_bytes() {
        Some(&[a, b, c, d, topic, ..]) => (Id::from_be_bytes([a, b, c, d]), topic),
        _ => (Id::MAX, u8::MAX),
    }
}

struct Sent {
    lane: Lane,
    stamp: Option<Stamp>,
    ids: Vec<Id>,
}

fn batches(request: &Bytes) -> Vec<Sent> {
    let request = IncomingRequest::parse(request)
        .ok()
        .filter(|r| r.key == ProduceRequest::KEY);
    let topics = request
        .and_then(|r| r.decode::<ProduceRequest>().ok())
        .map(|r| r.topic_data);
    let entries = topics
        .into_iter()
        .flatten()
        .flat_map(|topic| topic.partition_data);
    let read = entries.filter_map(|entry| {
        let batch = Batch::parse(entry.records.as_ref()?).ok()?;
        let body = batch.decompress(MAX_DECOMPRESSED_LEN).ok()?;
        let labels: Vec<_> = batch
            .header
            .records(&body)
            .flatten()
            .map(|(_, record)| read_label(&record))
            .collect();
        let lane = (labels.first()?.1, entry.index as u32);
        Some(Sent {
            lane,
            stamp: batch.header.stamp,
            ids: labels.iter().map(|l| l.0).collect(),
        })
    });
    read.collect()
}

fn contents(log: &Log) -> Vec<(i64, (Id, u8))> {
    let mut records = Vec::new();
    log.for_each_record(|offset, record| records.push((offset, read_label(record))));
    records
}

fn index_of(topic: &str) -> u8 {
    TOPICS.iter().take_while(|&&name| name != topic).count() as u8
}

pub struct Audit {
    pub history: History,
    /// Reading every request is slow, so only the seeds that need it do.
    reads_requests: bool,
    awaits_replicas: bool,
    launched: BTreeMap<Lane, BTreeSet<Id>>,
    forgotten: BTreeMap<(Lane, i64), Excuse>,
    deleted: Vec<(u8, Topic)>,
}

impl Audit {
    pub fn new(history: History, plan: &Plan, awaits_replicas: bool) -> Self {
        let forgets = plan
            .cluster_faults
            .iter()
            .any(|f| matches!(f, ProducersForgotten | TopicRecreated));
        let reads_requests =
            forgets || plan.first_sequence > 0 || tracing::enabled!(tracing::Level::TRACE);
        let (launched, forgotten, deleted) = Default::default();
        Self {
            history,
            reads_requests,
            awaits_replicas,
            launched,
            forgotten,
            deleted,
        }
    }

    pub fn request_left(&mut self, request: &Bytes, agenda: &mut Agenda) {
        if !self.reads_requests {
            return;
        }
        for Sent { lane, stamp, ids } in batches(request) {
            tracing::trace!("sends {ids:?} to {lane:?} under {stamp:?}");
            if stamp.is_some_and(|s| s.sequence.after(ids.len() as u32).0 < s.sequence.0) {
                agenda.counts.note(Seen::SequenceWrapped);
            }
            self.launched.entry(lane).or_default().extend(ids);
        }
    }

    /// A partition that has forgotten a producer takes its next batch unchecked. That batch, and
    /// those that are unsettled or on their way beside it, are then beyond any client's control.
    pub fn request_arrives(&mut self, request: &Bytes, model: &Model, network: &Network) {
        if self.forgotten.is_empty() {
            return;
        }
        for Sent { lane, stamp, .. } in batches(request) {
            let topic = model.topics.get(TOPICS[usize::from(lane.0)]);
            let partition = topic.and_then(|topic| topic.partitions.get(lane.1 as usize));
            if let (Some(partition), Some(Stamp { producer_id, .. })) = (partition, stamp)
                && let Some(&excuse) = self.forgotten.get(&(lane, producer_id))
                && !partition
                    .log
                    .producer_ids()
                    .any(|known| known == producer_id)
            {
                let launched = self.launched.get(&lane).into_iter().flatten().copied();
                let unsettled = launched.filter(|&id| self.history.outcome(id).is_none());
                let beside = network
                    .in_transit()
                    .flat_map(batches)
                    .filter(|sent| sent.lane == lane);
                for id in unsettled
                    .chain(beside.flat_map(|sent| sent.ids))
                    .collect::<Vec<_>>()
                {
                    self.history.excuse(id, excuse);
                }
            }
        }
    }

    pub fn before_forgetting(&mut self, topic: &str, partition: u32, log: &Log) {
        self.forget((index_of(topic), partition), log, Excuse::ProducerForgotten);
    }

    fn forget(&mut self, lane: Lane, log: &Log, excuse: Excuse) {
        self.forgotten
            .extend(log.producer_ids().map(|id| ((lane, id), excuse)));
    }

    /// Its logs are still evidence.
    pub fn keep_deleted(&mut self, name: &str, topic: Topic) {
        for (index, partition) in (0..).zip(&topic.partitions) {
            self.forget(
                (index_of(name), index),
                &partition.log,
                Excuse::TopicDeleted,
            );
        }
        self.deleted.push((index_of(name), topic));
    }

    pub fn lose_unreplicated(&mut self, log: &mut Log) -> bool {
        let before = if self.awaits_replicas {
            Vec::new()
        } else {
            contents(log)
        };
        let lost = log.lose_unreplicated();
        for (_, (id, _)) in before
            .into_iter()
            .filter(|&(offset, _)| offset >= log.end_offset())
        {
            self.history.excuse(id, Excuse::NotReplicated);
        }
        lost
    }

    pub fn verdict(&self, model: &Model) -> Result<Tally> {
        let mut judge = self.history.judge();
        let deleted = self.deleted.iter().map(|(index, topic)| (*index, topic));
        let live = model
            .topics
            .iter()
            .map(|(name, topic)| (index_of(name), topic));
        for (index, topic) in deleted.chain(live) {
            for (partition, state) in (0..).zip(&topic.partitions) {
                let log = contents(&state.log);
                tracing::trace!(
                    "log of ({index}, {partition}): {:?}",
                    log.iter().map(|r| r.1.0).collect::<Vec<_>>()
                );
                let stray = log.iter().find(|(_, (_, topic))| *topic != index);
                anyhow::ensure!(stray.is_none(), "{stray:?} is in another topic's log");
                judge.read(
                    partition,
                    log.into_iter().map(|(offset, (id, _))| (offset, id)),
                )?;
                if !self.history.endings().is_empty() {
                    let (log, mut seen) = (&state.log, Vec::new());
                    anyhow::ensure!(
                        log.stable_offset() == log.end_offset(),
                        "a transaction hangs"
                    );
                    log.for_each_committed(|_, record| seen.push(read_label(record).0));
                    judge.read_committed(seen)?;
                }
            }
        }
        Ok(judge.finish()?)
    }
}
