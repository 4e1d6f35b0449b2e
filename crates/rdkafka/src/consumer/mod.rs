//! The consumers: [`StreamConsumer`] for async code, and [`BaseConsumer`] for a thread that polls.
//!
//! As in rdkafka, the offset after a record is by default stored as that record is handed over, and
//! committed within 5 s, whether or not the program has finished with it. For at-least-once work, set
//! `enable.auto.offset.store=false` and call [`Consumer::store_offset_from_message`].

mod backend;
pub mod base_consumer;
mod calls;
mod nonempty;
mod offsets;
mod polling;
mod statistics;
pub mod stream_consumer;

use std::sync::Arc;
use std::time::Duration;

#[doc(inline)]
pub use base_consumer::BaseConsumer;
#[doc(inline)]
pub use stream_consumer::{MessageStream, StreamConsumer};

use crate::client::Client;
use crate::context::ClientContext;
use crate::error::{KafkaError, KafkaResult};
use crate::groups::GroupList;
use crate::logging::error;
use crate::message::BorrowedMessage;
use crate::metadata::Metadata;
use crate::topic_partition_list::{Offset, TopicPartitionList};
use crate::types::RDKafkaRespErr;
use crate::util::Timeout;

/// A change in a member's share. Under an eager assignor the lists are whole: everything is revoked,
/// and then the new set is assigned. Otherwise they are differences. A list may be empty.
#[derive(Clone, Debug)]
pub enum Rebalance<'a> {
    /// The member is given these. An offset that is set in `pre_rebalance` is where each starts.
    Assign(&'a TopicPartitionList),
    /// The member gives these up.
    Revoke(&'a TopicPartitionList),
    /// [`ConsumerContext::rebalance`] was called with another code.
    Error(KafkaError),
}

/// A consumer's callbacks. They run on the thread that polls, may block, and may call the consumer.
pub trait ConsumerContext: ClientContext + Sized {
    /// Takes a rebalance. The group waits until it returns, and heartbeats go on meanwhile. By
    /// default it calls `pre_rebalance`, assigns or unassigns the list, and calls `post_rebalance`.
    fn rebalance(
        &self,
        base_consumer: &BaseConsumer<Self>,
        err: RDKafkaRespErr,
        tpl: &mut TopicPartitionList,
    ) {
        let rebalance = match err {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(tpl),
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS => Rebalance::Revoke(tpl),
            other => Rebalance::Error(KafkaError::Rebalance(other.into())),
        };
        self.pre_rebalance(base_consumer, &rebalance);
        let applied = match (&rebalance, base_consumer.rebalance_protocol()) {
            (Rebalance::Assign(_), RebalanceProtocol::Cooperative) => {
                base_consumer.incremental_assign(tpl)
            }
            (Rebalance::Assign(_), _) => base_consumer.assign(tpl),
            (_, RebalanceProtocol::Cooperative) => base_consumer.incremental_unassign(tpl),
            _ => base_consumer.unassign(),
        };
        if let Err(why) = applied {
            error!("the rebalance could not be applied: {why}");
        }
        self.post_rebalance(base_consumer, &rebalance);
    }

    /// Runs before the change. In a revoke, offsets can still be stored and committed.
    fn pre_rebalance(&self, _base_consumer: &BaseConsumer<Self>, _rebalance: &Rebalance<'_>) {}

    /// Runs after the change.
    fn post_rebalance(&self, _base_consumer: &BaseConsumer<Self>, _rebalance: &Rebalance<'_>) {}

    /// Takes the outcome of each commit that the consumer makes by itself.
    fn commit_callback(&self, _result: KafkaResult<()>, _offsets: &TopicPartitionList) {}

    /// It has no effect here, since an event ends a poll's wait at once.
    fn main_queue_min_poll_interval(&self) -> Timeout {
        Duration::from_secs(1).into()
    }
}

/// A context with the default callbacks.
#[derive(Clone, Debug, Default)]
pub struct DefaultConsumerContext;

impl ClientContext for DefaultConsumerContext {}

impl ConsumerContext for DefaultConsumerContext {}

/// Whether a commit is waited for.
#[derive(Clone, Copy, Debug)]
pub enum CommitMode {
    /// The call returns the outcome, within `session.timeout.ms`.
    Sync = 0,
    /// The call returns at once, and a failure is logged.
    Async = 1,
}

/// Who a consumer was in its group at one moment, by which a broker can refuse the offsets of a
/// member that has since lost its partitions.
pub struct ConsumerGroupMetadata(pub(crate) kurier::GroupOffsets);

/// How a member's partitions change hands.
pub enum RebalanceProtocol {
    /// It has not joined a group yet.
    None,
    /// It gives all up at each rebalance.
    Eager,
    /// It gives up only those that move.
    Cooperative,
}

/// What both consumers can do. The calls about subscriptions, assignments and commits need a `group.id`.
pub trait Consumer<C: ConsumerContext = DefaultConsumerContext> {
    /// The client, for queries about the cluster.
    fn client(&self) -> &Client<C>;

    /// The consumer's callbacks.
    fn context(&self) -> &Arc<C> {
        self.client().context()
    }

    /// What `send_offsets_to_transaction` needs, or `None` with no `group.id`.
    fn group_metadata(&self) -> Option<ConsumerGroupMetadata>;

    /// Replaces the subscription, and returns at once. A name that starts with `^` is a pattern.
    fn subscribe(&self, topics: &[&str]) -> KafkaResult<()>;

    /// Leaves the group, once a poll has served the revoke.
    fn unsubscribe(&self);

    /// Reads these partitions in place of those it had. [`Offset::Invalid`] and [`Offset::Stored`]
    /// mean the group's offset, or else `auto.offset.reset`. A cooperative member refuses it.
    fn assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;

    /// Stops reading every partition. A cooperative member refuses it.
    fn unassign(&self) -> KafkaResult<()>;

    /// Reads these partitions too. An eager member refuses it.
    fn incremental_assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;

    /// Stops reading these partitions. An eager member refuses it.
    fn incremental_unassign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;

    /// Makes the partition's next record the one at this offset. The stored offset stays. It has
    /// taken effect when it returns, so the timeout is not needed.
    fn seek<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        offset: Offset,
        timeout: T,
    ) -> KafkaResult<()>;

    /// [`Consumer::seek`] for each partition. The list comes back with an error on each that failed.
    fn seek_partitions<T: Into<Timeout>>(
        &self,
        topic_partition_list: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList>;

    /// Commits these offsets as they are, each being that of the next record to read.
    fn commit(
        &self,
        topic_partition_list: &TopicPartitionList,
        mode: CommitMode,
    ) -> KafkaResult<()>;

    /// Commits the stored offsets that are past the committed ones. With none it gives `NoOffset`.
    fn commit_consumer_state(&self, mode: CommitMode) -> KafkaResult<()>;

    /// Commits the offset after this record, and so every earlier record of its partition too.
    fn commit_message(&self, message: &BorrowedMessage<'_>, mode: CommitMode) -> KafkaResult<()>;

    /// Stores the offset after this one, for the next commit.
    fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()>;

    /// Stores the offset after this record, for the next commit.
    fn store_offset_from_message(&self, message: &BorrowedMessage<'_>) -> KafkaResult<()>;

    /// Stores these offsets as they are. It needs `enable.auto.offset.store=false`.
    fn store_offsets(&self, tpl: &TopicPartitionList) -> KafkaResult<()>;

    /// The names and patterns that are subscribed to.
    fn subscription(&self) -> KafkaResult<TopicPartitionList>;

    /// The partitions that are being read, each with the offset that it was assigned at.
    fn assignment(&self) -> KafkaResult<TopicPartitionList>;

    /// Whether the revoke under way is of partitions that may have other owners already.
    fn assignment_lost(&self) -> bool;

    /// [`Consumer::committed_offsets`], for the assigned partitions.
    fn committed<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<TopicPartitionList>
    where
        Self: Sized;

    /// Fills in what the group has stored, or [`Offset::Invalid`] where it has nothing.
    fn committed_offsets<T: Into<Timeout>>(
        &self,
        tpl: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList>;

    /// [`Consumer::offsets_for_times`], for one time in every assigned partition.
    fn offsets_for_timestamp<T: Into<Timeout>>(
        &self,
        timestamp: i64,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList>
    where
        Self: Sized;

    /// Takes each offset as milliseconds since 1970, and replaces it with that of the first record at
    /// or after that time, or with [`Offset::End`] if there is none.
    fn offsets_for_times<T: Into<Timeout>>(
        &self,
        timestamps: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList>
    where
        Self: Sized;

    /// For each assigned partition, the offset after the last record that was handed over. It is
    /// [`Offset::Invalid`] from an assign or a seek until there is one.
    fn position(&self) -> KafkaResult<TopicPartitionList>;

    /// See [`Client::fetch_metadata`].
    fn fetch_metadata<T: Into<Timeout>>(
        &self,
        topic: Option<&str>,
        timeout: T,
    ) -> KafkaResult<Metadata>
    where
        Self: Sized,
    {
        self.client().fetch_metadata(topic, timeout)
    }

    /// See [`Client::fetch_watermarks`].
    fn fetch_watermarks<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        timeout: T,
    ) -> KafkaResult<(i64, i64)>
    where
        Self: Sized,
    {
        self.client().fetch_watermarks(topic, partition, timeout)
    }

    /// See [`Client::fetch_group_list`].
    fn fetch_group_list<T: Into<Timeout>>(
        &self,
        group: Option<&str>,
        timeout: T,
    ) -> KafkaResult<GroupList>
    where
        Self: Sized,
    {
        self.client().fetch_group_list(group, timeout)
    }

    /// Stops these partitions' records from the moment that it returns. A pause outlives a revoke.
    fn pause(&self, partitions: &TopicPartitionList) -> KafkaResult<()>;

    /// Goes on from each partition's position.
    fn resume(&self, partitions: &TopicPartitionList) -> KafkaResult<()>;

    /// Which of `assign` and `incremental_assign` a rebalance calls for.
    fn rebalance_protocol(&self) -> RebalanceProtocol;
}
