//! Which records may run, and up to which offset all are done. No I/O.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use crate::Message;

/// The hash of an ordering key. Two keys that share one merely wait for each other.
pub(super) type Lane = u64;

pub(super) struct Waiting {
    pub(super) message: Message,
    bytes: usize,
    /// Its place in the order of reading.
    arrival: u64,
    pub(super) attempts: u32,
}

#[derive(Default)]
struct Offsets {
    /// Only these are kept, so a record that is stuck costs nothing for those done after it.
    open: BTreeSet<i64>,
    after_last: i64,
}

impl Offsets {
    fn done_before(&self) -> i64 {
        self.open.first().copied().unwrap_or(self.after_last)
    }
}

/// A lane's first record is ready, running or awaiting a retry. The rest wait for it.
#[derive(Default)]
pub(super) struct Schedule {
    lanes: HashMap<Lane, VecDeque<Waiting>>,
    /// Oldest first, as that is the one that a checkpoint waits for.
    ready: BTreeSet<(u64, Lane)>,
    arrivals: u64,
    offsets: BTreeMap<u32, Offsets>,
    advanced: BTreeSet<u32>,
    pub(super) records: usize,
    pub(super) bytes: usize,
}

impl Schedule {
    pub(super) fn add(&mut self, lane: Lane, message: &Message) {
        // Shared bytes would let one waiting record keep a whole fetch in memory.
        let (message, bytes) = message.detached();
        let offsets = self.offsets.entry(message.partition()).or_default();
        offsets.open.insert(message.offset());
        offsets.after_last = message.offset().saturating_add(1);
        (self.records, self.bytes) = (self.records + 1, self.bytes + bytes);
        let queue = self.lanes.entry(lane).or_default();
        self.arrivals += 1;
        queue.push_back(Waiting {
            message,
            bytes,
            arrival: self.arrivals,
            attempts: 0,
        });
        if queue.len() == 1 {
            self.release(lane);
        }
    }

    /// Lets a lane's first record run.
    pub(super) fn release(&mut self, lane: Lane) {
        self.ready
            .extend(self.first(lane).map(|first| (first.arrival, lane)));
    }

    pub(super) fn first(&self, lane: Lane) -> Option<&Waiting> {
        self.lanes.get(&lane)?.front()
    }

    pub(super) fn start_next(&mut self) -> Option<(Lane, &Waiting)> {
        let (_, lane) = self.ready.pop_first()?;
        let first = self.lanes.get_mut(&lane)?.front_mut()?;
        first.attempts = first.attempts.saturating_add(1);
        Some((lane, first))
    }

    pub(super) fn finish(&mut self, lane: Lane) {
        let Entry::Occupied(mut queue) = self.lanes.entry(lane) else {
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
        self.release(lane);
        (self.records, self.bytes) = (self.records - 1, self.bytes - bytes);
        let offsets = self.offsets.entry(message.partition()).or_default();
        if offsets.done_before() == message.offset() {
            self.advanced.insert(message.partition());
        }
        offsets.open.remove(&message.offset());
    }

    /// A partition whose finished prefix has grown since it was last given, and where that ends.
    pub(super) fn take_advance(&mut self) -> Option<(u32, i64)> {
        let partition = self.advanced.pop_first()?;
        Some((partition, self.offsets.get(&partition)?.done_before()))
    }
}
