//! The Tokio tasks that have waited for room, and may now send without waiting again.
//!
//! If a turn were good for one record, each task would rejoin the wait queue with its next record,
//! so the queue would never empty. Every record would then cost a task switch, long after the
//! shortage had ended.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

const SLOTS: usize = 64;
/// A turn has a limit, so that a task that never yields cannot keep the next waiter from running.
const RECORDS_PER_TURN: u32 = 1024;

/// The hash of a Tokio task's id. Unlike the id, it fits in an atomic.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Task(u64);

impl Task {
    pub(super) fn current() -> Option<Self> {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        tokio::task::try_id().map(|id| Self(hasher.hash_one(id)))
    }
}

/// Two tasks can fall on one slot. The earlier task then loses its turn, and waits again.
pub(super) struct Turns([Slot; SLOTS]);

#[derive(Default)]
#[repr(align(64))]
struct Slot {
    task: AtomicU64,
    records_left: AtomicU32,
}

impl Default for Turns {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Slot::default()))
    }
}

impl Turns {
    fn slot(&self, task: Task) -> &Slot {
        &self.0[task.0 as usize % SLOTS]
    }

    pub(super) fn begin(&self, task: Task) {
        let slot = self.slot(task);
        slot.task.store(task.0, Relaxed);
        slot.records_left.store(RECORDS_PER_TURN, Relaxed);
    }

    /// Counts one record against the calling task's turn. Returns whether it has a turn.
    #[inline(never)]
    pub(super) fn take_record(&self) -> bool {
        let Some(task) = Task::current() else {
            return false;
        };
        let slot = self.slot(task);
        let one_less = |left: u32| left.checked_sub(1);
        slot.task.load(Relaxed) == task.0
            && slot
                .records_left
                .fetch_update(Relaxed, Relaxed, one_less)
                .is_ok()
    }

    /// Takes the task out of its slot. If only its count were cleared, the task could still see itself
    /// there while another task's turn begins, use that count, and pass its own waiting send.
    pub(super) fn end(&self, task: Task) {
        let slot = self.slot(task);
        if slot.task.load(Relaxed) == task.0 {
            slot.task.store(0, Relaxed);
        }
    }

    pub(super) fn end_all(&self) {
        for slot in &self.0 {
            slot.records_left.store(0, Relaxed);
        }
    }
}
