//! The suite that needs nothing but Rust.

mod batching;
mod faults;
mod hot_keys;
mod lifecycle;
mod processing;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod settings;
mod threads;

use kurier_tests::Backend;

fn backend() -> Backend {
    Backend::embedded()
}
