//! Writing a coordinator's requests.

use kurier_cluster::machine::{Cluster, Peer, RequestOptions};
use kurier_cluster::state::CoordinatorKey;
use kurier_cluster::{Error, ErrorKind, Stage, Time, wire_millis};
use kurier_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kurier_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kurier_protocol::messages::*;
use kurier_protocol::offset_fetch::StoredOffset;
use kurier_protocol::{Api, StrBytes, wire_topic_name};

use super::{TransactionManager, TransactionRequest, TransactionResponse};
use crate::accumulator::Ending;
use crate::core::Completed;
use crate::core::sequencing::{ProducerIdAndEpoch, SequencingReply};
use crate::group_offsets::GroupOffsets;

/// The first version of EndTxn and of TxnOffsetCommit that follows KIP-890.
const KIP_890_SINCE: i16 = 5;
/// The first InitProducerId version that can bump an epoch without fencing a newer producer off.
const BUMP_SINCE: i16 = 3;

/// A coordinator does not check offsets that name no member, so a consumer that has lost its
/// partitions could commit them. Under this id, which no member has, it takes them only while the
/// group is empty.
const NO_MEMBER: &str = "kurier-no-member";
/// Older coordinators may refuse an unknown member even if the group is empty. This version of
/// TxnOffsetCommit came with Kafka 3.8.
const SPARES_EMPTY_GROUPS_SINCE: i16 = 4;

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

impl TransactionManager {
    pub(super) fn send_when_reached(
        &mut self,
        request: TransactionRequest,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) {
        let key = self.coordinator_of(&request);
        match cluster.reach_coordinator(&key, 1, now) {
            Some(peer) => {
                if self.send(&request, peer, cluster, now) {
                    self.in_flight = Some(request);
                }
            }
            None => {
                if let Some(error) = cluster.coordinator_error(&key) {
                    self.set_last_error(Some(error.clone().or_at(Stage::Transaction)));
                }
            }
        }
    }

    /// The coordinator that takes this request.
    pub(super) fn coordinator_of(&self, request: &TransactionRequest) -> CoordinatorKey {
        match request {
            TransactionRequest::StoreOffsets(job) => {
                CoordinatorKey::group(job.offsets.group.as_str())
            }
            _ => CoordinatorKey::transaction(self.id.as_str()),
        }
    }

    /// Returns false if the request could not be sent.
    fn send(
        &mut self,
        request: &TransactionRequest,
        peer: Peer,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) -> bool {
        let ProducerIdAndEpoch { producer_id, epoch } =
            self.id_and_epoch.unwrap_or(ProducerIdAndEpoch {
                producer_id: -1,
                epoch: -1,
            });
        let id = TransactionalId(text(&self.id));
        let producer_id = ProducerId(producer_id);
        let versions = if self.has_kip_890 {
            KIP_890_SINCE..=i16::MAX
        } else {
            0..=KIP_890_SINCE - 1
        };
        if !matches!(request, TransactionRequest::Init) {
            self.announce(now);
        }
        match request {
            TransactionRequest::Init => {
                let Some(offered) = cluster.versions(peer) else {
                    return false;
                };
                if self.id_and_epoch.is_none() {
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
                    self.shared.set_fatal_error(&self.accumulator, error);
                    return false;
                }
                let request = InitProducerIdRequest::default()
                    .with_transactional_id(Some(id))
                    .with_transaction_timeout_ms(wire_millis(
                        self.accumulator.config.transaction_timeout,
                    ))
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch);
                send(
                    cluster,
                    peer,
                    &request,
                    RequestOptions::default(),
                    now,
                    TransactionResponse::InitProducerId,
                );
            }
            TransactionRequest::AddPartitions => {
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
                send(
                    cluster,
                    peer,
                    &request,
                    RequestOptions::default(),
                    now,
                    TransactionResponse::AddPartitions,
                );
            }
            TransactionRequest::AddGroup(job) => {
                let request = AddOffsetsToTxnRequest::default()
                    .with_transactional_id(id)
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch)
                    .with_group_id(text(&job.offsets.group).into());
                send(
                    cluster,
                    peer,
                    &request,
                    RequestOptions::default(),
                    now,
                    TransactionResponse::AddOffsets,
                );
            }
            TransactionRequest::StoreOffsets(job) => {
                let version = cluster.version::<TxnOffsetCommitRequest>(peer);
                let spares_empty_groups =
                    version.is_ok_and(|version| version >= SPARES_EMPTY_GROUPS_SINCE);
                let request = offsets_request(&job.offsets, spares_empty_groups)
                    .with_transactional_id(id)
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch);
                send(
                    cluster,
                    peer,
                    &request,
                    RequestOptions::with_versions(versions),
                    now,
                    TransactionResponse::TxnOffsetCommit,
                );
            }
            &TransactionRequest::End(ending) => {
                let commits = ending == Ending::Committed;
                self.shared.lock().commit_in_doubt |= commits;
                let request = EndTxnRequest::default()
                    .with_transactional_id(id)
                    .with_producer_id(producer_id)
                    .with_producer_epoch(epoch)
                    .with_committed(commits);
                send(
                    cluster,
                    peer,
                    &request,
                    RequestOptions::with_versions(versions),
                    now,
                    TransactionResponse::EndTxn,
                );
            }
        }
        true
    }
}

fn send<A: Api + 'static>(
    cluster: &mut Cluster<Completed>,
    peer: Peer,
    request: &A,
    options: RequestOptions,
    now: Time,
    wrap: fn(A::Response) -> TransactionResponse,
) {
    cluster.send(peer, request, options, now, move |reply| {
        let response = reply.map(|answer| wrap(answer.response));
        Completed::Sequencing(SequencingReply::Transaction(response))
    });
}

fn offsets_request(offsets: &GroupOffsets, spares_empty_groups: bool) -> TxnOffsetCommitRequest {
    let member = if spares_empty_groups && offsets.is_anonymous() {
        NO_MEMBER
    } else {
        &offsets.member
    };
    let partition = |(&index, next): (&u32, &StoredOffset)| {
        TxnOffsetCommitRequestPartition::default()
            .with_partition_index(index as i32)
            .with_committed_offset(next.offset)
            .with_committed_leader_epoch(next.leader_epoch.unwrap_or(-1))
            .with_committed_metadata(Some(text(&next.metadata)))
    };
    let topics = offsets.offsets.iter().map(|(name, partitions)| {
        TxnOffsetCommitRequestTopic::default()
            .with_name(wire_topic_name(name))
            .with_partitions(partitions.iter().map(partition).collect())
    });
    TxnOffsetCommitRequest::default()
        .with_group_id(text(&offsets.group).into())
        .with_generation_id(offsets.generation)
        .with_member_id(text(member))
        .with_group_instance_id(offsets.instance.as_deref().map(text))
        .with_topics(topics.collect())
}
