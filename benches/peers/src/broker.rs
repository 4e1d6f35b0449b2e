//! Where a run's records go, and that side's count of them.

use std::time::Duration;

use anyhow::Result;
use kurier::{Builder, NewTopic};
use kurier_mock::MockCluster;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::job::Job;
use crate::workload::Workload;

const BROKERS: i32 = 3;

/// A new topic, which `finish` counts and removes.
pub enum Destination {
    /// Three brokers that acknowledge and discard.
    Counting(MockCluster, Option<tokio::runtime::Runtime>),
    Kafka(kurier::Client, u32),
}

/// What a destination has been sent.
pub struct Received {
    pub records: u64,
    /// Only the counting broker tells this.
    pub batch_bytes: Option<u64>,
}

impl Destination {
    /// Points `job` at the new topic.
    pub fn open(kafka: Option<&str>, workload: Workload, job: &mut Job) -> Result<Self> {
        job.topic = format!("peers-{:08x}", fastrand::u32(..));
        let partitions = workload.partitions();
        if let Some(bootstrap) = kafka {
            anyhow::ensure!(
                job.ca_file.is_none() && job.topics == 1,
                "the workloads with TLS or many topics need the counting broker"
            );
            job.bootstrap = bootstrap.to_owned();
            let client = Builder::new(bootstrap).build_client()?;
            let topic = NewTopic::new(&job.topic).partitions(partitions);
            client
                .create_topic(topic.config("file.delete.delay.ms", "0"))
                .wait()?;
            // The floor does not retry, so every leader must be serving.
            let is_served =
                |partition| (0..1000).any(|_| client.offsets(&job.topic, partition).wait().is_ok());
            anyhow::ensure!(
                (0..partitions).all(is_served),
                "the new topic is not served"
            );
            return Ok(Self::Kafka(client, partitions));
        }
        let cluster = MockCluster::builder()
            .brokers(BROKERS as _)
            .discard_records(true)
            .start()?;
        for topic in job.topic_names() {
            cluster.create_topic(&topic, partitions)?;
        }
        for broker in 1..=BROKERS {
            cluster.set_latency(broker, workload.reply_delay())?;
        }
        let tls = job
            .ca_file
            .as_ref()
            .map(|ca| crate::tls::protect(&cluster, BROKERS, ca));
        let (tls, bootstrap) = tls.transpose()?.unzip();
        job.bootstrap = bootstrap.unwrap_or_else(|| cluster.bootstrap());
        Ok(Self::Counting(cluster, tls))
    }

    pub fn finish(self, job: &Job) -> Result<Received> {
        let (client, partitions) = match self {
            Self::Kafka(client, partitions) => (client, partitions),
            Self::Counting(cluster, _tls) => {
                job.ca_file.iter().try_for_each(std::fs::remove_file)?;
                let mut all = Vec::new();
                for topic in job.topic_names() {
                    all.extend(cluster.stats(&topic)?);
                }
                return Ok(Received {
                    records: all.iter().map(|stats| stats.records()).sum(),
                    batch_bytes: Some(all.iter().map(|stats| stats.bytes()).sum()),
                });
            }
        };
        // Counted by another client than the one under test.
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &job.bootstrap)
            .create()?;
        let mut received = 0;
        for partition in 0..partitions as i32 {
            received += consumer
                .fetch_watermarks(&job.topic, partition, Duration::from_secs(30))?
                .1;
        }
        client.delete_topic(&job.topic).wait()?;
        Ok(Received {
            records: received as u64,
            batch_bytes: None,
        })
    }
}
