//! The cluster that a run sends to, and its own count of what arrived.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use kurier::{Builder, Client, NewTopic, Reader};
use kurier_cluster::io::block_on;
use kurier_protocol::BATCH_HEADER_LEN;

use super::load::Load;
use crate::mock::Counts;

/// A new topic, which is gone once this is dropped.
pub struct Target {
    pub builder: Builder,
    pub topic: String,
    cluster: Cluster,
}

enum Cluster {
    /// The cluster runs in a child process, so that its work is not counted as the client's.
    Embedded {
        child: Child,
        answers: BufReader<ChildStdout>,
    },
    Kafka(Client),
}

impl Target {
    pub fn embedded(builder: Builder, load: &Load) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["mock", "--brokers=3", "--discard", "--counts"])
            .arg(format!("--topic=bench:{}", load.partitions))
            .arg(format!("--slow-broker-ms={}", load.slow_broker_ms))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the embedded cluster")?;
        let mut answers = BufReader::new(child.stdout.take().context("no pipe")?);
        let builder = builder.set("bootstrap.servers", read_line(&mut answers)?);
        Ok(Self {
            builder,
            topic: "bench".to_owned(),
            cluster: Cluster::Embedded { child, answers },
        })
    }

    pub fn kafka(builder: Builder, load: &Load) -> Result<Self> {
        let client = builder.clone().build_client()?;
        let topic = format!("kurier-bench-{:08x}", fastrand::u32(..));
        client
            .create_topic(NewTopic::new(&topic).partitions(load.partitions))
            .wait()?;
        Ok(Self {
            builder,
            topic,
            cluster: Cluster::Kafka(client),
        })
    }

    /// What each partition has stored so far.
    pub fn counts(&mut self, partitions: u32) -> Result<Vec<Counts>> {
        let client = match &mut self.cluster {
            Cluster::Kafka(client) => client,
            Cluster::Embedded { child, answers } => {
                writeln!(child.stdin.as_ref().context("no pipe")?, "{}", self.topic)?;
                return Ok(serde_json::from_str(&read_line(answers)?)?);
            }
        };
        let mut counts = vec![Counts::default(); partitions as usize];
        let mut reader = Reader::builder(client, &self.topic)
            .stop_at_end(true)
            .open();
        while let Some(batch) = block_on(reader.recv_batch())? {
            let counts = counts
                .get_mut(batch.partition as usize)
                .context("the topic has grown")?;
            counts.records += u64::from(batch.header.count);
            counts.batches += 1;
            counts.bytes += (BATCH_HEADER_LEN + batch.body.len()) as u64;
        }
        Ok(counts)
    }
}

fn read_line(answers: &mut impl BufRead) -> Result<String> {
    Ok(answers
        .lines()
        .next()
        .context("the embedded cluster has ended")??)
}

impl Drop for Target {
    fn drop(&mut self) {
        match &mut self.cluster {
            // Waiting closes the child's standard input, which ends the child.
            Cluster::Embedded { child, .. } => drop(child.wait()),
            Cluster::Kafka(client) => {
                if let Err(error) = client.delete_topic(&self.topic).wait() {
                    tracing::warn!("topic {} is left behind: {error}", self.topic);
                }
            }
        }
    }
}
