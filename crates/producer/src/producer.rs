use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use kurier_admin::{Client, Pending};
use kurier_cluster::{Error, Time};
use kurier_keys::KeyHash;

use crate::accumulator::{Command, RecordAccumulator};
use crate::core::QueueSnapshot;
use crate::outcome::FailureCursor;
use crate::{Builder, FlushError, Metrics, Topic, blocking, callback};

/// How long records drain after the last handle is dropped, if they have no delivery timeout.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(120);

/// Sends records to a Kafka cluster. Clones share its buffer and its connections.
///
/// [`Producer::close`] waits for the queued records and says whether any failed. A program that
/// does not call it loses nothing while its brokers are up. Dropping the last [`Producer`] and
/// [`Topic`] does not block, the records go on draining, and the process waits for them before it
/// exits. It gives up after 5 s without progress, and then prints the number of lost records to
/// standard error.
pub struct Producer {
    handle: Arc<Handle>,
    pub(crate) reported: FailureCursor,
}

/// What callers hold. The core holds the accumulator alone, so this one's drop is the callers' last.
pub(crate) struct Handle {
    pub(crate) accumulator: Arc<RecordAccumulator>,
}

impl Producer {
    /// Starts on the settings. `bootstrap` is `host:port`, or several separated by commas.
    pub fn builder(bootstrap: impl AsRef<str>) -> Builder {
        Builder::new(bootstrap)
    }

    pub(crate) fn new(accumulator: Arc<RecordAccumulator>) -> Self {
        Self::over(Arc::new(Handle { accumulator }))
    }

    pub(crate) fn over(handle: Arc<Handle>) -> Self {
        Self {
            reported: handle.accumulator.failures.unreported(),
            handle,
        }
    }

    /// A handle for sending to one topic. It fails at once if the name is illegal, and does not
    /// wait to learn whether the topic exists.
    pub fn topic(&self, name: &str) -> Result<Topic, Error> {
        let RecordAccumulator {
            topics,
            config,
            inbox,
            ..
        } = &**self.accumulator();
        let (buffer, new) = topics.get_or_add(name, config)?;
        if new {
            inbox.refresh(buffer.index);
        }
        Ok(Topic::new(self.handle.clone(), buffer))
    }

    /// Checks that a bootstrap server and every broker that the cluster advertises can be reached,
    /// on connections of its own. The error names the first stage that fails, and its fix.
    ///
    /// Sending does not need it. Call it at start-up to learn of a wrong setting at once.
    pub fn ready(&self) -> Pending<()> {
        self.handle.ready(None)
    }

    /// Sends what is lingering, and waits for the outcome of every record accepted before the call,
    /// through any clone.
    ///
    /// # Errors
    ///
    /// If records have failed, apart from those whose failure was taken from their receipt. A handle
    /// reports each failure once. A new clone leaves out what any flush has reported already, but
    /// one handle's flush never hides a failure from a handle that existed then.
    pub async fn flush(&self) -> Result<(), FlushError> {
        // Another task may flush through this handle meanwhile, and move its cursor.
        let start = self.reported.clone();
        self.accumulator().flush().await?;
        self.reported.report_since(&start)
    }

    /// The blocking twin of [`Producer::flush`].
    pub fn flush_blocking(&self) -> Result<(), FlushError> {
        self.block_on(self.flush())
    }

    /// Closes every clone: refuses new records, sends the rest, and ends the connections.
    ///
    /// At `timeout`, records that were never sent fail as not written, and the others as maybe
    /// written. A failure callback that is still running then gets one more second.
    ///
    /// # Errors
    ///
    /// If records have failed that no receipt and no flush has reported. Also if a transaction was
    /// open, which it aborts, or if a commit that was under way did not succeed.
    pub async fn close(&self, timeout: Duration) -> Result<(), FlushError> {
        let accumulator = self.accumulator();
        let start = accumulator.failures.unreported();
        let in_transaction = self.start_closing(timeout);
        callback::check_may_wait(accumulator, "for a close").map_err(FlushError::could_not_wait)?;
        accumulator.incomplete.finished().await;
        self.reported.report_since(&start)?;
        let shared = accumulator.transactions.as_ref().filter(|_| in_transaction);
        shared
            .and_then(|shared| shared.uncommitted())
            .map_or(Ok(()), |e| Err(FlushError::could_not_wait(e)))
    }

    /// The blocking twin of [`Producer::close`].
    pub fn close_blocking(&self, timeout: Duration) -> Result<(), FlushError> {
        self.block_on(self.close(timeout))
    }

    /// The part of `buffer.memory` that records without an outcome hold now.
    pub fn buffered_bytes(&self) -> usize {
        self.accumulator().budget.used()
    }

    /// What the producer has done so far, by topic and by broker.
    pub fn metrics(&self) -> Metrics {
        self.accumulator().metrics()
    }

    /// The key hash in use.
    pub fn key_hash(&self) -> KeyHash {
        self.accumulator().config.key_hash
    }

    /// Starts a [`Client`] for the same cluster, with the same connection settings.
    pub fn client(&self) -> Result<Client, Error> {
        self.handle.client()
    }

    /// Fails the records that are queued and, if asked, those in flight. The answer comes once they
    /// have failed.
    #[doc(hidden)]
    pub fn purge(&self, in_flight: bool) -> mpsc::Receiver<()> {
        let (done, answer) = mpsc::channel();
        self.accumulator()
            .inbox
            .command(Command::Purge { in_flight, done });
        answer
    }

    /// [`Producer::close`], with no wait. Returns whether a transaction was under way.
    #[doc(hidden)]
    pub fn start_closing(&self, timeout: Duration) -> bool {
        self.accumulator()
            .close(self.accumulator().clock.now() + timeout)
    }

    /// [`Producer::flush`], but the failures stay unreported.
    #[doc(hidden)]
    pub async fn wait_for_outcomes(&self) -> Result<(), FlushError> {
        self.accumulator().flush().await
    }

    /// From now on, failures are printed as losses although a hook is told of them.
    #[doc(hidden)]
    pub fn count_failures_as_losses(&self) {
        self.accumulator().failures.remove_listener();
    }

    /// A count that changes whenever records come nearer to being written.
    #[doc(hidden)]
    pub fn progress(&self) -> u64 {
        self.accumulator().progress()
    }

    /// Why the first record that ever failed did.
    #[doc(hidden)]
    pub fn first_failure(&self) -> Option<Error> {
        self.accumulator().first_failure.get().cloned()
    }

    /// Asks the I/O task what is queued where.
    #[doc(hidden)]
    pub fn queue_snapshot(&self) -> mpsc::Receiver<QueueSnapshot> {
        let (reply, answer) = mpsc::channel();
        self.accumulator()
            .inbox
            .command(Command::QueueSnapshot(reply));
        answer
    }

    /// The records that count against `queue.buffering.max.messages`, if that is set.
    #[doc(hidden)]
    pub fn buffered_records(&self) -> usize {
        self.accumulator().budget.records()
    }

    /// The settings in force.
    #[doc(hidden)]
    pub fn config(&self) -> &crate::config::Config {
        &self.accumulator().config
    }

    pub(crate) fn accumulator(&self) -> &Arc<RecordAccumulator> {
        &self.handle.accumulator
    }

    fn block_on(
        &self,
        call: impl Future<Output = Result<(), FlushError>>,
    ) -> Result<(), FlushError> {
        blocking::block_on(self.accumulator().deadlock_detector.as_deref(), call)
            .map_err(FlushError::could_not_wait)?
    }
}

impl Clone for Producer {
    fn clone(&self) -> Self {
        Self::over(self.handle.clone())
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("config", self.config())
            .finish_non_exhaustive()
    }
}

impl Handle {
    fn client(&self) -> Result<Client, Error> {
        let config = Arc::new(self.accumulator.config.client.clone());
        Client::start(config, self.accumulator.meter.links.known_brokers())
    }

    pub(crate) fn ready(&self, topic: Option<&str>) -> Pending<()> {
        self.client()
            .map_or_else(Pending::failed, |client| client.ready(topic))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let RecordAccumulator {
            incomplete,
            config,
            clock,
            ..
        } = &*self.accumulator;
        if incomplete.is_finished() {
            return;
        }
        // Ending a transaction has no time limit of its own.
        let unlimited =
            config.delivery_timeout == Duration::MAX || config.transactional_id.is_some();
        self.accumulator.close(if unlimited {
            clock.now() + ORPHAN_TIMEOUT
        } else {
            Time::NEVER
        });
    }
}
