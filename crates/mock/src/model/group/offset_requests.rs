//! OffsetCommit, TxnOffsetCommit and OffsetFetch.

use std::collections::BTreeMap;

use kurier_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kurier_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kurier_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kurier_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kurier_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kurier_protocol::messages::*;
use kurier_protocol::{ErrorCode, wire_topic_name};

use super::{Group, Sender, error_number};
use crate::model::coordinator::{KIP_890_SINCE, number};
use crate::model::transactions::Transaction;
use crate::model::{Answer, Call, Model};

/// The first version of OffsetCommit that a member of KIP-848 may use.
const MEMBER_EPOCHS_SINCE: i16 = 9;
/// The first version of OffsetFetch that has a list of groups.
const GROUP_LIST_SINCE: i16 = 8;

/// The partitions that an OffsetFetch asks about, by topic.
type Asked = Vec<(TopicName, Vec<i32>)>;

/// Commits.
impl Model {
    pub(in crate::model) fn commit_offsets(
        &mut self,
        call: Call,
        request: OffsetCommitRequest,
    ) -> Option<Answer> {
        let allowed = self.check_commit(call, &request);
        let mut response =
            OffsetCommitResponse::default().with_throttle_time_ms(call.throttle_millis);
        for topic in request.topics {
            let mut entry = OffsetCommitResponseTopic::default();
            for asked in &topic.partitions {
                let result = allowed
                    .and_then(|()| self.commit_offset(call, &request.group_id, &topic.name, asked));
                let answer = OffsetCommitResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(error_number(&result));
                entry.partitions.push(answer);
            }
            response.topics.push(entry.with_name(topic.name));
        }
        call.reply::<OffsetCommitRequest>(&response)
    }

    /// As in Kafka, nothing checks that the member owns the partitions.
    fn check_commit(&mut self, call: Call, request: &OffsetCommitRequest) -> Result<(), ErrorCode> {
        self.coordinates(call)?;
        let sender = Sender {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id_or_member_epoch,
        };
        let knows_epochs = call.version >= MEMBER_EPOCHS_SINCE;
        match self.groups.by_id.get_mut(request.group_id.as_str()) {
            Some(Group::Classic(group)) => group.check_commit(sender, call.now_millis),
            Some(Group::BrokerSide(group)) => match group.check_member(sender) {
                _ if sender.generation < 0 && group.member_ids().next().is_none() => Ok(()),
                Err(ErrorCode::UNKNOWN_MEMBER_ID) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
                checked if knows_epochs => checked,
                _ => Err(ErrorCode::UNSUPPORTED_VERSION),
            },
            None if sender.generation < 0 => Ok(()),
            None if knows_epochs => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            None => Err(ErrorCode::ILLEGAL_GENERATION),
        }
    }

    fn commit_offset(
        &mut self,
        call: Call,
        group: &str,
        topic: &str,
        asked: &OffsetCommitRequestPartition,
    ) -> Result<(), ErrorCode> {
        let index = asked.partition_index;
        self.scripted_for_entry(call, topic, index as u32)?;
        if self.partition(topic, index as u32).is_err() {
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        }
        let commit = self.offsets.new_commit(
            asked.committed_offset,
            asked.committed_leader_epoch,
            asked.committed_metadata.as_deref(),
        )?;
        self.offsets
            .store((group.to_owned(), topic.to_owned(), index), commit);
        Ok(())
    }

    pub(in crate::model) fn commit_offsets_in_transaction(
        &mut self,
        call: Call,
        request: TxnOffsetCommitRequest,
    ) -> Option<Answer> {
        let allowed = self.check_transactional_commit(call, &request);
        let mut response =
            TxnOffsetCommitResponse::default().with_throttle_time_ms(call.throttle_millis);
        for topic in &request.topics {
            let mut entry = TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone());
            for asked in &topic.partitions {
                let index = asked.partition_index;
                let result = allowed.and_then(|()| {
                    self.scripted_for_entry(call, &topic.name, index as u32)?;
                    let commit = self.offsets.new_commit(
                        asked.committed_offset,
                        asked.committed_leader_epoch,
                        asked.committed_metadata.as_deref(),
                    )?;
                    let key = (request.group_id.to_string(), topic.name.to_string(), index);
                    self.transaction_of(&request)?.offsets.insert(key, commit);
                    Ok(())
                });
                let answer = TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(number(&result, false));
                entry.partitions.push(answer);
            }
            response.topics.push(entry);
        }
        call.reply::<TxnOffsetCommitRequest>(&response)
    }

    fn transaction_of(
        &mut self,
        request: &TxnOffsetCommitRequest,
    ) -> Result<&mut Transaction, ErrorCode> {
        let identity = (*request.producer_id, request.producer_epoch);
        self.owned(&request.transactional_id, identity)
    }

    /// Unlike Kafka, this takes any member's word for a group that nobody has ever joined, so that
    /// a producer can be tested with no consumer.
    fn check_transactional_commit(
        &mut self,
        call: Call,
        request: &TxnOffsetCommitRequest,
    ) -> Result<(), ErrorCode> {
        self.coordinates(call)?;
        let group_id = request.group_id.as_str();
        let has_kip_890 = call.version >= KIP_890_SINCE;
        let transaction = self.transaction_of(request)?;
        if !has_kip_890 && !transaction.groups.contains(group_id) {
            return Err(ErrorCode::INVALID_TXN_STATE);
        }
        transaction.begin(call.now_millis, has_kip_890);
        let sender = Sender {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        };
        match self.groups.by_id.get_mut(group_id) {
            _ if sender.is_outsider() => Ok(()),
            Some(Group::Classic(group)) => group.check_member(sender),
            Some(Group::BrokerSide(group)) => match group.check_member(sender) {
                Err(ErrorCode::STALE_MEMBER_EPOCH) => Err(ErrorCode::ILLEGAL_GENERATION),
                checked => checked,
            },
            None => Ok(()),
        }
    }
}

/// Reading offsets.
impl Model {
    pub(in crate::model) fn fetch_offsets(
        &mut self,
        call: Call,
        request: OffsetFetchRequest,
    ) -> Option<Answer> {
        let mut response =
            OffsetFetchResponse::default().with_throttle_time_ms(call.throttle_millis);
        if call.version < GROUP_LIST_SINCE {
            let asked = request.topics.map(|topics| {
                let each = topics.into_iter();
                each.map(|topic| (topic.name, topic.partition_indexes))
                    .collect()
            });
            let allowed = self.coordinates(call);
            response.error_code = error_number(&allowed);
            if allowed.is_ok() {
                let found =
                    self.read_offsets(call, &request.group_id, asked, request.require_stable);
                response.topics = found.into_iter().map(in_older_layout).collect();
            }
        }
        for group in request.groups {
            let allowed = self.check_offset_fetch(call, &group);
            let asked = group.topics.map(|topics| {
                let each = topics.into_iter();
                each.map(|topic| (topic.name, topic.partition_indexes))
                    .collect()
            });
            let mut entry =
                OffsetFetchResponseGroup::default().with_error_code(error_number(&allowed));
            if allowed.is_ok() {
                entry.topics =
                    self.read_offsets(call, &group.group_id, asked, request.require_stable);
            }
            response.groups.push(entry.with_group_id(group.group_id));
        }
        call.reply::<OffsetFetchRequest>(&response)
    }

    fn check_offset_fetch(
        &mut self,
        call: Call,
        asked: &OffsetFetchRequestGroup,
    ) -> Result<(), ErrorCode> {
        self.coordinates(call)?;
        let sender = Sender {
            member_id: asked.member_id.as_deref().unwrap_or_default(),
            instance_id: None,
            generation: asked.member_epoch,
        };
        match self.groups.by_id.get(asked.group_id.as_str()) {
            Some(Group::BrokerSide(group)) if !sender.is_outsider() => group.check_member(sender),
            _ => Ok(()),
        }
    }

    /// A request that names no topics asks for all that the group has stored.
    fn read_offsets(
        &mut self,
        call: Call,
        group: &str,
        asked: Option<Asked>,
        require_stable: bool,
    ) -> Vec<OffsetFetchResponseTopics> {
        let mut topics = Vec::new();
        for (name, indexes) in asked.unwrap_or_else(|| self.all_stored(group)) {
            let mut entry = OffsetFetchResponseTopics::default();
            for index in indexes {
                let key = (group.to_owned(), name.to_string(), index);
                let mut allowed = self.scripted_for_entry(call, &name, index as u32);
                let mut transactions = self.transactions.values();
                if require_stable && transactions.any(|open| open.offsets.contains_key(&key)) {
                    allowed = allowed.and(Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));
                }
                let mut answer = OffsetFetchResponsePartitions::default()
                    .with_partition_index(index)
                    .with_committed_offset(-1)
                    .with_error_code(error_number(&allowed));
                if allowed.is_ok()
                    && let Some(commit) = self.offsets.committed.get(&key)
                {
                    answer.committed_offset = commit.offset;
                    answer.committed_leader_epoch = commit.leader_epoch;
                    answer.metadata = Some(commit.metadata.clone().into());
                }
                entry.partitions.push(answer);
            }
            topics.push(entry.with_name(name));
        }
        topics
    }

    fn all_stored(&self, group: &str) -> Asked {
        let mut by_topic = BTreeMap::<&str, Vec<i32>>::new();
        for ((_, topic, index), _) in self.offsets.of_group(group) {
            by_topic.entry(topic).or_default().push(*index);
        }
        let each = by_topic.into_iter();
        each.map(|(name, indexes)| (wire_topic_name(name), indexes))
            .collect()
    }
}

fn in_older_layout(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default()
        .with_name(topic.name)
        .with_partitions(partitions.collect())
}
