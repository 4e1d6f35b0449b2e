//! The public API of the last release, as code that uses all of it. If this file compiles, no item
//! has been removed or changed in a way that breaks its users.
//!
//! If a break is meant, delete its line from `api.generated.rs` and put the upgrade step in
//! `CHANGELOG.md`.

#![allow(
    warnings,
    unsafe_code,
    reason = "the code is generated, and is never run"
)]
#![allow(clippy::all, reason = "the code is generated, and is never run")]

include!("api.generated.rs");

/// `resume` took anything that converts to a pair, and now takes anything that converts to a
/// `Checkpoint`. The two kinds of item that the release's docs show must still fit.
fn resume(reader: kurier::ReaderBuilder, pairs: Vec<(u32, i64)>, stored: Vec<kurier::Checkpoint>) {
    reader.resume(pairs).resume(stored);
}
