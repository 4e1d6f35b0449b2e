//! One run: one partitioner under one load.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cpu_time::ProcessTime;
use hdrhistogram::Histogram;
use kurier::{ErrorKind, Producer, Record, Topic};
use serde::Serialize;

use super::keys::Keys;
use super::load::{Load, Partitioner, Values};
use super::target::Target;
use crate::interrupt::Interrupt;

/// The least that the pacer sleeps, as waking for each record would cost more than sending it. Under a
/// short linger it sleeps less, or its bursts would make the batches.
const TICK: Duration = Duration::from_micros(500);
const WARM_UP: Duration = Duration::from_millis(500);
/// How many unpaced records share one reading of the clock.
const UNPACED_RUN: u64 = 64;
/// How many overdue records are sent between looks at the clock.
const CATCH_UP_RUN: u64 = 4096;

/// What one run showed. Batches, bytes and shares are the broker's count.
#[derive(Clone, Debug, Serialize)]
pub struct Measured {
    pub partitioner: Partitioner,
    pub load: Load,
    pub records: u64,
    /// Records that were due and still unsent when the time was up. They have no latency.
    pub missed_records: u64,
    pub batches: u64,
    pub requests: u64,
    pub records_per_batch: f64,
    pub bytes_per_batch: f64,
    pub bytes_per_record: f64,
    /// This counts whole requests, before TLS.
    pub wire_bytes_per_record: f64,
    /// A batch's size before compression, against `batch.size`.
    pub batch_fill_percent: f64,
    pub requests_per_second: f64,
    pub records_per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub cpu_ns_per_record: f64,
    /// The busiest partition's records over the mean.
    pub busiest_to_mean: f64,
    pub records_by_partition: Vec<u64>,
}

struct Sender<'a> {
    producer: &'a Producer,
    topic: Topic,
    load: Load,
    keys: Option<&'a Keys>,
    values: Values,
    epoch: Instant,
    interrupt: &'a Interrupt,
}

pub fn run(
    target: &mut Target,
    load: Load,
    partitioner: Partitioner,
    keys: &Keys,
    length: Duration,
    interrupt: &Interrupt,
) -> Result<Measured> {
    let epoch = Instant::now();
    let latencies = Arc::new(Mutex::new(Histogram::<u64>::new_with_max(
        3_600_000_000,
        3,
    )?));
    let recorder = latencies.clone();
    let producer = target
        .builder
        .clone()
        .keyless(partitioner.keyless().unwrap_or_default())
        .on_batch(move |batch| {
            let now = epoch.elapsed().as_micros() as u64;
            let mut latencies = recorder.lock().unwrap_or_else(PoisonError::into_inner);
            // A record's token is the time at which it was due.
            for index in 0..batch.len() {
                latencies.saturating_record(now.saturating_sub(batch.token(index)));
            }
        })
        .build()?;
    let sender = Sender {
        producer: &producer,
        topic: producer.topic(&target.topic)?,
        load,
        keys: (partitioner == Partitioner::Hashed).then_some(keys),
        values: Values::new(),
        epoch,
        interrupt,
    };

    sender.warm_up(WARM_UP.min(length))?;
    let before = target.counts(load.partitions)?;
    latencies
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .reset();

    let traffic_before = Traffic::of(&producer);
    let cpu_started = ProcessTime::try_now()?;
    let started = Instant::now();
    let records = sender.send_for(length)?;
    let seconds = started.elapsed().as_secs_f64();
    let cpu = cpu_started.try_elapsed()?;
    let Traffic {
        requests,
        wire_bytes,
        uncompressed_bytes,
    } = Traffic::of(&producer).since(&traffic_before);
    producer.close_blocking(Duration::from_secs(10))?;

    let mut records_by_partition = Vec::new();
    let mut batches = 0;
    let mut bytes = 0;
    for (after, before) in target.counts(load.partitions)?.iter().zip(before) {
        records_by_partition.push(after.records.saturating_sub(before.records));
        batches += after.batches.saturating_sub(before.batches);
        bytes += after.bytes.saturating_sub(before.bytes);
    }
    let stored: u64 = records_by_partition.iter().sum();
    ensure!(
        stored == records,
        "{records} records were sent, and the broker counts {stored}"
    );
    let latencies = latencies.lock().unwrap_or_else(PoisonError::into_inner);
    let millis = |quantile| latencies.value_at_quantile(quantile) as f64 / 1000.0;
    let busiest = records_by_partition.iter().max().copied().unwrap_or(0);
    Ok(Measured {
        partitioner,
        load,
        records,
        missed_records: due_by(length.as_micros() as u64 - 1, load.rate).saturating_sub(records),
        batches,
        requests,
        records_per_batch: records as f64 / batches as f64,
        bytes_per_batch: bytes as f64 / batches as f64,
        bytes_per_record: bytes as f64 / records as f64,
        wire_bytes_per_record: wire_bytes as f64 / records as f64,
        batch_fill_percent: 100.0 * uncompressed_bytes as f64
            / batches as f64
            / producer.config().batch_size.max(1) as f64,
        requests_per_second: requests as f64 / seconds,
        records_per_second: records as f64 / seconds,
        p50_ms: millis(0.5),
        p99_ms: millis(0.99),
        p999_ms: millis(0.999),
        cpu_ns_per_record: cpu.as_nanos() as f64 / records as f64,
        busiest_to_mean: busiest as f64 * f64::from(load.partitions) / records as f64,
        records_by_partition,
    })
}

/// How many records are due by this time. The first is due at once.
fn due_by(micros: u64, rate: u32) -> u64 {
    micros * u64::from(rate) / 1_000_000 + 1
}

/// What a producer has sent.
struct Traffic {
    requests: u64,
    wire_bytes: u64,
    /// The bytes of the batches, before compression.
    uncompressed_bytes: u64,
}

impl Traffic {
    fn of(producer: &Producer) -> Self {
        let metrics = producer.metrics();
        Self {
            requests: metrics.requests(),
            wire_bytes: metrics
                .brokers()
                .iter()
                .map(|broker| broker.bytes_sent())
                .sum(),
            uncompressed_bytes: metrics.total().uncompressed_bytes(),
        }
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            wire_bytes: self.wire_bytes - earlier.wire_bytes,
            uncompressed_bytes: self.uncompressed_bytes - earlier.uncompressed_bytes,
        }
    }
}

impl Sender<'_> {
    /// Every partition takes a first record, so that a new topic's slow start is not measured.
    fn warm_up(&self, length: Duration) -> Result<()> {
        for partition in 0..self.load.partitions {
            self.topic
                .send_blocking(Record::new("warm-up").partition(partition))?;
            if partition == 0 {
                self.producer.flush_blocking()?;
            }
        }
        self.producer.flush_blocking()?;
        self.send_for(length)?;
        Ok(())
    }

    /// Each record is due at a fixed time and is timed from then, so a stall cannot hide. Returns
    /// how many were written.
    fn send_for(&self, length: Duration) -> Result<u64> {
        let rate = u64::from(self.load.rate);
        // All times here are in microseconds.
        let start = self.epoch.elapsed().as_micros() as u64;
        let length = length.as_micros() as u64;
        let mut values = self.values.of_size(self.load.record_size);
        let mut sent = 0;
        let tick = TICK.min(self.producer.config().linger / 10);
        loop {
            let elapsed = self.epoch.elapsed().as_micros() as u64 - start;
            let due = match rate {
                0 => sent + UNPACED_RUN,
                _ => due_by(elapsed.min(length - 1), self.load.rate).min(sent + CATCH_UP_RUN),
            };
            for (number, value) in (sent..due).zip(&mut values) {
                let key = self.keys.and_then(|keys| keys.get(number));
                let record = Record::from_parts(key, Some(value));
                // An unpaced record, whose rate is 0, is due now.
                let due_at = (number * 1_000_000).checked_div(rate).unwrap_or(elapsed);
                self.send(record, start + due_at)?;
            }
            ensure!(!self.interrupt.has_arrived(), "interrupted");
            if elapsed >= length {
                self.producer.flush_blocking()?;
                return Ok(due);
            }
            if rate > 0 && due < sent + CATCH_UP_RUN {
                let next = (due * 1_000_000 / rate).min(length);
                sleep(tick.max(Duration::from_micros(next.saturating_sub(elapsed))));
            }
            sent = due;
        }
    }

    fn send(&self, record: Record<'_>, due_micros: u64) -> Result<()> {
        loop {
            match self.topic.try_send_with_token(record, due_micros) {
                Err(error) if error.kind() == ErrorKind::BufferFull => sleep(TICK),
                sent => return Ok(sent?),
            }
            ensure!(!self.interrupt.has_arrived(), "interrupted");
        }
    }
}
