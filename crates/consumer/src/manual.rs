//! A consumer whose caller does by hand what a [`Consumer`](crate::Consumer) does by itself, as
//! librdkafka's callers do: it assigns the partitions that the group gives it, stores offsets, and
//! says when to commit them. The core, the member and the fetching are the same.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use kurier_cluster::machine::LinkStats;
use kurier_cluster::{Address, BrokerId, Error, TopicPartition};
pub use kurier_protocol::offset_fetch::StoredOffset;
use tokio::sync::oneshot;

pub use crate::buffer::Polled;
use crate::buffer::{Command, CommitOrder, FetchBuffer, ManualCommand, Report, Seek};
pub use crate::config::ManualSettings;
use crate::config::{ConsumerConfig, TopicPattern, Wanted};
use crate::consumer::start_core;
use crate::core::ConsumerCore;
pub use crate::event::{
    CommitFailure, CommitOutcome, Event, GroupSnapshot, JoinState, PartitionSnapshot, Rebalance,
    Snapshot,
};
use crate::position::Position;
pub use crate::position::StoredOffsets;
use crate::records::Message;
use crate::report::GroupMember;

/// Partitions to read, each with its start. `None` is the group's offset.
pub type Starts = BTreeMap<TopicPartition, Option<Position>>;

/// The partition is not among those that are assigned.
#[derive(Clone, Copy, Debug)]
pub struct NotAssigned;

/// The partition is assigned already.
#[derive(Clone, Copy, Debug)]
pub struct AlreadyAssigned;

/// Where one assigned partition stands.
#[derive(Clone, Debug)]
pub struct Assigned {
    /// The partition.
    pub id: TopicPartition,
    /// The offset after the last record or marker that was handed over since the last seek.
    pub position: Option<i64>,
}

/// Clones are the same consumer. It runs until [`ManualConsumer::start_closing`].
#[derive(Clone, Debug)]
pub struct ManualConsumer {
    buffer: Arc<FetchBuffer>,
    config: Arc<ConsumerConfig>,
}

impl ManualConsumer {
    /// Starts a consumer with nothing to read, on a thread of its own.
    pub fn start(mut config: ConsumerConfig, settings: ManualSettings) -> Result<Self, Error> {
        config.manual = Some(settings);
        let nothing = Wanted::Topics(Default::default());
        config.resolve(&nothing)?;
        let buffer = Arc::new(FetchBuffer::for_consumer(&config));
        let core =
            ConsumerCore::for_consumer(config.clone(), nothing, buffer.clone(), fastrand::u64(..));
        start_core(core, &config)?;
        let config = Arc::new(config);
        Ok(Self { buffer, config })
    }

    /// The settings in force.
    pub fn config(&self) -> &ConsumerConfig {
        &self.config
    }

    /// The brokers that the consumer has last heard of.
    pub fn known_brokers(&self) -> Vec<Address> {
        self.buffer.links.known_brokers()
    }

    /// The counts of its connections.
    pub fn links(&self) -> BTreeMap<Option<BrokerId>, LinkStats> {
        self.buffer.links.by_broker()
    }

    fn command(&self, command: ManualCommand) {
        self.buffer.command(Command::Manual(command));
    }
}

/// Queues.
impl ManualConsumer {
    /// [`ManualConsumer::poll`], if that would give a record that is ready. It is cheaper.
    #[inline]
    pub fn take_unpacked(&self, queue: Option<&TopicPartition>) -> Option<Message> {
        self.buffer.take_unpacked(queue)
    }

    /// The next thing in a partition's own queue, or with `None` in the main one.
    pub fn poll(&self, queue: Option<&TopicPartition>, waker: Option<&Waker>) -> Poll<Polled> {
        self.buffer.poll_queue(queue, waker)
    }

    /// Waits until a queue holds something. It takes nothing, and does not count as a poll.
    pub fn poll_nonempty(&self, queue: Option<&TopicPartition>, cx: &mut Context<'_>) -> Poll<()> {
        self.buffer.poll_nonempty(queue, cx)
    }

    /// Gives a partition a queue of its own, whether or not it is assigned yet.
    pub fn split(&self, id: &TopicPartition) {
        self.buffer.lock().split(id);
    }

    /// Undoes one [`ManualConsumer::split`], from the partition's next assignment.
    pub fn drop_queue(&self, id: &TopicPartition) {
        self.buffer.lock().drop_queue(id);
    }

    /// Puts [`Event::Nudge`] into the main queue.
    pub fn nudge(&self) {
        self.buffer.lock().push_event(Event::Nudge);
    }
}

/// The group.
impl ManualConsumer {
    /// Joins the group with these topics, and with those whose whole name matches `pattern`.
    pub fn subscribe(&self, names: &[&str], pattern: Option<&str>) -> Result<(), Error> {
        let names = names.iter().map(|&name| name.into()).collect();
        let wanted = match pattern {
            Some(pattern) => Wanted::Pattern(TopicPattern::new(pattern)?, names),
            None => Wanted::Topics(names),
        };
        wanted.check()?;
        self.command(ManualCommand::Subscribe(wanted));
        Ok(())
    }

    /// Leaves the group, after a revoke.
    pub fn unsubscribe(&self) {
        self.buffer.lock().manual().is_unsubscribing = true;
        self.command(ManualCommand::Unsubscribe);
    }

    /// Lets the group go on. A revoked partition that is still assigned is unassigned.
    pub fn end_rebalance(&self, rebalance: &Rebalance) {
        let mut state = self.buffer.lock();
        if let Rebalance::Revoke(partitions) = rebalance {
            let mut revoked = state.revoked();
            // A close or a loss stops the other partitions too, and they get a revoke of their own.
            if self.config.is_cooperative() {
                let named = Vec::from_iter(partitions.iter().filter_map(|id| state.assigned(id)));
                revoked.retain(|buffer| named.contains(buffer));
            }
            state.unassign(&revoked);
            state.manual().is_lost = false;
        }
        drop(state);
        self.command(ManualCommand::EndRebalance);
    }

    /// Whether the revoke that is due or under way is of partitions that the group has taken already.
    pub fn is_assignment_lost(&self) -> bool {
        self.buffer.lock().manual().is_lost
    }

    /// Who the consumer last was in its group. It outlives a loss, so that a broker can fence it.
    pub fn member(&self) -> Option<GroupMember> {
        self.buffer.lock().member.clone()
    }

    /// Revokes, commits and leaves. The caller must go on polling until the consumer has closed.
    /// Each wait for the cluster is bounded by `patience`.
    pub fn start_closing(&self, patience: Duration) {
        self.buffer.start_closing(patience);
    }

    /// Ends the consumer with no more events, for a caller that cannot go on polling.
    pub fn abandon(&self) {
        self.command(ManualCommand::Abandon);
    }

    /// Waits until the consumer has closed.
    pub fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.buffer.poll_outcome(cx).map(drop)
    }
}

/// Partitions.
impl ManualConsumer {
    /// Reads these partitions in place of all that were assigned.
    pub fn assign(&self, starts: Starts) {
        let mut state = self.buffer.lock();
        let all = state.ids();
        state.unassign(&all);
        for (id, start) in starts {
            state.assign(id, start);
        }
        self.buffer.core.wake();
    }

    /// Reads these partitions too. On an error nothing has changed.
    pub fn assign_more(&self, starts: Starts) -> Result<(), AlreadyAssigned> {
        let mut state = self.buffer.lock();
        if starts.keys().any(|id| state.assigned(id).is_some()) {
            return Err(AlreadyAssigned);
        }
        for (id, start) in starts {
            state.assign(id, start);
        }
        self.buffer.core.wake();
        Ok(())
    }

    /// Stops reading these partitions. On an error nothing has changed.
    pub fn unassign(&self, partitions: &[TopicPartition]) -> Result<(), NotAssigned> {
        let mut state = self.buffer.lock();
        let buffers: Option<Vec<_>> = partitions.iter().map(|id| state.assigned(id)).collect();
        state.unassign(&buffers.ok_or(NotAssigned)?);
        self.buffer.core.wake();
        Ok(())
    }

    /// The assigned partitions, in order.
    pub fn assignment(&self) -> Vec<Assigned> {
        let state = self.buffer.lock();
        let each = state.all().map(|partition| Assigned {
            id: partition.id().clone(),
            position: partition.manual.position,
        });
        each.collect()
    }

    /// From its return, no record from the old position is given. The stored offset stays.
    pub fn seek(&self, id: &TopicPartition, position: Position) -> Result<(), NotAssigned> {
        let mut state = self.buffer.lock();
        let buffer = state.assigned(id).ok_or(NotAssigned)?;
        self.buffer.seek(&mut state, buffer, Seek::To(position));
        Ok(())
    }

    /// A pause holds from this call's return, and outlives the partition's assignment.
    pub fn set_paused(&self, id: &TopicPartition, is_paused: bool) {
        self.buffer.set_paused_by_name(id, is_paused);
    }
}

/// Offsets.
impl ManualConsumer {
    /// Sets what the partition's next commit is to store, or with `None` that there is nothing.
    pub fn store(
        &self,
        id: &TopicPartition,
        offset: Option<StoredOffset>,
    ) -> Result<(), NotAssigned> {
        let mut state = self.buffer.lock();
        state.assigned_mut(id).ok_or(NotAssigned)?.manual.stored = offset;
        Ok(())
    }

    /// The stored offsets that are past the committed ones.
    pub fn uncommitted(&self) -> Result<StoredOffsets, CommitFailure> {
        let mut state = self.buffer.lock();
        let all = state.ids();
        if state.manual().is_lost && !all.is_empty() {
            return Err(CommitFailure::AssignmentLost);
        }
        Ok(state.uncommitted(&all))
    }

    /// Commits are sent in the order of the calls. `None` means that the consumer closed first. With
    /// no offsets, it only waits for the earlier commits.
    pub fn commit(
        &self,
        offsets: StoredOffsets,
    ) -> impl Future<Output = Option<CommitOutcome>> + use<> {
        let (reply, outcome) = oneshot::channel();
        let report = Report::Reply(reply);
        self.command(ManualCommand::Commit(CommitOrder { offsets, report }));
        async { outcome.await.ok() }
    }

    /// [`ManualConsumer::commit`], whose failure becomes a notice.
    pub fn commit_in_background(&self, offsets: StoredOffsets) {
        let report = Report::Log;
        self.command(ManualCommand::Commit(CommitOrder { offsets, report }));
    }
}
