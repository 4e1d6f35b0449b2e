//! Transactions, as callers see them. The core's transaction manager carries them out.

mod calls;
mod guard;

pub use guard::{CommitError, Transaction, UnknownCommit};
