//! Which records may run. No I/O.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::pending::PendingRecord;

/// The hash of an ordering key. Two keys that share a hash merely wait for each other.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) struct OrderKey(pub(super) u64);

/// Names a key's first record. Turns sort by the order of reading.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Turn {
    arrival: u64,
    key: OrderKey,
}

pub(super) struct Queued {
    pub(super) record: PendingRecord,
    arrival: u64,
    is_running: bool,
    pub(super) attempts: u32,
    /// What the handler said when it last failed.
    pub(super) handler_error: String,
}

/// A key's first record is ready, running or awaiting a retry. Its other records wait for that one.
#[derive(Default)]
pub(super) struct Schedule {
    queues: HashMap<OrderKey, VecDeque<Queued>>,
    /// The oldest record goes first, as it is the one that a commit or a checkpoint waits for.
    ready: BTreeSet<Turn>,
    arrivals: u64,
}

impl Schedule {
    pub(super) fn add(&mut self, key: OrderKey, record: PendingRecord) {
        self.arrivals += 1;
        let arrival = self.arrivals;
        let queue = self.queues.entry(key).or_default();
        if queue.is_empty() {
            self.ready.insert(Turn { arrival, key });
        }
        queue.push_back(Queued {
            record,
            arrival,
            is_running: false,
            attempts: 0,
            handler_error: String::new(),
        });
    }

    /// `None` if the record has been discarded.
    pub(super) fn get_mut(&mut self, turn: Turn) -> Option<&mut Queued> {
        let first = self.queues.get_mut(&turn.key)?.front_mut()?;
        (first.arrival == turn.arrival).then_some(first)
    }

    pub(super) fn start_next(&mut self) -> Option<(Turn, &Queued)> {
        let turn = loop {
            let turn = self.ready.pop_first()?;
            match self.get_mut(turn) {
                Some(first) if first.record.is_withdrawn() => drop(self.remove(turn)),
                Some(_) => break turn,
                None => {}
            }
        };
        let first = self.get_mut(turn)?;
        first.is_running = true;
        first.attempts = first.attempts.saturating_add(1);
        Some((turn, first))
    }

    /// The record's attempt has failed. Its key waits until [`Schedule::retry`].
    pub(super) fn suspend(&mut self, turn: Turn) -> Option<&mut Queued> {
        let first = self.get_mut(turn)?;
        first.is_running = false;
        Some(first)
    }

    pub(super) fn retry(&mut self, turn: Turn) {
        self.ready.insert(turn);
    }

    /// Takes a key's first record out, and lets the next one run.
    pub(super) fn remove(&mut self, Turn { key, .. }: Turn) -> Option<PendingRecord> {
        let queue = self.queues.get_mut(&key)?;
        let removed = queue.pop_front()?;
        if let Some(&Queued { arrival, .. }) = queue.front() {
            self.ready.insert(Turn { arrival, key });
            if queue.len() < queue.capacity() / 4 {
                queue.shrink_to_fit();
            }
        } else {
            self.queues.remove(&key);
        }
        Some(removed.record)
    }

    /// Drops the records for which `is_unwanted` holds, apart from those that are running.
    pub(super) fn discard(&mut self, is_unwanted: impl Fn(&PendingRecord) -> bool) {
        self.queues.retain(|&key, queue| {
            let first_before = queue.front().map(|first| first.arrival);
            queue.retain(|queued| queued.is_running || !is_unwanted(&queued.record));
            if let Some(&Queued { arrival, .. }) = queue.front()
                && Some(arrival) != first_before
            {
                self.ready.insert(Turn { arrival, key });
            }
            !queue.is_empty()
        });
    }
}
