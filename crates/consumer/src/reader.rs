//! The caller's side of reading assigned partitions.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use kurier_admin::Client;
use kurier_cluster::io::{Driver, block_on};
use kurier_cluster::{Address, Clock, Error};

use crate::buffer::{Command, FetchBuffer, Source};
use crate::config::{ConsumerConfig, GapPolicy, TopicAssignment};
use crate::core::ConsumerCore;
use crate::notice::Notice;
use crate::position::{Checkpoint, Position};
use crate::records::{Batch, Message, PartitionBatch};

/// Settings for a [`Reader`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderBuilder {
    client: Client,
    config: ConsumerConfig,
    assignment: TopicAssignment,
}

impl ReaderBuilder {
    /// Where a partition starts that has no position of its own. The default is the beginning.
    pub fn start(mut self, start: Position) -> Self {
        self.assignment.default_start = start;
        self
    }

    /// Assigns a partition. With none assigned, the reader takes all, and any that are added.
    pub fn partition(mut self, partition: u32, start: Position) -> Self {
        self.assignment.chosen.insert(partition, start);
        self
    }

    /// Starts partitions at stored [`Checkpoint`]s. It has no bearing on which partitions are read.
    ///
    /// It also takes pairs of a partition and an offset. A pair names no topic id, so the reader
    /// cannot tell whether the topic has been made again since.
    pub fn resume(mut self, checkpoints: impl IntoIterator<Item: Into<Checkpoint>>) -> Self {
        for checkpoint in checkpoints {
            let checkpoint = checkpoint.into();
            self.assignment
                .checkpoints
                .insert(checkpoint.partition, checkpoint);
        }
        self
    }

    /// Whether to leave out aborted transactions, and wait for open ones (`isolation.level`, on).
    pub fn read_committed(mut self, read_committed: bool) -> Self {
        self.config.client.read_committed = read_committed;
        self
    }

    /// Ends at the end that each partition's log has when the reader starts, in place of waiting
    /// for more.
    ///
    /// A transaction that is open then is waited for, and read to its last record if it commits. If
    /// it stays open for the [retry timeout](Self::retry_timeout), the reader fails and says so.
    pub fn stop_at_end(mut self, stop_at_end: bool) -> Self {
        self.config.stop_at_end = stop_at_end;
        self
    }

    /// How long a partition may stay unreadable before the reader fails (60 s).
    pub fn retry_timeout(mut self, timeout: Duration) -> Self {
        self.config.retry_timeout = timeout;
        self
    }

    /// What to do when the log no longer holds the next offset. By default a reader fails.
    pub fn on_gap(mut self, policy: GapPolicy) -> Self {
        self.config.on_gap = Some(policy);
        self
    }

    /// Starts reading, on the client's thread. It waits for no network.
    pub fn open(self) -> Reader {
        let connections = Arc::new(self.config.client.clone());
        let brokers = self.client.known_brokers();
        let (reader, core) =
            Reader::with_core(self.config, self.assignment, brokers, fastrand::u64(..));
        let driver = Driver::new(core, connections, Clock::System(Instant::now()));
        driver.spawn_on(self.client.thread().clone());
        reader
    }
}

/// What a reader finds next.
#[derive(Debug)]
pub enum Read {
    /// A record.
    Message(Message),
    /// Every record of the partition before this checkpoint has been given.
    Position(Checkpoint),
}

/// Reads a topic's partitions, each in order, and follows their leaders. It joins no group and
/// stores no offsets. It fetches about 16 MiB ahead, however far behind it is.
#[derive(Debug)]
pub struct Reader {
    buffer: Arc<FetchBuffer>,
    /// What is left of the records that are being given.
    current: Option<Batch>,
    /// The error that ended the reader.
    failure: Option<Error>,
}

impl Reader {
    /// Starts on the settings.
    pub fn builder(client: &Client, topic: &str) -> ReaderBuilder {
        ReaderBuilder {
            client: client.clone(),
            config: ConsumerConfig::for_reader(client.config()),
            assignment: TopicAssignment::whole_topic(topic),
        }
    }

    /// The next record, or `None` at the end. Dropped before it returns, it has taken nothing.
    ///
    /// # Errors
    ///
    /// If the cluster or the topic cannot be found at the start, a partition stays unreadable, or
    /// going on would skip records. An error ends the reader: later calls give it again.
    pub async fn recv(&mut self) -> Result<Option<Message>, Error> {
        match self.current.as_mut().and_then(Batch::pop_message) {
            Some(message) => Ok(Some(message)),
            None => poll_fn(|cx| self.poll_message(cx)).await,
        }
    }

    /// The blocking twin of [`Reader::recv`].
    pub fn recv_blocking(&mut self) -> Result<Option<Message>, Error> {
        match self.current.as_mut().and_then(Batch::pop_message) {
            Some(message) => Ok(Some(message)),
            None => block_on(self.recv()),
        }
    }

    /// The gaps that were passed since the last call, under [`GapPolicy::Report`]. Each is also logged.
    pub fn take_notices(&self) -> Vec<Notice> {
        self.buffer.take_notices()
    }

    fn with_core(
        config: ConsumerConfig,
        assignment: TopicAssignment,
        known_brokers: Vec<Address>,
        seed: u64,
    ) -> (Self, ConsumerCore) {
        let buffer = Arc::new(FetchBuffer::for_reader(&config));
        let core =
            ConsumerCore::for_reader(config, assignment, buffer.clone(), known_brokers, seed);
        let reader = Self {
            buffer,
            current: None,
            failure: None,
        };
        (reader, core)
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Message>, Error>> {
        loop {
            match ready!(self.poll_read(cx))? {
                Some(Read::Message(message)) => return Poll::Ready(Ok(Some(message))),
                Some(Read::Position(_)) => {}
                None => return Poll::Ready(Ok(None)),
            }
        }
    }

    fn stop_core(&self) {
        self.buffer.command(Command::Close(Duration::ZERO));
    }
}

#[doc(hidden)]
impl Reader {
    /// A reader of a whole topic, and its core for the caller to drive.
    pub fn build_parts(
        config: ConsumerConfig,
        topic: &str,
        start: Position,
        checkpoints: &[Checkpoint],
        seed: u64,
    ) -> (Self, ConsumerCore) {
        let assignment = TopicAssignment {
            default_start: start,
            checkpoints: checkpoints
                .iter()
                .map(|each| (each.partition, *each))
                .collect(),
            ..TopicAssignment::whole_topic(topic)
        };
        Self::with_core(config, assignment, Vec::new(), seed)
    }

    /// How many partitions are being read.
    pub fn partition_count(&self) -> usize {
        self.buffer.lock().partition_count()
    }

    /// Stops giving a partition's records for a while, or goes on. The end waits for that too. It
    /// does not stop if that would take too much memory.
    pub fn set_held_back(&self, topic: &str, partition: u32, is_held_back: bool) {
        // A partition that is held back keeps the rest of its unpacked records.
        if is_held_back && self.buffer.memory.has_more_unpacked_than_fetchable() {
            return;
        }
        let mut state = self.buffer.lock();
        if let Ok(buffer) = state.find(topic, partition) {
            self.buffer.set_held_back(&mut state, buffer, is_held_back);
        }
    }

    /// The next record or position, or `None` at the end.
    pub fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Read>, Error>> {
        self.poll_read_ahead(usize::MAX, cx)
    }

    /// [`Reader::poll_read`], which takes up to `most` records out of the buffer at a time.
    pub fn poll_read_ahead(
        &mut self,
        most: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Read>, Error>> {
        loop {
            if let Some(batch) = &mut self.current {
                let read = match batch.pop_message() {
                    Some(message) => Read::Message(message),
                    None => {
                        let position = batch.set.checkpoint(batch.next_position());
                        self.current = None;
                        Read::Position(position)
                    }
                };
                return Poll::Ready(Ok(Some(read)));
            }
            if let Some(error) = &self.failure {
                return Poll::Ready(Err(error.clone()));
            }
            match ready!(self.buffer.poll_take(Source::Any, most, cx)) {
                Ok(Some(batch)) => self.current = Some(batch),
                Ok(None) => return Poll::Ready(Ok(None)),
                Err(error) => {
                    self.failure = Some(error);
                    self.stop_core();
                }
            }
        }
    }

    /// The memory that fetched and unpacked records take now.
    pub fn buffered_bytes(&self) -> usize {
        self.buffer.memory.used()
    }

    /// [`Reader::recv`], or `Pending` if that would wait. Nothing is woken later.
    pub fn try_recv(&mut self) -> Poll<Result<Option<Message>, Error>> {
        self.poll_message(&mut Context::from_waker(Waker::noop()))
    }

    /// The next batch, still packed. It is not for use beside [`Reader::recv`].
    pub async fn recv_batch(&mut self) -> Result<Option<PartitionBatch>, Error> {
        poll_fn(|cx| self.buffer.poll_packed(cx)).await
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stop_core();
    }
}

#[cfg(test)]
mod tests {
    use kurier_cluster::{ClientConfig, ErrorKind};

    use super::*;

    #[test]
    fn a_core_that_stops_early_is_an_error_and_not_the_end() {
        let config = ConsumerConfig::for_reader(&ClientConfig::default());
        let (mut reader, core) = Reader::build_parts(config, "orders", Position::Beginning, &[], 1);
        drop(core);
        assert_eq!(
            reader.recv_blocking().unwrap_err().kind(),
            ErrorKind::System
        );
    }
}
