use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use confluent_kafka::common::serialization::BytesDeserializer;
use confluent_kafka::consumer::{Consumer, ConsumerConfig, KafkaConsumer};

use super::tally::{Reading, SMALL_FETCH_BYTES, Tally, Task, new_group};

pub async fn read(task: &Task) -> Result<Reading> {
    let mut settings = HashMap::from([
        ("bootstrap.servers".to_owned(), task.bootstrap.clone()),
        ("group.id".to_owned(), new_group()),
        // It has no other.
        ("group.protocol".to_owned(), "consumer".to_owned()),
        ("auto.offset.reset".to_owned(), "earliest".to_owned()),
        ("max.poll.records".to_owned(), "5000".to_owned()),
    ]);
    if task.has_small_fetches() {
        settings.insert("fetch.max.bytes".to_owned(), SMALL_FETCH_BYTES.to_string());
    }
    let mut consumer: KafkaConsumer<Bytes, Bytes> = KafkaConsumer::new(
        ConsumerConfig::new(&settings)?,
        BytesDeserializer::new(),
        BytesDeserializer::new(),
    )?;
    consumer
        .subscribe_with_topics(vec![task.topic.clone()])
        .await?;
    let mut tally = Tally::new(task);
    while tally.wants_more() {
        for record in &consumer.poll(Duration::from_secs(1)).await? {
            let key = record.key().map(|key| &key[..]);
            tally.add(record.offset(), key, record.value().map(|value| &value[..]));
        }
    }
    let reading = tally.finish();
    consumer.close().await?;
    Ok(reading)
}
