//! The caller's side of reading assigned partitions.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};
use std::vec;

use kurier_admin::Client;
use kurier_cluster::io::{Driver, block_on};
use kurier_cluster::{Address, Clock, Error};
use kurier_protocol::list_offsets::IsolationLevel;

use crate::buffer::FetchBuffer;
use crate::config::{ConsumerConfig, TopicAssignment};
use crate::core::ConsumerCore;
use crate::message::{Message, PartitionBatch};
use crate::position::{Checkpoint, Position};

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
        self.config.isolation = IsolationLevel::new(read_committed);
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

    /// Starts reading, on the client's thread. It waits for no network.
    pub fn open(self) -> Reader {
        let connections = self.config.client.clone();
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
    /// What is left of the batch that is being given.
    messages: vec::IntoIter<Message>,
    /// What is left of the buffer entry that is being given, and the position that follows it.
    batches: vec::IntoIter<PartitionBatch>,
    position: Option<Checkpoint>,
    /// Why a batch could not be unpacked.
    failure: Option<Error>,
}

impl Reader {
    /// Starts on the settings.
    pub fn builder(client: &Client, topic: &str) -> ReaderBuilder {
        ReaderBuilder {
            client: client.clone(),
            config: ConsumerConfig::new(client.config()),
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
        match self.messages.next() {
            Some(message) => Ok(Some(message)),
            None => poll_fn(|cx| self.poll_message(cx)).await,
        }
    }

    /// The blocking twin of [`Reader::recv`].
    pub fn recv_blocking(&mut self) -> Result<Option<Message>, Error> {
        match self.messages.next() {
            Some(message) => Ok(Some(message)),
            None => block_on(self.recv()),
        }
    }

    fn with_core(
        config: ConsumerConfig,
        assignment: TopicAssignment,
        known_brokers: Vec<Address>,
        seed: u64,
    ) -> (Self, ConsumerCore) {
        let buffer = Arc::new(FetchBuffer::default());
        let core = ConsumerCore::new(config, assignment, buffer.clone(), known_brokers, seed);
        let reader = Self {
            buffer,
            messages: vec::IntoIter::default(),
            batches: vec::IntoIter::default(),
            position: None,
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

    /// Takes the buffer's next entry. Returns false at the end.
    fn poll_refill(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Error>> {
        let Some(fetched) = ready!(self.buffer.poll_next(cx))? else {
            return Poll::Ready(Ok(false));
        };
        self.batches = fetched.batches.into_iter();
        self.position = Some(fetched.position);
        Poll::Ready(Ok(true))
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

    /// The memory that is held by what has been fetched and not yet taken.
    pub fn buffered_bytes(&self) -> usize {
        self.buffer.bytes()
    }

    /// The next record or position, or `None` at the end.
    pub fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Read>, Error>> {
        loop {
            if let Some(message) = self.messages.next() {
                return Poll::Ready(Ok(Some(Read::Message(message))));
            } else if let Some(error) = &self.failure {
                return Poll::Ready(Err(error.clone()));
            } else if let Some(batch) = self.batches.next() {
                match batch.unpack() {
                    Ok(messages) => self.messages = messages.into_iter(),
                    Err(error) => {
                        self.failure = Some(error);
                        self.buffer.abandon();
                    }
                }
            } else if let Some(position) = self.position.take() {
                return Poll::Ready(Ok(Some(Read::Position(position))));
            } else if !ready!(self.poll_refill(cx))? {
                return Poll::Ready(Ok(None));
            }
        }
    }

    /// [`Reader::recv`], or `Pending` if that would wait. Nothing is woken later.
    pub fn try_recv(&mut self) -> Poll<Result<Option<Message>, Error>> {
        self.poll_message(&mut Context::from_waker(Waker::noop()))
    }

    /// The next batch, still packed. It is not for use beside [`Reader::recv`].
    pub async fn recv_batch(&mut self) -> Result<Option<PartitionBatch>, Error> {
        loop {
            if let Some(batch) = self.batches.next() {
                return Ok(Some(batch));
            }
            if !poll_fn(|cx| self.poll_refill(cx)).await? {
                return Ok(None);
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.buffer.abandon();
    }
}

#[cfg(test)]
mod tests {
    use kurier_cluster::{ClientConfig, ErrorKind};

    use super::*;

    #[test]
    fn a_core_that_stops_early_is_an_error_and_not_the_end() {
        let config = ConsumerConfig::new(&ClientConfig::default());
        let (mut reader, core) = Reader::build_parts(config, "orders", Position::Beginning, &[], 1);
        drop(core);
        assert_eq!(
            reader.recv_blocking().unwrap_err().kind(),
            ErrorKind::System
        );
    }
}
