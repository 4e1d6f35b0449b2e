//! The topic that one exactly-once run writes to.

use std::time::Duration;

use anyhow::{Context, Result};
use kurier::{Builder, Client, NewTopic};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::tally::{Task, new_group};

const PARTITIONS: u32 = 12;

pub struct Output {
    client: Client,
    bootstrap: String,
    topic: String,
}

impl Output {
    /// Points `task` at a new topic.
    pub fn create(task: &mut Task) -> Result<Self> {
        task.output = format!("{}-{:08x}", task.output, fastrand::u32(..));
        let client = Builder::new(&task.bootstrap).build_client()?;
        let topic = NewTopic::new(&task.output).partitions(PARTITIONS);
        let topic = topic.config("file.delete.delay.ms", "0");
        client.create_topic(topic).wait()?;
        Ok(Self {
            client,
            bootstrap: task.bootstrap.clone(),
            topic: task.output.clone(),
        })
    }

    /// Has librdkafka count the committed records, and deletes the topic.
    pub fn count_and_delete(self) -> Result<u64> {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &self.bootstrap)
            .set("group.id", new_group())
            .set("isolation.level", "read_committed")
            .set("enable.partition.eof", "true")
            .set("fetch.queue.backoff.ms", "5")
            .create()?;
        let mut partitions = TopicPartitionList::new();
        for partition in 0..PARTITIONS as i32 {
            partitions.add_partition_offset(&self.topic, partition, Offset::Beginning)?;
        }
        consumer.assign(&partitions)?;
        let mut records = 0;
        let mut has_ended = [false; PARTITIONS as usize];
        while has_ended.contains(&false) {
            let next = consumer.poll(Duration::from_secs(30));
            match next.context("the output cannot be read")? {
                Ok(_) => records += 1,
                Err(KafkaError::PartitionEOF(partition)) => has_ended[partition as usize] = true,
                Err(error) => return Err(error.into()),
            }
        }
        drop(consumer);
        self.client.delete_topic(&self.topic).wait()?;
        Ok(records)
    }
}
