//! One partition's records, for as long as the consumer owns it.

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll};

use kurier_cluster::io::block_on;
use kurier_cluster::{Error, TopicPartition};

use super::Consumer;
use crate::buffer::{BufferId, Seek, Source};
use crate::position::Position;
use crate::records::{Batch, Message};

/// One partition's records, from its assignment until it is taken away.
///
/// It is for programs that keep state or offsets for each partition. Load the state, [seek] if you
/// keep the offset too, read until the stream ends, save the state, and drop the stream. The next
/// owner gets the partition only after that drop, or after `group.revoke.timeout.ms`.
///
/// A stream that is dropped while its partition is still owned is offered again by
/// [`Consumer::next_partition`], and goes on where it was.
///
/// [seek]: PartitionStream::seek
pub struct PartitionStream {
    consumer: Consumer,
    buffer: BufferId,
    id: TopicPartition,
}

impl PartitionStream {
    pub(super) fn new(consumer: Consumer, buffer: BufferId, id: TopicPartition) -> Self {
        Self {
            consumer,
            buffer,
            id,
        }
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.id.topic
    }

    /// The partition.
    pub fn partition(&self) -> u32 {
        self.id.partition
    }

    /// The next record, or `None` once the partition is being taken away. Dropped before it
    /// returns, it has taken nothing.
    ///
    /// # Errors
    ///
    /// If the next batch cannot be read. The stream then gives nothing more until you seek.
    pub async fn recv(&mut self) -> Result<Option<Message>, Error> {
        let batch = poll_fn(|cx| self.poll_recv_up_to(1, cx)).await?;
        Ok(batch.map(Batch::into_message))
    }

    /// The blocking twin of [`PartitionStream::recv`].
    pub fn recv_blocking(&mut self) -> Result<Option<Message>, Error> {
        block_on(self.recv())
    }

    /// [`PartitionStream::recv`], for several records at a time.
    pub async fn recv_batch(&mut self) -> Result<Option<Batch>, Error> {
        poll_fn(|cx| self.poll_recv_batch(cx)).await
    }

    /// The blocking twin of [`PartitionStream::recv_batch`].
    pub fn recv_batch_blocking(&mut self) -> Result<Option<Batch>, Error> {
        block_on(self.recv_batch())
    }

    /// [`PartitionStream::recv_batch`], for a hand-written future or stream.
    pub fn poll_recv_batch(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Batch>, Error>> {
        self.poll_recv_up_to(usize::MAX, cx)
    }

    /// [`PartitionStream::poll_recv_batch`], for at most this many records.
    #[doc(hidden)]
    pub fn poll_recv_up_to(
        &self,
        most: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Batch>, Error>> {
        self.consumer
            .0
            .buffer
            .poll_take(Source::Stream(self.buffer), most, cx)
    }

    /// As [`Consumer::seek`]. Nothing is fetched before the stream is first asked for records, so
    /// a seek before that costs nothing. After the stream's end it does nothing.
    pub fn seek(&mut self, position: Position) {
        let buffer = &self.consumer.0.buffer;
        buffer.seek(&mut buffer.lock(), self.buffer, Seek::To(position));
    }

    /// Whether the partition is still the consumer's. At the stream's end, true means that the
    /// handover waits for you. False means that the partition was lost, and may have another owner.
    pub fn is_owned(&self) -> bool {
        self.consumer.0.buffer.lock().get(self.buffer).is_some()
    }

    /// Whether the stream has ended, without taking a record.
    #[doc(hidden)]
    pub fn poll_revoked(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.consumer.0.buffer.poll_revoked(self.buffer, cx)
    }
}

impl Drop for PartitionStream {
    fn drop(&mut self) {
        self.consumer.0.buffer.release_stream(self.buffer);
    }
}

impl fmt::Debug for PartitionStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionStream")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .finish()
    }
}
