//! The [`Transaction`] guard, and the ways in which its commit can fail.

use std::fmt;
use std::sync::Arc;

use kurier_cluster::{Error, ErrorKind};
use kurier_protocol::Record;

use crate::accumulator::{Destination, TransactionNumber, TransactionOutcome, TransactionState};
use crate::group_offsets::GroupOffsets;
use crate::outcome::{Receipt, Recovery, TransactionError};
use crate::producer::Producer;
use crate::topic::Topic;

impl Producer {
    /// Begins a transaction. The first call also does [`Producer::init_transactions`].
    ///
    /// A producer has one transaction at a time, so callers wait their turn, in the order in which
    /// they came.
    ///
    /// # Errors
    ///
    /// With [`Recovery::Retry`], if one transaction has kept this call waiting for all of
    /// `transaction.timeout.ms`.
    pub async fn transaction(&self) -> Result<Transaction, TransactionError> {
        let called_at = self.accumulator().clock.now();
        let shared = self.shared()?;
        self.accumulator()
            .check_may_wait("for a transaction")
            .map_err(|error| TransactionError::new(Recovery::Misuse, error))?;
        self.init_transactions().await?;
        let _turn = shared.next_in_turn.lock().await;
        loop {
            let start = called_at.max(shared.lock().begun_at);
            let is_free = |state: &TransactionState| !state.is_in_transaction();
            let settled = |state: &TransactionState| is_free(state).then_some(Ok(()));
            self.wait_since(
                start,
                "the last transaction has not ended",
                self.call_timeout(),
                settled,
            )
            .await?;
            let begun = self.change_transaction(|state| {
                // `begin_transaction` does not wait its turn, and may have come between.
                if !is_free(state) {
                    return Ok(None);
                }
                let number = TransactionNumber::nth(state.begun + 1);
                self.begin(state, number)?;
                Ok(Some((number, state.outcome.clone())))
            })?;
            if let Some((number, outcome)) = begun {
                return Ok(Transaction {
                    producer: self.delegate(),
                    number,
                    outcome,
                });
            }
        }
    }

    /// The blocking twin of [`Producer::transaction`].
    pub fn transaction_blocking(&self) -> Result<Transaction, TransactionError> {
        self.block_on_transaction(self.transaction())
    }
}

/// An open transaction. Readers of committed records see all of it or none. Dropped before
/// [`Transaction::commit`], it aborts.
///
/// A record joins it only through [`Transaction::send`] or a handle from [`Transaction::topic`]. A
/// plain send is refused. An [`Ack`] means that a record is stored, and not yet that it is committed.
///
/// [`Ack`]: crate::Ack
#[must_use = "it aborts when it is dropped"]
pub struct Transaction {
    producer: Producer,
    number: TransactionNumber,
    outcome: Arc<TransactionOutcome>,
}

impl Transaction {
    /// [`Topic::send`], as part of this transaction. There is no need to await the receipt: the
    /// commit fails if the record does.
    pub async fn send(&self, topic: &Topic, record: Record<'_>) -> Result<Receipt, Error> {
        let accumulator = &**self.producer.accumulator();
        let to = self.destination(topic);
        if !std::ptr::eq(topic.accumulator(), accumulator) {
            let message = "the topic is another producer's; take it from the transaction's own";
            return Err(accumulator.note_refusal(to, Error::new(ErrorKind::InvalidTopic, message)));
        }
        accumulator.send(to, record).await
    }

    /// [`Producer::topic`], for a handle whose every send is part of this transaction. Other tasks
    /// can be given clones of it. Once the commit or the abort has begun, its sends are refused.
    pub fn topic(&self, name: &str) -> Result<Topic, Error> {
        Ok(self.producer.topic(name)?.in_transaction(self.number))
    }

    /// The blocking twin of [`Transaction::send`].
    pub fn send_blocking(&self, topic: &Topic, record: Record<'_>) -> Result<Receipt, Error> {
        let accumulator = self.producer.accumulator();
        accumulator
            .block_on(self.send(topic, record))
            .map_err(|error| accumulator.note_refusal(self.destination(topic), error))?
    }

    fn destination<'a>(&self, topic: &'a Topic) -> Destination<'a> {
        Destination {
            transaction: self.number,
            ..topic.destination()
        }
    }

    /// Makes a consumer group's offsets part of the transaction.
    pub async fn send_offsets(&self, offsets: GroupOffsets) -> Result<(), TransactionError> {
        self.producer
            .send_offsets(Some(&self.outcome), offsets, self.producer.call_timeout())
            .await
    }

    /// The blocking twin of [`Transaction::send_offsets`].
    pub fn send_offsets_blocking(&self, offsets: GroupOffsets) -> Result<(), TransactionError> {
        self.producer
            .block_on_transaction(self.send_offsets(offsets))
    }

    /// Sends what is left, and commits. Once polled, it goes on even if it is dropped.
    pub async fn commit(self) -> Result<(), CommitError> {
        let outcome = self.committing().await;
        self.conclude(outcome)
    }

    /// The blocking twin of [`Transaction::commit`].
    pub fn commit_blocking(self) -> Result<(), CommitError> {
        let outcome = self.producer.block_on_transaction(self.committing());
        let outcome =
            outcome.map_err(|error| self.producer.note_commit_under_way(&self.outcome, error));
        self.conclude(outcome)
    }

    /// Aborts, and waits until the coordinator has taken that in. A drop does not wait.
    pub async fn abort(self) -> Result<(), TransactionError> {
        self.producer
            .abort(&self.outcome, self.producer.call_timeout())
            .await
    }

    /// The blocking twin of [`Transaction::abort`].
    pub fn abort_blocking(self) -> Result<(), TransactionError> {
        self.producer.clone().block_on_transaction(self.abort())
    }

    async fn committing(&self) -> Result<(), TransactionError> {
        self.producer
            .commit(&self.outcome, true, self.producer.call_timeout())
            .await
    }

    fn conclude(self, outcome: Result<(), TransactionError>) -> Result<(), CommitError> {
        if let Err(error) = &outcome
            && error.recovery == Recovery::Abort
        {
            self.producer.reported.skip_to_end();
        }
        outcome.map_err(|error| match error.recovery {
            Recovery::Retry => CommitError::Unknown(UnknownCommit {
                transaction: Box::new(self),
                cause: error.cause,
            }),
            // `Unknown` would have the caller retry for ever from where it cannot wait.
            Recovery::Misuse if error.may_have_committed => CommitError::Fatal(error),
            Recovery::Abort | Recovery::Misuse => CommitError::Aborted(error.cause),
            Recovery::GiveUp => CommitError::Fatal(error),
        })
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // The abort is refused if a commit is under way.
        let _ = self.producer.start_abort(&self.outcome);
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("ending", &self.outcome.ending.get())
            .finish_non_exhaustive()
    }
}

/// Why [`Transaction::commit`] did not succeed.
#[derive(Debug)]
#[non_exhaustive]
pub enum CommitError {
    /// Nothing was committed, and nothing will be. The work can be done again in a new transaction.
    Aborted(Error),
    /// The outcome is not known yet. Doing the work again could double it.
    Unknown(UnknownCommit),
    /// The producer is finished, or the call could not wait for a commit that is under way. See
    /// [`TransactionError::may_have_committed`].
    Fatal(TransactionError),
}

impl CommitError {
    /// What went wrong.
    pub fn cause(&self) -> &Error {
        match self {
            Self::Aborted(cause) => cause,
            Self::Unknown(commit) => commit.cause(),
            Self::Fatal(error) => error.cause(),
        }
    }
}

/// A commit that is still going on. All that can be done is to wait for it again.
#[derive(Debug)]
pub struct UnknownCommit {
    transaction: Box<Transaction>,
    cause: Error,
}

impl UnknownCommit {
    /// Why it has not ended.
    pub fn cause(&self) -> &Error {
        &self.cause
    }

    /// Waits for another `transaction.timeout.ms`.
    pub async fn retry(self) -> Result<(), CommitError> {
        self.transaction.commit().await
    }

    /// The blocking twin of [`UnknownCommit::retry`].
    pub fn retry_blocking(self) -> Result<(), CommitError> {
        self.transaction.commit_blocking()
    }
}

impl fmt::Display for CommitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aborted(cause) => write!(f, "the transaction was aborted: {cause}"),
            Self::Unknown(commit) => write!(f, "the transaction may yet commit: {}", commit.cause),
            Self::Fatal(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for CommitError {}

/// It keeps the text and the cause's kind, so that `?` works where a function returns [`Error`].
impl From<CommitError> for Error {
    fn from(error: CommitError) -> Self {
        error.cause().retold(&error)
    }
}
