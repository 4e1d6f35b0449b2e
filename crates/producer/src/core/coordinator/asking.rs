//! Finding a coordinator, and writing its requests.

use std::time::Duration;

use kurier_cluster::machine::{Cluster, Peer};
use kurier_cluster::{Error, ErrorKind, Stage, Time, wire_millis};
use kurier_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kurier_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kurier_protocol::messages::*;
use kurier_protocol::{StrBytes, wire_topic_name};

use super::{Ask, Coordinator};
use crate::GroupOffsets;
use crate::core::Sent;
use crate::core::sequencing::Identity;
use crate::transaction::Ending;

/// The first version of EndTxn and of TxnOffsetCommit that follows KIP-890.
const KIP_890_SINCE: i16 = 5;
/// The first InitProducerId version that can bump an epoch without fencing a newer producer off.
const BUMP_SINCE: i16 = 3;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
/// How long a coordinator may take to connect before it is looked up again.
const PATIENCE: Duration = Duration::from_millis(500);

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

impl Coordinator {
    pub(super) fn pursue(&mut self, ask: Ask, cluster: &mut Cluster<Sent>, now: Time) {
        if self.look_again_at <= now {
            self.forget_broker(&ask);
        }
        let known = match &ask {
            Ask::StoreOffsets(job) => self
                .group_broker
                .as_ref()
                .filter(|(group, _)| *group == job.offsets.group)
                .map(|known| known.1),
            _ => self.own_broker,
        };
        let peer = known.map_or(Peer::Control, Peer::Broker);
        let reached = match peer {
            Peer::Control => cluster.reach_control(now),
            // One more than the batches may take, so that they cannot crowd it out.
            Peer::Broker(_) => cluster.reach(peer, self.accumulator.config.max_in_flight + 1, now),
        };
        if !reached {
            if known.is_some() && cluster.versions(peer).is_none() {
                self.look_again_at = self.look_again_at.min(now + PATIENCE);
            }
            return cluster
                .last_error(peer)
                .into_iter()
                .for_each(|e| self.set_trouble(Some(e.clone())));
        }
        self.look_again_at = Time::NEVER;
        match known {
            None => self.find(&ask, cluster, now),
            Some(_) if self.send(&ask, peer, cluster, now) => {}
            Some(_) => return,
        }
        self.asked = Some((ask, known.is_none()));
    }

    pub(super) fn forget_broker(&mut self, ask: &Ask) {
        self.look_again_at = Time::NEVER;
        match ask {
            Ask::StoreOffsets(_) => self.group_broker = None,
            _ => self.own_broker = None,
        }
    }

    fn find(&self, ask: &Ask, cluster: &mut Cluster<Sent>, now: Time) {
        let (key, kind) = match ask {
            Ask::StoreOffsets(job) => (&job.offsets.group, GROUP),
            _ => (&self.id, TRANSACTION),
        };
        let request = FindCoordinatorRequest::default()
            .with_key(text(key))
            .with_key_type(kind);
        cluster.send(Peer::Control, Sent::Sequencing, &request, now);
    }

    /// Returns whether it did.
    fn send(&mut self, ask: &Ask, peer: Peer, cluster: &mut Cluster<Sent>, now: Time) -> bool {
        let Identity { producer_id, epoch } = self.identity.unwrap_or(Identity {
            producer_id: -1,
            epoch: -1,
        });
        let (id, producer_id) = (TransactionalId(text(&self.id)), ProducerId(producer_id));
        let versions = if self.has_kip_890 {
            KIP_890_SINCE..=i16::MAX
        } else {
            0..=KIP_890_SINCE - 1
        };
        self.progress.touched |= !matches!(ask, Ask::Init);
        match ask {
            Ask::Init => {
                let Some(offered) = cluster.versions(peer) else {
                    return false;
                };
                if self.identity.is_none() {
                    self.has_kip_890 = offered.has_transactions_v2()
                        && offered
                            .highest::<EndTxnRequest>()
                            .is_ok_and(|v| v >= KIP_890_SINCE);
                } else if offered
                    .highest::<InitProducerIdRequest>()
                    .is_ok_and(|v| v < BUMP_SINCE)
                {
                    let message = "after a failed batch or a lost answer the producer needs a new epoch, \
                                   which takes Kafka 2.5 or later; build a new producer";
                    let error = Error::new(ErrorKind::Unsupported, message).at(Stage::Transaction);
                    self.desk.die(&self.accumulator, error);
                    return false;
                }
                let request = InitProducerIdRequest::default()
                    .with_transactional_id(Some(id))
                    .with_transaction_timeout_ms(wire_millis(
                        self.accumulator.config.transaction_timeout,
                    ))
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch);
                cluster.send(peer, Sent::Sequencing, &request, now);
            }
            Ask::AddPartitions => {
                let topics = self.progress.wanted.iter().map(|(name, partitions)| {
                    AddPartitionsToTxnTopic::default()
                        .with_name(wire_topic_name(name))
                        .with_partitions(partitions.iter().map(|&each| each as i32).collect())
                });
                let request = AddPartitionsToTxnRequest::default()
                    .with_v3_and_below_transactional_id(id)
                    .with_v3_and_below_producer_id(producer_id)
                    .with_v3_and_below_producer_epoch(epoch)
                    .with_v3_and_below_topics(topics.collect());
                cluster.send(peer, Sent::Sequencing, &request, now);
            }
            Ask::AddGroup(job) => {
                let request = AddOffsetsToTxnRequest::default()
                    .with_transactional_id(id)
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch)
                    .with_group_id(text(&job.offsets.group).into());
                cluster.send(peer, Sent::Sequencing, &request, now);
            }
            Ask::StoreOffsets(job) => {
                let request = offsets_request(&job.offsets)
                    .with_transactional_id(id)
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch);
                cluster.send_within(peer, Sent::Sequencing, &request, versions, now);
            }
            &Ask::End(ending) => {
                let commits = ending == Ending::Committed;
                self.desk.lock().commit_in_doubt |= commits;
                let request = EndTxnRequest::default()
                    .with_transactional_id(id)
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch)
                    .with_committed(commits);
                cluster.send_within(peer, Sent::Sequencing, &request, versions, now);
            }
        }
        true
    }
}

fn offsets_request(offsets: &GroupOffsets) -> TxnOffsetCommitRequest {
    let partition = |(&index, &next): (&u32, &i64)| {
        TxnOffsetCommitRequestPartition::default()
            .with_partition_index(index as i32)
            .with_committed_offset(next)
    };
    let topics = offsets.offsets.iter().map(|(name, partitions)| {
        TxnOffsetCommitRequestTopic::default()
            .with_name(wire_topic_name(name))
            .with_partitions(partitions.iter().map(partition).collect())
    });
    TxnOffsetCommitRequest::default()
        .with_group_id(text(&offsets.group).into())
        .with_generation_id(offsets.generation)
        .with_member_id(text(&offsets.member))
        .with_group_instance_id(offsets.instance.as_deref().map(text))
        .with_topics(topics.collect())
}
