//! All that the core and its callers share, under one lock.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kurier_cluster::{Error, ErrorKind, TopicPartition};
use tokio::sync::oneshot;

use super::manual::{ManualCommand, ManualState};
use super::partition::{PartitionBuffer, Taker};
use crate::config::Wanted;
use crate::event::Event;
use crate::memory::Waiters;
use crate::notice::Notice;
use crate::records::Fetched;
use crate::report::{CommitReport, ConsumerMetrics, GroupMember, PartitionLag};

/// How many notices and errors wait for the caller at most. Past that, the oldest are dropped.
pub(super) const MAX_WAITING_REPORTS: usize = 1000;

pub(crate) type CommitWaiter = oneshot::Sender<Result<CommitReport, Error>>;

/// What a caller asks of the core.
#[derive(Debug)]
pub(crate) enum Command {
    Commit(CommitWaiter),
    Subscribe(Wanted),
    Close(Duration),
    Manual(ManualCommand),
}

/// Names one ownership of one partition. A later ownership gets another.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct BufferId {
    index: usize,
    serial: u64,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    /// By [`BufferId::index`], each with its serial. A vector, as it is looked up for every record.
    partitions: Vec<Option<(u64, PartitionBuffer)>>,
    free_indexes: Vec<usize>,
    pub(super) by_name: BTreeMap<TopicPartition, BufferId>,
    serials_given: u64,
    /// The partitions that may have records for [`Taker::Shared`]. The first is being served.
    pub(super) ready: VecDeque<BufferId>,
    /// The partitions whose stream waits to be claimed.
    pub(super) unclaimed: VecDeque<BufferId>,
    /// Whether the caller is also shown how far a partition has come when that brings no record.
    pub(super) shows_positions: bool,
    /// Whether streams have been turned on since the start.
    has_streams: bool,
    expects_drops: bool,
    /// How many partitions are held back.
    pub(crate) held_back: usize,

    /// Each goes to one call, and the consumer goes on.
    pub(super) errors: VecDeque<Error>,
    pub(super) notices: VecDeque<Notice>,
    /// How delivery has ended. The caller hears of it once no record is left.
    pub(super) ending: Option<Result<(), Error>>,
    /// How the core has ended, once it has.
    pub(super) outcome: Option<Result<CommitReport, Error>>,
    pub(crate) commands: Vec<Command>,
    /// Whether a partition has been paused or sought since the core last looked.
    pub(crate) has_partition_changes: bool,
    /// How often the caller has asked for records.
    pub(crate) polls: u64,
    pub(crate) metrics: ConsumerMetrics,
    pub(crate) member: Option<GroupMember>,
    pub(crate) manual: Option<Box<ManualState>>,

    pub(super) waiters: Waiters,
    /// These two are dealt with when the lock is released, since they run other people's code.
    pub(super) to_wake: Waiters,
    pub(super) to_log: Vec<Notice>,
}

impl State {
    pub(crate) fn add(&mut self, id: TopicPartition, has_stream: bool) -> BufferId {
        let has_stream = has_stream || self.has_streams;
        self.serials_given += 1;
        let index = self.free_indexes.pop().unwrap_or_else(|| {
            self.partitions.push(None);
            self.partitions.len() - 1
        });
        let buffer = BufferId {
            index,
            serial: self.serials_given,
        };
        let taker = if has_stream {
            Taker::UnclaimedStream
        } else {
            Taker::Shared
        };
        let mut partition = PartitionBuffer::new(id.clone(), buffer.serial, taker);
        // The core can be given a partition before it has heard of a close.
        partition.is_revoked = self.ending.is_some();
        if self.expects_drops {
            partition.expect_drops();
        }
        self.partitions[index] = Some((buffer.serial, partition));
        self.by_name.insert(id, buffer);
        if has_stream {
            self.offer_stream(buffer);
        }
        buffer
    }

    /// Gives each partition a stream of its own, now and from now on.
    pub(crate) fn use_streams(&mut self) {
        self.has_streams = true;
        self.ready.clear();
        for buffer in self.ids() {
            if let Some(partition) = self.get_mut(buffer)
                && partition.taker == Taker::Shared
            {
                partition.taker = Taker::UnclaimedStream;
                partition.is_neglected = true;
                self.offer_stream(buffer);
            }
        }
    }

    pub(crate) fn expect_drops(&mut self) {
        self.expects_drops = true;
        for (_, partition) in self.partitions.iter_mut().flatten() {
            partition.expect_drops();
        }
    }

    pub(super) fn offer_stream(&mut self, buffer: BufferId) {
        self.unclaimed.push_back(buffer);
        self.waiters.move_to(&mut self.to_wake);
    }

    pub(crate) fn remove(&mut self, buffer: BufferId) {
        self.revoke(buffer);
        if self.get(buffer).is_some()
            && let Some((_, partition)) = self.partitions[buffer.index].take()
        {
            if partition.is_held_back {
                self.held_back -= 1;
                self.waiters.move_to(&mut self.to_wake);
            }
            self.by_name.remove(partition.id());
            self.free_indexes.push(buffer.index);
        }
        // Lists are cleaned as they are read, and a caller that has stalled reads none.
        if self.ready.len() + self.unclaimed.len() > 2 * self.partitions.len() {
            let exists = |id: &BufferId| {
                self.partitions[id.index]
                    .as_ref()
                    .is_some_and(|(serial, _)| *serial == id.serial)
            };
            self.ready.retain(exists);
            self.unclaimed.retain(exists);
        }
    }

    /// Stops a partition's delivery for good, and ends its stream.
    pub(crate) fn revoke(&mut self, buffer: BufferId) {
        if let Some(partition) = self.get_mut(buffer) {
            partition.revoke();
        }
        self.wake_stream(buffer);
    }

    #[inline]
    pub(crate) fn get(&self, buffer: BufferId) -> Option<&PartitionBuffer> {
        let (serial, partition) = self.partitions.get(buffer.index)?.as_ref()?;
        (*serial == buffer.serial).then_some(partition)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, buffer: BufferId) -> Option<&mut PartitionBuffer> {
        let (serial, partition) = self.partitions.get_mut(buffer.index)?.as_mut()?;
        (*serial == buffer.serial).then_some(partition)
    }

    /// The partition, if it is owned and is not being given up.
    pub(crate) fn find(&self, topic: &str, partition: u32) -> Result<BufferId, Error> {
        let id = TopicPartition::new(topic, partition);
        match self.by_name.get(&id) {
            Some(&buffer) if self.get(buffer).is_some_and(|found| !found.is_revoked) => Ok(buffer),
            _ => Err(Error::new(
                ErrorKind::NotOwned,
                format!("this consumer does not own {id}"),
            )),
        }
    }

    pub(crate) fn has_stream(&self, buffer: BufferId) -> bool {
        self.get(buffer)
            .is_some_and(|partition| partition.taker != Taker::Shared)
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.by_name.len()
    }

    pub(crate) fn ids(&self) -> Vec<BufferId> {
        self.by_name.values().copied().collect()
    }

    /// Every partition, in order of name.
    pub(crate) fn all(&self) -> impl Iterator<Item = &PartitionBuffer> {
        self.by_name.values().filter_map(|&buffer| self.get(buffer))
    }

    pub(crate) fn lag(&self) -> Vec<PartitionLag> {
        self.all().map(PartitionBuffer::lag).collect()
    }

    pub(crate) fn push(&mut self, buffer: BufferId, fetched: Fetched) {
        let shows_positions = self.shows_positions;
        let is_manual = self.manual.is_some();
        if let Some(partition) = self.get_mut(buffer) {
            if is_manual {
                partition.push_apart(fetched);
            } else {
                partition.push(fetched, shows_positions);
            }
            self.announce(buffer);
        }
    }

    /// Tells whoever takes the partition's records, if it has any for them.
    pub(crate) fn announce(&mut self, buffer: BufferId) {
        let Some(partition) = self.get_mut(buffer).filter(|found| found.can_deliver()) else {
            return;
        };
        if partition.taker != Taker::Shared {
            return self.wake_stream(buffer);
        }
        // A set that is begun is finished first, so that at most a few are unpacked at a time.
        let has_begun_set = partition.current.is_some();
        match std::mem::replace(&mut partition.is_listed, true) {
            false if has_begun_set => self.ready.push_front(buffer),
            false => self.ready.push_back(buffer),
            true => {}
        }
        self.waiters.move_to(&mut self.to_wake);
    }

    pub(super) fn wake_stream(&mut self, buffer: BufferId) {
        if let Some(partition) = self.get_mut(buffer) {
            let mut waiters = std::mem::take(&mut partition.stream_waiters);
            waiters.move_to(&mut self.to_wake);
        }
    }

    /// Has every caller that waits ask again.
    pub(crate) fn wake_all(&mut self) {
        self.waiters.move_to(&mut self.to_wake);
        for (_, partition) in self.partitions.iter_mut().flatten() {
            partition.stream_waiters.move_to(&mut self.to_wake);
        }
    }

    /// Gives the caller's next call an error that does not end the consumer.
    pub(crate) fn push_error(&mut self, error: Error) {
        push_bounded(&mut self.errors, error);
        self.waiters.move_to(&mut self.to_wake);
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        if self.manual.is_some() {
            return self.push_event(Event::Notice(notice));
        }
        self.to_log.push(notice.clone());
        push_bounded(&mut self.notices, notice);
    }

    /// Says that no more records will come. Of two endings, the first stands.
    pub(crate) fn end_delivery(&mut self, ending: Result<(), Error>) {
        self.ending.get_or_insert(ending);
        self.wake_all();
    }

    /// Ends a consumer's delivery at once, with no more records even from the buffer.
    pub(crate) fn stop_delivery(&mut self, ending: Result<(), Error>) {
        for buffer in self.ids() {
            self.revoke(buffer);
        }
        self.errors.clear();
        self.end_delivery(ending);
    }

    /// The core has ended. Of two outcomes, the first stands.
    pub(crate) fn finish(&mut self, outcome: Result<CommitReport, Error>) {
        self.outcome.get_or_insert(outcome);
        self.commands.clear();
        self.member = None;
        self.wake_all();
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() >= MAX_WAITING_REPORTS {
        queue.pop_front();
    }
    queue.push_back(item);
}
