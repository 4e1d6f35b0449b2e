//! What a producer has done. An accepted record is counted with its batch, never by itself.

mod meter;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::Distribution;
use kurier_cluster::machine::LinkStats;

pub(crate) use meter::{Attempt, Meter, TopicMeter};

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
    /// The part of [`Metrics::buffer_memory`] that is in use.
    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// `buffer.memory`
    pub fn buffer_memory(&self) -> usize {
        self.buffer_memory
    }

    /// All topics together.
    pub fn total(&self) -> &RecordMetrics {
        &self.total
    }

    /// Requests to brokers, apart from those on the metadata connection.
    pub fn requests(&self) -> u64 {
        let brokers = self.brokers.iter().filter(|broker| broker.id.is_some());
        brokers.map(BrokerMetrics::requests).sum()
    }

    /// Each connection: the one for metadata, and one for each broker that has been sent to.
    pub fn brokers(&self) -> &[BrokerMetrics] {
        &self.brokers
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
    refused: u64,
    retries: u64,
    plain_bytes: u64,
    batch_size: usize,
    batch_bytes: Distribution,
    batch_records: Distribution,
    queue_micros: Distribution,
}

impl RecordMetrics {
    /// Records that were acknowledged.
    pub fn records_written(&self) -> u64 {
        self.written
    }

    /// Records that failed as [not written](crate::Fate::NotWritten).
    pub fn records_not_written(&self) -> u64 {
        self.not_written
    }

    /// Records that failed as [maybe written](crate::Fate::MaybeWritten).
    pub fn records_maybe_written(&self) -> u64 {
        self.maybe_written
    }

    /// Sends that returned an error and queued nothing, as for a record that is too large or a
    /// full buffer. A `send_all` that stops early counts once.
    pub fn records_refused(&self) -> u64 {
        self.refused
    }

    /// Times that a batch was sent again. The figures below count only its first time.
    pub fn retries(&self) -> u64 {
        self.retries
    }

    /// The size of the batches that were sent, before compression.
    pub fn uncompressed_bytes(&self) -> u64 {
        self.plain_bytes
    }

    /// Each batch's size as it was sent.
    pub fn batch_bytes(&self) -> &Distribution {
        &self.batch_bytes
    }

    /// Each batch's number of records.
    pub fn batch_records(&self) -> &Distribution {
        &self.batch_records
    }

    /// Each batch's wait, in microseconds, from its first record to its request.
    pub fn queue_micros(&self) -> &Distribution {
        &self.queue_micros
    }

    /// The mean share of `batch.size` that a batch filled.
    pub fn batch_fill(&self) -> f64 {
        let capacity = self.batch_bytes.count() as f64 * self.batch_size as f64;
        self.plain_bytes as f64 / capacity.max(1.0)
    }

    /// The bytes before compression over those after: 1 with no codec, and 0 before any batch.
    pub fn compression_ratio(&self) -> f64 {
        self.plain_bytes as f64 / self.batch_bytes.sum().max(1) as f64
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
    /// The broker's id; `None` for the metadata connection, which moves among them.
    pub fn id(&self) -> Option<i32> {
        self.id
    }

    /// Its host and port.
    pub fn address(&self) -> &str {
        &self.link.address
    }

    /// Whether a connection is open now. One closes after `connections.max.idle.ms`.
    pub fn is_connected(&self) -> bool {
        self.link.connected
    }

    /// Attempts to connect.
    pub fn connects(&self) -> u64 {
        self.link.connects
    }

    /// Connections, and attempts, that failed.
    pub fn connection_errors(&self) -> u64 {
        self.link.failures
    }

    /// Logins that were renewed on an open connection.
    pub fn reauthentications(&self) -> u64 {
        self.link.renewals
    }

    /// Requests of every kind.
    pub fn requests(&self) -> u64 {
        self.link.requests
    }

    /// Requests that await an answer now.
    pub fn requests_in_flight(&self) -> u64 {
        self.link.in_flight
    }

    /// Connections that were closed for want of an answer.
    pub fn request_timeouts(&self) -> u64 {
        self.link.timeouts
    }

    /// The size of those requests, before TLS.
    pub fn bytes_sent(&self) -> u64 {
        self.link.bytes_sent
    }

    /// The size of their answers.
    pub fn bytes_received(&self) -> u64 {
        self.link.bytes_received
    }

    /// Each answer's wait, in microseconds.
    pub fn round_trip_micros(&self) -> &Distribution {
        &self.link.round_trip_micros
    }

    /// The pauses that the broker has asked for, under a quota.
    pub fn throttled(&self) -> Duration {
        Duration::from_millis(self.link.throttle_millis.sum())
    }

    /// Batches that it refused, or that got no answer.
    pub fn batch_errors(&self) -> u64 {
        self.batches.errors
    }

    /// Batches that were sent to it after an earlier attempt.
    pub fn retries(&self) -> u64 {
        self.batches.retries
    }

    /// Records that await its answer now.
    pub fn records_in_flight(&self) -> u64 {
        self.batches.records_in_flight
    }

    /// Each batch's wait, in microseconds, from its first record to its request.
    pub fn queue_micros(&self) -> &Distribution {
        &self.batches.queue_micros
    }

    #[doc(hidden)]
    pub fn link(&self) -> &LinkStats {
        &self.link
    }
}
