use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use rdkafka::{ClientConfig, Message};

use super::tally::{Reading, SMALL_FETCH_BYTES, Tally, Task, new_group};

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
