//! Handling different keys in parallel, and each key in sequence.

mod schedule;

use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::hash::{BuildHasher, Hash, RandomState};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::{Backoff, Error, ErrorKind};
use kurier_consumer::internal::Read;
use kurier_consumer::{Checkpoint, Message, Reader};
use tokio::runtime::Handle;
use tokio::task::{self, JoinError, JoinSet};

use schedule::{OrderKey, Schedule};

type Handling = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

/// Hands a [`Reader`]'s records to a handler: different keys in parallel, each key in sequence.
///
/// A record that fails, or whose handler panics, is tried again while its key waits and other keys
/// go on. Records with a null key are handled in their partition's order.
///
/// Handlers run as tasks on the caller's Tokio runtime, and are started only within
/// [`Processor::next`]. Dropping the processor cancels them. Records past a [`Checkpoint`] may have
/// been handled too, so after a restart a handler can see a record again.
#[must_use = "it does nothing until `next` or `run` is awaited"]
pub struct Processor {
    /// `None` once the reader has ended, or the processor is stopping.
    reader: Option<Reader>,
    handler: Arc<dyn Fn(Message, u32) -> Handling + Send + Sync>,
    key_of: Box<dyn Fn(&Message) -> OrderKey + Send + Sync>,
    concurrency: usize,
    max_records: usize,
    max_bytes: usize,
    max_attempts: Option<u32>,
    backoff: Backoff,
    random: fastrand::Rng,
    schedule: Schedule,
    running: JoinSet<Result<(), String>>,
    running_keys: HashMap<task::Id, OrderKey>,
    retries: JoinSet<OrderKey>,
    stopping: bool,
    failure: Option<Error>,
}

impl Processor {
    /// `handler` gets a record and the number of this attempt at it, from 1. To set a record aside,
    /// write it elsewhere at some attempt and return `Ok`.
    pub fn new<F, E>(
        reader: Reader,
        handler: impl Fn(Message, u32) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        let hasher = RandomState::new();
        Self {
            reader: Some(reader),
            handler: Arc::new(move |message, attempt| {
                let handling = handler(message, attempt);
                Box::pin(async { handling.await.map_err(|error| format!("{error:#}")) })
            }),
            key_of: Box::new(move |message| {
                OrderKey(hasher.hash_one(message.key().ok_or(message.partition())))
            }),
            concurrency: 64,
            max_records: 10_000,
            max_bytes: 32 << 20,
            max_attempts: None,
            backoff: Backoff::millis(100, 10_000),
            random: fastrand::Rng::new(),
            schedule: Schedule::default(),
            running: JoinSet::new(),
            running_keys: HashMap::new(),
            retries: JoinSet::new(),
            stopping: false,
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
    /// A key that is stuck therefore halts the others once its own records fill that room.
    pub fn max_pending(self, records: usize, bytes: usize) -> Self {
        Self {
            max_records: records.max(1),
            max_bytes: bytes.max(1),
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

    /// Works until a partition's checkpoint moves, and returns it; or `None` when all is done.
    /// Dropped before it returns, it has lost nothing.
    ///
    /// # Errors
    ///
    /// If the reader fails, or a record has used its attempts. The handlers that are running finish
    /// first, and their checkpoints come before the error. Later calls give it again.
    #[allow(clippy::should_implement_trait, reason = "it is async, and can fail")]
    pub async fn next(&mut self) -> Result<Option<Checkpoint>, Error> {
        if Handle::try_current().is_err() {
            let message = "a processor runs its handlers on Tokio; await it within a runtime";
            return Err(Error::new(ErrorKind::System, message));
        }
        loop {
            while let Some(ended) = self.running.try_join_next_with_id() {
                self.settle(ended);
            }
            self.start_handlers();
            if let Some(checkpoint) = self.schedule.take_checkpoint() {
                return Ok(Some(checkpoint));
            }
            let has_room =
                self.schedule.records < self.max_records && self.schedule.bytes < self.max_bytes;
            let reader = if has_room { self.reader.as_mut() } else { None };
            tokio::select! {
                Some(ended) = self.running.join_next_with_id() => self.settle(ended),
                Some(rested) = self.retries.join_next() => match rested {
                    Ok(key) => self.schedule.release(key),
                    Err(error) => {
                        let message = format!("a retry needs the runtime's timer: {error}");
                        self.fail(Error::new(ErrorKind::System, message));
                    }
                },
                Some(read) = read_next(reader) => match read {
                    Ok(Some(Read::Message(message))) => {
                        self.schedule.add((self.key_of)(&message), &message);
                    }
                    Ok(Some(Read::Position(position))) => self.schedule.note_position(position),
                    Ok(None) => self.reader = None,
                    Err(error) => self.fail(error),
                },
                else => return self.failure.clone().map_or(Ok(None), Err),
            }
        }
    }

    /// Works to the reader's end, for a program that keeps no checkpoints.
    ///
    /// # Errors
    ///
    /// As [`Processor::next`].
    pub async fn run(mut self) -> Result<(), Error> {
        while self.next().await?.is_some() {}
        Ok(())
    }

    /// Reads and starts nothing more. [`Processor::next`] then waits for the handlers that are
    /// running, gives their checkpoints, and ends.
    pub fn stop(&mut self) {
        self.stopping = true;
        self.reader = None;
        self.retries = JoinSet::new();
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.stop();
    }

    fn start_handlers(&mut self) {
        while !self.stopping
            && self.running.len() < self.concurrency
            && let Some((key, next)) = self.schedule.start_next()
        {
            let handler = self.handler.clone();
            let message = next.message.clone();
            let attempt = next.attempts;
            // Called within the task, so that a panic before its first await is caught too.
            let task = self
                .running
                .spawn(async move { handler(message, attempt).await });
            self.running_keys.insert(task.id(), key);
        }
    }

    fn settle(&mut self, ended: Result<(task::Id, Result<(), String>), JoinError>) {
        let (task, result) = ended.unwrap_or_else(|error| (error.id(), Err(error.to_string())));
        let Some(key) = self.running_keys.remove(&task) else {
            return;
        };
        let Err(error) = result else {
            return self.schedule.finish(key);
        };
        let Some(failed) = self.schedule.first(key) else {
            return;
        };
        let topic = failed.message.topic();
        let partition = failed.message.partition();
        let offset = failed.message.offset();
        let attempts = failed.attempts;
        if self.max_attempts.is_some_and(|most| attempts >= most) {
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
        if !self.stopping {
            let wait = self.backoff.after(attempts, &mut self.random);
            self.retries.spawn(async move {
                tokio::time::sleep(wait).await;
                key
            });
        }
    }
}

/// `None` at once if there is no reader to ask.
async fn read_next(reader: Option<&mut Reader>) -> Option<Result<Option<Read>, Error>> {
    let reader = reader?;
    Some(poll_fn(|cx| reader.poll_read(cx)).await)
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Processor")
            .field("pending", &self.schedule.records)
            .field("running", &self.running.len())
            .finish_non_exhaustive()
    }
}
