use std::fmt;

use kurier_cluster::{Error, ErrorKind};

/// What to do after a [`TransactionError`].
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Recovery {
    /// The work goes on in the background. Make the same call again to learn how it ends.
    Retry,
    /// The transaction cannot commit. Abort it, and the producer can begin another.
    Abort,
    /// The producer is finished, most often because a newer one has its `transactional.id`.
    GiveUp,
    /// The call makes no sense now, or [cannot wait](ErrorKind::WouldDeadlock) where it was made.
    /// Repeating it will not help: mend the program.
    Misuse,
}

/// A transactional call that did not succeed.
#[derive(Clone, Debug)]
pub struct TransactionError {
    pub(crate) recovery: Recovery,
    pub(crate) cause: Error,
    pub(crate) may_have_committed: bool,
}

impl TransactionError {
    pub(crate) fn new(recovery: Recovery, cause: Error) -> Self {
        Self {
            recovery,
            cause,
            may_have_committed: false,
        }
    }

    pub(crate) fn misuse(message: &str) -> Self {
        Self::new(
            Recovery::Misuse,
            Error::new(ErrorKind::TransactionState, message),
        )
    }

    /// What to do about it.
    pub fn recovery(&self) -> Recovery {
        self.recovery
    }

    /// What went wrong.
    pub fn cause(&self) -> &Error {
        &self.cause
    }

    /// Whether a commit was asked for and its outcome is unknown. If so, all of the transaction's
    /// records become visible, or none do.
    pub fn may_have_committed(&self) -> bool {
        self.may_have_committed
    }
}

impl fmt::Display for TransactionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.recovery, self.may_have_committed) {
            (Recovery::Retry, true) => "the commit's outcome is not known yet, so commit again: ",
            (Recovery::Retry, false) => "try again: ",
            (Recovery::Abort, _) => "the transaction must be aborted: ",
            (Recovery::GiveUp, true) => {
                "the producer cannot go on, and its last transaction may have committed: "
            }
            (Recovery::GiveUp, false) => "the producer cannot go on: ",
            (Recovery::Misuse, true) => "the transaction may yet commit: ",
            (Recovery::Misuse, false) => "",
        })?;
        self.cause.fmt(f)
    }
}

impl std::error::Error for TransactionError {}
