//! The suite that needs nothing but Rust.

mod batching;
mod lifecycle;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod settings;

use kurier_tests::Backend;

fn backend() -> Backend {
    Backend::embedded()
}
