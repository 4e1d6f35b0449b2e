//! Filling a consumer's statistics in.

use std::collections::BTreeMap;

use kurier_cluster::BrokerId;
use kurier_cluster::machine::LinkStats;
use kurier_consumer::manual::{
    GroupSnapshot, JoinState, ManualConsumer, PartitionSnapshot, Snapshot,
};

use crate::config::NativeClientConfig;
use crate::reporting::{self, Heading};
use crate::sentinels::OFFSET_INVALID;
use crate::statistics::{ConsumerGroup, Partition, Statistics, Topic, TopicPartition};

pub(super) struct Gatherer {
    heading: Heading,
    /// The connections' counts at the last report, from which the windows are measured.
    previous: BTreeMap<Option<BrokerId>, LinkStats>,
}

impl Gatherer {
    pub(super) fn new(settings: &NativeClientConfig) -> Self {
        Self {
            heading: Heading::new(settings, "consumer"),
            previous: BTreeMap::new(),
        }
    }

    pub(super) fn gather(&mut self, snapshot: &Snapshot, consumer: &ManualConsumer) -> Statistics {
        let links = consumer.links();
        let mut brokers = Vec::new();
        for (id, link) in &links {
            let mut broker = reporting::broker(id.map(|id| id.0), link, self.previous.get(id));
            for led in snapshot
                .partitions
                .iter()
                .filter(|each| each.leader == Some(broker.nodeid))
            {
                let name = TopicPartition {
                    topic: led.topic.to_string(),
                    partition: led.partition as i32,
                };
                broker
                    .toppars
                    .insert(format!("{}-{}", led.topic, led.partition), name);
            }
            brokers.push(broker);
        }
        self.previous = links;

        let mut statistics = self.heading.statistics(brokers);
        for found in &snapshot.partitions {
            let name = found.topic.to_string();
            let topic = statistics
                .topics
                .entry(name.clone())
                .or_insert_with(|| Topic {
                    topic: name,
                    ..Topic::default()
                });
            topic
                .partitions
                .insert(found.partition as i32, partition(found));
        }
        let waiting_records: u64 = snapshot
            .partitions
            .iter()
            .map(|each| each.waiting_records)
            .sum();
        statistics.replyq = snapshot.waiting_events as i64 + waiting_records as i64;
        statistics.rxmsgs = snapshot.fetched_records as i64;
        statistics.rxmsg_bytes = snapshot.fetched_bytes as i64;
        statistics.metadata_cache_cnt = statistics.topics.len() as i64;
        statistics.cgrp = snapshot
            .group
            .as_ref()
            .map(|found| group(found, snapshot.partitions.len()));
        statistics
    }
}

fn partition(found: &PartitionSnapshot) -> Partition {
    let offset = |offset: Option<i64>| offset.unwrap_or(OFFSET_INVALID);
    let lag = |from: Option<i64>| match found.readable_end.zip(from) {
        Some((end, from)) if from <= end => end - from,
        _ => -1,
    };
    let fetch_state = if found.fetch_offset.is_some() {
        "active"
    } else {
        "offset-query"
    };
    Partition {
        partition: found.partition as i32,
        broker: found.leader.unwrap_or(-1),
        leader: found.leader.unwrap_or(-1),
        desired: true,
        fetch_state: fetch_state.to_owned(),
        fetchq_cnt: found.waiting_records as i64,
        fetchq_size: found.waiting_bytes,
        next_offset: offset(found.fetch_offset),
        app_offset: offset(found.position),
        stored_offset: offset(found.stored),
        committed_offset: offset(found.committed),
        lo_offset: offset(found.log_start),
        hi_offset: offset(found.high_watermark),
        ls_offset: offset(found.readable_end),
        consumer_lag: lag(found.committed),
        consumer_lag_stored: lag(found.stored),
        rxmsgs: found.fetched_records,
        rxbytes: found.fetched_bytes,
        msgs: found.fetched_records,
        query_offset: OFFSET_INVALID,
        eof_offset: OFFSET_INVALID,
        ..Partition::default()
    }
}

fn group(found: &GroupSnapshot, assigned: usize) -> ConsumerGroup {
    let state = if found.has_coordinator {
        "up"
    } else {
        "query-coord"
    };
    let join_state = match found.join_state {
        JoinState::Idle => "init",
        JoinState::Joining => "wait-join",
        JoinState::Assigning => "wait-assign-call",
        JoinState::Revoking => "wait-unassign-call",
        JoinState::Steady => "steady",
    };
    ConsumerGroup {
        state: state.to_owned(),
        stateage: found.coordinator_age.as_millis() as i64,
        join_state: join_state.to_owned(),
        rebalance_age: found.rebalance_age.unwrap_or_default().as_millis() as i64,
        rebalance_cnt: found.rebalances as i64,
        assignment_size: assigned as i32,
        ..ConsumerGroup::default()
    }
}
