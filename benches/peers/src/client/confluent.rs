use std::collections::HashMap;

use anyhow::Result;
use confluent_kafka::common::serialization::ByteArraySerializer;
use confluent_kafka::producer::{
    Callback, KafkaProducer, Producer, ProducerConfig, ProducerRecord, RecordMetadata,
};

use super::{Client, count_success};
use crate::job::{BUFFER_BYTES, IN_FLIGHT, Job, MAX_REQUEST_BYTES, ZSTD_LEVEL};
use crate::load::Cursor;

pub struct Confluent(KafkaProducer<Vec<u8>, Vec<u8>>, Vec<String>);

impl Confluent {
    pub fn new(job: &Job) -> Result<Self> {
        let mut settings = vec![
            ("bootstrap.servers", job.bootstrap.clone()),
            ("acks", "all".into()),
            ("enable.idempotence", "true".into()),
            ("linger.ms", job.linger_ms.to_string()),
            ("batch.size", job.batch_size.to_string()),
            ("buffer.memory", BUFFER_BYTES.to_string()),
            ("max.request.size", MAX_REQUEST_BYTES.to_string()),
            (
                "max.in.flight.requests.per.connection",
                IN_FLIGHT.to_string(),
            ),
            ("compression.type", job.codec.clone()),
            ("compression.zstd.level", ZSTD_LEVEL.to_string()),
        ];
        if job.defaults {
            settings.truncate(1);
        }
        if let Some(ca) = &job.ca_file {
            settings.extend([
                ("security.protocol", "SSL".into()),
                ("ssl.truststore.type", "PEM".into()),
                ("ssl.truststore.location", ca.to_string_lossy().into()),
            ]);
        }
        let settings: HashMap<_, _> = settings
            .into_iter()
            .map(|(k, v)| (k.to_owned(), v))
            .collect();
        let config = ProducerConfig::new(&settings)?;
        let producer = KafkaProducer::new(
            config,
            ByteArraySerializer::new(),
            ByteArraySerializer::new(),
        )?;
        Ok(Self(producer, job.topic_names()))
    }

    fn next(&self, load: &mut Cursor) -> ProducerRecord<&'static [u8], &'static [u8]> {
        let item = load.next();
        ProducerRecord::with_key(
            self.1[load.next_topic()].clone(),
            item.key,
            Some(item.value),
        )
    }
}

impl Client for Confluent {
    type Pending = ();

    async fn send(&self, load: &mut Cursor) -> Result<()> {
        let callback: Box<dyn Callback> = Box::new(
            |_: Option<&RecordMetadata>, error: Option<&confluent_kafka::common::Error>| {
                if error.is_none() {
                    count_success();
                }
            },
        );
        self.0.send(self.next(load), Some(callback)).await?;
        Ok(())
    }

    fn look(&self, (): &mut ()) -> Option<u64> {
        Some(0)
    }

    async fn flush(&self) -> Result<()> {
        Ok(self.0.flush().await?)
    }

    async fn round_trip(&self, load: &mut Cursor) -> Result<()> {
        self.0.send(self.next(load), None).await?.get().await?;
        Ok(())
    }
}
