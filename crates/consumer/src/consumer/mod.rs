//! The group consumer, as its caller sees it.

mod builder;
mod stream;

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use kurier_cluster::io::block_on;
use kurier_cluster::{Error, ErrorKind};
use tokio::sync::oneshot;

pub use builder::ConsumerBuilder;
pub(crate) use builder::start_core;
pub use stream::PartitionStream;

use crate::buffer::{Command, FetchBuffer, Seek, Source};
use crate::config::{ConsumerConfig, Wanted};
use crate::core::UNATTENDED_CLOSE_TIMEOUT;
use crate::notice::Notice;
use crate::position::Position;
use crate::records::{Batch, Message};
use crate::report::{CommitReport, ConsumerMetrics, GroupMember, PartitionLag};

/// Reads its share of a group's partitions, and commits only what has been marked
/// [done](Message::done). Clones are the same member.
///
/// Heartbeats and handovers run on the consumer's own thread, and do not depend on the caller. End
/// with [`Consumer::close`]. Dropping the last clone closes it too, without waiting, and so does
/// the end of the process, which waits up to 2 s.
#[derive(Clone)]
pub struct Consumer(Arc<Handle>);

/// What callers hold. The core holds the buffer alone, so this one's drop is the callers' last.
struct Handle {
    buffer: Arc<FetchBuffer>,
    config: ConsumerConfig,
    is_subscriber: bool,
    has_streams: AtomicBool,
}

impl Consumer {
    /// Starts on the settings. `bootstrap` is `host:port`, or several separated by commas.
    pub fn builder(bootstrap: impl AsRef<str>) -> ConsumerBuilder {
        ConsumerBuilder::default().set("bootstrap.servers", bootstrap)
    }

    /// The next record, or `None` once the consumer is closed. Dropped before it returns, it has
    /// taken nothing. Each partition's records come in order, and the partitions take turns.
    ///
    /// # Errors
    ///
    /// An error about one partition, such as a batch that cannot be read, is given once, and the
    /// other partitions go on. So is [`ErrorKind::WouldDeadlock`], when the messages that you hold
    /// have filled the memory for `fetch.buffer.wait.ms`. An error that ends the consumer, such as
    /// a refused login or a fenced instance id, is given by every later call too.
    #[inline]
    pub async fn recv(&self) -> Result<Option<Message>, Error> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// The blocking twin of [`Consumer::recv`].
    pub fn recv_blocking(&self) -> Result<Option<Message>, Error> {
        block_on(self.recv())
    }

    /// [`Consumer::recv`], for a hand-written future or stream.
    #[inline]
    pub fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Message>, Error>> {
        let taken = self.poll_recv_up_to(1, cx);
        taken.map_ok(|batch| batch.map(Batch::into_message))
    }

    /// The next records of one partition, up to about 64 KiB of them or one larger batch. It costs
    /// less for each record than [`Consumer::recv`], and is otherwise the same.
    pub async fn recv_batch(&self) -> Result<Option<Batch>, Error> {
        poll_fn(|cx| self.poll_recv_batch(cx)).await
    }

    /// The blocking twin of [`Consumer::recv_batch`].
    pub fn recv_batch_blocking(&self) -> Result<Option<Batch>, Error> {
        block_on(self.recv_batch())
    }

    /// [`Consumer::recv_batch`], for a hand-written future or stream.
    pub fn poll_recv_batch(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Batch>, Error>> {
        self.poll_recv_up_to(usize::MAX, cx)
    }

    /// [`Consumer::poll_recv_batch`], for at most this many records.
    #[doc(hidden)]
    #[inline]
    pub fn poll_recv_up_to(
        &self,
        most: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Batch>, Error>> {
        if self.0.has_streams.load(Relaxed) {
            let message =
                "this consumer gives its records to a Processor, or through next_partition";
            return Poll::Ready(Err(Error::new(ErrorKind::Config, message)));
        }
        self.0.buffer.poll_take(Source::Any, most, cx)
    }

    /// A stream for the next partition that the consumer is given, or `None` once it is closed. It
    /// needs [`ConsumerBuilder::partition_streams`]. Keep calling it, since errors come this way too.
    pub async fn next_partition(&self) -> Result<Option<PartitionStream>, Error> {
        poll_fn(|cx| self.poll_next_partition(cx)).await
    }

    /// The blocking twin of [`Consumer::next_partition`].
    pub fn next_partition_blocking(&self) -> Result<Option<PartitionStream>, Error> {
        block_on(self.next_partition())
    }

    /// [`Consumer::next_partition`], for a hand-written future or stream.
    pub fn poll_next_partition(
        &self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<PartitionStream>, Error>> {
        if !self.0.has_streams.load(Relaxed) {
            let message =
                "next_partition needs a consumer that was built with partition_streams(true)";
            return Poll::Ready(Err(Error::new(ErrorKind::Config, message)));
        }
        let claimed = self.0.buffer.poll_claim_stream(cx);
        claimed.map_ok(|claimed| {
            claimed.map(|(buffer, id)| PartitionStream::new(self.clone(), buffer, id))
        })
    }

    /// Commits what is done, and waits until the group has stored it. The report names the messages
    /// that hold a partition back.
    ///
    /// # Errors
    ///
    /// If the coordinator refuses, a partition is lost first, or `default.api.timeout.ms` passes.
    pub async fn commit(&self) -> Result<CommitReport, Error> {
        let (reply, answer) = oneshot::channel();
        self.0.buffer.command(Command::Commit(reply));
        let closed = |_| {
            Err(Error::new(
                ErrorKind::Closed,
                "the consumer closed before the commit",
            ))
        };
        answer.await.unwrap_or_else(closed)
    }

    /// The blocking twin of [`Consumer::commit`].
    pub fn commit_blocking(&self) -> Result<CommitReport, Error> {
        block_on(self.commit())
    }

    /// Makes a partition go on from another position, which the next commit stores. From this
    /// call's return no record from the old position is given, and its messages no longer count.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotOwned`] if the consumer does not own the partition now.
    pub fn seek(&self, topic: &str, partition: u32, position: Position) -> Result<(), Error> {
        let mut state = self.0.buffer.lock();
        let buffer = state.find(topic, partition)?;
        self.0.buffer.seek(&mut state, buffer, Seek::To(position));
        Ok(())
    }

    /// Stops giving a partition's records, and keeps its position. A pause ends when the partition
    /// is given up.
    ///
    /// # Errors
    ///
    /// As [`Consumer::seek`].
    pub fn pause(&self, topic: &str, partition: u32) -> Result<(), Error> {
        self.set_paused(topic, partition, true)
    }

    /// Ends a [pause](Consumer::pause).
    ///
    /// # Errors
    ///
    /// As [`Consumer::seek`].
    pub fn resume(&self, topic: &str, partition: u32) -> Result<(), Error> {
        self.set_paused(topic, partition, false)
    }

    fn set_paused(&self, topic: &str, partition: u32, is_paused: bool) -> Result<(), Error> {
        let mut state = self.0.buffer.lock();
        let buffer = state.find(topic, partition)?;
        self.0.buffer.set_paused(&mut state, buffer, is_paused);
        Ok(())
    }

    /// Changes the topics, which starts a rebalance.
    ///
    /// # Errors
    ///
    /// If a name is illegal, there is none, or the consumer chose its own partitions.
    pub fn subscribe(&self, topics: impl IntoIterator<Item: AsRef<str>>) -> Result<(), Error> {
        if !self.0.is_subscriber {
            let message = "a consumer that was built with .assign(…) cannot subscribe";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let wanted = Wanted::topics(topics);
        wanted.check()?;
        self.0.buffer.command(Command::Subscribe(wanted));
        Ok(())
    }

    /// The partitions that the consumer owns now, and how far each is behind.
    pub fn lag(&self) -> Vec<PartitionLag> {
        self.0.buffer.lock().lag()
    }

    /// What the consumer has done so far.
    pub fn metrics(&self) -> ConsumerMetrics {
        let mut metrics = self.0.buffer.lock().metrics.clone();
        metrics.buffered_bytes = self.0.buffer.memory.used() as u64;
        metrics
    }

    /// The notices since the last call, oldest first. The latest 1,000 are kept.
    pub fn take_notices(&self) -> Vec<Notice> {
        self.0.buffer.take_notices()
    }

    /// Who the consumer is in its group, or `None` while it is joining.
    pub fn member(&self) -> Option<GroupMember> {
        self.0.buffer.lock().member.clone()
    }

    /// Closes every clone: stops giving records, waits for the messages in hand, commits what is
    /// done, and leaves the group. It ends by `timeout`, of which the wait takes at most half. The
    /// report names the messages that were left undone.
    ///
    /// # Errors
    ///
    /// If work that was done could not be committed.
    pub async fn close(&self, timeout: Duration) -> Result<CommitReport, Error> {
        self.start_closing(timeout);
        poll_fn(|cx| self.0.buffer.poll_outcome(cx)).await
    }

    /// The blocking twin of [`Consumer::close`].
    pub fn close_blocking(&self, timeout: Duration) -> Result<CommitReport, Error> {
        block_on(self.close(timeout))
    }
}

#[doc(hidden)]
impl Consumer {
    /// [`Consumer::close`], with no wait.
    pub fn start_closing(&self, timeout: Duration) {
        self.0.buffer.start_closing(timeout);
    }

    /// Makes the batch's partition go on from the batch's first record, if the batch is current.
    pub fn rewind(&self, batch: &Batch) {
        let mut state = self.0.buffer.lock();
        if batch.is_current()
            && let Ok(buffer) = state.find(batch.topic(), batch.partition())
        {
            let position = Position::Offset(batch.first_offset());
            self.0.buffer.seek(&mut state, buffer, Seek::To(position));
        }
    }

    /// The batch's offsets have been committed in a transaction. If its partition has been lost and
    /// given back meanwhile, it may have started from the offset before, and so it starts again.
    pub fn note_committed(&self, batch: &Batch) {
        let mut state = self.0.buffer.lock();
        if let Ok(buffer) = state.find(batch.topic(), batch.partition())
            && let Some(partition) = state.get(buffer)
            && partition.origin.ownership != batch.set.origin.ownership
        {
            self.0.buffer.seek(&mut state, buffer, Seek::Stored);
        }
    }

    /// Turns [`ConsumerBuilder::partition_streams`] on for a consumer that is running.
    pub fn use_streams(&self) {
        self.0.has_streams.store(true, Relaxed);
        self.0.buffer.lock().use_streams();
    }

    /// Turns off the notices of dropped messages, for a caller that drops them on purpose.
    pub fn expect_drops(&self) {
        self.0.buffer.lock().expect_drops();
    }

    /// Counts as asking for records, for a caller that is at work and has no room for more.
    pub fn note_activity(&self) {
        self.0.buffer.lock().polls += 1;
    }

    /// The settings in force.
    pub fn config(&self) -> &ConsumerConfig {
        &self.0.config
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("config", &self.0.config)
            .finish_non_exhaustive()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.buffer.start_closing(UNATTENDED_CLOSE_TIMEOUT);
    }
}
