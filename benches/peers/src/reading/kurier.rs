use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result};
use kurier::{Consumer, ExactlyOnce, Message, Producer, Record, Transaction};

use super::tally::{Reading, Tally, Task, capitalize, new_group};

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

pub async fn exactly_once(task: &Task) -> Result<Reading> {
    let producer = Producer::builder(&task.bootstrap).transactional_id(new_group());
    let producer = producer.build()?;
    let output = producer.topic(&task.output)?;
    let input = Consumer::builder(&task.bootstrap).group(new_group());
    let transformer = ExactlyOnce::new(input.subscribe([&task.topic]), producer)?;
    let consumer = transformer.consumer().clone();
    let tally = RefCell::new(Tally::new(task));
    let mut capitals = Vec::new();
    let running = transformer.run(async |message: &Message, transaction: &Transaction| {
        let (key, value) = (message.key(), message.value());
        tally.borrow_mut().add(message.offset(), key, value);
        capitalize(value, &mut capitals);
        let record = Record::from_parts(key, Some(&capitals));
        transaction.send(&output, record).await.map(drop)
    });
    let is_committed = || consumer.lag().iter().all(|lag| lag.records() == Some(0));
    let committed = async {
        while tally.borrow().wants_more() || !is_committed() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        ended = running => anyhow::bail!("the loop ended early: {ended:?}"),
        () = committed => {}
    }
    finish(tally.into_inner(), consumer).await
}
