//! A group member in a process of its own, so that it can be killed and paused.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use kurier::{Consumer, ConsumerBuilder, ExactlyOnce, Message, Producer, Record, Transaction};
use rustix::process::{Pid, Signal, kill_process};

#[derive(clap::Args)]
pub struct Arguments {
    bootstrap: String,
    protocol: String,
    input: String,
    /// Append each record's value to this file
    #[arg(long)]
    journal: Option<PathBuf>,
    /// Copy each record to this topic, exactly once
    #[arg(long, requires = "transactional_id")]
    output: Option<String>,
    #[arg(long)]
    transactional_id: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let consumer = Consumer::builder(&arguments.bootstrap)
        .subscribe([&arguments.input])
        .set("group.protocol", &arguments.protocol)
        .set("session.timeout.ms", "6000")
        .set("heartbeat.interval.ms", "500");
    if let Some(path) = &arguments.journal {
        return write_journal(consumer, File::options().append(true).open(path)?);
    }
    let output = arguments.output.context("give --journal or --output")?;
    let producer = Producer::builder(&arguments.bootstrap)
        .transactional_id(arguments.transactional_id.unwrap_or_default())
        .build()?;
    let output = producer.topic(&output)?;
    let copier = ExactlyOnce::new(consumer.group("copiers"), producer)?;
    let copying = copier.run(async |message: &Message, transaction: &Transaction| {
        let copy = Record::from_parts(message.key(), message.value());
        transaction.send(&output, copy).await.map(drop)
    });
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    Ok(runtime.enable_time().build()?.block_on(copying)?)
}

/// All members append to one file, so it shows the order in which the group handled its records.
fn write_journal(consumer: ConsumerBuilder, mut journal: File) -> Result<()> {
    let consumer = consumer.group("journalists").build()?;
    while let Some(batch) = consumer.recv_batch_blocking()? {
        let mut values = Vec::new();
        for (_, record) in batch.records() {
            values.extend_from_slice(record.value_bytes().unwrap_or_default());
        }
        journal.write_all(&values)?;
        batch.done();
    }
    Ok(())
}

/// A member's process, which is killed when this is dropped.
pub struct Member {
    command: Command,
    child: Child,
}

impl Member {
    pub fn start(arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("chaos-member").args(arguments);
        let child = command.spawn()?;
        Ok(Self { command, child })
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn kill_and_restart(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        self.child = self.command.spawn()?;
        Ok(())
    }

    pub fn has_exited(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
