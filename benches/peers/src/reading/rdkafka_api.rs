use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message};

use super::tally::{
    COMMIT_INTERVAL, Reading, SMALL_FETCH_BYTES, Tally, Task, capitalize, new_group,
};

const PATIENCE: Duration = Duration::from_secs(60);
const FULL: KafkaError = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);

fn config(task: &Task) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &task.bootstrap)
        .set("group.id", new_group())
        .set("auto.offset.reset", "earliest")
        .set("check.crcs", "true")
        // By default librdkafka sleeps for a second whenever its queue is full.
        .set("fetch.queue.backoff.ms", "5");
    if task.has_small_fetches() {
        config.set("fetch.max.bytes", SMALL_FETCH_BYTES.to_string());
    }
    config
}

pub fn by_poll(task: &Task) -> Result<Reading> {
    let consumer: BaseConsumer = config(task).create()?;
    consumer.subscribe(&[&task.topic])?;
    let mut tally = Tally::new(task);
    while tally.wants_more() {
        if let Some(message) = consumer.poll(Duration::from_secs(1)) {
            let message = message?;
            tally.add(message.offset(), message.key(), message.payload());
        }
    }
    Ok(tally.finish())
}

pub async fn by_stream(task: &Task) -> Result<Reading> {
    let consumer: StreamConsumer = config(task).create()?;
    consumer.subscribe(&[&task.topic])?;
    let mut messages = consumer.stream();
    let mut tally = Tally::new(task);
    while tally.wants_more() {
        let message = messages.next().await.context("the stream has ended")??;
        tally.add(message.offset(), message.key(), message.payload());
    }
    Ok(tally.finish())
}

pub fn exactly_once(task: &Task) -> Result<Reading> {
    let producer: ThreadedProducer<DefaultProducerContext> = ClientConfig::new()
        .set("bootstrap.servers", &task.bootstrap)
        .set("transactional.id", new_group())
        // The commit reports any failure, so a report for each record would be wasted.
        .set("delivery.report.only.error", "true")
        .create()?;
    producer.init_transactions(PATIENCE)?;
    let consumer: BaseConsumer = config(task).set("enable.auto.commit", "false").create()?;
    consumer.subscribe(&[&task.topic])?;
    let mut tally = Tally::new(task);
    let mut capitals = Vec::new();
    while tally.wants_more() {
        let Some(first) = consumer.poll(Duration::from_secs(1)) else { continue };
        producer.begin_transaction()?;
        let commit_at = Instant::now() + COMMIT_INTERVAL;
        let waiting = std::iter::from_fn(|| consumer.poll(Duration::from_millis(10)));
        for (count, message) in [first].into_iter().chain(waiting).enumerate() {
            let message = message?;
            tally.add(message.offset(), message.key(), message.payload());
            capitalize(message.payload(), &mut capitals);
            let record = BaseRecord::<[u8], _>::to(&task.output).payload(&capitals[..]);
            let mut record = BaseRecord { key: message.key(), ..record };
            while let Err((error, refused)) = producer.send(record) {
                anyhow::ensure!(error == FULL, error);
                record = refused;
                std::thread::sleep(Duration::from_millis(1));
            }
            if count % 256 == 0 && Instant::now() >= commit_at {
                break;
            }
        }
        let group = consumer.group_metadata().context("there is no group")?;
        producer.send_offsets_to_transaction(&consumer.position()?, &group, PATIENCE)?;
        // The commit's own flush looks only every 100 ms, which would count against it.
        while producer.in_flight_count() > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        producer.commit_transaction(PATIENCE)?;
    }
    Ok(tally.finish())
}
