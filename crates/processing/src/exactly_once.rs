//! Reading, transforming, writing and committing in one transaction.

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use kurier_cluster::{Backoff, Error, ErrorKind};
use kurier_consumer::{Batch, Consumer, ConsumerBuilder, GroupMember, Message, OffsetReset};
use kurier_producer::{
    CommitError, GroupOffsets, Producer, Recovery, Transaction, TransactionError,
};
use kurier_protocol::offset_fetch::StoredOffset;

use crate::running::{CLOSE_TIMEOUT, require_tokio};

/// How often a member that is joining is asked whether it has its new generation.
const JOIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Records are taken several at a time while they are transformed within [`QUICK_RUN`], so that
/// they share the cost of the taking.
const MAX_RUN_RECORDS: usize = 512;
const QUICK_RUN: Duration = Duration::from_millis(1);
/// A transform that has turned slow may run this far past the commit interval to finish the records
/// that were taken. The rest are then read again.
const MAX_OVERRUN: Duration = Duration::from_millis(100);

/// Turns a group's records into other records, so that readers of committed records see the output
/// of each input exactly once.
///
/// The output and the group's offsets are committed in one transaction. After an abort, the loop
/// reads the same input again, so a transform can be called more than once for a record, and
/// should have no effect outside its transaction.
#[derive(Debug)]
#[must_use = "it does nothing until `run` is awaited"]
pub struct ExactlyOnce {
    consumer: Consumer,
    producer: Producer,
    commit_interval: Duration,
    max_attempts: u32,
}

/// The records that one transaction has taken from the consumer.
struct Input {
    batches: Vec<Batch>,
    /// Those that it had no time left for. They follow the last of `batches`.
    left_over: Option<Batch>,
}

/// Why a transaction did not commit.
enum Failure {
    /// It never will, so its input can be read again.
    Aborted(Error),
    Fatal(Error),
}

impl From<TransactionError> for Failure {
    fn from(error: TransactionError) -> Self {
        let told = error.cause().retold(&error);
        match error.recovery() {
            Recovery::Retry | Recovery::Abort => Self::Aborted(told),
            _ => Self::Fatal(told),
        }
    }
}

impl ExactlyOnce {
    /// Builds the consumer, whose own commits are turned off. `producer` needs a `transactional.id`
    /// that no other running process has.
    ///
    /// # Errors
    ///
    /// If the producer is not transactional, or the consumer has a bad setting, no group, or
    /// `auto.offset.reset=latest`.
    pub fn new(consumer: ConsumerBuilder, producer: Producer) -> Result<Self, Error> {
        let needs = |what| {
            Error::new(
                ErrorKind::Config,
                format!("an exactly-once loop needs {what}"),
            )
        };
        if producer.config().transactional_id.is_none() {
            return Err(needs("a producer with a transactional.id"));
        }
        let consumer = consumer
            .partition_streams(false)
            .set("enable.auto.commit", "false")
            .build()?;
        if consumer.config().group_id.is_none() {
            return Err(needs("a consumer with a group.id"));
        }
        // The start would be stored only with the first transaction, and a partition that changed
        // hands before that would start again at a later end.
        if consumer.config().offset_reset == OffsetReset::Latest {
            return Err(needs(
                "auto.offset.reset=earliest or none, since latest can skip input; to start at the \
                 end, store that offset for the group first",
            ));
        }
        consumer.expect_drops();
        Ok(Self {
            consumer,
            producer,
            commit_interval: Duration::from_millis(100),
            max_attempts: 20,
        })
    }

    /// The consumer. Clone it to see its lag, or to end the loop by closing it.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// How long a transaction takes more records (100 ms). It commits sooner when none is waiting.
    pub fn commit_interval(self, interval: Duration) -> Self {
        Self {
            commit_interval: interval,
            ..self
        }
    }

    /// Ends with an error when this many transactions in a row have not committed (20).
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self {
            max_attempts: attempts,
            ..self
        }
    }

    /// Calls `transform` for each record, in each partition's order, until the consumer is closed.
    /// It writes through the transaction that it is given. If it fails, the transaction is aborted
    /// and tried again.
    ///
    /// # Errors
    ///
    /// If reading fails, the producer is fenced, or the attempts are used up. The consumer is then
    /// closed. Whatever the error, a new loop goes on from the last transaction that committed.
    pub async fn run<E: fmt::Display>(
        self,
        mut transform: impl AsyncFnMut(&Message, &Transaction) -> Result<(), E>,
    ) -> Result<(), Error> {
        require_tokio("an exactly-once loop")?;
        let ended = self.run_until_closed(&mut transform).await;
        // Every offset was committed with its transaction, so the close has none to lose.
        let _ = self.consumer.close(CLOSE_TIMEOUT).await;
        ended
    }

    async fn run_until_closed<E: fmt::Display>(
        &self,
        transform: &mut impl AsyncFnMut(&Message, &Transaction) -> Result<(), E>,
    ) -> Result<(), Error> {
        // This ends a transaction that an earlier run left open, whose offsets the consumer waits for.
        if let Err(error) = self.producer.init_transactions().await
            && let Failure::Fatal(error) = error.into()
        {
            return Err(error);
        }
        let backoff = Backoff::millis(100, 5000);
        let mut random = fastrand::Rng::new();
        let mut failures = 0;
        while let Some(first) = poll_fn(|cx| self.consumer.poll_recv_up_to(1, cx)).await? {
            let mut input = Input {
                batches: vec![first],
                left_over: None,
            };
            let cause = match self.transact(&mut input, transform).await {
                Ok(()) => {
                    self.finish(input);
                    failures = 0;
                    continue;
                }
                Err(Failure::Aborted(cause)) => cause,
                Err(Failure::Fatal(error)) => return Err(error),
            };
            failures += 1;
            if failures >= self.max_attempts {
                let message = format_args!("{failures} transactions in a row failed: {cause}");
                return Err(cause.retold(message));
            }
            tracing::warn!(%cause, "a transaction was aborted, so its input is read again");
            for batch in input.batches {
                self.consumer.rewind(&batch);
            }
            tokio::time::sleep(backoff.after(failures, &mut random)).await;
        }
        Ok(())
    }

    /// The input's transaction has committed.
    fn finish(&self, input: Input) {
        for batch in input.batches {
            batch.done();
            if !batch.is_current() {
                self.consumer.note_committed(&batch);
            }
        }
        if let Some(left_over) = input.left_over {
            self.consumer.rewind(&left_over);
        }
    }

    /// `input` starts with one record, and gains each further one that is taken from the consumer.
    async fn transact<E: fmt::Display>(
        &self,
        input: &mut Input,
        transform: &mut impl AsyncFnMut(&Message, &Transaction) -> Result<(), E>,
    ) -> Result<(), Failure> {
        let transaction = self.producer.transaction().await?;
        let begun_at = Instant::now();
        let give_up_after = self.commit_interval.saturating_add(MAX_OVERRUN);
        let mut elapsed = Duration::ZERO;
        let mut run_records = 1;
        while let Some(batch) = input.batches.last_mut() {
            let run_began = elapsed;
            let mut transformed = 0;
            for message in batch.messages() {
                let outcome = transform(&message, &transaction).await;
                outcome.map_err(|error| transform_failure(&message, &error))?;
                transformed += 1;
                elapsed = begun_at.elapsed();
                if elapsed >= give_up_after {
                    break;
                }
            }
            input.left_over = batch.split_off(transformed);
            if elapsed >= self.commit_interval {
                break;
            }
            let was_quick = elapsed - run_began < QUICK_RUN;
            run_records = if was_quick {
                MAX_RUN_RECORDS.min(2 * run_records)
            } else {
                1
            };
            match self.take_if_waiting(run_records)? {
                Some(next) => input.batches.push(next),
                None => break,
            }
        }
        let member = self.owner_of(&input.batches).await?;
        transaction
            .send_offsets(offsets_after(&input.batches, &member))
            .await?;
        self.commit(transaction).await
    }

    fn take_if_waiting(&self, most: usize) -> Result<Option<Batch>, Failure> {
        let mut context = Context::from_waker(Waker::noop());
        match self.consumer.poll_recv_up_to(most, &mut context) {
            Poll::Ready(next) => next.map_err(Failure::Fatal),
            Poll::Pending => Ok(None),
        }
    }

    /// An identity that the member had while it still owned all of `input`. A partition gets another
    /// owner only in a later generation, and the coordinator then refuses this one's offsets. The
    /// member itself can lose a partition by its own clock, and get it back in the same generation.
    async fn owner_of(&self, input: &[Batch]) -> Result<GroupMember, Failure> {
        loop {
            let member = self.consumer.member();
            if !input.iter().all(Batch::is_current) {
                let message = "a partition was lost or sought before its records were committed";
                return Err(Failure::Aborted(Error::new(ErrorKind::NotOwned, message)));
            }
            match member {
                Some(member) => return Ok(member),
                None => tokio::time::sleep(JOIN_POLL_INTERVAL).await,
            }
        }
    }

    /// A commit of unknown outcome is never given up for a new attempt, which could double its output.
    async fn commit(&self, transaction: Transaction) -> Result<(), Failure> {
        let mut outcome = transaction.commit().await;
        let mut waits = 1;
        loop {
            match outcome {
                Ok(()) => return Ok(()),
                Err(CommitError::Aborted(cause)) => return Err(Failure::Aborted(cause)),
                Err(CommitError::Unknown(commit)) if waits < self.max_attempts => {
                    waits += 1;
                    outcome = commit.retry().await;
                }
                Err(error) => return Err(Failure::Fatal(error.into())),
            }
        }
    }
}

fn transform_failure(message: &Message, error: &impl fmt::Display) -> Failure {
    let text = format!(
        "the transform failed at topic {:?}, partition {}, offset {}: {error:#}",
        message.topic(),
        message.partition(),
        message.offset()
    );
    Failure::Aborted(Error::new(ErrorKind::Handler, text))
}

fn offsets_after(input: &[Batch], member: &GroupMember) -> GroupOffsets {
    let mut offsets =
        GroupOffsets::new(member.group_id()).member(member.generation(), member.member_id());
    if let Some(id) = member.instance_id() {
        offsets = offsets.instance(id);
    }
    let is_same_partition = |one: &Batch, next: &Batch| {
        one.partition() == next.partition() && one.topic() == next.topic()
    };
    for last in input.chunk_by(is_same_partition).filter_map(<[_]>::last) {
        let stored = StoredOffset {
            offset: last.next_offset(),
            leader_epoch: last.next_epoch(),
            metadata: String::new(),
        };
        offsets = offsets.stored_offset(last.topic(), last.partition(), stored);
    }
    offsets
}
