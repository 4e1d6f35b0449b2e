//! The clients, and the ways each can be used.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::job::Job;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Peer {
    /// Encodes, checksums and writes. It keeps nothing for a retry and gives no results.
    Floor,
    /// `send`, with the default I/O thread.
    Kurier,
    /// `send`, with I/O on the caller's runtime.
    KurierOnRuntime,
    /// `send_all`, with the default I/O thread.
    KurierSendAll,
    ConfluentKafka,
    Rdkafka,
    Krafka,
    /// It needs `--kafka`, and Kafka's jars in `KURIER_KAFKA_CLASSPATH`.
    Java,
    /// It needs Go.
    FranzGo,
    /// These four run only when they are named. They set kurier-rdkafka beside rdkafka.
    RdkafkaThreaded,
    DropInThreaded,
    RdkafkaFutures,
    DropInFutures,
}

pub fn name_of(value: impl ValueEnum) -> String {
    value
        .to_possible_value()
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default()
}

impl Peer {
    /// Whether kurier is judged against it.
    pub fn is_rival(self) -> bool {
        use Peer::*;
        self.is_rust_rival() || matches!(self, Java | FranzGo)
    }

    pub fn is_rust_rival(self) -> bool {
        use Peer::*;
        matches!(
            self,
            ConfluentKafka | Rdkafka | Krafka | RdkafkaThreaded | RdkafkaFutures
        )
    }

    pub const USUAL: [Self; 9] = [
        Self::Kurier,
        Self::KurierOnRuntime,
        Self::KurierSendAll,
        Self::ConfluentKafka,
        Self::Rdkafka,
        Self::Krafka,
        Self::FranzGo,
        Self::Java,
        Self::Floor,
    ];

    /// The JIT compiler needs long.
    pub fn warm_up_seconds(self) -> f64 {
        if self == Self::Java { 8.0 } else { 0.3 }
    }

    pub fn can_run(self, job: &Job, on_kafka: bool) -> bool {
        let is_one_plain_sender = job.tasks == 1 && job.ca_file.is_none();
        let is_plain_stream = is_one_plain_sender && job.codec == "none" && !job.one_at_a_time();
        match self {
            Self::Floor => is_one_plain_sender && !job.defaults,
            Self::KurierOnRuntime => !job.defaults,
            Self::KurierSendAll => job.tasks == 1 && job.topics == 1 && !job.one_at_a_time(),
            Self::FranzGo => is_plain_stream,
            Self::Java => is_plain_stream && on_kafka && job.topics == 1,
            _ => true,
        }
    }

    /// Each way of working, and each interval between yields that is worth trying with it.
    pub fn ways(self, job: &Job) -> Vec<(&'static str, u64)> {
        const YIELDS: &[u64] = &[0, 256, 4096];
        let ways: &[(&str, &[u64])] = match self {
            Self::Floor | Self::Java | Self::Kurier | Self::KurierSendAll => &[("", &[0])],
            Self::KurierOnRuntime => &[("callers-runtime", &[256, 4096])],
            Self::FranzGo if job.defaults => &[("", &[0])],
            // Its limit on buffered records.
            Self::FranzGo => &[("10000", &[0]), ("50000", &[0]), ("1000000", &[0])],
            Self::RdkafkaThreaded | Self::DropInThreaded => &[("threaded", &[0])],
            Self::RdkafkaFutures | Self::DropInFutures => &[("futures", &[0])],
            Self::Rdkafka if job.one_at_a_time() => &[("futures", &[0])],
            Self::Rdkafka => &[("threaded", &[0]), ("polled", &[0])],
            Self::ConfluentKafka | Self::Krafka => &[("", YIELDS)],
        };
        let tried = if job.one_at_a_time() { 1 } else { usize::MAX };
        let each = |&(way, yields): &(&'static str, &'static [u64])| {
            yields.iter().take(tried).map(move |&every| (way, every))
        };
        ways.iter().flat_map(each).collect()
    }

    pub fn command(self) -> Result<Command> {
        Ok(match self {
            Self::Java => java_program("Peer.java")?,
            Self::FranzGo => go_program("."),
            _ => {
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["client", "--peer", &name_of(self)]);
                command
            }
        })
    }
}

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

pub fn java_program(file: &str) -> Result<Command> {
    let jars = std::env::var("KURIER_KAFKA_CLASSPATH").context("run `cargo xtask bench`")?;
    let mut command = Command::new("java");
    // The throughput collector, with a heap that leaves it little to do.
    command.args(["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-cp", &jars]);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error");
    command.arg(folder("java").join(file));
    Ok(command)
}

pub fn go_program(package: &str) -> Command {
    let mut command = Command::new("go");
    command.current_dir(folder("go")).args(["run", package]);
    command
}
