//! The clients that read, and the ways each can be used.

use std::process::Command;

use anyhow::{Result, bail};

use super::tally::{Reading, Task};
use super::{confluent, floor, kurier, with_drop_in, with_rdkafka};
use crate::peer::{go_program, java_program, name_of};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Reader {
    /// `recv` and `done`.
    Kurier,
    /// `recv_batch` and `done`.
    KurierBatch,
    ConfluentKafka,
    RdkafkaPoll,
    RdkafkaStream,
    /// The program of `rdkafka-poll`, on kurier-rdkafka.
    DropInPoll,
    /// The program of `rdkafka-stream`, on kurier-rdkafka.
    DropInStream,
    /// It needs Kafka's jars in `KURIER_KAFKA_CLASSPATH`.
    Java,
    /// It needs Go.
    FranzGo,
    /// Fetches into one buffer, checks each batch and walks its records, with no group.
    Floor,
}

impl Reader {
    /// Whether kurier is judged against it.
    pub(super) fn is_rival(self) -> bool {
        !matches!(
            self,
            Self::Floor | Self::Kurier | Self::KurierBatch | Self::DropInPoll | Self::DropInStream
        )
    }

    pub(super) fn can_run(self, task: &Task) -> bool {
        use Reader::*;
        !task.is_exactly_once()
            || matches!(self, Kurier | RdkafkaPoll | DropInPoll | Java | FranzGo)
    }

    /// kurier is measured only with its defaults.
    pub(super) fn ways(self) -> &'static [&'static str] {
        match self {
            Self::Floor | Self::Kurier | Self::KurierBatch => &["defaults"],
            Self::FranzGo => &["large-fetches", "small-fetches", "pooled-small-fetches"],
            _ => &["large-fetches", "small-fetches"],
        }
    }

    pub(super) fn command(self) -> Result<Command> {
        Ok(match self {
            Self::Java => java_program("Reading.java")?,
            Self::FranzGo => go_program("./reading"),
            _ => {
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["reader", "--reader", &name_of(self)]);
                command
            }
        })
    }

    /// Runs a Rust client in this process.
    pub fn read(self, task: &Task) -> Result<Reading> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        match self {
            _ if !self.can_run(task) => bail!("that client has no exactly-once program"),
            Self::Kurier if task.is_exactly_once() => runtime.block_on(kurier::exactly_once(task)),
            Self::RdkafkaPoll if task.is_exactly_once() => with_rdkafka::exactly_once(task),
            Self::DropInPoll if task.is_exactly_once() => with_drop_in::exactly_once(task),
            Self::Floor => floor::read(task),
            Self::Kurier => runtime.block_on(kurier::by_message(task)),
            Self::KurierBatch => runtime.block_on(kurier::by_batch(task)),
            Self::ConfluentKafka => runtime.block_on(confluent::read(task)),
            Self::RdkafkaPoll => with_rdkafka::by_poll(task),
            Self::RdkafkaStream => runtime.block_on(with_rdkafka::by_stream(task)),
            Self::DropInPoll => with_drop_in::by_poll(task),
            Self::DropInStream => runtime.block_on(with_drop_in::by_stream(task)),
            Self::Java | Self::FranzGo => bail!("that client is a program of its own"),
        }
    }
}
