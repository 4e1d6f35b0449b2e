//! What the three producers share: kurier's producer, and the callbacks that it gives rise to.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use kurier::Builder;

use super::PurgeConfig;
use super::backend::ProducerBackend;
use super::partitioner::Loan;
use super::reports::Reports;
use super::sending::TopicCache;
use super::statistics::Gatherer;
use crate::client::{Client, Notice, Panics, Setup};
use crate::context::ClientContext;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use crate::logging::RDKafkaLogLevel;
use crate::sync::lock;
use crate::translate;
use crate::util::Timeout;

/// A purge is a matter of milliseconds, unless the I/O task has died.
const PURGE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a polling thread looks for a fatal error, if nothing else wakes it.
const FATAL_ERROR_INTERVAL: Duration = Duration::from_secs(1);

/// Its owner calls [`Engine::drain`] before dropping it.
pub(super) struct Engine<C: ClientContext> {
    pub(super) client: Client<C>,
    backend: Arc<ProducerBackend>,
    pub(super) topics: TopicCache,
    /// `message.max.bytes`
    pub(super) max_record_size: usize,
    pub(super) has_reported_fatal_error: AtomicBool,
    /// Whether [`Engine::drain`] has begun.
    pub(super) is_draining: AtomicBool,
    /// Whether the drop has left the drain to another thread, and does not wait for it.
    pub(super) is_detached: AtomicBool,
    /// `None` in a `FutureProducer`, whose futures wait on kurier's receipts.
    reports: Option<Reports<C>>,
    statistics: Option<Mutex<Gatherer>>,
    _partitioner: Option<Loan>,
}

impl<C: ClientContext> Engine<C> {
    /// With `reports`, each record keeps its place in the queue until its callback has run.
    pub(super) fn start(
        setup: Setup<C>,
        mut builder: Builder,
        reports: Option<Reports<C>>,
        partitioner: Option<Loan>,
    ) -> KafkaResult<Self> {
        if let Some(reports) = &reports {
            builder = builder.on_batch(reports.hook(setup.waker()));
        }
        if let Some(loan) = &partitioner {
            // Under this hash, a null key that the partitioner is not asked about goes the sticky way.
            builder = builder
                .set("partitioner", "consistent_random")
                .partitioner(loan.lend(&setup.settings));
        }
        let producer = builder.build().map_err(translate::creation)?;
        let backend = Arc::new(ProducerBackend::new(producer));
        let client = setup.finish(backend.clone());
        Ok(Self {
            backend,
            topics: TopicCache::default(),
            max_record_size: client.settings.value("message.max.bytes"),
            has_reported_fatal_error: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
            is_detached: AtomicBool::new(false),
            reports,
            statistics: Gatherer::new(&client.settings).map(Mutex::new),
            _partitioner: partitioner,
            client,
        })
    }

    pub(super) fn producer(&self) -> &kurier::Producer {
        &self.backend.producer
    }

    pub(super) fn has_delivery_callback(&self) -> bool {
        self.reports.is_some()
    }

    pub(super) fn poll(&self, timeout: Timeout) {
        self.serve_until(timeout.deadline(), std::future::pending::<()>());
    }

    pub(super) fn in_flight_count(&self) -> i32 {
        let records = self.producer().buffered_records();
        records.try_into().unwrap_or(i32::MAX)
    }

    /// Also waits for the records that are sent meanwhile, as by a callback that tries again.
    pub(super) fn flush(&self, timeout: Timeout) -> KafkaResult<()> {
        let emptied = async {
            loop {
                let _ = self.producer().wait_for_outcomes().await;
                if self.in_flight_count() == 0 {
                    return;
                }
                yield_once().await;
            }
        };
        self.serve_until(self.deadline_for_reports(timeout), emptied)
            .ok_or(KafkaError::Flush(Code::OperationTimedOut))
    }

    /// The deadline of a call that waits for delivery reports. A delivery callback holds up its own
    /// batch, so from inside one the call would wait in vain.
    pub(super) fn deadline_for_reports(&self, timeout: Timeout) -> Instant {
        if self.reports.as_ref().is_some_and(Reports::is_in_callback) {
            Instant::now()
        } else {
            timeout.deadline()
        }
    }

    pub(super) fn purge(&self, flags: PurgeConfig) {
        if !flags.queue {
            return;
        }
        let purged = self.producer().purge(flags.inflight);
        if !flags.non_blocking {
            let _ = purged.recv_timeout(PURGE_TIMEOUT);
        }
    }

    /// Runs callbacks until `work` ends, or returns `None` at the deadline.
    pub(super) fn serve_until<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        self.client.callbacks.serve_until(deadline, work, |panics| {
            if let Some(reports) = &self.reports {
                reports.deliver_waiting(self.client.context(), panics);
            }
            // The close would be reported as a fatal error, and a closed I/O task gives no statistics.
            if self.is_draining.load(Relaxed) {
                return None;
            }
            let next_check = self.report_fatal_error(panics);
            let next_statistics = self.report_statistics(panics);
            next_check.into_iter().chain(next_statistics).min()
        })
    }

    /// Returns when to look again.
    fn report_fatal_error(&self, panics: &mut Panics) -> Option<Instant> {
        if !self.backend.can_fail_fatally() || self.has_reported_fatal_error.load(Relaxed) {
            return None;
        }
        let Some((code, why)) = self.client.fatal_error() else {
            return Some(Instant::now() + FATAL_ERROR_INTERVAL);
        };
        // Several threads may be polling, and only one of them reports the error.
        let was_reported = self.has_reported_fatal_error.swap(true, Relaxed);
        if !was_reported {
            let reason = format!("Fatal error: {}: {why}", code.text());
            let line = Notice::Log(RDKafkaLogLevel::Emerg, "FATAL", reason.clone());
            panics.catch(|| self.client.callbacks.deliver(line));
            panics.catch(|| self.client.callbacks.deliver(Notice::Error(code, reason)));
        }
        None
    }

    /// Returns when the next statistics are due.
    fn report_statistics(&self, panics: &mut Panics) -> Option<Instant> {
        let mut gatherer = lock(self.statistics.as_ref()?);
        let batches = self.reports.as_ref().map_or(0, Reports::waiting_batches);
        let waiting_events = batches + self.client.callbacks.waiting_notices();
        let statistics = gatherer.gather_if_due(self.producer(), waiting_events);
        let next_due = gatherer.due();
        drop(gatherer);
        if let Some(statistics) = statistics
            && let Ok(json) = serde_json::to_vec(&statistics)
        {
            panics.catch(|| self.client.context().stats_raw(&json));
        }
        Some(next_due)
    }
}

/// Returns to [`Engine::serve_until`] once, so that it runs callbacks and checks its deadline.
async fn yield_once() {
    let mut has_yielded = false;
    std::future::poll_fn(|cx| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl<C: ClientContext + RefUnwindSafe> RefUnwindSafe for Engine<C> {}
impl<C: ClientContext + RefUnwindSafe> UnwindSafe for Engine<C> {}
