//! Reads topics with rdkafka's consumer. So one of the two programs has both crates side by side.

#[path = "../../program/consuming/member.rs"]
pub mod member;

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Stored {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub payload: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub timestamp: i64,
}

/// A topic's committed records, by partition and then by offset.
pub fn read(bootstrap: &str, topic: &str, partitions: i32) -> Vec<Stored> {
    let consumer: BaseConsumer = (ClientConfig::new().set("bootstrap.servers", bootstrap))
        .set("group.id", "witness")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("check.crcs", "true")
        .set("fetch.wait.max.ms", "10")
        .create()
        .unwrap();
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_range(topic, 0, partitions - 1);
    assignment.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&assignment).unwrap();
    let (mut stored, mut ended) = (Vec::new(), std::collections::BTreeSet::new());
    while ended.len() < partitions as usize {
        match consumer.poll(PATIENCE).expect("the topic can be read") {
            Ok(message) => stored.push(Stored {
                partition: message.partition(),
                key: message.key().map(Vec::from),
                payload: message.payload().map(Vec::from),
                headers: (message.headers().into_iter().flat_map(Headers::iter))
                    .map(|header| (header.key.to_owned(), header.value.map(Vec::from)))
                    .collect(),
                timestamp: message.timestamp().to_millis().unwrap(),
            }),
            Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
            Err(error) => panic!("{error}"),
        }
    }
    stored.sort_by_key(|record| record.partition);
    stored
}
