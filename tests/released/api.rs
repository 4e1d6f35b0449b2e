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
