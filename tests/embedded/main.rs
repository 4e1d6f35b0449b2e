//! The suite that needs nothing but Rust.

mod batching;
mod config_files;
mod consumer_memory;
mod drop_in_consumer;
mod drop_in_exit;
mod exit;
mod faults;
mod groups;
mod hot_keys;
mod lifecycle;
mod linger;
mod metrics;
mod mock;
mod processing;
mod reports;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod settings;
mod threads;
mod transactions;

use kurier_tests::Backend;

fn backend() -> Backend {
    Backend::embedded()
}
