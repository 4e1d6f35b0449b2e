use std::fmt;
use std::sync::Arc;

use kurier_cluster::Error;
use kurier_protocol::Record;

use super::failure_log::LoggedFailure;
use super::{Contents, Receipts};

/// What is known of a record that was not acknowledged. These two are all there will ever be.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Fate {
    /// It is not in the log and never will be. Sending it again cannot double it.
    NotWritten,
    /// It reached a broker, or may have, and no answer settled it. Sending it again may double it.
    MaybeWritten,
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NotWritten => "was not written",
            Self::MaybeWritten => "may have been written",
        })
    }
}

/// A failed batch.
pub(crate) struct Failure {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: Option<u32>,
    pub(crate) fate: Fate,
    pub(crate) cause: Error,
    pub(crate) contents: Contents,
    /// `None` if the caller asked for the failure, by an abort or a purge.
    pub(crate) logged: Option<LoggedFailure>,
}

/// A record that was accepted and then not acknowledged.
///
/// It shares the bytes of the record's whole batch, which no longer count against `buffer.memory`.
#[derive(Clone)]
pub struct DeliveryError {
    pub(crate) failure: Arc<Failure>,
    pub(crate) index: u32,
}

impl DeliveryError {
    /// Whether [`Producer::note_drop`](crate::Producer::note_drop) was called before the record
    /// failed, or within `margin` after.
    #[doc(hidden)]
    pub fn met_drop(&self, margin: std::time::Duration) -> bool {
        self.failure
            .logged
            .as_ref()
            .is_some_and(|logged| logged.met_drop(margin))
    }

    /// Notes that a receipt is giving this failure to the caller, so that no flush repeats it.
    #[cold]
    pub(super) fn taken(self) -> Self {
        if let Some(logged) = &self.failure.logged {
            logged.mark_taken(self.index);
        }
        self
    }

    /// Whether the record can be in the log.
    pub fn fate(&self) -> Fate {
        self.failure.fate
    }

    /// What went wrong.
    pub fn cause(&self) -> &Error {
        &self.failure.cause
    }

    /// The record as it was sent, with its timestamp filled in, ready to be sent again.
    pub fn record(&self) -> Record<'_> {
        self.failure.contents.record(self.index)
    }

    /// The topic that it was sent to.
    pub fn topic(&self) -> &str {
        &self.failure.topic
    }

    /// Its partition, unless it failed before it was given one.
    pub fn partition(&self) -> Option<u32> {
        self.failure.partition
    }
}

impl fmt::Display for DeliveryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a record for topic {:?}", self.topic())?;
        if let Some(partition) = self.partition() {
            write!(f, ", partition {partition},")?;
        }
        write!(f, " {}: {}", self.fate(), self.cause())
    }
}

impl fmt::Debug for DeliveryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeliveryError")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("fate", &self.fate())
            .field("cause", self.cause())
            .finish()
    }
}

impl std::error::Error for DeliveryError {}

/// Why [`Receipt::wait`](super::Receipt::wait) has no [`Ack`](super::Ack) to give.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WaitError {
    /// The record failed.
    Failed(DeliveryError),
    /// Blocking here would stop the runtime that the producer runs on. No record is affected:
    /// await instead.
    WouldDeadlock(Error),
}

impl WaitError {
    /// What went wrong.
    pub fn cause(&self) -> &Error {
        match self {
            Self::Failed(failure) => failure.cause(),
            Self::WouldDeadlock(cause) => cause,
        }
    }
}

impl fmt::Display for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::WouldDeadlock(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for WaitError {}

/// Records have failed, and nobody has taken those failures from their receipts. If both counts
/// are 0, the call could not wait, or it aborted a transaction.
#[derive(Clone, Debug)]
pub struct FlushError {
    pub(crate) not_written: u64,
    pub(crate) maybe_written: u64,
    pub(crate) cause: Error,
}

impl FlushError {
    pub(crate) fn could_not_wait(cause: Error) -> Self {
        Self {
            not_written: 0,
            maybe_written: 0,
            cause,
        }
    }

    /// How many records were [not written](Fate::NotWritten).
    pub fn not_written(&self) -> u64 {
        self.not_written
    }

    /// How many records [may have been written](Fate::MaybeWritten).
    pub fn maybe_written(&self) -> u64 {
        self.maybe_written
    }

    /// What went wrong first.
    pub fn cause(&self) -> &Error {
        &self.cause
    }
}

impl fmt::Display for FlushError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.not_written, self.maybe_written) {
            (0, 0) => self.cause.fmt(f),
            (not, maybe) => write!(
                f,
                "records failed ({not} not written, {maybe} maybe written); the first: {}",
                self.cause
            ),
        }
    }
}

impl std::error::Error for FlushError {}

/// [`Topic::send_all`](crate::Topic::send_all) accepted only a prefix of its records.
#[derive(Debug)]
pub struct SendAllError {
    pub(crate) receipts: Receipts,
    pub(crate) cause: Error,
}

impl SendAllError {
    /// How many records were accepted, which is also the index of the one refused.
    pub fn accepted(&self) -> usize {
        self.receipts.len()
    }

    /// Why the next record was refused.
    pub fn cause(&self) -> &Error {
        &self.cause
    }

    /// The receipts of the accepted records.
    pub fn into_receipts(self) -> Receipts {
        self.receipts
    }
}

impl fmt::Display for SendAllError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "accepted {} records and refused the next: {}",
            self.accepted(),
            self.cause
        )
    }
}

impl std::error::Error for SendAllError {}

macro_rules! into_error {
    ($($type:ty),*) => {
        $(/// It keeps the text and the cause's kind, so that `?` works where a function returns [`Error`].
        impl From<$type> for Error {
            fn from(error: $type) -> Self {
                error.cause().retold(&error)
            }
        })*
    };
}

into_error!(
    DeliveryError,
    WaitError,
    FlushError,
    SendAllError,
    super::TransactionError
);
