//! What callers' threads and the I/O task share: open batches, the budget, and the mail between them.
//!
//! Locks nest in one order: the topic registry, a topic's staging buffer, a partition's buffer, the
//! shared transaction, and then any one of the others.

mod append;
mod batch;
mod budget;
mod callback;
mod completion;
mod gate;
mod inbox;
mod incomplete;
mod keyless;
mod locks;
mod partition;
mod placement;
mod quick;
mod registry;
mod route;
mod send;
mod snapshot;
mod stops;
mod topic;
mod transaction;
mod turns;
mod wait_queue;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use kurier_cluster::{BrokerId, Clock, Error, ErrorKind, Time};
use tokio::runtime::Handle;

pub(crate) use batch::{BatchId, SealedBatch};
pub(crate) use budget::{Account, Budget, PartitionStateCharge};
pub(crate) use callback::FailureCallback;
pub use completion::CompletedBatch;
pub(crate) use completion::CompletionHook;
pub(crate) use gate::TransactionNumber;
pub(crate) use inbox::{Command, Compressed, CompressedBatch, Inbox, Mail};
pub(crate) use incomplete::IncompleteBatches;
pub(crate) use partition::PartitionBuffer;
pub(crate) use route::no_such_partition;
pub(crate) use send::Destination;
pub use snapshot::{Amount, IdentitySnapshot, PartitionSnapshot, QueueSnapshot};
pub use stops::Stop;
pub(crate) use stops::stopped_error;
pub(crate) use topic::{PartitionId, STAGING, TopicBuffer};
pub use transaction::Phase;
pub(crate) use transaction::{
    Ending, OffsetsJob, SharedTransaction, TransactionOutcome, TransactionState,
};

use crate::blocking::DeadlockDetector;
use crate::config::Config;
use crate::metrics::{Meter, Metrics};
use crate::outcome::{FailureLog, FlushError};
use crate::sync::Mutex;

/// Gathers records into batches, one open batch for each partition.
pub(crate) struct RecordAccumulator {
    pub(crate) config: Config,
    pub(crate) clock: Clock,
    pub(crate) budget: Arc<Budget>,
    pub(crate) incomplete: Arc<IncompleteBatches>,
    pub(crate) failures: Arc<FailureLog>,
    /// Why the first record that ever failed did.
    pub(crate) first_failure: OnceLock<Error>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) topics: registry::Registry,
    pub(crate) deadlock_detector: Option<Arc<DeadlockDetector>>,
    /// Brokers that keyless records avoid, under `partitioner.availability.timeout.ms`.
    pub(crate) unavailable_brokers: Mutex<Vec<BrokerId>>,
    pub(crate) meter: Meter,
    pub(crate) transactions: Option<Arc<SharedTransaction>>,
    gate: gate::Gate,
    /// See [`RecordAccumulator::note_progress`].
    progress: AtomicU64,
    hook: Mutex<Option<CompletionHook>>,
    /// This is made once, because callers of `try_send` may see it for every record.
    full_error: Error,
}

impl RecordAccumulator {
    pub(crate) fn new(config: Config, clock: Clock, runtime: Option<&Handle>, seed: u64) -> Self {
        let inbox = Arc::new(Inbox::new(&config));
        let transactional = config.transactional_id.is_some();
        let admitted = (!transactional).then_some(TransactionNumber::NONE);
        Self {
            meter: Meter::default(),
            failures: FailureLog::new(),
            first_failure: OnceLock::new(),
            transactions: transactional.then(Arc::default),
            budget: Arc::new(Budget::new(&config)),
            incomplete: Arc::new(IncompleteBatches::new(inbox.clone(), admitted)),
            topics: registry::Registry::new(seed),
            deadlock_detector: runtime
                .map(|runtime| Arc::new(DeadlockDetector::new(runtime, inbox.clone().into()))),
            unavailable_brokers: Mutex::default(),
            gate: gate::Gate::new(admitted),
            progress: AtomicU64::new(0),
            hook: Mutex::default(),
            full_error: Error::new(
                ErrorKind::BufferFull,
                format!(
                    "no room for the record; send it again later, or raise buffer.memory ({} bytes)",
                    config.buffer_memory
                ),
            ),
            inbox,
            config,
            clock,
        }
    }

    /// Waits for the records accepted so far.
    pub(crate) async fn flush(&self) -> Result<(), FlushError> {
        let flushed = self.incomplete.flushed();
        self.inbox.hurry(self.clock.now());
        self.check_may_wait("for a flush")
            .map_err(FlushError::could_not_wait)?;
        flushed.await;
        Ok(())
    }

    /// Refuses new records from now on, and tells the core to end by `deadline`. Returns whether a
    /// transaction was under way.
    pub(crate) fn close(&self, deadline: Time) -> bool {
        let in_transaction = self.refuse_records();
        self.inbox.command(Command::Close { deadline });
        in_transaction
    }

    /// [`Self::close`] for a drop, which cannot return that it aborts a transaction.
    pub(crate) fn close_on_drop(&self, deadline: Time) {
        let was_open = (self.transactions.as_ref()).is_some_and(|shared| shared.is_open());
        self.close(deadline);
        if was_open {
            kurier_exit::write_to_stderr(
                "kurier: a producer was dropped before its transaction committed, so the transaction is aborted",
            );
        }
    }

    pub(crate) fn refuse_records(&self) -> bool {
        let in_transaction = self
            .transactions
            .as_ref()
            .is_some_and(|shared| shared.close(self));
        self.gate.set(None);
        self.incomplete.close();
        self.budget.wait_queue.dismiss(Time::NEVER, &closed_error());
        in_transaction
    }

    /// Lets in the records of this transaction.
    pub(crate) fn open_gate(&self, transaction: TransactionNumber) {
        self.incomplete.admit(Some(transaction));
        self.gate.set(Some(transaction));
    }

    /// Keeps all records out, and sends the senders who wait for room away with `reason`.
    pub(crate) fn shut_gate(&self, reason: Error) {
        self.gate.set(None);
        self.incomplete.admit(None);
        self.budget.wait_queue.dismiss(Time::NEVER, &reason);
    }

    /// Why the gate does not admit a sender.
    #[cold]
    fn gate_error(&self, transaction: TransactionNumber) -> Error {
        match &self.transactions {
            Some(shared) => shared.lock().refusal_for(transaction),
            None => closed_error(),
        }
    }

    /// Counts a send that was refused. A transaction that lacks one of its records must not commit.
    #[cold]
    pub(crate) fn note_refusal(&self, to: Destination<'_>, error: Error) -> Error {
        to.topic.meter.note_refused();
        // A send that met a shut gate is no part of a transaction that has begun since.
        let was_shut_out = matches!(
            error.kind(),
            ErrorKind::TransactionState | ErrorKind::Aborted
        );
        if self.config.refusals_spoil_transactions
            && !was_shut_out
            && let Some(shared) = &self.transactions
        {
            shared.fail_if_open(self, to.transaction, &error);
        }
        error
    }

    /// Records have come nearer to being written, so a process that is exiting should keep waiting.
    /// Nothing that can repeat for ever without an acknowledgement may call this, apart from a
    /// pause that a broker has asked for.
    pub(crate) fn note_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
    }

    pub(crate) fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    /// Whether every record has its outcome, and no transaction is being ended.
    pub(crate) fn has_sent_everything(&self) -> bool {
        let transaction = self.transactions.as_ref();
        self.incomplete.all_have_outcomes() && !transaction.is_some_and(|shared| shared.is_ending())
    }

    /// The records in batches that the core has not taken yet.
    pub(crate) fn unsealed_records(&self) -> u64 {
        let topics = self.topics.all();
        let buffers = topics.iter().flat_map(|topic| topic.partition_buffers());
        buffers.map(|buffer| buffer.lock().amount().records).sum()
    }

    /// Why the latest transaction is not known to have committed, unless it is.
    pub(crate) fn uncommitted_transaction(&self) -> Option<Error> {
        self.transactions.as_ref()?.uncommitted()
    }

    /// Runs `future` on this thread, unless that would stop the producer's runtime.
    pub(crate) fn block_on<F: Future>(&self, future: F) -> Result<F::Output, Error> {
        crate::blocking::block_on(self.deadlock_detector.as_deref(), future)
    }

    pub(crate) fn metrics(&self) -> Metrics {
        // Both are read under the registry's lock, so that a topic that retires is counted once.
        let (retired, in_use) = self.topics.all_with(|| self.meter.retired.read());
        let topics = in_use
            .iter()
            .map(|topic| (topic.name.clone(), topic.meter.read()));
        self.meter
            .snapshot(&self.config, self.budget.used(), retired, topics.collect())
    }

    /// The core has stopped, and every batch that it knew of has its outcome.
    pub(crate) fn finish(&self) {
        // The hook is dropped outside its lock, because that can run the user's code.
        let hook = self.hook.lock().take();
        drop(hook);
        if let Some(shared) = &self.transactions {
            shared.set_fatal_error(self, closed_error());
        }
        self.budget.stop_pooling();
        self.incomplete.finish();
    }
}

#[cold]
pub(crate) fn closed_error() -> Error {
    Error::new(ErrorKind::Closed, "the producer is closed; build a new one")
}
