//! Transactions, as callers see them. `core::coordinator` carries them out.

mod calls;
mod desk;
mod errors;
mod guard;
mod offsets;

pub use errors::{Recovery, TransactionError};
pub use guard::{CommitError, Transaction, UnknownCommit};
pub use offsets::GroupOffsets;

pub(crate) use desk::{Desk, Ending, OffsetsJob, Phase};
