//! Runs the real accumulator and core against the embedded cluster's broker model, on virtual time.
//!
//! A seed picks the settings, the load and the faults. Each run has a storm, a recovery, an idle
//! spell and a close, and `kurier-checker` then judges it. The same seed always gives the same run.

#![forbid(unsafe_code)]

mod agenda;
mod audit;
mod brokers;
mod caller;
mod clerk;
mod counts;
mod faults;
mod network;
mod plan;
mod story;
mod world;

use std::panic::catch_unwind;

use anyhow::{Result, anyhow};

pub use counts::Counts;

/// Plays one seed, and says what it reached. With `transactions` the producer is transactional.
pub fn run(seed: u64, transactions: bool) -> Result<Counts> {
    catch_unwind(|| story::play(seed, transactions)).unwrap_or_else(|_| Err(anyhow!("it panicked")))
}
