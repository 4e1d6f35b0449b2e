use std::time::Duration;

use anyhow::Result;
use kurier::{Producer, Receipt, Receipts, Record, Topic};

use super::{Client, peek};
use crate::job::{BUFFER_BYTES, IN_FLIGHT, Job, MAX_REQUEST_BYTES};
use crate::load::Cursor;

pub struct OneByOne(Producer, Vec<Topic>);

impl OneByOne {
    pub fn new(job: &Job) -> Result<Self> {
        let mut builder = Producer::builder(&job.bootstrap);
        if !job.defaults {
            builder = builder
                .idempotence(true)
                .linger(Duration::from_millis(job.linger_ms))
                .batch_size(job.batch_size)
                .buffer_memory(BUFFER_BYTES)
                .max_request_size(MAX_REQUEST_BYTES)
                .set(
                    "max.in.flight.requests.per.connection",
                    IN_FLIGHT.to_string(),
                )
                .set("compression.type", &job.codec);
        }
        if job.way == "callers-runtime" {
            builder = builder.runtime(tokio::runtime::Handle::current());
        }
        if let Some(ca) = &job.ca_file {
            builder = builder
                .set("security.protocol", "SSL")
                .set("ssl.ca.location", ca.to_string_lossy());
        }
        let producer = builder.build()?;
        let names = job.topic_names();
        let topics = names.iter().map(|name| producer.topic(name));
        let topics = topics.collect::<Result<_, _>>()?;
        Ok(Self(producer, topics))
    }
}

#[inline]
fn next(load: &mut Cursor) -> Record<'static> {
    let item = load.next();
    Record::from_parts(item.key, Some(item.value))
}

impl Client for OneByOne {
    type Pending = Receipt;

    async fn send(&self, load: &mut Cursor) -> Result<Receipt> {
        Ok(self.1[load.next_topic()].send(next(load)).await?)
    }

    fn look(&self, receipt: &mut Receipt) -> Option<u64> {
        receipt.outcome().map(|outcome| outcome.is_ok().into())
    }

    async fn flush(&self) -> Result<()> {
        Ok(self.0.flush().await?)
    }

    async fn round_trip(&self, load: &mut Cursor) -> Result<()> {
        self.send(load).await?.await?;
        Ok(())
    }
}

pub struct InBulk(OneByOne);

impl InBulk {
    pub fn new(job: &Job) -> Result<Self> {
        OneByOne::new(job).map(Self)
    }
}

impl Client for InBulk {
    type Pending = Receipts;
    const RECORDS_PER_SEND: u64 = 256;

    async fn send(&self, load: &mut Cursor) -> Result<Receipts> {
        let records: [_; Self::RECORDS_PER_SEND as usize] = std::array::from_fn(|_| next(load));
        Ok(self.0.1[0].send_all(&records).await?)
    }

    fn look(&self, receipts: &mut Receipts) -> Option<u64> {
        let outcome = peek(&mut std::pin::pin!(receipts.all()))?;
        Some(if outcome.is_ok() {
            receipts.len() as u64
        } else {
            0
        })
    }

    async fn flush(&self) -> Result<()> {
        self.0.flush().await
    }

    async fn round_trip(&self, load: &mut Cursor) -> Result<()> {
        self.0.round_trip(load).await
    }
}
