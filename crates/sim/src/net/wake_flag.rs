//! A waker that remembers being called.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;

/// A core or a future runs only after its flag was set, so a lost wake-up shows as a hang.
#[derive(Default)]
pub struct WakeFlag(AtomicBool);

impl WakeFlag {
    /// The flag starts set, so that its owner is run once.
    pub fn new() -> Arc<Self> {
        Arc::new(Self(AtomicBool::new(true)))
    }

    /// Clears the flag, and returns whether it was set.
    pub fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}
