//! A consumer as a processor's source. Each partition is read by a task of its own, against its own
//! share of the limit, so that a hot or stuck key holds up no other partition.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kurier_cluster::ErrorKind;
use kurier_consumer::{Consumer, PartitionStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::pending::{Amount, Backlog, PendingRecord};
use super::source::Arrival;

pub(super) struct GroupSource {
    pub(super) consumer: Consumer,
    tasks: JoinSet<()>,
    /// How many partitions share the limit.
    partitions: Arc<AtomicUsize>,
    /// The channel needs no bound, because its records count in their partitions' backlogs.
    sender: mpsc::UnboundedSender<Arrival>,
    /// `None` once the processor is stopping.
    arrivals: Option<mpsc::UnboundedReceiver<Arrival>>,
}

impl GroupSource {
    pub(super) fn new(consumer: Consumer) -> Self {
        consumer.use_streams();
        consumer.expect_drops();
        let (sender, arrivals) = mpsc::unbounded_channel();
        Self {
            consumer,
            tasks: JoinSet::new(),
            partitions: Arc::default(),
            sender,
            arrivals: Some(arrivals),
        }
    }

    /// `None` at once if the processor is stopping.
    pub(super) async fn next(&mut self, mut limit: Amount) -> Option<Arrival> {
        let arrivals = self.arrivals.as_mut()?;
        // Pending records count in the consumer's memory too, and must leave it room to read.
        limit.bytes = limit.bytes.min(self.consumer.config().buffer_memory / 2);
        loop {
            tokio::select! {
                Some(arrival) = arrivals.recv() => return Some(arrival),
                Some(_) = self.tasks.join_next() => {}
                next = self.consumer.next_partition() => match next {
                    Ok(Some(stream)) => {
                        let feed = PartitionFeed {
                            consumer: self.consumer.clone(),
                            stream,
                            backlog: Arc::default(),
                            limit,
                            partitions: self.partitions.clone(),
                        };
                        self.tasks.spawn(feed.run(self.sender.clone()));
                    }
                    Ok(None) => return Some(Arrival::Closed),
                    Err(error) if error.kind() == ErrorKind::WouldDeadlock => {
                        tracing::warn!("records that await their handlers fill fetch.buffer.memory");
                    }
                    Err(error) => return Some(Arrival::Failed(error)),
                },
            }
            self.partitions.store(self.tasks.len(), Relaxed);
        }
    }

    pub(super) fn stop(&mut self) {
        self.tasks = JoinSet::new();
        self.arrivals = None;
    }
}

struct PartitionFeed {
    consumer: Consumer,
    stream: PartitionStream,
    backlog: Arc<Backlog>,
    /// For all partitions together.
    limit: Amount,
    partitions: Arc<AtomicUsize>,
}

impl PartitionFeed {
    /// A send fails only when the processor is stopping, which also ends this task.
    async fn run(mut self, arrivals: mpsc::UnboundedSender<Arrival>) {
        let last = loop {
            self.wait_for_room().await;
            let most = self
                .share()
                .records
                .saturating_sub(self.backlog.records())
                .max(1);
            match poll_fn(|cx| self.stream.poll_recv_up_to(most, cx)).await {
                Ok(Some(batch)) => {
                    for record in PendingRecord::from_batch(&batch, &self.backlog) {
                        let _ = arrivals.send(Arrival::Record(record));
                    }
                }
                Ok(None) => break Arrival::Revoked,
                Err(error) => break Arrival::Failed(error),
            }
        };
        self.backlog.revoke();
        let _ = arrivals.send(last);
    }

    /// It also returns when the stream has ended.
    async fn wait_for_room(&mut self) {
        while !self.backlog.is_below(self.share()) {
            let revoked = poll_fn(|cx| {
                // A member that is retrying a record is at work, and must keep its partitions.
                self.consumer.note_activity();
                self.stream.poll_revoked(cx)
            });
            tokio::select! {
                () = self.backlog.shrunk.notified() => {}
                () = revoked => return,
            }
        }
    }

    fn share(&self) -> Amount {
        self.limit.divided_by(self.partitions.load(Relaxed).max(1))
    }
}
