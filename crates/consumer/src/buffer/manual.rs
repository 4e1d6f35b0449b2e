//! A manual consumer's part of the shared state. Its caller changes the assignment here, at once,
//! and the core follows.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::{Context, Poll, Waker};

use kurier_cluster::TopicPartition;
use kurier_protocol::offset_fetch::StoredOffset;
use tokio::sync::oneshot;

use super::FetchBuffer;
use super::partition::{PartitionBuffer, Seek, Taker};
use super::state::{BufferId, Command, MAX_WAITING_REPORTS, State};
use crate::config::{ManualSettings, Wanted};
use crate::event::{CommitOutcome, Event};
use crate::position::{LogPosition, Position, StoredOffsets};
use crate::records::Message;

/// What only a manual consumer's caller asks of the core.
#[derive(Debug)]
pub(crate) enum ManualCommand {
    Subscribe(Wanted),
    Unsubscribe,
    /// The caller has dealt with the last rebalance.
    EndRebalance,
    Commit(CommitOrder),
    Abandon,
}

#[derive(Debug)]
pub(crate) struct CommitOrder {
    pub(crate) offsets: StoredOffsets,
    pub(crate) report: Report,
}

/// Who hears how a commit has ended.
#[derive(Debug)]
pub(crate) enum Report {
    /// The call that waits for it.
    Reply(oneshot::Sender<CommitOutcome>),
    /// The main queue, as the consumer made the commit by itself.
    Event,
    /// The log, and only of a failure.
    Log,
}

/// What a queue gives.
#[derive(Debug)]
pub enum Polled {
    /// The next record.
    Message(Message),
    /// The caller has had every record that this partition's log holds now.
    LogEnd(u32),
    /// Only the main queue gives these, apart from a batch that cannot be read.
    Event(Box<Event>),
}

#[derive(Debug)]
pub(crate) struct ManualState {
    settings: ManualSettings,
    /// Whether a partition's stored offset is committed when it is unassigned.
    commits_on_unassign: bool,
    pub(crate) events: VecDeque<Event>,
    /// For each partition that has been split off, how many of its queues the caller has.
    splits: BTreeMap<TopicPartition, usize>,
    /// A pause outlives an assignment.
    paused: BTreeSet<TopicPartition>,
    /// Whether partitions have been assigned or unassigned since the core last looked.
    pub(crate) has_new_assignment: bool,
    /// No record is given between `unsubscribe` and the core's run that starts the revoke.
    pub(crate) is_unsubscribing: bool,
    /// Whether the group has gone on without the partitions that are assigned.
    pub(crate) is_lost: bool,
    /// The records and bytes that were fetched for partitions which have been unassigned since.
    pub(crate) fetched_earlier: (u64, u64),
}

impl ManualState {
    pub(super) fn new(settings: ManualSettings, commits_on_unassign: bool) -> Self {
        Self {
            settings,
            commits_on_unassign,
            events: VecDeque::new(),
            splits: BTreeMap::new(),
            paused: BTreeSet::new(),
            has_new_assignment: false,
            is_unsubscribing: false,
            is_lost: false,
            fetched_earlier: (0, 0),
        }
    }
}

impl State {
    #[inline]
    pub(crate) fn manual(&mut self) -> &mut ManualState {
        let manual = self.manual.as_mut();
        manual.expect("only a manual consumer and its group ask for this")
    }

    /// A caller that does not poll loses the events that it need not act on.
    pub(crate) fn push_event(&mut self, event: Event) {
        let events = &mut self.manual().events;
        let is_superfluous = match event {
            Event::Rebalance(_) | Event::Fenced(_) | Event::Stalled => false,
            Event::Nudge => events.iter().any(|each| matches!(each, Event::Nudge)),
            Event::Snapshot(_) => {
                events.retain(|each| !matches!(each, Event::Snapshot(_)));
                false
            }
            _ => events.len() >= MAX_WAITING_REPORTS,
        };
        if !is_superfluous {
            events.push_back(event);
            self.waiters.move_to(&mut self.to_wake);
        }
    }

    /// The partition, even while it is being given up.
    #[inline]
    pub(crate) fn assigned(&self, id: &TopicPartition) -> Option<BufferId> {
        self.by_name.get(id).copied()
    }

    pub(crate) fn assigned_mut(&mut self, id: &TopicPartition) -> Option<&mut PartitionBuffer> {
        self.get_mut(self.assigned(id)?)
    }

    /// With no `start`, the partition starts at the group's offset.
    pub(crate) fn assign(&mut self, id: TopicPartition, start: Option<Position>) {
        let manual = self.manual();
        manual.has_new_assignment = true;
        let is_split = manual.splits.contains_key(&id);
        let is_paused = manual.paused.contains(&id);
        let buffer = self.add(id, false);
        if let Some(partition) = self.get_mut(buffer) {
            partition.taker = if is_split {
                Taker::Stream
            } else {
                Taker::Shared
            };
            partition.is_paused = is_paused;
            partition.seek = start.map(Seek::To);
        }
        self.has_partition_changes = true;
        // The callers of its queue have been waiting with those of the main one.
        self.waiters.move_to(&mut self.to_wake);
    }

    pub(crate) fn unassign(&mut self, buffers: &[BufferId]) {
        if self.manual().commits_on_unassign {
            self.commit_by_itself(buffers);
        }
        for &buffer in buffers {
            if let Some(partition) = self.get(buffer) {
                let records = partition.manual.fetched_records;
                let bytes = partition.manual.fetched_bytes;
                let earlier = &mut self.manual().fetched_earlier;
                earlier.0 += records;
                earlier.1 += bytes;
            }
            self.remove(buffer);
            self.manual().has_new_assignment = true;
        }
    }

    /// The partitions that give no more records, and are still assigned.
    pub(crate) fn revoked(&self) -> Vec<BufferId> {
        let mut all = self.ids();
        all.retain(|&buffer| {
            self.get(buffer)
                .is_some_and(|partition| partition.is_revoked)
        });
        all
    }

    /// The offsets that have been stored and that the group does not have.
    pub(crate) fn uncommitted(&self, buffers: &[BufferId]) -> StoredOffsets {
        let partitions = buffers.iter().filter_map(|&buffer| self.get(buffer));
        let each = partitions.filter_map(|partition| {
            let stored = partition.manual.stored.as_ref()?;
            let is_ahead = Some(stored.offset) > partition.committed;
            is_ahead.then(|| (partition.id().clone(), stored.clone()))
        });
        each.collect()
    }

    /// The core takes it up in its next run.
    pub(crate) fn commit_by_itself(&mut self, buffers: &[BufferId]) {
        let offsets = self.uncommitted(buffers);
        if !offsets.is_empty() && !self.manual().is_lost {
            let order = CommitOrder {
                offsets,
                report: Report::Event,
            };
            self.commands
                .push(Command::Manual(ManualCommand::Commit(order)));
        }
    }

    /// From here on the partition's records go only to its own queue.
    pub(crate) fn split(&mut self, id: &TopicPartition) {
        *self.manual().splits.entry(id.clone()).or_default() += 1;
        if let Some(buffer) = self.assigned(id) {
            self.ready.retain(|&listed| listed != buffer);
            if let Some(partition) = self.get_mut(buffer) {
                partition.taker = Taker::Stream;
                partition.is_listed = false;
            }
        }
    }

    /// The partition returns to the main queue when it is next assigned, unless it has another queue.
    pub(crate) fn drop_queue(&mut self, id: &TopicPartition) {
        let splits = &mut self.manual().splits;
        if let Some(queues) = splits.get_mut(id) {
            *queues -= 1;
            if *queues == 0 {
                splits.remove(id);
            }
        }
    }

    /// Where the next thing in a queue is to be taken from. Otherwise `waker` is woken by a change.
    #[inline(always)]
    fn find_content(
        &mut self,
        queue: Option<&TopicPartition>,
        waker: Option<&Waker>,
    ) -> Option<Content> {
        let mut own_waiters = None;
        let is_unsubscribing = self.manual().is_unsubscribing;
        if let Some(id) = queue {
            if !is_unsubscribing
                && let Some(buffer) = self.assigned(id)
                && let Some(partition) = self.get_mut(buffer)
            {
                if partition.can_deliver() {
                    return Some(Content::Partition(buffer));
                }
                own_waiters = Some(&mut partition.stream_waiters);
            }
        } else {
            if !self.manual().events.is_empty() || !self.errors.is_empty() {
                return Some(Content::Event);
            }
            while !is_unsubscribing && let Some(&buffer) = self.ready.front() {
                if self.get(buffer).is_some_and(PartitionBuffer::can_deliver) {
                    return Some(Content::Partition(buffer));
                }
                self.unlist(buffer);
            }
        }
        match own_waiters {
            Some(waiters) => waiters.add(waker?),
            None => self.waiters.add(waker?),
        }
        None
    }

    /// Passes the entry at the front of the partition's queue, if it has no records. Returns whether
    /// it was one, and whether the log ends there.
    fn pass_position(&mut self, buffer: BufferId) -> Option<bool> {
        let stores = self.manual().settings.stores_offsets;
        let partition = self.get_mut(buffer)?;
        if !partition.queue.front()?.batches.is_empty() {
            return None;
        }
        let fetched = partition.queue.pop_front()?;
        let before = partition.unpacked_to.replace(fetched.end);
        if before.is_some_and(|before| before.offset < fetched.end.offset) {
            partition.hand_over_to(fetched.end, stores);
        }
        Some(fetched.is_log_end)
    }
}

enum Content {
    Event,
    Partition(BufferId),
}

impl PartitionBuffer {
    #[inline]
    fn hand_over(&mut self, message: &Message, stores: bool) {
        let next = LogPosition {
            offset: message.offset() + 1,
            epoch: message.leader_epoch(),
        };
        self.hand_over_to(next, stores);
    }

    #[inline]
    fn hand_over_to(&mut self, position: LogPosition, stores: bool) {
        self.manual.position = Some(position.offset);
        if stores {
            self.manual.stored = Some(StoredOffset {
                offset: position.offset,
                leader_epoch: position.epoch,
                metadata: String::new(),
            });
        }
    }
}

impl FetchBuffer {
    /// What [`FetchBuffer::poll_queue`] nearly always does, with a result that fits in registers.
    /// `None` means that it must be called.
    #[inline]
    pub(crate) fn take_unpacked(&self, queue: Option<&TopicPartition>) -> Option<Message> {
        let mut state = self.lock();
        let Content::Partition(buffer) = state.find_content(queue, None)? else {
            return None;
        };
        let stores = state.manual().settings.stores_offsets;
        let partition = state.get_mut(buffer).filter(|found| !found.is_neglected)?;
        let message = partition.take_unless_last()?;
        partition.hand_over(&message, stores);
        partition.stream_polls += 1;
        state.polls += 1;
        state.metrics.records += 1;
        Some(message)
    }

    /// The next thing in a partition's own queue, or in the main one. With no `waker`, nothing is
    /// woken later.
    pub(crate) fn poll_queue(
        &self,
        queue: Option<&TopicPartition>,
        waker: Option<&Waker>,
    ) -> Poll<Polled> {
        let mut state = self.lock();
        state.polls += 1;
        if let Some(partition) = queue.and_then(|id| state.assigned_mut(id)) {
            partition.stream_polls += 1;
            if std::mem::take(&mut partition.is_neglected) {
                self.core.wake();
            }
        }
        loop {
            let buffer = match state.find_content(queue, waker) {
                None => return Poll::Pending,
                Some(Content::Partition(buffer)) => buffer,
                Some(Content::Event) => {
                    let error = state.errors.pop_front().map(Event::Failed);
                    let Some(event) = error.or_else(|| state.manual().events.pop_front()) else {
                        continue;
                    };
                    return Poll::Ready(Polled::Event(Box::new(event)));
                }
            };
            if let Some(batch) = state.take(buffer, 1) {
                let stores = state.manual().settings.stores_offsets;
                if !batch.indexes.is_empty()
                    && let Some(partition) = state.get_mut(buffer)
                {
                    let message = batch.into_message();
                    partition.hand_over(&message, stores);
                    return Poll::Ready(Polled::Message(message));
                }
                continue;
            }
            match state.pass_position(buffer) {
                Some(true) => {
                    let partition = state.get(buffer).map_or(0, |found| found.id().partition);
                    return Poll::Ready(Polled::LogEnd(partition));
                }
                Some(false) => {}
                None => match self.unpack(state, buffer) {
                    Ok(locked_again) => state = locked_again,
                    Err(error) => {
                        return Poll::Ready(Polled::Event(Box::new(Event::Failed(error))));
                    }
                },
            }
        }
    }

    /// Whether a queue holds anything for the caller. It does not count as asking for records.
    pub(crate) fn poll_nonempty(
        &self,
        queue: Option<&TopicPartition>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let mut state = self.lock();
        loop {
            let buffer = match state.find_content(queue, Some(cx.waker())) {
                None => return Poll::Pending,
                Some(Content::Event) => return Poll::Ready(()),
                Some(Content::Partition(buffer)) => buffer,
            };
            // A position that passes no marker and is no end would give the caller nothing.
            let Some(partition) = state.get_mut(buffer) else {
                continue;
            };
            let is_void = partition.current.is_none()
                && partition.queue.front().is_some_and(|first| {
                    let passes_markers = partition
                        .unpacked_to
                        .is_some_and(|at| at.offset < first.end.offset);
                    first.batches.is_empty() && !first.is_log_end && !passes_markers
                });
            if !is_void {
                return Poll::Ready(());
            }
            state.pass_position(buffer);
        }
    }

    pub(crate) fn set_paused_by_name(&self, id: &TopicPartition, is_paused: bool) {
        let mut state = self.lock();
        if is_paused {
            state.manual().paused.insert(id.clone());
        } else {
            state.manual().paused.remove(id);
        }
        if let Some(buffer) = state.assigned(id) {
            self.set_paused(&mut state, buffer, is_paused);
        }
    }
}
