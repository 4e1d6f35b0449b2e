//! Key encodings, hashes, salting and counting. No I/O.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod consistent;
mod encode;
mod hash;
mod heavy;
mod key_hash;
mod salt;
mod shown;

#[cfg(feature = "json")]
pub use encode::Json;
pub use encode::{Decode, Encode, EncodingError, Integer, Long, Text, Uuid};
pub use heavy::{HeavyKey, HeavyKeys, fingerprint};
pub use key_hash::KeyHash;
pub use salt::{SaltError, SaltPlan, SaltPlanBuilder, SubKey};
pub use shown::{Shown, needs_escape};
