// One program, which is included once with rdkafka and once with kurier-rdkafka.

use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryFuture, DeliveryResult, FutureProducer, FutureRecord,
    Producer, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext};

use super::{Client, count_success, drive, peek};
use crate::job::{BUFFER_BYTES, IN_FLIGHT, Job, MAX_REQUEST_BYTES, Measured, ZSTD_LEVEL};
use crate::load::{Cursor, Load};

const PATIENCE: Duration = Duration::from_secs(120);
const FULL: KafkaError = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);

pub async fn run(job: &'static Job, load: &'static Load) -> Result<Measured> {
    match job.way.as_str() {
        "futures" => drive(Futures::new(job)?, job, load).await,
        "polled" => drive(Polled::new(job)?, job, load).await,
        _ => drive(Threaded::new(job)?, job, load).await,
    }
}

fn config(job: &Job) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &job.bootstrap);
    if job.defaults {
        return config;
    }
    config
        .set("acks", "all")
        .set("enable.idempotence", "true")
        .set("linger.ms", job.linger_ms.to_string())
        .set("batch.size", job.batch_size.to_string())
        .set("queue.buffering.max.kbytes", (BUFFER_BYTES / 1024).to_string())
        .set("message.max.bytes", MAX_REQUEST_BYTES.to_string())
        .set("max.in.flight", IN_FLIGHT.to_string())
        .set("compression.type", &job.codec)
        // Lifted, so that only the limits in bytes apply, as for the others.
        .set("queue.buffering.max.messages", "0")
        .set("batch.num.messages", "1000000");
    if job.codec == "zstd" {
        config.set("compression.level", ZSTD_LEVEL.to_string());
    }
    if let Some(ca) = &job.ca_file {
        config.set("security.protocol", "SSL").set("ssl.ca.location", ca.to_string_lossy());
    }
    config
}

pub struct Counting;

impl ClientContext for Counting {}

impl ProducerContext for Counting {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if result.is_ok() {
            count_success();
        }
    }
}

fn next<'a>(topics: &'a [String], load: &mut Cursor) -> BaseRecord<'a, [u8], [u8]> {
    let (topic, item) = (&topics[load.next_topic()], load.next());
    BaseRecord { key: item.key, ..BaseRecord::to(topic).payload(item.value) }
}

/// A producer whose results go to a callback; `$when_full` makes room.
macro_rules! with_callback {
    ($name:ident, $producer:ident, $when_full:expr) => {
        pub struct $name($producer<Counting>, Vec<String>);

        impl $name {
            pub fn new(job: &Job) -> Result<Self> {
                Ok(Self(config(job).create_with_context(Counting)?, job.topic_names()))
            }
        }

        impl Client for $name {
            type Pending = ();

            async fn send(&self, load: &mut Cursor) -> Result<()> {
                let mut record = next(&self.1, load);
                while let Err((error, refused)) = self.0.send(record) {
                    if error != FULL {
                        bail!(error);
                    }
                    record = refused;
                    $when_full(&self.0);
                }
                Ok(())
            }

            fn look(&self, (): &mut ()) -> Option<u64> {
                Some(0)
            }

            async fn flush(&self) -> Result<()> {
                // Its own `flush` looks only every 100 ms, which would count against it.
                while self.0.in_flight_count() > 0 {
                    $when_full(&self.0);
                }
                Ok(self.0.flush(PATIENCE)?)
            }

            async fn round_trip(&self, _: &mut Cursor) -> Result<()> {
                bail!("one record at a time is run with futures")
            }
        }
    };
}

with_callback!(Threaded, ThreadedProducer, |_| std::thread::sleep(Duration::from_millis(1)));
with_callback!(Polled, BaseProducer, |producer: &BaseProducer<Counting>| {
    producer.poll(Duration::from_millis(2))
});

pub struct Futures(FutureProducer, Vec<String>);

impl Futures {
    pub fn new(job: &Job) -> Result<Self> {
        Ok(Self(config(job).create()?, job.topic_names()))
    }
}

impl Client for Futures {
    type Pending = DeliveryFuture;

    async fn send(&self, load: &mut Cursor) -> Result<DeliveryFuture> {
        let (topic, item) = (&self.1[load.next_topic()], load.next());
        let mut record =
            FutureRecord { key: item.key, ..FutureRecord::to(topic).payload(item.value) };
        loop {
            match self.0.send_result(record) {
                Err((FULL, refused)) => record = refused,
                sent => return Ok(sent.map_err(|(error, _)| error)?),
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn look(&self, future: &mut DeliveryFuture) -> Option<u64> {
        peek(future).map(|outcome| matches!(outcome, Ok(Ok(_))).into())
    }

    async fn flush(&self) -> Result<()> {
        while self.0.in_flight_count() > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(self.0.flush(PATIENCE)?)
    }

    async fn round_trip(&self, load: &mut Cursor) -> Result<()> {
        self.send(load).await?.await?.map_err(|(error, _)| error)?;
        Ok(())
    }
}
