//! What a producer has done. An accepted record is counted with its batch, never by itself.

mod meter;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::Distribution;
use kurier_cluster::machine::LinkStats;

pub(crate) use meter::{Meter, TopicMeter};

/// A method for each field.
macro_rules! getters {
    ($($(#[$doc:meta])* $name:ident: $type:ty = |$this:ident| $value:expr;)*) => {
        $($(#[$doc])* pub fn $name(&self) -> $type {
            let $this = self;
            $value
        })*
    };
}

/// A snapshot from [`Producer::metrics`](crate::Producer::metrics). Counts run from the producer's
/// start; for a recent window, take [`Distribution::since`] an earlier snapshot's.
#[derive(Clone, Debug)]
pub struct Metrics {
    buffered_bytes: usize,
    buffer_memory: usize,
    total: RecordMetrics,
    topics: BTreeMap<Arc<str>, RecordMetrics>,
    brokers: Vec<BrokerMetrics>,
}

impl Metrics {
    getters! {
        /// The part of [`Metrics::buffer_memory`] that is in use.
        buffered_bytes: usize = |all| all.buffered_bytes;
        /// `buffer.memory`
        buffer_memory: usize = |all| all.buffer_memory;
        /// All topics together.
        total: &RecordMetrics = |all| &all.total;
        /// Requests to brokers, apart from those on the metadata connection.
        requests: u64 = |all| all.brokers.iter().filter(|b| b.id.is_some()).map(|b| b.requests()).sum();
        /// Each connection: the one for metadata, and one for each broker that has been sent to.
        brokers: &[BrokerMetrics] = |all| &all.brokers;
    }

    /// Each topic in use, by name. One that has been idle with no handle for
    /// `metadata.max.idle.ms` is left out, and starts again from zero.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = (&str, &RecordMetrics)> {
        self.topics.iter().map(|(name, metrics)| (&**name, metrics))
    }
}

/// What has become of one topic's records, or of all.
#[derive(Clone, Debug, Default)]
pub struct RecordMetrics {
    written: u64,
    not_written: u64,
    maybe_written: u64,
    pub(crate) refused: u64,
    retries: u64,
    plain_bytes: u64,
    batch_size: usize,
    batch_bytes: Distribution,
    batch_records: Distribution,
    queue_micros: Distribution,
}

impl RecordMetrics {
    getters! {
        /// Records that were acknowledged.
        records_written: u64 = |of| of.written;
        /// Records that failed as [not written](crate::Fate::NotWritten).
        records_not_written: u64 = |of| of.not_written;
        /// Records that failed as [maybe written](crate::Fate::MaybeWritten).
        records_maybe_written: u64 = |of| of.maybe_written;
        /// Sends that returned an error and queued nothing, as for a record that is too large or a
        /// full buffer. A `send_all` that stops early counts once.
        records_refused: u64 = |of| of.refused;
        /// Times that a batch was sent again. The figures below count only its first time.
        retries: u64 = |of| of.retries;
        /// The size of the batches that were sent, before compression.
        uncompressed_bytes: u64 = |of| of.plain_bytes;
        /// Each batch's size as it was sent.
        batch_bytes: &Distribution = |of| &of.batch_bytes;
        /// Each batch's number of records.
        batch_records: &Distribution = |of| &of.batch_records;
        /// Each batch's wait, in microseconds, from its first record to its request.
        queue_micros: &Distribution = |of| &of.queue_micros;
        /// The mean share of `batch.size` that a batch filled.
        batch_fill: f64 = |of| of.plain_bytes as f64 / (of.batch_bytes.count() as f64 * of.batch_size as f64).max(1.0);
        /// The bytes before compression over those after: 1 with no codec, and 0 before any batch.
        compression_ratio: f64 = |of| of.plain_bytes as f64 / of.batch_bytes.sum().max(1) as f64;
    }
}

/// What has passed over the connections to one broker.
#[derive(Clone, Debug)]
pub struct BrokerMetrics {
    id: Option<i32>,
    link: LinkStats,
    batches: meter::BrokerBatches,
}

impl BrokerMetrics {
    getters! {
        /// The broker's id; `None` for the metadata connection, which moves among them.
        id: Option<i32> = |of| of.id;
        /// Its host and port.
        address: &str = |of| &of.link.address;
        /// Whether a connection is open now. One closes after `connections.max.idle.ms`.
        is_connected: bool = |of| of.link.connected;
        /// Attempts to connect.
        connects: u64 = |of| of.link.connects;
        /// Connections, and attempts, that failed.
        connection_errors: u64 = |of| of.link.failures;
        /// Logins that were renewed on an open connection.
        reauthentications: u64 = |of| of.link.renewals;
        /// Requests of every kind.
        requests: u64 = |of| of.link.requests;
        /// Requests that await an answer now.
        requests_in_flight: u64 = |of| of.link.in_flight;
        /// Connections that were closed for want of an answer.
        request_timeouts: u64 = |of| of.link.timeouts;
        /// The size of those requests, before TLS.
        bytes_sent: u64 = |of| of.link.bytes_sent;
        /// The size of their answers.
        bytes_received: u64 = |of| of.link.bytes_received;
        /// Each answer's wait, in microseconds.
        round_trip_micros: &Distribution = |of| &of.link.round_trip_micros;
        /// The pauses that the broker has asked for, under a quota.
        throttled: Duration = |of| Duration::from_millis(of.link.throttle_millis.sum());
        /// Batches that it refused, or that got no answer.
        batch_errors: u64 = |of| of.batches.errors;
        /// Batches that were sent to it after an earlier attempt.
        retries: u64 = |of| of.batches.retries;
        /// Records that await its answer now.
        records_in_flight: u64 = |of| of.batches.records_in_flight;
        /// Each batch's wait, in microseconds, from its first record to its request.
        queue_micros: &Distribution = |of| &of.batches.queue_micros;
        #[doc(hidden)]
        link: &LinkStats = |of| &of.link;
    }
}
