use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::vec;

use kurier_cluster::io::block_on;
use kurier_cluster::{Client, Error};
use tokio::sync::mpsc;

use crate::fetcher::Fetcher;
use crate::{FetchedBatch, Message};

/// Where in a partition to start.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record that is still kept.
    Beginning,
    /// The next record to be written.
    End,
    /// This offset. One that the partition does not hold is an error.
    Offset(i64),
    /// This many offsets before the end, or else the beginning.
    BeforeEnd(u64),
    /// The first record at or after this time, in milliseconds since 1970; or else the end.
    Time(i64),
}

/// Settings for a [`Reader`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderBuilder {
    pub(crate) client: Client,
    pub(crate) topic: Arc<str>,
    pub(crate) start: Position,
    pub(crate) assigned: BTreeMap<u32, Position>,
    resumed: BTreeMap<u32, i64>,
    pub(crate) takes_all: bool,
    pub(crate) stop_at_end: bool,
    pub(crate) read_committed: bool,
    pub(crate) patience: Duration,
}

impl ReaderBuilder {
    /// Where a partition starts that has no position of its own. The default is the beginning.
    pub fn start(self, start: Position) -> Self {
        Self { start, ..self }
    }

    /// Assigns a partition. With none assigned, the reader takes all, and any that are added.
    pub fn partition(mut self, partition: u32, start: Position) -> Self {
        self.assigned.insert(partition, start);
        Self {
            takes_all: false,
            ..self
        }
    }

    /// Starts these partitions at these offsets, such as stored [`Checkpoint`](crate::Checkpoint)s.
    /// It has no bearing on which partitions are read.
    pub fn resume(mut self, offsets: impl IntoIterator<Item: Into<(u32, i64)>>) -> Self {
        self.resumed.extend(offsets.into_iter().map(Into::into));
        self
    }

    /// Whether to leave out aborted transactions, and wait for open ones (`isolation.level`, on).
    pub fn read_committed(self, read_committed: bool) -> Self {
        Self {
            read_committed,
            ..self
        }
    }

    /// Ends at each partition's end as the reader first finds it, in place of waiting for more.
    pub fn stop_at_end(self, stop_at_end: bool) -> Self {
        Self {
            stop_at_end,
            ..self
        }
    }

    /// How long a partition may stay unreadable before the reader fails (60 s).
    pub fn retry_timeout(self, timeout: Duration) -> Self {
        Self {
            patience: timeout,
            ..self
        }
    }

    /// Starts reading, on the client's thread. It waits for no network.
    pub fn open(mut self) -> Reader {
        for (&partition, &offset) in &self.resumed {
            if self.takes_all || self.assigned.contains_key(&partition) {
                self.assigned.insert(partition, Position::Offset(offset));
            }
        }
        // With one fetch under way for each broker, this bounds the memory.
        let (sender, fetches) = mpsc::channel(1);
        drop(self.client.clone().spawn(async move {
            let mut fetcher = Fetcher::new(self);
            tokio::select! {
                () = sender.closed() => {}
                result = fetcher.run(&sender) => if let Err(error) = result {
                    let _ = sender.send(Err(error)).await;
                }
            }
            Ok(())
        }));
        Reader {
            fetches,
            batches: Default::default(),
            messages: Default::default(),
            failure: None,
        }
    }
}

/// Reads a topic's partitions, each in order, and follows their leaders. It joins no group and
/// stores no offsets. It holds a few megabytes for each broker, however far behind it is.
#[derive(Debug)]
pub struct Reader {
    fetches: mpsc::Receiver<Result<Vec<FetchedBatch>, Error>>,
    batches: vec::IntoIter<FetchedBatch>,
    messages: vec::IntoIter<Message>,
    failure: Option<Error>,
}

impl Reader {
    /// Starts on the settings.
    pub fn builder(client: &Client, topic: &str) -> ReaderBuilder {
        ReaderBuilder {
            client: client.clone(),
            topic: topic.into(),
            start: Position::Beginning,
            assigned: BTreeMap::new(),
            resumed: BTreeMap::new(),
            takes_all: true,
            stop_at_end: false,
            read_committed: client.config().read_committed,
            patience: Duration::from_secs(60),
        }
    }

    /// The next record, or `None` at the end. Dropped before it returns, it has taken nothing.
    ///
    /// # Errors
    ///
    /// If the cluster or the topic cannot be found at the start, a partition stays unreadable, or
    /// going on would skip records. An error ends the reader: later calls give it again.
    pub async fn recv(&mut self) -> Result<Option<Message>, Error> {
        loop {
            if let Some(message) = self.messages.next() {
                return Ok(Some(message));
            }
            let Some(batch) = self.recv_batch().await? else {
                return Ok(None);
            };
            self.messages = batch
                .unpack()
                .inspect_err(|error| self.fail(error))?
                .into_iter();
        }
    }

    /// The blocking twin of [`Reader::recv`].
    pub fn recv_blocking(&mut self) -> Result<Option<Message>, Error> {
        self.messages
            .next()
            .map_or_else(|| block_on(self.recv()), |message| Ok(Some(message)))
    }

    /// Whether the next record has already been fetched.
    #[doc(hidden)]
    pub fn has_buffered(&self) -> bool {
        self.messages.len() + self.batches.len() > 0
    }

    /// The next batch, still packed.
    #[doc(hidden)]
    pub async fn recv_batch(&mut self) -> Result<Option<FetchedBatch>, Error> {
        loop {
            self.failure.clone().map_or(Ok(()), Err)?;
            if let Some(batch) = self.batches.next() {
                return Ok(Some(batch));
            }
            let Some(fetched) = self.fetches.recv().await else {
                return Ok(None);
            };
            self.batches = fetched.inspect_err(|error| self.fail(error))?.into_iter();
        }
    }

    fn fail(&mut self, error: &Error) {
        self.failure = Some(error.clone());
        self.fetches.close();
    }
}
