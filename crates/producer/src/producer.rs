//! The [`Producer`]: flushing, closing, and what it can tell about itself.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use kurier_admin::{Client, Pending};
use kurier_cluster::{Error, Time};
use kurier_keys::KeyHash;

use crate::accumulator::{Command, QueueSnapshot, RecordAccumulator};
use crate::config::Config;
use crate::metrics::Metrics;
use crate::outcome::{FailureCursor, FlushError};

/// How long records drain after the last handle is dropped, if they have no delivery timeout.
pub const ORPHAN_TIMEOUT: Duration = Duration::from_secs(120);

/// Sends records to a Kafka cluster. Clones share its buffer and its connections.
///
/// [`Producer::close`] waits for the queued records and says whether any failed. A program that
/// does not call it loses nothing while its brokers are up. Dropping the last [`Producer`] and
/// [`Topic`](crate::Topic)
/// does not block, the records go on draining, and the process waits for them before it
/// exits. It gives up after 5 s without progress, and then prints the number of lost records to
/// standard error.
pub struct Producer {
    pub(crate) handle: Arc<Handle>,
    /// Marks the failures that this clone has reported.
    pub(crate) reported: Arc<FailureCursor>,
}

/// What every [`Producer`] and topic handle shares. The core holds only the accumulator, so this is
/// dropped when the callers are gone.
pub(crate) struct Handle {
    pub(crate) accumulator: Arc<RecordAccumulator>,
}

impl Producer {
    pub(crate) fn new(accumulator: Arc<RecordAccumulator>) -> Self {
        Self::over(Arc::new(Handle { accumulator }))
    }

    pub(crate) fn over(handle: Arc<Handle>) -> Self {
        Self {
            reported: Arc::new(handle.accumulator.failures.unreported()),
            handle,
        }
    }

    /// A clone whose reports of failures count as this handle's own.
    pub(crate) fn delegate(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            reported: self.reported.clone(),
        }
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
        let start = FailureCursor::clone(&self.reported);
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
        accumulator
            .check_may_wait("for a close")
            .map_err(FlushError::could_not_wait)?;
        accumulator.incomplete.finished().await;
        self.reported.report_since(&start)?;
        if in_transaction && let Some(error) = accumulator.uncommitted_transaction() {
            return Err(FlushError::could_not_wait(error));
        }
        Ok(())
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
}

/// What sibling crates need, and users do not.
#[doc(hidden)]
impl Producer {
    /// Fails the records that are queued and, if asked, those in flight. The answer comes once they
    /// have failed.
    pub fn purge(&self, in_flight: bool) -> mpsc::Receiver<()> {
        let (done, answer) = mpsc::channel();
        self.accumulator()
            .inbox
            .command(Command::Purge { in_flight, done });
        answer
    }

    /// [`Producer::close`], with no wait. Returns whether a transaction was under way.
    pub fn start_closing(&self, timeout: Duration) -> bool {
        self.accumulator()
            .close(self.accumulator().clock.now() + timeout)
    }

    /// Closes for a wrapper that has been dropped, whose caller cannot be given an error.
    pub fn close_on_drop(&self) {
        self.accumulator().close_on_drop(Time::NEVER);
    }

    /// [`Producer::flush`], but the failures stay unreported.
    pub async fn wait_for_outcomes(&self) -> Result<(), FlushError> {
        self.accumulator().flush().await
    }

    /// From now on, failures are printed as losses although a hook is told of them.
    pub fn count_failures_as_losses(&self) {
        self.accumulator().failures.remove_listener();
    }

    /// Takes note of the time, for [`DeliveryError::met_drop`](crate::DeliveryError::met_drop).
    pub fn note_drop(&self) {
        self.accumulator()
            .failures
            .dropped_at
            .get_or_init(std::time::Instant::now);
    }

    /// A count that changes whenever records come nearer to being written.
    pub fn progress(&self) -> u64 {
        self.accumulator().progress()
    }

    /// Why the first record that ever failed did.
    pub fn first_failure(&self) -> Option<Error> {
        self.accumulator().first_failure.get().cloned()
    }

    /// Asks the I/O task what is queued where.
    pub fn queue_snapshot(&self) -> mpsc::Receiver<QueueSnapshot> {
        let (reply, answer) = mpsc::channel();
        self.accumulator()
            .inbox
            .command(Command::QueueSnapshot(reply));
        answer
    }

    /// The records that count against `queue.buffering.max.messages`, if that is set.
    pub fn buffered_records(&self) -> usize {
        self.accumulator().budget.records()
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.accumulator().config
    }
}

impl Producer {
    pub(crate) fn accumulator(&self) -> &Arc<RecordAccumulator> {
        &self.handle.accumulator
    }

    fn block_on(
        &self,
        call: impl Future<Output = Result<(), FlushError>>,
    ) -> Result<(), FlushError> {
        self.accumulator()
            .block_on(call)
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
        let accumulator = &self.accumulator;
        if accumulator.incomplete.is_finished() {
            return;
        }
        let config = &accumulator.config;
        // Ending a transaction has no time limit of its own.
        if config.delivery_timeout == Duration::MAX || config.transactional_id.is_some() {
            accumulator.close_on_drop(accumulator.clock.now() + ORPHAN_TIMEOUT);
        } else {
            accumulator.close_on_drop(Time::NEVER);
        }
    }
}
