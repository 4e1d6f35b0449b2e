//! The least that a producer can do: one thread encodes into reused buffers, checksums and writes.
//! It sends a broker its batches when one of them is full, or has lingered.

mod wire;

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use kurier::{Builder, Compression, KeyHash, Record};
use kurier_protocol::{BATCH_HEADER_LEN, BatchHeader, Compressor, Sequence, SizedRecord, Stamp};

use super::Tally;
use crate::job::{IN_FLIGHT, Job};
use crate::load::{Cursor, Load};
use wire::{Connection, OutgoingBatch};

pub struct Floor {
    job: &'static Job,
    load: Cursor,
    topics: Vec<String>,
    /// Of each topic.
    partitions: usize,
    brokers: Vec<Broker>,
    /// One for each partition, topic after topic.
    batches: Vec<OpenBatch>,
    /// Where keyless records go: a broker, and one of its batches.
    sticky: (usize, usize),
    compression: Compression,
    compressor: Option<Compressor>,
    producer_id: i64,
    acknowledged: u64,
}

struct Broker {
    connection: Connection,
    /// The indexes of the batches for the partitions that it leads.
    batches: Vec<usize>,
    sent_at: Instant,
}

#[derive(Clone, Default)]
struct OpenBatch {
    broker: usize,
    body: Vec<u8>,
    count: u32,
    sequence: i32,
}

impl Floor {
    pub fn connect(job: &'static Job, load: &'static Load) -> Result<Self> {
        let client = Builder::new(&job.bootstrap).build_client()?;
        let topics = job.topic_names();
        let mut leaders = Vec::new();
        for topic in &topics {
            let topic = client.describe_topic(topic).wait()?;
            leaders.extend(
                topic
                    .partitions()
                    .iter()
                    .map(|partition| partition.leader()),
            );
        }
        let mut batches = vec![OpenBatch::default(); leaders.len()];
        let mut brokers = Vec::new();
        for broker in client.brokers().wait()? {
            let led = (0..leaders.len()).filter(|&index| leaders[index] == Some(broker.id()));
            let led = Vec::from_iter(led);
            for &index in &led {
                batches[index].broker = brokers.len();
            }
            brokers.push(Broker {
                connection: Connection::open(broker.host(), broker.port())?,
                batches: led,
                sent_at: Instant::now(),
            });
        }
        let compression = Compression::ALL
            .into_iter()
            .find(|codec| codec.name() == job.codec);
        let compression = compression.context("unknown codec")?;
        Ok(Self {
            job,
            load: load.cursor(),
            partitions: batches.len() / topics.len(),
            topics,
            brokers,
            batches,
            sticky: (0, 0),
            compression,
            compressor: Compressor::new(compression, None),
            // A broker takes any id whose first sequence is 0.
            producer_id: fastrand::i64(1 << 40..1 << 41),
            acknowledged: 0,
        })
    }

    pub fn run(&mut self, until: Instant) -> Result<Tally> {
        let mut tally = Tally::default();
        let step = if self.job.one_at_a_time() { 1 } else { 256 };
        let linger = Duration::from_millis(self.job.linger_ms);
        while let Some(start) = Some(Instant::now()).filter(|&now| now < until) {
            (0..step).try_for_each(|_| self.append())?;
            tally.sent += step;
            if self.job.one_at_a_time() {
                self.flush()?;
                tally.latencies.push(start.elapsed());
                continue;
            }
            for broker in 0..self.brokers.len() {
                if self.brokers[broker].sent_at + linger <= start {
                    self.send(broker)?;
                }
            }
        }
        self.flush()?;
        Ok(Tally {
            acknowledged: std::mem::take(&mut self.acknowledged),
            ..tally
        })
    }

    #[inline]
    fn append(&mut self) -> Result<()> {
        let item = self.load.next();
        let record = Record::from_parts(item.key, Some(item.value));
        let record = SizedRecord::new(&record);
        let first_of_topic = self.load.next_topic() * self.partitions;
        let keyed = KeyHash::Murmur2.partition(item.key, self.partitions as u32);
        loop {
            let (broker, place) = self.sticky;
            let index = match keyed {
                Some(partition) => first_of_topic + partition as usize,
                None => self.brokers[broker].batches[place],
            };
            let batch = &mut self.batches[index];
            let len = BATCH_HEADER_LEN + batch.body.len() + record.encoded_len(0, batch.count);
            if len <= self.job.batch_size || batch.count == 0 {
                record.write(&mut batch.body, 0, batch.count);
                batch.count += 1;
                return Ok(());
            }
            if keyed.is_none() && place + 1 < self.brokers[broker].batches.len() {
                self.sticky.1 += 1;
            } else {
                self.sticky = ((broker + 1) % self.brokers.len(), 0);
                self.send(self.batches[index].broker)?;
            }
        }
    }

    fn flush(&mut self) -> Result<()> {
        for broker in 0..self.brokers.len() {
            self.send(broker)?;
            self.acknowledged += self.brokers[broker].connection.receive_down_to(0)?;
        }
        Ok(())
    }

    fn send(&mut self, broker: usize) -> Result<()> {
        let broker = &mut self.brokers[broker];
        self.acknowledged += broker.connection.receive_down_to(IN_FLIGHT - 1)?;
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
        if let Some(compressor) = &mut self.compressor {
            for &index in &broker.batches {
                let batch = &mut self.batches[index];
                if batch.count > 0 {
                    let smaller = compressor.compress(&batch.body);
                    let smaller = smaller.context("it did not compress")?;
                    batch.body.clear();
                    batch.body.extend_from_slice(smaller);
                }
            }
        }
        let outgoing = broker.batches.iter().filter_map(|&index| {
            let batch = &self.batches[index];
            let header = BatchHeader {
                compression: self.compression,
                last_offset_delta: batch.count as i32 - 1,
                base_timestamp: now,
                max_timestamp: now,
                stamp: Some(Stamp {
                    producer_id: self.producer_id,
                    epoch: 0,
                    sequence: Sequence(batch.sequence),
                    transactional: false,
                }),
                count: batch.count,
                ..BatchHeader::default()
            };
            (batch.count > 0).then(|| OutgoingBatch {
                topic: &self.topics[index / self.partitions],
                partition: (index % self.partitions) as u32,
                header,
                body: &batch.body,
            })
        });
        broker.connection.send(outgoing)?;
        for &index in &broker.batches {
            let batch = &mut self.batches[index];
            batch.sequence = Sequence(batch.sequence).after(batch.count).0;
            batch.count = 0;
            batch.body.clear();
        }
        broker.sent_at = Instant::now();
        Ok(())
    }
}
