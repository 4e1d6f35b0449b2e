//! Key hashes and key-to-partition maps. No I/O.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod hash;
mod key_hash;

pub use key_hash::KeyHash;
