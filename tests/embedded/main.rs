//! The suite that needs nothing but Rust.

mod batching;
mod config_files;
mod faults;
mod hot_keys;
mod lifecycle;
mod linger;
mod metrics;
mod processing;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod settings;
mod threads;
mod transactions;

use kurier_tests::Backend;

fn backend() -> Backend {
    Backend::embedded()
}
