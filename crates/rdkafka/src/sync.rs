//! Locks.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, because no lock in this crate guards anything that a panic could leave half
/// done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
