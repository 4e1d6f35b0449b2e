//! Which records may run, and up to which offset all are done. No I/O.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use kurier_consumer::{Checkpoint, Message};

/// The hash of an ordering key. Two keys that share a hash merely wait for each other.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) struct OrderKey(pub(super) u64);

/// A record that is not done.
pub(super) struct Waiting {
    pub(super) message: Message,
    bytes: usize,
    /// The record's place in the order of reading.
    arrival: u64,
    pub(super) attempts: u32,
}

/// How far the work on one partition has come.
struct Progress {
    /// By offset, the checkpoint just before each record that is not done. Only those records are
    /// kept, so a record that is stuck costs nothing for the ones that are done after it.
    unfinished: BTreeMap<i64, Checkpoint>,
    /// How far the partition has been read.
    read: Checkpoint,
}

impl Progress {
    fn checkpoint(&self) -> Checkpoint {
        self.unfinished
            .values()
            .next()
            .copied()
            .unwrap_or(self.read)
    }
}

/// A key's first record is ready, running or awaiting a retry. Its other records wait for that one.
#[derive(Default)]
pub(super) struct Schedule {
    queues: HashMap<OrderKey, VecDeque<Waiting>>,
    /// By arrival, as the oldest record is the one that a checkpoint waits for.
    ready: BTreeSet<(u64, OrderKey)>,
    arrivals: u64,
    partitions: BTreeMap<u32, Progress>,
    /// The partitions whose checkpoint has moved since it was last given.
    advanced: BTreeSet<u32>,
    pub(super) records: usize,
    pub(super) bytes: usize,
}

impl Schedule {
    pub(super) fn add(&mut self, key: OrderKey, message: &Message) {
        // Shared bytes would let one waiting record keep a whole fetch in memory.
        let (message, bytes) = message.detached();
        let read = message.checkpoint_at(message.offset().saturating_add(1));
        let progress = self.partitions.entry(message.partition());
        let progress = progress.or_insert_with(|| Progress {
            unfinished: BTreeMap::new(),
            read,
        });
        progress.read = read;
        progress
            .unfinished
            .insert(message.offset(), message.checkpoint_at(message.offset()));
        self.records += 1;
        self.bytes += bytes;
        self.arrivals += 1;
        let queue = self.queues.entry(key).or_default();
        queue.push_back(Waiting {
            message,
            bytes,
            arrival: self.arrivals,
            attempts: 0,
        });
        if queue.len() == 1 {
            self.release(key);
        }
    }

    /// The reader has given every record before `read`, and may have passed markers after the last.
    pub(super) fn note_position(&mut self, read: Checkpoint) {
        let before = self
            .partitions
            .get(&read.partition())
            .map(Progress::checkpoint);
        let progress = self.partitions.entry(read.partition());
        let progress = progress.or_insert_with(|| Progress {
            unfinished: BTreeMap::new(),
            read,
        });
        progress.read = read;
        if before.is_none_or(|before| before.next_offset() < progress.checkpoint().next_offset()) {
            self.advanced.insert(read.partition());
        }
    }

    /// Lets a key's first record run.
    pub(super) fn release(&mut self, key: OrderKey) {
        if let Some(first) = self.first(key) {
            self.ready.insert((first.arrival, key));
        }
    }

    pub(super) fn first(&self, key: OrderKey) -> Option<&Waiting> {
        self.queues.get(&key)?.front()
    }

    pub(super) fn start_next(&mut self) -> Option<(OrderKey, &Waiting)> {
        let (_, key) = self.ready.pop_first()?;
        let first = self.queues.get_mut(&key)?.front_mut()?;
        first.attempts = first.attempts.saturating_add(1);
        Some((key, first))
    }

    /// A key's first record is done.
    pub(super) fn finish(&mut self, key: OrderKey) {
        let Entry::Occupied(mut queue) = self.queues.entry(key) else {
            return;
        };
        let Some(Waiting { message, bytes, .. }) = queue.get_mut().pop_front() else {
            return;
        };
        if queue.get().is_empty() {
            queue.remove();
        } else if queue.get().len() < queue.get().capacity() / 4 {
            queue.get_mut().shrink_to_fit();
        }
        self.release(key);
        self.records -= 1;
        self.bytes -= bytes;
        if let Some(progress) = self.partitions.get_mut(&message.partition()) {
            if progress.checkpoint().next_offset() == message.offset() {
                self.advanced.insert(message.partition());
            }
            progress.unfinished.remove(&message.offset());
        }
    }

    /// A checkpoint that has moved since it was last given.
    pub(super) fn take_checkpoint(&mut self) -> Option<Checkpoint> {
        let partition = self.advanced.pop_first()?;
        self.partitions.get(&partition).map(Progress::checkpoint)
    }
}
