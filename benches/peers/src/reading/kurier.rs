use std::time::Duration;

use anyhow::{Context, Result};
use kurier::Consumer;

use super::tally::{Reading, Tally, Task, new_group};

fn consumer(task: &Task) -> Result<Consumer> {
    let builder = Consumer::builder(&task.bootstrap).group(new_group());
    Ok(builder.subscribe([&task.topic]).build()?)
}

async fn finish(tally: Tally, consumer: Consumer) -> Result<Reading> {
    let reading = tally.finish();
    consumer.close(Duration::from_secs(30)).await?;
    Ok(reading)
}

pub async fn by_message(task: &Task) -> Result<Reading> {
    let consumer = consumer(task)?;
    let mut tally = Tally::new(task);
    while tally.wants_more() {
        let message = consumer.recv().await?.context("closed")?;
        tally.add(message.offset(), message.key(), message.value());
        message.done();
    }
    finish(tally, consumer).await
}

pub async fn by_batch(task: &Task) -> Result<Reading> {
    let consumer = consumer(task)?;
    let mut tally = Tally::new(task);
    while tally.wants_more() {
        let batch = consumer.recv_batch().await?.context("closed")?;
        for (offset, record) in batch.records() {
            tally.add(offset, record.key_bytes(), record.value_bytes());
        }
        batch.done();
    }
    finish(tally, consumer).await
}
