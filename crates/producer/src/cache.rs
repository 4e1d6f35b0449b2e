//! Asking the CPU for memory before it is needed.
//!
//! With a thousand partitions, each one's state has left the cache by its next turn. Fetching several
//! lines at once costs little more than fetching one.

use prefetch_index::prefetch_index;

pub(crate) const LINE: usize = 64;

/// Asks the CPU for `len` bytes from `start`. That is only a hint, so any address is harmless.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T, len: usize) {
    // `prefetch_index` takes an index into a slice, and lets it be out of bounds.
    let origin: &[u8] = &[];
    let first = start.addr().wrapping_sub(origin.as_ptr().addr());
    for line in 0..len.div_ceil(LINE) {
        prefetch_index(origin, first.wrapping_add(line * LINE));
    }
}

#[inline(always)]
pub(crate) fn prefetch_whole<T>(value: &T) {
    prefetch(value, size_of::<T>());
}
