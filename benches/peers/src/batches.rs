//! The Java client's batches under `kurier bench`'s default load, counted from the broker's log.

use std::process::Stdio;

use anyhow::{Result, ensure};
use kurier::{Builder, NewTopic, Reader};

use crate::job::{Job, Measured};
use crate::peer::Peer;
use crate::workload::Workload;

pub fn run(bootstrap: &str) -> Result<()> {
    let client = Builder::new(bootstrap).build_client()?;
    println!("| Java client | Records a batch |\n|---|--:|");
    for way in ["round-robin", "uniform-sticky"] {
        let topics = ["timed", "warm-up"].map(|part| format!("java-{way}-{part}"));
        for topic in &topics {
            client
                .create_topic(NewTopic::new(topic).partitions(48))
                .wait()?;
        }
        let job = Job {
            bootstrap: bootstrap.to_owned(),
            topic: topics[0].clone(),
            way: way.to_owned(),
            batch_size: 16384,
            warm_up_seconds: 12.0,
            seconds: 10.0,
            ..Workload::Small.job()
        };
        let mut java = Peer::Java.command()?;
        java.args(job.flags())
            .arg("--rate=20000")
            .arg(format!("--warm-up-topic={}", topics[1]));
        let output = java.stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "the Java client failed");
        let Measured {
            sent,
            acknowledged,
            timed,
            ..
        } = serde_json::from_slice(&output.stdout)?;

        let mut reader = Reader::builder(&client, &job.topic)
            .stop_at_end(true)
            .open();
        let (mut records, mut batches) = (0.0, 0.0);
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        while let Some(batch) = runtime.block_on(reader.recv_batch())? {
            (records, batches) = (records + f64::from(batch.header.count), batches + 1.0);
        }
        ensure!(
            sent == acknowledged && records == timed as f64,
            "Java sent {sent}, of which {acknowledged} were acknowledged; {records} of {timed} are stored"
        );
        println!("| {way} | {:.1} |", records / batches);
        topics
            .iter()
            .try_for_each(|topic| client.delete_topic(topic).wait())?;
    }
    Ok(())
}
