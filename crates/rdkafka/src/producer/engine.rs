//! What the three producers share.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kurier::{Error, Record, Topic};

use super::records::Draft;
use super::{PARTITION_UA, PurgeConfig};
use crate::client::{Client, ClientContext};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::logging::warn;
use crate::translate;
use crate::util::Timeout;

/// The first topics are found with no lock; later ones go through kurier's registry.
const QUICK_TOPICS: usize = 16;
/// What librdkafka allows for a record's own framing when it checks `message.max.bytes`.
const RECORD_OVERHEAD: usize = 36;
/// How long a drop waits for the reports of what it has purged.
const DROP_PATIENCE: Duration = Duration::from_millis(500);
/// A purge is a matter of milliseconds, unless the I/O task has died.
const PURGE_PATIENCE: Duration = Duration::from_secs(10);

thread_local! {
    /// The address of the client whose delivery callback this thread is in.
    pub(super) static REPORTING_FOR: Cell<usize> = const { Cell::new(0) };
}

/// Dropping it discards the queue.
pub(super) struct Engine<C: ClientContext> {
    pub(super) client: Arc<Client<C>>,
    topics: Box<[OnceLock<Topic>; QUICK_TOPICS]>,
    largest_record: usize,
}

impl<C: ClientContext> Engine<C> {
    pub(super) fn new(client: Client<C>) -> Self {
        let largest_record = client.settings.value("message.max.bytes");
        Self {
            client: Arc::new(client),
            topics: Box::default(),
            largest_record,
        }
    }

    /// Checks a record, and hands it to `queue` with its topic.
    #[inline]
    pub(super) fn send<T>(
        &self,
        draft: Draft<'_>,
        queue: impl FnOnce(&Topic, Record<'_>) -> Result<T, Error>,
    ) -> KafkaResult<T> {
        let headers = draft.headers.map(|headers| headers.to_native());
        let mut record = Record::from_parts(draft.key, draft.payload)
            .headers(headers.as_deref().unwrap_or_default())
            // Any other negative number becomes one that no topic has.
            .partition(
                draft
                    .partition
                    .filter(|&p| p != PARTITION_UA)
                    .map(|p| p as u32),
            );
        if let Some(millis) = draft.timestamp.filter(|&millis| millis != 0) {
            record = record.timestamp(millis);
        }
        let [key, payload] = [draft.key, draft.payload].map(|bytes| bytes.map_or(0, <[u8]>::len));
        let header_bytes = headers
            .iter()
            .flatten()
            .map(|header| header.encoded_len())
            .sum::<usize>();
        if RECORD_OVERHEAD + key + payload + header_bytes > self.largest_record {
            return Err(KafkaError::MessageProduction(Code::MessageSizeTooLarge));
        }
        if self.client.has_told_death.load(Relaxed) {
            return Err(KafkaError::MessageProduction(Code::Fatal));
        }
        let mut known = self.topics.iter().map_while(OnceLock::get);
        let looked_up;
        let topic = match known.find(|topic| topic.name() == draft.topic) {
            Some(topic) => topic,
            None => {
                looked_up = self.look_up(draft.topic)?;
                &looked_up
            }
        };
        queue(topic, record).map_err(|error| self.refusal(&error))
    }

    #[inline(never)]
    fn look_up(&self, name: &str) -> KafkaResult<Topic> {
        let refused = |error| {
            refuse_nul(name)
                .err()
                .unwrap_or_else(|| self.refusal(&error))
        };
        let topic = self.client.producer.topic(name).map_err(refused)?;
        let _ = self
            .topics
            .iter()
            .find(|place| place.get_or_init(|| topic.clone()).name() == name);
        Ok(topic)
    }

    #[cold]
    fn refusal(&self, error: &Error) -> KafkaError {
        let is_dead = self.client.fatal_error().is_some();
        KafkaError::MessageProduction(if is_dead {
            Code::Fatal
        } else {
            translate::refusal(error)
        })
    }

    pub(super) fn poll(&self, timeout: Timeout) {
        self.client
            .serve_until(timeout.deadline(), std::future::pending::<()>());
    }

    pub(super) fn in_flight_count(&self) -> i32 {
        self.client
            .producer
            .buffered_records()
            .try_into()
            .unwrap_or(i32::MAX)
    }

    /// It also waits for records that are sent meanwhile, as by a callback that tries again.
    pub(super) fn flush(&self, timeout: Timeout) -> KafkaResult<()> {
        let emptied = async {
            loop {
                let _reported_one_by_one = self.client.producer.flush().await;
                if self.in_flight_count() == 0 {
                    return;
                }
                yield_once().await;
            }
        };
        let deadline = self.deadline_for_reports(timeout);
        self.client
            .serve_until(deadline, emptied)
            .ok_or(KafkaError::Flush(Code::OperationTimedOut))
    }

    /// A delivery callback holds up its own batch, so it would wait in vain.
    pub(super) fn deadline_for_reports(&self, timeout: Timeout) -> Instant {
        let is_in_callback = REPORTING_FOR.get() == Arc::as_ptr(&self.client).addr();
        if is_in_callback {
            Instant::now()
        } else {
            timeout.deadline()
        }
    }

    pub(super) fn purge(&self, flags: PurgeConfig) {
        if flags.queue {
            let done = self.client.producer.purge(flags.inflight);
            let _ = done.recv_timeout(if flags.non_blocking {
                Duration::ZERO
            } else {
                PURGE_PATIENCE
            });
        }
    }
}

/// Lets the deadline be looked at.
async fn yield_once() {
    let mut has_yielded = false;
    let poll = |cx: &mut std::task::Context<'_>| match std::mem::replace(&mut has_yielded, true) {
        true => std::task::Poll::Ready(()),
        false => {
            cx.waker().wake_by_ref();
            std::task::Poll::Pending
        }
    };
    std::future::poll_fn(poll).await;
}

impl<C: ClientContext + RefUnwindSafe> RefUnwindSafe for Engine<C> {}
impl<C: ClientContext + RefUnwindSafe> UnwindSafe for Engine<C> {}

impl<C: ClientContext> Drop for Engine<C> {
    fn drop(&mut self) {
        // Under the gapless guarantee, the purge would be told as a fatal error.
        self.client.has_told_death.store(true, Relaxed);
        if self.in_flight_count() > 0 {
            self.purge(PurgeConfig::default().queue().inflight());
        }
        let flushed = catch_unwind(AssertUnwindSafe(|| self.flush(DROP_PATIENCE.into())));
        if !matches!(flushed, Ok(Ok(()))) {
            warn!("the producer was dropped before every delivery callback had run");
        }
    }
}
