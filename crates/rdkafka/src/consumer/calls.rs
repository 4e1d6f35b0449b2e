//! The [`Consumer`] trait, for [`BaseConsumer`].

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use kurier::{GroupOffsets, GroupProtocol, Position};
use kurier_cluster::TopicPartition;
use kurier_consumer::manual::{Starts, StoredOffset, StoredOffsets};

use super::{
    BaseConsumer, CommitMode, Consumer, ConsumerContext, ConsumerGroupMetadata, RebalanceProtocol,
};
use crate::client::Client;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::message::BorrowedMessage;
use crate::sync::lock;
use crate::topic_partition_list::{Offset, TopicPartitionList};
use crate::translate;
use crate::util::Timeout;

/// `None` is the group's offset.
fn position_of(offset: Offset) -> Option<Position> {
    match offset {
        Offset::Beginning => Some(Position::Beginning),
        Offset::End => Some(Position::End),
        Offset::Offset(offset) => Some(Position::Offset(offset)),
        Offset::OffsetTail(back) => Some(Position::BeforeEnd(back.unsigned_abs())),
        Offset::Stored | Offset::Invalid => None,
    }
}

fn starts_of(list: &TopicPartitionList) -> Result<Starts, Code> {
    let valid = list.iter().filter(|element| element.partition() >= 0);
    let starts: Starts = valid
        .map(|element| (element.id(), position_of(element.offset())))
        .collect();
    if starts.len() < list.count() {
        return Err(Code::InvalidArgument);
    }
    Ok(starts)
}

/// rdkafka gives the code's text for some calls, and its C name for others.
fn by_text(code: Code) -> KafkaError {
    KafkaError::Subscription(code.text().to_owned())
}

fn by_name(code: Code) -> KafkaError {
    KafkaError::Subscription(code.c_name())
}

impl<C: ConsumerContext> BaseConsumer<C> {
    pub(super) fn group_id(&self) -> Result<&str, Code> {
        self.consumer
            .config()
            .group_id
            .as_deref()
            .ok_or(Code::UnknownGroup)
    }

    /// A member of a group must change its assignment in the way that its protocol has.
    fn check_assigning(&self, is_incremental: bool) -> Result<(), Code> {
        self.group_id()?;
        match self.rebalance_protocol() {
            RebalanceProtocol::Eager if is_incremental => Err(Code::State),
            RebalanceProtocol::Cooperative if !is_incremental => Err(Code::State),
            _ => Ok(()),
        }
    }

    fn note_starts(&self, list: &TopicPartitionList) {
        let starts = list.iter().map(|element| match element.offset() {
            Offset::Invalid => (element.id(), Offset::Stored),
            offset => (element.id(), offset),
        });
        lock(&self.asked).starts.extend(starts);
    }

    fn try_subscribe(&self, topics: &[&str]) -> Result<(), Code> {
        self.group_id()?;
        if BTreeSet::from_iter(topics).len() < topics.len().max(1) {
            return Err(Code::InvalidArgument);
        }
        let (patterns, names): (Vec<&str>, Vec<&str>) =
            topics.iter().partition(|name| name.starts_with('^'));
        let is_classic = self.consumer.config().protocol == GroupProtocol::Classic;
        // In a classic group a pattern need only match the start of a name.
        let rest = if is_classic { ".*" } else { "" };
        let pattern = Vec::from_iter(
            patterns
                .iter()
                .map(|pattern| format!("(?:{pattern}){rest}")),
        )
        .join("|");
        let pattern = Some(pattern.as_str()).filter(|pattern| !pattern.is_empty());
        self.consumer
            .subscribe(&names, pattern)
            .map_err(|_| Code::InvalidArgument)?;
        lock(&self.asked).subscription = topics.iter().map(|&name| name.to_owned()).collect();
        self.has_protocol.fetch_or(!is_classic, Relaxed);
        Ok(())
    }

    fn try_seek(&self, id: &TopicPartition, offset: Offset) -> Result<(), Code> {
        let position = position_of(offset).ok_or(Code::InvalidArgument)?;
        self.consumer.seek(id, position).map_err(|_| Code::State)
    }

    fn store(&self, id: &TopicPartition, offset: Option<StoredOffset>) -> Result<(), Code> {
        self.consumer.store(id, offset).map_err(|_| Code::State)
    }

    fn set_paused(&self, partitions: &TopicPartitionList, is_paused: bool) -> KafkaResult<()> {
        for element in partitions.iter() {
            self.consumer.set_paused(&element.id(), is_paused);
        }
        Ok(())
    }
}

impl<C: ConsumerContext> Consumer<C> for BaseConsumer<C> {
    fn client(&self) -> &Client<C> {
        &self.client
    }

    fn group_metadata(&self) -> Option<ConsumerGroupMetadata> {
        let mut offsets = GroupOffsets::new(self.group_id().ok()?);
        if let Some(member) = self.consumer.member() {
            offsets = offsets.member(member.generation(), member.member_id());
            if let Some(id) = member.instance_id() {
                offsets = offsets.instance(id);
            }
        }
        Some(ConsumerGroupMetadata(offsets))
    }

    fn subscribe(&self, topics: &[&str]) -> KafkaResult<()> {
        self.try_subscribe(topics).map_err(by_text)
    }

    fn unsubscribe(&self) {
        lock(&self.asked).subscription.clear();
        self.consumer.unsubscribe();
    }

    fn assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()> {
        self.check_assigning(false).map_err(by_text)?;
        self.consumer
            .assign(starts_of(assignment).map_err(by_text)?);
        self.note_starts(assignment);
        Ok(())
    }

    fn unassign(&self) -> KafkaResult<()> {
        self.assign(&TopicPartitionList::new())
    }

    fn incremental_assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()> {
        self.check_assigning(true).map_err(by_name)?;
        let assigned = self
            .consumer
            .assign_more(starts_of(assignment).map_err(by_name)?);
        assigned.map_err(|_| by_name(Code::Conflict))?;
        self.note_starts(assignment);
        Ok(())
    }

    fn incremental_unassign(&self, assignment: &TopicPartitionList) -> KafkaResult<()> {
        self.check_assigning(true).map_err(by_name)?;
        let partitions = Vec::from_iter(assignment.iter().map(|element| element.id()));
        self.consumer
            .unassign(&partitions)
            .map_err(|_| by_name(Code::InvalidArgument))
    }

    fn seek<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        offset: Offset,
        _timeout: T,
    ) -> KafkaResult<()> {
        refuse_nul(topic)?;
        if offset.to_raw().is_none() {
            return Err(KafkaError::Seek("Local: Unrepresentable offset".to_owned()));
        }
        let sought = self.try_seek(&TopicPartition::new(topic, partition as u32), offset);
        sought.map_err(|code| KafkaError::Seek(code.text().to_owned()))
    }

    fn seek_partitions<T: Into<Timeout>>(
        &self,
        list: TopicPartitionList,
        _timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        if list.count() == 0 {
            return Err(KafkaError::Seek(Code::InvalidArgument.c_name()));
        }
        for element in list.iter() {
            element.set_error(self.try_seek(&element.id(), element.offset()).err());
        }
        Ok(list)
    }

    fn commit(&self, list: &TopicPartitionList, mode: CommitMode) -> KafkaResult<()> {
        self.commit_offsets(Ok(list.to_stored()), mode)
    }

    fn commit_consumer_state(&self, mode: CommitMode) -> KafkaResult<()> {
        self.commit_offsets(self.consumer.uncommitted().map_err(translate::commit), mode)
    }

    fn commit_message(&self, message: &BorrowedMessage<'_>, mode: CommitMode) -> KafkaResult<()> {
        self.commit_offsets(Ok(StoredOffsets::from([message.next_offset()])), mode)
    }

    fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()> {
        refuse_nul(topic)?;
        let next = StoredOffset {
            offset: offset.saturating_add(1),
            ..StoredOffset::default()
        };
        let id = TopicPartition::new(topic, partition as u32);
        self.store(&id, Some(next).filter(|next| next.offset >= 0))
            .map_err(KafkaError::StoreOffset)
    }

    fn store_offset_from_message(&self, message: &BorrowedMessage<'_>) -> KafkaResult<()> {
        let (id, next) = message.next_offset();
        self.store(&id, Some(next)).map_err(KafkaError::StoreOffset)
    }

    fn store_offsets(&self, list: &TopicPartitionList) -> KafkaResult<()> {
        if self
            .consumer
            .config()
            .manual
            .is_some_and(|manual| manual.stores_offsets)
        {
            return Err(KafkaError::StoreOffset(Code::InvalidArgument));
        }
        let mut failures = Vec::new();
        for element in list.iter() {
            let failure = self.store(&element.id(), element.to_stored()).err();
            element.set_error(failure);
            failures.extend(failure);
        }
        match failures.last() {
            Some(&code) if failures.len() == list.count() => Err(KafkaError::StoreOffset(code)),
            _ => Ok(()),
        }
    }

    fn subscription(&self) -> KafkaResult<TopicPartitionList> {
        self.group_id().map_err(KafkaError::MetadataFetch)?;
        let mut list = TopicPartitionList::new();
        for name in &lock(&self.asked).subscription {
            list.add_topic_unassigned(name);
        }
        Ok(list)
    }

    fn assignment(&self) -> KafkaResult<TopicPartitionList> {
        let list = self.position()?;
        let asked = lock(&self.asked);
        for mut element in list.iter() {
            element.set_offset(
                asked
                    .starts
                    .get(&element.id())
                    .copied()
                    .unwrap_or(Offset::Stored),
            )?;
        }
        Ok(list)
    }

    fn assignment_lost(&self) -> bool {
        self.consumer.is_assignment_lost()
    }

    fn committed<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<TopicPartitionList> {
        self.committed_offsets(self.position()?, timeout)
    }

    fn committed_offsets<T: Into<Timeout>>(
        &self,
        list: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        self.fill_in_committed(&list, timeout.into())
            .map_err(KafkaError::MetadataFetch)?;
        Ok(list)
    }

    fn offsets_for_timestamp<T: Into<Timeout>>(
        &self,
        timestamp: i64,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = self.position()?;
        list.set_all_offsets(Offset::Offset(timestamp))?;
        self.offsets_for_times(list, timeout)
    }

    fn offsets_for_times<T: Into<Timeout>>(
        &self,
        list: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        self.fill_in_offsets_for_times(&list, timeout.into())
            .map_err(KafkaError::MetadataFetch)?;
        Ok(list)
    }

    fn position(&self) -> KafkaResult<TopicPartitionList> {
        self.group_id().map_err(KafkaError::MetadataFetch)?;
        let mut list = TopicPartitionList::new();
        for assigned in self.consumer.assignment() {
            list.add_id(&assigned.id).set_absolute(assigned.position);
        }
        Ok(list)
    }

    fn pause(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        self.set_paused(partitions, true)
    }

    fn resume(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        self.set_paused(partitions, false)
    }

    fn rebalance_protocol(&self) -> RebalanceProtocol {
        if !self.has_protocol.load(Relaxed) {
            RebalanceProtocol::None
        } else if self.consumer.config().is_cooperative() {
            RebalanceProtocol::Cooperative
        } else {
            RebalanceProtocol::Eager
        }
    }
}
