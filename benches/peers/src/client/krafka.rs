use std::time::Duration;

use anyhow::Result;
use krafka::auth::{AuthConfig, TlsConfig};
use krafka::producer::{Acks, DeliveryHandle, Producer, Record};
use krafka::{Compression, Kafka};

use super::{Client, peek};
use crate::job::{BUFFER_BYTES, IN_FLIGHT, Job, MAX_REQUEST_BYTES, ZSTD_LEVEL};
use crate::load::Cursor;

pub struct Krafka(Producer, Vec<String>);

impl Krafka {
    pub async fn new(job: &Job) -> Result<Self> {
        if job.defaults {
            let kafka = Kafka::builder(&job.bootstrap).connect().await?;
            return Ok(Self(kafka.producer().build().await?, job.topic_names()));
        }
        let mut builder = Kafka::builder(&job.bootstrap).max_in_flight_requests(IN_FLIGHT);
        if let Some(ca) = &job.ca_file {
            let tls = TlsConfig::new().with_ca_cert(ca.to_string_lossy());
            builder = builder.security(AuthConfig::ssl(tls));
        }
        let producer = (builder.connect().await?.producer())
            .acks(Acks::All)
            .idempotent(true)
            .linger(Duration::from_millis(job.linger_ms))
            .batch_size(job.batch_size)
            .buffer_memory(BUFFER_BYTES)
            .max_request_size(MAX_REQUEST_BYTES)
            .compression_level((job.codec == "zstd").then_some(ZSTD_LEVEL))
            .compression(match job.codec.as_str() {
                "lz4" => Compression::Lz4,
                "zstd" => Compression::Zstd,
                _ => Compression::None,
            });
        Ok(Self(producer.build().await?, job.topic_names()))
    }
}

impl Client for Krafka {
    type Pending = DeliveryHandle;

    async fn send(&self, load: &mut Cursor) -> Result<DeliveryHandle> {
        let (key, value) = load.next().shared();
        let record = Record::new(self.1[load.next_topic()].as_str(), value);
        let record = match key {
            Some(key) => record.key(key),
            None => record,
        };
        Ok(self.0.enqueue(record).await?)
    }

    fn look(&self, handle: &mut DeliveryHandle) -> Option<u64> {
        peek(handle).map(|outcome| outcome.is_ok().into())
    }

    async fn flush(&self) -> Result<()> {
        Ok(self.0.flush().await?)
    }

    async fn round_trip(&self, load: &mut Cursor) -> Result<()> {
        let _ = self.send(load).await?.await?;
        Ok(())
    }
}
