//! The partition locks that one send holds.

use std::task::Waker;

use super::PartitionBuffer;
use super::partition::Batches;
use crate::sync::MutexGuard;

/// The partition buffer locks that one call holds: one for a single record, several for `send_all`.
pub(super) struct Locks<'a, const N: usize> {
    held: [Option<(u32, MutexGuard<'a, Batches>)>; N],
    /// Wakes the I/O task. It is called after the locks are released, because that task takes them
    /// next.
    wake: Option<Waker>,
}

/// A locked partition buffer.
pub(super) struct Locked<'l> {
    pub(super) state: &'l mut Batches,
    pub(super) wake: &'l mut Option<Waker>,
    /// Whether another thread had the lock.
    pub(super) contended: bool,
}

impl Locked<'_> {
    /// Keeps the I/O task's waker, if there is one, until the locks are released.
    pub(super) fn wake_later(&mut self, waker: Option<Waker>) {
        if waker.is_some() {
            *self.wake = waker;
        }
    }
}

impl<'a, const N: usize> Locks<'a, N> {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            held: [const { None }; N],
            wake: None,
        }
    }

    /// All partition buffers must be of one topic. Before it waits for a lock it releases the
    /// others, so it cannot deadlock.
    #[inline]
    pub(super) fn get(&mut self, target: &'a PartitionBuffer) -> Locked<'_> {
        let way = target.partition as usize % N;
        let guard = match self.held[way].take() {
            Some((partition, guard)) if partition == target.partition => Some(guard),
            other => {
                drop(other);
                target.state.try_lock()
            }
        };
        let contended = guard.is_none();
        let guard = guard.unwrap_or_else(|| {
            self.release();
            target.lock()
        });
        let (_, state) = self.held[way].insert((target.partition, guard));
        Locked {
            state,
            wake: &mut self.wake,
            contended,
        }
    }

    /// [`Locks::get`], unless another thread has the lock.
    #[inline(always)]
    pub(super) fn try_get(&mut self, target: &'a PartitionBuffer) -> Option<&mut Batches> {
        let held = &mut self.held[target.partition as usize % N];
        if held
            .as_ref()
            .is_none_or(|(partition, _)| *partition != target.partition)
        {
            *held = Some((target.partition, target.state.try_lock()?));
        }
        held.as_mut().map(|(_, state)| &mut **state)
    }

    #[inline]
    pub(super) fn release(&mut self) {
        for held in &mut self.held {
            *held = None;
        }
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
