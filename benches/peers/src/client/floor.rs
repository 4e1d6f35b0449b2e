//! The least that a producer can do: one thread encodes into reused buffers, checksums and writes.

use std::collections::VecDeque;
use std::io::{IoSlice, Read, Write};
use std::net::TcpStream;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kurier::{Builder, Compression, KeyHash, Record};
use kurier_protocol::frame::{self, RequestHeader};
use kurier_protocol::messages::ProduceRequest;
use kurier_protocol::{
    BATCH_HEADER_LEN, BatchHeader, Compressor, ProduceBatch, ProduceEnvelope, ProduceTopic,
    Sequence, SizedRecord, Stamp, Uuid,
};

use super::Tally;
use crate::job::{IN_FLIGHT, Job};
use crate::load::{Cursor, Load};

const VERSION: i16 = 9;

pub struct Floor {
    job: &'static Job,
    load: Cursor,
    brokers: Vec<Broker>,
    batches: Vec<OpenBatch>,
    /// Where keyless records go: a broker, and one of its partitions.
    sticky: (usize, usize),
    compression: Compression,
    compressor: Option<Compressor>,
    producer_id: i64,
    acknowledged: u64,
}

struct Broker {
    socket: TcpStream,
    partitions: Vec<usize>,
    /// The records in each unanswered request.
    in_flight: VecDeque<u64>,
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
        let topic = client.describe_topic(&job.topic).wait()?;
        let mut batches = vec![OpenBatch::default(); topic.partitions().len()];
        let mut brokers = Vec::new();
        for broker in client.brokers().wait()? {
            let socket = TcpStream::connect((broker.host(), broker.port()))?;
            socket.set_nodelay(true)?;
            let led = topic
                .partitions()
                .iter()
                .filter(|p| p.leader() == Some(broker.id()));
            let partitions: Vec<usize> = led.map(|p| p.partition() as usize).collect();
            partitions
                .iter()
                .for_each(|&partition| batches[partition].broker = brokers.len());
            brokers.push(Broker {
                socket,
                partitions,
                in_flight: VecDeque::new(),
            });
        }
        let compression = Compression::ALL
            .into_iter()
            .find(|codec| codec.name() == job.codec);
        let compression = compression.context("unknown codec")?;
        Ok(Self {
            job,
            load: load.cursor(),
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
        while let Some(start) = Some(Instant::now()).filter(|&now| now < until) {
            (0..step).try_for_each(|_| self.append())?;
            tally.sent += step;
            if self.job.one_at_a_time() {
                self.flush()?;
                tally.latencies.push(start.elapsed());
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
        let keyed = KeyHash::Murmur2.partition(item.key, self.batches.len() as u32);
        loop {
            let (broker, place) = self.sticky;
            let partition = keyed.map_or(self.brokers[broker].partitions[place], |p| p as usize);
            let batch = &mut self.batches[partition];
            let len = BATCH_HEADER_LEN + batch.body.len() + record.encoded_len(0, batch.count);
            if len <= self.job.batch_size || batch.count == 0 {
                record.write(&mut batch.body, 0, batch.count);
                batch.count += 1;
                return Ok(());
            }
            if keyed.is_none() && place + 1 < self.brokers[broker].partitions.len() {
                self.sticky.1 += 1;
            } else {
                self.sticky = ((broker + 1) % self.brokers.len(), 0);
                self.send(self.batches[partition].broker)?;
            }
        }
    }

    fn flush(&mut self) -> Result<()> {
        for broker in 0..self.brokers.len() {
            self.send(broker)?;
            self.receive_down_to(broker, 0)?;
        }
        Ok(())
    }

    fn send(&mut self, broker: usize) -> Result<()> {
        self.receive_down_to(broker, IN_FLIGHT - 1)?;
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
        let Broker {
            socket,
            partitions,
            in_flight,
        } = &mut self.brokers[broker];
        let (mut batches, mut records) = (Vec::with_capacity(partitions.len()), 0);
        for &partition in &*partitions {
            let batch = &mut self.batches[partition];
            let count = std::mem::take(&mut batch.count);
            if count == 0 {
                continue;
            }
            if let Some(compressor) = &mut self.compressor {
                let smaller = compressor
                    .compress(&batch.body)
                    .context("it did not compress")?;
                batch.body.clear();
                batch.body.extend_from_slice(smaller);
            }
            let sequence = Sequence(batch.sequence);
            let header = BatchHeader {
                base_offset: 0,
                leader_epoch: None,
                compression: self.compression,
                log_append_time: false,
                control: false,
                last_offset_delta: count as i32 - 1,
                base_timestamp: now,
                max_timestamp: now,
                stamp: Some(Stamp {
                    producer_id: self.producer_id,
                    epoch: 0,
                    sequence,
                    transactional: false,
                }),
                count,
            };
            batch.sequence = sequence.after(count).0;
            records += u64::from(count);
            let body = Bytes::from(std::mem::take(&mut batch.body));
            batches.push(ProduceBatch {
                partition: partition as u32,
                header: header.encode(&body),
                body,
            });
        }
        if batches.is_empty() {
            return Ok(());
        }
        let topics = [ProduceTopic {
            name: &self.job.topic,
            id: Uuid::nil(),
            batches: &batches,
        }];
        let envelope = ProduceEnvelope {
            transactional_id: None,
            acks: -1,
            timeout_ms: 30_000,
            topics: &topics,
        };
        let frame = envelope.encode(RequestHeader {
            version: VERSION,
            correlation_id: 0,
            client_id: "floor",
        });
        let mut slices: Vec<_> = frame
            .pieces
            .iter()
            .map(|piece| IoSlice::new(piece))
            .collect();
        let mut left = &mut slices[..];
        while !left.is_empty() {
            let written = socket.write_vectored(left)?;
            IoSlice::advance_slices(&mut left, written);
        }
        in_flight.push_back(records);
        drop(frame);
        for ProduceBatch {
            partition, body, ..
        } in batches
        {
            let buffer = &mut self.batches[partition as usize].body;
            *buffer = body.into();
            buffer.clear();
        }
        Ok(())
    }

    fn receive_down_to(&mut self, broker: usize, unanswered: usize) -> Result<()> {
        let Broker {
            socket, in_flight, ..
        } = &mut self.brokers[broker];
        while in_flight.len() > unanswered {
            let mut len = [0; 4];
            socket.read_exact(&mut len)?;
            let mut reply = vec![0; u32::from_be_bytes(len) as usize];
            socket.read_exact(&mut reply)?;
            let reply = frame::decode_response::<ProduceRequest>(&reply.into(), VERSION)?;
            for partition in reply
                .responses
                .iter()
                .flat_map(|topic| &topic.partition_responses)
            {
                ensure!(partition.error_code == 0, "error {}", partition.error_code);
            }
            self.acknowledged += in_flight.pop_front().unwrap_or_default();
        }
        Ok(())
    }
}
