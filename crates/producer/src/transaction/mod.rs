//! Transactions, as callers see them. `core::transaction_manager` carries them out.

mod calls;
mod errors;
mod guard;
mod offsets;
mod shared;

pub use errors::{Recovery, TransactionError};
pub use guard::{CommitError, Transaction, UnknownCommit};
pub use offsets::GroupOffsets;

pub(crate) use shared::{Ending, OffsetsJob, Phase, SharedTransaction};
