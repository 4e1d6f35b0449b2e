//! The suite that needs nothing but Rust.

mod batching;
mod faults;
mod lifecycle;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod settings;
mod threads;

use kurier_tests::Backend;

fn backend() -> Backend {
    Backend::embedded()
}
