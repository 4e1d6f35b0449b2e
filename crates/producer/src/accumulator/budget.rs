//! The one byte budget, and the pool of buffers that it also covers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use kurier_cluster::BrokerId;
use kurier_protocol::Compression;

use super::wait_queue::WaitQueue;
use crate::config::Config;
use crate::sync::{AtomicBool, AtomicUsize, Mutex};

/// Charged with each buffer for its batch's bookkeeping, so that tiny batches are bounded too.
const BATCH_OVERHEAD: usize = 1024;
/// A large budget can hold thousands of buffers that grow side by side, and leave gaps in the heap.
/// Each is charged for those too.
const HEAP_GAPS: usize = 512;
const LARGE_BUDGET: usize = 8 << 20;
/// A large budget leaves this much, or a sixth of itself if that is less, for the connections
/// and for what the allocator keeps of the buffers that were outgrown.
const HEADROOM: usize = 5 << 20;
const MIN_CAPACITY: usize = 256;
const SMALL_BUFFER: usize = 8 << 10;

/// Whose share of the budget a buffer counts against.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Account {
    /// The leader of the buffer's partition, if it has a leader.
    Broker(Option<BrokerId>),
    /// A topic whose partitions are not yet known.
    Staging(u32),
}

/// How badly a buffer is wanted.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Need {
    /// A guess at future records: only while half the budget is free.
    Speculative,
    Normal,
    /// For records that are already accepted and are moving out of another buffer, which is about
    /// to be freed. It may overdraw the budget, and senders then wait until that is repaid.
    Forced,
}

/// Why there is no buffer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Shortage {
    Budget,
    Account,
}

pub(crate) struct Budget {
    limit: usize,
    overhead: usize,
    /// The part of `limit` that batches never get.
    headroom: usize,
    /// The most of `limit` that partitions' own state can take from batches.
    max_partition_state: usize,
    broker_limit: Option<usize>,
    /// Whether staged records have a cap. They need none if sends to a missing topic are refused.
    caps_staging: bool,
    record_limit: Option<usize>,
    records: AtomicUsize,
    /// Whether a sender has been refused by the record limit since any came back.
    short_of_records: AtomicBool,
    state: Mutex<State>,
    pub(crate) wait_queue: WaitQueue,
}

#[derive(Default)]
struct State {
    used: usize,
    staged: usize,
    /// The sum of every [`PartitionStateCharge`].
    partition_state: usize,
    /// The bytes that each account holds. Only accounts with a cap and some bytes are here.
    accounts: BTreeMap<Account, usize>,
    /// Empty buffers, by capacity.
    pool: BTreeMap<usize, Vec<Vec<u8>>>,
    pooled: usize,
    /// The least that `pooled` has been since the last trim: nobody needed that much.
    pooled_low: usize,
    stopped: bool,
}

impl Budget {
    pub(super) fn new(config: &Config) -> Self {
        let limit = config.buffer_memory;
        let if_large = |bytes| if limit >= LARGE_BUDGET { bytes } else { 0 };
        let mut headroom = HEADROOM.min(limit / 6);
        if config.compression != Compression::None {
            // The threads that compress allocate too, and the allocator keeps freed memory for each.
            headroom += headroom / 2;
        }
        Self {
            limit,
            overhead: BATCH_OVERHEAD + if_large(HEAP_GAPS),
            headroom: if_large(headroom),
            max_partition_state: if_large(limit / 4),
            broker_limit: config.buffer_memory_per_broker,
            caps_staging: !config.trusts_metadata,
            record_limit: config.max_buffered_records,
            records: AtomicUsize::new(0),
            short_of_records: AtomicBool::new(false),
            state: Mutex::default(),
            wait_queue: WaitQueue::default(),
        }
    }

    /// The bytes held by batches.
    pub(crate) fn used(&self) -> usize {
        self.state.lock().used
    }

    /// The records that count against the limit on their number, if there is one.
    pub(crate) fn records(&self) -> usize {
        self.records.load(SeqCst)
    }

    /// What batches and pooled buffers may hold together.
    fn room(&self, state: &State) -> usize {
        self.limit - self.headroom - state.partition_state.min(self.max_partition_state)
    }

    /// Keeps `bytes` from batches, for the state that a topic's partitions have with or without them.
    pub(crate) fn charge_partition_state(self: &Arc<Self>, bytes: usize) -> PartitionStateCharge {
        self.state.lock().partition_state += bytes;
        PartitionStateCharge {
            bytes,
            budget: self.clone(),
        }
    }

    /// What the records of all topics that wait for metadata may hold together.
    fn staging_limit(&self) -> usize {
        (self.limit - self.headroom) / 2
    }

    /// One topic that does not exist may hold half of [`Budget::staging_limit`].
    fn cap(&self, account: Account) -> Option<usize> {
        match account {
            Account::Broker(_) => self.broker_limit,
            Account::Staging(_) => self.caps_staging.then_some(self.staging_limit() / 2),
        }
    }

    /// Sizes go up in steps of at most a quarter, so that buffers can be reused.
    fn capacity_for(&self, len: usize) -> usize {
        let len = len.max(MIN_CAPACITY);
        let rounded = len.next_multiple_of(1 << (len.ilog2() - 2));
        if rounded + self.overhead <= self.limit {
            rounded
        } else {
            len
        }
    }

    /// A buffer for at least `len` bytes.
    pub(super) fn take(
        self: &Arc<Self>,
        len: usize,
        account: Account,
        need: Need,
    ) -> Result<Buffer, Shortage> {
        let mut state = self.state.lock();
        let charge = self.capacity_for(len) + self.overhead;
        if need != Need::Forced {
            // An empty account or budget takes anything, so every record that passed the size
            // check gets through in the end.
            let exceeds = |held: usize, cap: usize| held > 0 && held.saturating_add(charge) > cap;
            let held = state.accounts.get(&account).copied().unwrap_or(0);
            let is_over_cap = self.cap(account).is_some_and(|cap| exceeds(held, cap));
            let is_staging = matches!(account, Account::Staging(_));
            let stages_too_much =
                is_staging && held > 0 && exceeds(state.staged, self.staging_limit());
            if is_over_cap || stages_too_much {
                return Err(Shortage::Account);
            }
            let limit = match need {
                Need::Speculative => self.room(&state) / 2,
                _ => self.room(&state),
            };
            if exceeds(state.used, limit) {
                return Err(Shortage::Budget);
            }
        }
        Ok(self.grant(&mut state, len, account))
    }

    /// [`Budget::take`] with [`Need::Forced`].
    pub(super) fn overdraw(self: &Arc<Self>, len: usize, account: Account) -> Buffer {
        self.grant(&mut self.state.lock(), len, account)
    }

    /// A copy of `bytes` that counts against the budget.
    pub(crate) fn copy(self: &Arc<Self>, bytes: &[u8], account: Account) -> Bytes {
        let mut buffer = self.overdraw(bytes.len(), account);
        buffer.bytes.extend_from_slice(bytes);
        Bytes::from_owner(buffer)
    }

    fn grant(self: &Arc<Self>, state: &mut State, len: usize, account: Account) -> Buffer {
        let mut capacity = self.capacity_for(len);
        let room = self.room(state);
        if state.used + state.pooled + capacity + self.overhead > room {
            // A roomier buffer is better than freeing one to allocate another: allocators keep
            // freed memory for the thread that had it, so the process would outgrow the budget.
            let roomier = capacity..=(2 * capacity).max(SMALL_BUFFER);
            let pooled = state
                .pool
                .range(roomier)
                .find(|(_, buffers)| !buffers.is_empty());
            capacity = pooled.map_or(capacity, |(&capacity, _)| capacity);
        }
        let charge = capacity + self.overhead;
        state.used += charge;
        if self.cap(account).is_some() {
            *state.accounts.entry(account).or_default() += charge;
        }
        if let Account::Staging(_) = account {
            state.staged += charge;
        }
        let reused = state.pool.get_mut(&capacity).and_then(Vec::pop);
        if reused.is_some() {
            state.pooled -= charge;
        }
        state.shrink_pool(room.saturating_sub(state.used), self.overhead);
        let bytes = reused.unwrap_or_else(|| Vec::with_capacity(capacity));
        Buffer {
            bytes,
            capacity,
            account,
            budget: self.clone(),
        }
    }

    fn release(&self, mut bytes: Vec<u8>, capacity: usize, account: Account) {
        let charge = capacity + self.overhead;
        let mut state = self.state.lock();
        state.used -= charge;
        if let Some(held) = state.accounts.get_mut(&account) {
            *held -= charge;
            if *held == 0 {
                state.accounts.remove(&account);
            }
        }
        if let Account::Staging(_) = account {
            state.staged -= charge;
        }
        if !state.stopped && state.used + state.pooled + charge <= self.room(&state) {
            bytes.clear();
            state.pooled += charge;
            state.pool.entry(capacity).or_default().push(bytes);
        }
        drop(state);
        self.wait_queue.wake_heads();
    }

    /// The leaders whose cap leaves no room for a batch of `len` bytes.
    pub(super) fn full_brokers(&self, len: usize) -> Vec<Option<BrokerId>> {
        let Some(cap) = self.broker_limit else {
            return Vec::new();
        };
        let room = cap.saturating_sub(self.capacity_for(len) + self.overhead);
        let mut full = Vec::new();
        for (&account, &held) in &self.state.lock().accounts {
            if let Account::Broker(leader) = account
                && held > room
            {
                full.push(leader);
            }
        }
        full
    }

    /// Frees the pooled buffers that went unused since the last call. Returns whether any memory
    /// is still held.
    pub(crate) fn trim_pool(&self) -> bool {
        let mut state = self.state.lock();
        let keep = state.pooled - state.pooled_low;
        state.shrink_pool(keep, self.overhead);
        state.pooled_low = state.pooled;
        state.pooled + state.used > 0
    }

    pub(super) fn stop_pooling(&self) {
        let mut state = self.state.lock();
        state.stopped = true;
        state.shrink_pool(0, self.overhead);
    }

    /// Counts one record against the exact limit on their number, if there is one.
    #[inline]
    pub(super) fn take_record(&self) -> bool {
        let Some(limit) = self.record_limit else {
            return true;
        };
        let more = |held| (held < limit).then_some(held + 1);
        let take = || self.records.fetch_update(SeqCst, SeqCst, more).is_ok();
        if take() {
            return true;
        }
        self.short_of_records.store(true, SeqCst);
        // Records may have been returned just before the flag was set, and that woke nobody.
        take()
    }

    /// Undoes [`Budget::take_record`].
    pub(super) fn return_records(&self, count: u32) {
        if self.record_limit.is_some() {
            self.records.fetch_sub(count as usize, SeqCst);
            if self.short_of_records.swap(false, SeqCst) {
                self.wait_queue.wake_heads();
            }
        }
    }
}

impl State {
    fn shrink_pool(&mut self, keep: usize, overhead: usize) {
        while self.pooled > keep
            && let Some(mut largest) = self.pool.last_entry()
        {
            match largest.get_mut().pop() {
                Some(_) => self.pooled -= largest.key() + overhead,
                None => drop(largest.remove()),
            }
        }
        self.pooled_low = self.pooled_low.min(self.pooled);
    }
}

/// See [`Budget::charge_partition_state`]. Batches get the bytes back when this is dropped.
pub(crate) struct PartitionStateCharge {
    bytes: usize,
    budget: Arc<Budget>,
}

impl Drop for PartitionStateCharge {
    fn drop(&mut self) {
        self.budget.state.lock().partition_state -= self.bytes;
        self.budget.wait_queue.wake_heads();
    }
}

/// Memory from the budget, which goes back when this is dropped.
pub(super) struct Buffer {
    pub(super) bytes: Vec<u8>,
    pub(super) capacity: usize,
    account: Account,
    budget: Arc<Budget>,
}

impl Buffer {
    /// Moves the bytes into `larger`, and frees the old memory.
    pub(super) fn grow_into(&mut self, mut larger: Buffer) {
        larger.bytes.extend_from_slice(&self.bytes);
        *self = larger;
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        debug_assert!(
            self.bytes.len() <= self.capacity,
            "a buffer outgrew what was charged for it"
        );
        self.budget
            .release(std::mem::take(&mut self.bytes), self.capacity, self.account);
    }
}
