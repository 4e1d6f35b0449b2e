//! Handling different keys in parallel, and each key in sequence.

mod dead_letter;
mod from_group;
mod from_reader;
mod pending;
mod schedule;
mod source;

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::{Backoff, Error, ErrorKind};
use kurier_consumer::{Checkpoint, Consumer, Message, Reader};
use kurier_producer::Topic;
use tokio::task::{self, AbortHandle, JoinError, JoinSet};

use crate::running::{CLOSE_TIMEOUT, require_tokio};
use dead_letter::DeadLetters;
use from_group::GroupSource;
use from_reader::ReaderSource;
use pending::{Amount, PendingRecord};
use schedule::{OrderKey, Queued, Schedule, Turn};
use source::Arrival;

/// How often handlers are looked at while their partition is being given up.
const HANDOVER_POLL_INTERVAL: Duration = Duration::from_millis(10);

type Handling = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

/// Hands the records of a [`Consumer`] or a [`Reader`] to a handler: different keys in parallel,
/// each key in sequence.
///
/// A record that fails, or whose handler panics, is tried again while its key waits and other keys
/// go on. Records with a null key are handled in their partition's order.
///
/// Handlers run as tasks on the caller's Tokio runtime, and are started only within
/// [`Processor::run`] or [`Processor::next`]. Dropping the processor cancels them. Records past a
/// commit or a [`Checkpoint`] may have been handled too, so after a crash a handler can see a
/// record again.
#[must_use = "it does nothing until `next` or `run` is awaited"]
pub struct Processor {
    source: Source,
    handler: Arc<dyn Fn(Message, u32) -> Handling + Send + Sync>,
    key_of: Box<dyn Fn(&Message) -> OrderKey + Send + Sync>,
    concurrency: usize,
    max_pending: Amount,
    max_attempts: Option<u32>,
    dead_letters: Option<DeadLetters>,
    backoff: Backoff,
    random: fastrand::Rng,
    schedule: Schedule,
    running: JoinSet<Result<(), String>>,
    attempts: HashMap<task::Id, Attempt>,
    /// The pause before the next look for handlers that have outlasted their partition.
    pause: JoinSet<()>,
    retries: JoinSet<Turn>,
    is_stopping: bool,
    failure: Option<Error>,
}

/// A handler that is running.
struct Attempt {
    turn: Turn,
    task: AbortHandle,
}

enum Source {
    Reader(ReaderSource),
    Group(GroupSource),
}

impl Source {
    async fn next(&mut self, limit: Amount) -> Option<Arrival> {
        match self {
            Self::Reader(reader) => reader.next(limit).await,
            Self::Group(group) => group.next(limit).await,
        }
    }
}

impl Processor {
    /// Handles a reader's records. `handler` gets a record and the number of this attempt at it,
    /// from 1.
    pub fn new<F, E>(
        reader: Reader,
        handler: impl Fn(Message, u32) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        Self::over(Source::Reader(ReaderSource::new(reader)), handler)
    }

    /// Handles a consumer's records, and marks each done when its handler returns `Ok`. `handler` is
    /// as for [`Processor::new`].
    ///
    /// From here on the consumer gives its records to the processor alone. Its clones can still
    /// show its lag, pause and seek, and closing one of them ends the processor.
    pub fn for_group<F, E>(
        consumer: Consumer,
        handler: impl Fn(Message, u32) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        Self::over(Source::Group(GroupSource::new(consumer)), handler)
    }

    fn over<F, E>(
        source: Source,
        handler: impl Fn(Message, u32) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        let hasher = RandomState::new();
        Self {
            source,
            handler: Arc::new(move |message, attempt| {
                let handling = handler(message, attempt);
                Box::pin(async { handling.await.map_err(|error| format!("{error:#}")) })
            }),
            key_of: Box::new(move |message| {
                let key = message.key().ok_or(message.partition());
                OrderKey(hasher.hash_one((message.topic(), key)))
            }),
            concurrency: 64,
            max_pending: Amount {
                records: 10_000,
                bytes: 32 << 20,
            },
            max_attempts: None,
            dead_letters: None,
            backoff: Backoff::millis(100, 10_000),
            random: fastrand::Rng::new(),
            schedule: Schedule::default(),
            running: JoinSet::new(),
            attempts: HashMap::new(),
            pause: JoinSet::new(),
            retries: JoinSet::new(),
            is_stopping: false,
            failure: None,
        }
    }

    /// Keeps in sequence the records for which `key` is equal, in place of those with equal keys.
    pub fn order_by<K: Hash>(self, key: impl Fn(&Message) -> K + Send + Sync + 'static) -> Self {
        let hasher = RandomState::new();
        Self {
            key_of: Box::new(move |message| OrderKey(hasher.hash_one(key(message)))),
            ..self
        }
    }

    /// How many handlers may run at once (64; at least 1).
    pub fn concurrency(self, handlers: usize) -> Self {
        Self {
            concurrency: handlers.max(1),
            ..self
        }
    }

    /// Reading pauses while this many records, or bytes of them, are not done (10,000 and 32 MiB).
    ///
    /// Each partition has a share of that, so a key that is stuck halts only its own partition.
    pub fn max_pending(self, records: usize, bytes: usize) -> Self {
        Self {
            max_pending: Amount { records, bytes },
            ..self
        }
    }

    /// Ends with an error when a record has failed this often. By default it is tried for ever.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self {
            max_attempts: Some(attempts),
            ..self
        }
    }

    /// Writes a record to `topic` once its handler has failed this often, and goes on with its key.
    ///
    /// The record is done only when `topic` has stored it. A write that fails is tried again, and
    /// counts toward [`Processor::max_attempts`].
    pub fn dead_letter(self, topic: Topic, attempts: u32) -> Self {
        let attempts = attempts.max(1);
        Self {
            dead_letters: Some(DeadLetters { topic, attempts }),
            ..self
        }
    }

    /// The wait before a record's first retry, and the most that it doubles to (100 ms and 10 s).
    pub fn retry_backoff(self, first: Duration, longest: Duration) -> Self {
        Self {
            backoff: Backoff {
                base: first,
                max: longest,
            },
            ..self
        }
    }

    /// Works until a reader's checkpoint moves, and returns it; or `None` when all is done. A group
    /// stores its own offsets, so on a group it returns only at the end. Dropped before it returns,
    /// it has lost nothing.
    ///
    /// # Errors
    ///
    /// If reading fails, or a record has used its attempts. The handlers that are running finish
    /// first, and their work is checkpointed or committed. Later calls give the error again.
    #[allow(clippy::should_implement_trait, reason = "it is async, and can fail")]
    pub async fn next(&mut self) -> Result<Option<Checkpoint>, Error> {
        require_tokio("a processor")?;
        loop {
            if self.is_stopping {
                self.cancel_outlasting_handlers();
            }
            while let Some(ended) = self.running.try_join_next_with_id() {
                self.settle(ended);
            }
            self.start_handlers();
            if let Source::Reader(reader) = &mut self.source
                && let Some(checkpoint) = reader.take_checkpoint()
            {
                return Ok(Some(checkpoint));
            }
            tokio::select! {
                Some(ended) = self.running.join_next_with_id() => self.settle(ended),
                Some(rested) = self.retries.join_next() => match rested {
                    Ok(turn) => self.schedule.retry(turn),
                    Err(error) => {
                        let message = format!("a retry needs the runtime's timer: {error}");
                        self.fail(Error::new(ErrorKind::System, message));
                    }
                },
                Some(Ok(())) = self.pause.join_next() => self.cancel_outlasting_handlers(),
                Some(arrival) = self.source.next(self.max_pending) => self.take(arrival),
                else => break,
            }
        }
        if let Source::Group(group) = &self.source
            && let Err(error) = group.consumer.close(CLOSE_TIMEOUT).await
        {
            self.failure.get_or_insert(error);
        }
        self.failure.clone().map_or(Ok(None), Err)
    }

    /// Works until the reader ends or the consumer is closed. However it ends, the consumer is
    /// closed when it returns.
    ///
    /// # Errors
    ///
    /// As [`Processor::next`].
    pub async fn run(mut self) -> Result<(), Error> {
        while self.next().await?.is_some() {}
        Ok(())
    }

    /// Reads and starts nothing more. [`Processor::next`] then waits for the handlers that are
    /// running, gives their checkpoints or commits their work, and ends.
    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.retries = JoinSet::new();
        self.schedule.discard(|_| true);
        match &mut self.source {
            Source::Reader(reader) => reader.stop(),
            Source::Group(group) => group.stop(),
        }
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.stop();
    }

    fn take(&mut self, arrival: Arrival) {
        match arrival {
            Arrival::Record(record) => self.schedule.add((self.key_of)(&record.message), record),
            Arrival::Position => {}
            Arrival::Revoked => {
                self.schedule.discard(PendingRecord::is_withdrawn);
                self.cancel_outlasting_handlers();
            }
            Arrival::Closed => self.stop(),
            Arrival::Failed(error) => self.fail(error),
        }
    }

    /// A handler that went on after its partition had gone could overwrite the next owner's work.
    /// Nothing signals that moment, so it is looked for until no handler may outlast its partition.
    fn cancel_outlasting_handlers(&mut self) {
        if let Source::Reader(_) = self.source {
            return;
        }
        let mut may_outlast = false;
        for attempt in self.attempts.values() {
            let Some(Queued { record, .. }) = self.schedule.get_mut(attempt.turn) else {
                continue;
            };
            if !record.message.is_current() {
                attempt.task.abort();
            } else if self.is_stopping || record.is_withdrawn() {
                may_outlast = true;
            }
        }
        if may_outlast && self.pause.is_empty() {
            self.pause
                .spawn(async { tokio::time::sleep(HANDOVER_POLL_INTERVAL).await });
        }
    }

    fn start_handlers(&mut self) {
        while self.running.len() < self.concurrency
            && let Some((turn, next)) = self.schedule.start_next()
        {
            let message = next.record.message.clone();
            let attempt = next.attempts;
            let task = match &self.dead_letters {
                Some(dead_letters) if attempt > dead_letters.attempts => {
                    let error = next.handler_error.clone();
                    self.running
                        .spawn(dead_letters.clone().write(message, error))
                }
                _ => {
                    let handler = self.handler.clone();
                    // Called within the task, so that a panic before its first await is caught too.
                    self.running
                        .spawn(async move { handler(message, attempt).await })
                }
            };
            self.attempts.insert(task.id(), Attempt { turn, task });
        }
    }

    fn settle(&mut self, ended: Result<(task::Id, Result<(), String>), JoinError>) {
        let was_cancelled = ended.as_ref().is_err_and(JoinError::is_cancelled);
        let (task, result) = ended.unwrap_or_else(|error| (error.id(), Err(error.to_string())));
        let Some(Attempt { turn, .. }) = self.attempts.remove(&task) else {
            return;
        };
        // Otherwise the runtime has cancelled it, and the record still holds its key back.
        if was_cancelled
            && self
                .schedule
                .get_mut(turn)
                .is_some_and(|queued| queued.record.is_withdrawn())
        {
            self.schedule.remove(turn);
            return;
        }
        if let Err(error) = result {
            return self.take_failure(turn, error);
        }
        let Some(record) = self.schedule.remove(turn) else {
            return;
        };
        match &mut self.source {
            Source::Reader(reader) => reader.finish(&record),
            Source::Group(_) => record.message.done(),
        }
    }

    fn take_failure(&mut self, turn: Turn, error: String) {
        let Some(failed) = self.schedule.suspend(turn) else {
            return;
        };
        let topic = failed.record.message.topic();
        let partition = failed.record.message.partition();
        let offset = failed.record.message.offset();
        let attempts = failed.attempts;
        let handler_attempts = (self.dead_letters.as_ref()).map_or(u32::MAX, |dead| dead.attempts);
        let is_dead_letter_next = attempts == handler_attempts;
        if !is_dead_letter_next && self.max_attempts.is_some_and(|most| attempts >= most) {
            let message = format!(
                "the handler failed attempt {attempts} at topic {topic:?}, partition {partition}, \
                 offset {offset}: {error}"
            );
            return self.fail(Error::new(ErrorKind::Handler, message));
        }
        tracing::warn!(
            topic,
            partition,
            offset,
            attempts,
            error,
            "the handler failed"
        );
        if attempts <= handler_attempts {
            failed.handler_error = error;
        }
        if self.is_stopping || failed.record.is_withdrawn() {
            self.schedule.remove(turn);
        } else if is_dead_letter_next {
            self.schedule.retry(turn);
        } else {
            let wait = self.backoff.after(attempts, &mut self.random);
            self.retries.spawn(async move {
                tokio::time::sleep(wait).await;
                turn
            });
        }
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Processor")
            .field("running", &self.running.len())
            .finish_non_exhaustive()
    }
}
