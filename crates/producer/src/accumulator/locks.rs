use std::task::Waker;

use super::PartitionBuffer;
use super::partition::Batches;
use crate::sync::MutexGuard;

/// The slot locks that one call holds: one for a single record, several for `send_all`.
pub(super) struct Locks<'a, const N: usize> {
    held: [Option<(u32, MutexGuard<'a, Batches>)>; N],
    /// The I/O task's, if it is to be woken. That waits for the locks, which it will want.
    wake: Option<Waker>,
}

/// A locked slot.
pub(super) struct Locked<'l> {
    pub(super) state: &'l mut Batches,
    pub(super) wake: &'l mut Option<Waker>,
    /// Whether another thread had the lock.
    pub(super) contended: bool,
}

impl<'a, const N: usize> Locks<'a, N> {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            held: [const { None }; N],
            wake: None,
        }
    }

    /// All slots must be of one topic. It never waits while holding a lock, so it cannot deadlock.
    #[inline]
    pub(super) fn get(&mut self, slot: &'a PartitionBuffer) -> Locked<'_> {
        let way = slot.partition as usize % N;
        let kept = self.held[way]
            .take()
            .filter(|(partition, _)| *partition == slot.partition);
        let guard = kept
            .map(|(_, guard)| guard)
            .or_else(|| slot.state.try_lock());
        let contended = guard.is_none();
        let guard = guard.unwrap_or_else(|| {
            self.release();
            slot.lock()
        });
        let (_, state) = self.held[way].insert((slot.partition, guard));
        Locked {
            state,
            wake: &mut self.wake,
            contended,
        }
    }

    /// [`Locks::get`], unless another thread has the lock.
    #[inline(always)]
    pub(super) fn try_get(&mut self, slot: &'a PartitionBuffer) -> Option<&mut Batches> {
        let held = &mut self.held[slot.partition as usize % N];
        if held
            .as_ref()
            .is_none_or(|(partition, _)| *partition != slot.partition)
        {
            *held = Some((slot.partition, slot.state.try_lock()?));
        }
        held.as_mut().map(|(_, state)| &mut **state)
    }

    #[inline]
    pub(super) fn release(&mut self) {
        self.held.iter_mut().for_each(|held| *held = None);
        if let Some(waker) = self.wake.take() {
            waker.wake();
        }
    }
}

impl<const N: usize> Drop for Locks<'_, N> {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}
