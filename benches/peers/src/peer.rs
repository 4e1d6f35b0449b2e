//! The clients, and the ways each can be used.

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::job::Job;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Peer {
    /// Encodes, checksums and writes. It keeps nothing for a retry and gives no results.
    Floor,
    Kurier,
    KurierSendAll,
    ConfluentKafka,
    Rdkafka,
    Krafka,
}

pub fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

impl Peer {
    /// Whether kurier is judged against it.
    pub fn is_rival(self) -> bool {
        !matches!(self, Self::Floor | Self::Kurier | Self::KurierSendAll)
    }

    pub fn can_run(self, job: &Job) -> bool {
        match self {
            Self::Floor => job.tasks == 1 && job.ca_file.is_none(),
            Self::KurierSendAll => job.tasks == 1 && !job.one_at_a_time(),
            _ => true,
        }
    }

    /// Each way of working, and each interval between yields that is worth trying with it.
    pub fn ways(self, job: &Job) -> Vec<(&'static str, u64)> {
        const YIELDS: &[u64] = &[0, 256, 4096];
        let ways: &[(&str, &[u64])] = match self {
            Self::Floor => &[("", &[0])],
            Self::Kurier | Self::KurierSendAll => {
                &[("own-thread", &[0]), ("callers-runtime", &[256, 4096])]
            }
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
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["client", "--peer", &name_of(self)]);
        Ok(command)
    }
}
