//! The suite that Kafka, its Java client and kcat judge. `cargo xtask kafka test` runs it.

mod command_line;
mod fencing;
mod java;
mod kcat;
mod keys;
mod mixed_groups;
mod msk_signer;
mod old_formats;
mod operating;
mod programs;
mod properties;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod security;
mod signals;

use kurier_tests::Backend;

fn backend() -> Backend {
    Backend::kafka()
}
