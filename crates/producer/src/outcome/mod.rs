//! How a record's outcome reaches its sender.

mod cell;
mod contents;
mod errors;
mod failure_log;
mod receipt;
mod receipts;
mod transaction_error;

pub(crate) use cell::{Forwarding, Outcome, OutcomeCell, Written};
pub(crate) use contents::{Contents, ExplicitPartitions};
pub(crate) use errors::Failure;
pub use errors::{DeliveryError, Fate, FlushError, SendAllError, WaitError};
pub(crate) use failure_log::{FailureCursor, FailureLog, LossReport};
pub use receipt::{Ack, Receipt};
pub use receipts::{Receipts, ReceiptsIter};
pub use transaction_error::{Recovery, TransactionError};
