//! The [`Topic`] handle, through which records are sent.

mod adopt;

use std::fmt;
use std::sync::Arc;

use kurier_admin::Pending;
use kurier_cluster::Error;
use kurier_protocol::Record;

use crate::accumulator::{Destination, RecordAccumulator, Stop, TopicBuffer, TransactionNumber};
use crate::keys::KeyLoad;
use crate::outcome::{Receipt, Receipts, SendAllError};
use crate::producer::{Handle, Producer};

/// Sends records to one topic. It is cheap to clone, and keeps its producer alive.
///
/// A send copies the record into a batch and returns. From then on the record is *accepted*: its
/// place in its partition's order is fixed, and it gets exactly one outcome. A send that returns an
/// error has queued nothing. No send waits for metadata or for the network.
#[derive(Clone)]
pub struct Topic {
    handle: Arc<Handle>,
    buffer: Arc<TopicBuffer>,
    /// Set for a handle from [`Transaction::topic`](crate::Transaction::topic).
    transaction: TransactionNumber,
}

impl Producer {
    /// A handle for sending to one topic. It fails at once if the name is illegal, and does not
    /// wait to learn whether the topic exists.
    pub fn topic(&self, name: &str) -> Result<Topic, Error> {
        let accumulator = self.accumulator();
        let (buffer, is_new) = accumulator.topics.get_or_add(name, &accumulator.config)?;
        if is_new {
            accumulator.inbox.refresh(buffer.index);
        }
        Ok(Topic {
            handle: self.handle.clone(),
            buffer,
            transaction: TransactionNumber::NONE,
        })
    }
}

impl Topic {
    pub(crate) fn in_transaction(self, transaction: TransactionNumber) -> Self {
        Self {
            transaction,
            ..self
        }
    }

    #[inline]
    pub(crate) fn destination(&self) -> Destination<'_> {
        Destination {
            topic: &self.buffer,
            transaction: self.transaction,
        }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.buffer.name
    }

    /// A handle to its producer, like a new clone of it.
    pub fn producer(&self) -> Producer {
        Producer::over(self.handle.clone())
    }

    /// The number of partitions, once the producer has learned it.
    pub fn partition_count(&self) -> Option<u32> {
        let count = self.buffer.partition_count();
        (count > 0).then_some(count)
    }

    /// The number of partitions that keys are spread over. It differs from
    /// [`Topic::partition_count`] while an old count is [held](crate::ResizePolicy).
    pub fn key_partition_count(&self) -> Option<u32> {
        let held = self
            .buffer
            .key_rules
            .as_ref()
            .and_then(|rules| rules.count.held());
        held.or_else(|| self.partition_count())
    }

    /// Spreads keys over this many partitions from now on, in place of a count that was held.
    ///
    /// It waits until the producer knows of that many, and then flushes, so every record accepted
    /// before the call is stored before any key moves. To keep each key's order for readers too,
    /// stop every writer and let readers catch up first.
    ///
    /// # Errors
    ///
    /// If the topic has fewer partitions, or a record fails in the flush. The old count then stays.
    pub async fn adopt_partition_count(&self, partitions: u32) -> Result<(), Error> {
        adopt::adopt(&self.handle.accumulator, &self.buffer, partitions).await
    }

    /// The blocking twin of [`Topic::adopt_partition_count`].
    pub fn adopt_partition_count_blocking(&self, partitions: u32) -> Result<(), Error> {
        let adopting = self.adopt_partition_count(partitions);
        self.accumulator().block_on(adopting)?
    }

    /// The heaviest keys and each partition's share, if the producer
    /// [tracks them](crate::Builder::track_hot_keys).
    pub fn key_load(&self) -> Option<KeyLoad> {
        self.buffer.key_load(self.accumulator().clock.now())
    }

    /// Queues a record, waiting up to `max.block.ms` for room. Senders that wait are admitted in
    /// the order in which they were first polled. Dropped before it returns, it has queued nothing.
    ///
    /// A Tokio task that has been admitted can send up to 1,024 more records in the same turn, while
    /// no waiter is short of room. It never passes a waiting send of its own.
    ///
    /// # Errors
    ///
    /// If the record is too large or invalid, no room came, or the producer is closed.
    #[inline]
    pub fn send<'a>(
        &'a self,
        record: Record<'a>,
    ) -> impl Future<Output = Result<Receipt, Error>> + Send + 'a {
        self.accumulator().send(self.destination(), record)
    }

    /// The blocking twin of [`Topic::send`].
    pub fn send_blocking(&self, record: Record<'_>) -> Result<Receipt, Error> {
        let accumulator = self.accumulator();
        accumulator
            .block_on(self.send(record))
            .map_err(|error| accumulator.note_refusal(self.destination(), error))?
    }

    /// Queues a record if there is room now, and it is not a waiting sender's turn.
    ///
    /// # Errors
    ///
    /// As [`Topic::send`], with [`BufferFull`](kurier_cluster::ErrorKind::BufferFull) at once.
    #[inline]
    pub fn try_send(&self, record: Record<'_>) -> Result<Receipt, Error> {
        self.try_send_timed(record).map(|(receipt, _)| receipt)
    }

    /// Queues records in order, with one reading of the clock and few locks, waiting for room as
    /// [`Topic::send`] does. Dropped before it returns, it may have queued some.
    ///
    /// # Errors
    ///
    /// At the first record that is refused. Those before it were accepted.
    pub async fn send_all(&self, records: &[Record<'_>]) -> Result<Receipts, SendAllError> {
        let mut receipts = Receipts::with_capacity(records.len());
        let sent = self
            .accumulator()
            .send_all(self.destination(), records, &mut receipts)
            .await;
        self.accumulator()
            .bulk_result(self.destination(), receipts, sent)
    }

    /// The blocking twin of [`Topic::send_all`].
    pub fn send_all_blocking(&self, records: &[Record<'_>]) -> Result<Receipts, SendAllError> {
        let mut receipts = Receipts::with_capacity(records.len());
        let sending = self
            .accumulator()
            .send_all(self.destination(), records, &mut receipts);
        let sent = self.accumulator().block_on(sending).flatten();
        self.accumulator()
            .bulk_result(self.destination(), receipts, sent)
    }

    /// Checks now what a send would find out later: that the cluster can be reached, as in
    /// [`Producer::ready`](crate::Producer::ready), and that the topic exists, has leaders, and
    /// may be written to. It never creates the topic.
    pub fn ready(&self) -> Pending<()> {
        self.handle.ready(Some(self.name()))
    }

    /// The partitions that `stop.on.failure` has stopped.
    pub fn stops(&self) -> Vec<Stop> {
        self.buffer.stops.list()
    }

    /// Lets a stopped partition take records again. Give it the `partition()` of a [`Stop`] or of
    /// a [`DeliveryError`](crate::DeliveryError).
    ///
    /// Records that were accepted behind the failed one stay failed, and their receipts hand them
    /// back. To leave no gap: keep other senders away, flush, resume, and send the failed records
    /// again in order. One that may have been written can then be in the log twice.
    pub fn resume(&self, partition: impl Into<Option<u32>>) {
        self.buffer.stops.lift(partition.into());
    }

    /// [`Topic::try_send`], which also gives the record's timestamp.
    #[doc(hidden)]
    #[inline]
    pub fn try_send_timed(&self, record: Record<'_>) -> Result<(Receipt, i64), Error> {
        self.accumulator()
            .try_send(self.destination(), &record, 0, Receipt::issue)
    }

    /// [`Topic::try_send`] with, in place of a receipt, a number that the completion hook gets back.
    #[doc(hidden)]
    #[inline]
    pub fn try_send_with_token(&self, record: Record<'_>, token: u64) -> Result<(), Error> {
        self.accumulator()
            .try_send(self.destination(), &record, token, |_, _: &_, _| ())
            .map(drop)
    }

    #[inline]
    pub(crate) fn accumulator(&self) -> &RecordAccumulator {
        &self.handle.accumulator
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topic")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
