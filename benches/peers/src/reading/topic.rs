//! The topics that are read.

use std::time::Duration;

use anyhow::{Result, ensure};
use kurier::{Builder, NewTopic, Record};

use super::Task;
use crate::job::Job;
use crate::load::Load;
use crate::peer::name_of;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Workload {
    /// 10 million records of 100 bytes with a 16-byte key, in 16 KiB batches over 12 partitions.
    Keyed,
    /// 6 million such records over 1,000 partitions.
    Wide,
    /// 1.5 million such records in batches of 400 bytes, as a slow producer leaves them.
    Sparse,
    /// 1.5 million records of 1 KiB of JSON, with lz4.
    Lz4,
    /// 3 million keyed records, which are transformed and written to another topic exactly once.
    ExactlyOnce,
}

impl Workload {
    fn records(self) -> u64 {
        match self {
            Self::Keyed => 10_000_000,
            Self::Wide => 6_000_000,
            Self::ExactlyOnce => 3_000_000,
            Self::Sparse | Self::Lz4 => 1_500_000,
        }
    }

    /// The producing workload whose records and partitions the topic has.
    fn written_as(self) -> crate::workload::Workload {
        match self {
            Self::Keyed | Self::Sparse | Self::ExactlyOnce => crate::workload::Workload::Keyed,
            Self::Wide => crate::workload::Workload::Wide,
            Self::Lz4 => crate::workload::Workload::Lz4,
        }
    }

    /// Makes and fills the topic, unless an earlier run has.
    pub fn fill(self, bootstrap: &str) -> Result<Task> {
        let task = Task {
            bootstrap: bootstrap.to_owned(),
            topic: format!("peers-reading-{}", name_of(self)),
            records: self.records(),
            way: String::new(),
            output: match self {
                Self::ExactlyOnce => "peers-output".to_owned(),
                _ => String::new(),
            },
        };
        let partitions = self.written_as().partitions();
        let client = Builder::new(bootstrap).build_client()?;
        if client.describe_topic(&task.topic).wait().is_err() {
            let topic = NewTopic::new(&task.topic).partitions(partitions);
            client.create_topic(topic).wait()?;
            self.write(&task)?;
        }
        let mut stored = 0;
        for partition in 0..partitions {
            stored += client.offsets(&task.topic, partition).wait()?.end as u64;
        }
        ensure!(
            stored == task.records,
            "{} holds {stored} records; delete it",
            task.topic
        );
        Ok(task)
    }

    fn write(self, task: &Task) -> Result<()> {
        let job: Job = self.written_as().job();
        let producer = Builder::new(&task.bootstrap)
            // Only full batches are sent, however slow the broker is.
            .linger(Duration::from_secs(20))
            .batch_size(if self == Self::Sparse { 400 } else { 16 << 10 })
            .buffer_memory(1 << 30)
            .set("delivery.timeout.ms", "600000")
            .set("compression.type", &job.codec)
            .build()?;
        let topic = producer.topic(&task.topic)?;
        let mut load = Box::leak(Box::new(Load::new(&job))).cursor();
        for _ in 0..task.records {
            let item = load.next();
            topic.send_blocking(Record::from_parts(item.key, Some(item.value)))?;
        }
        Ok(producer.close_blocking(Duration::from_secs(600))?)
    }
}
