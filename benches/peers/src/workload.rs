//! The loads that clients are compared under.

use std::time::Duration;

use crate::job::Job;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// 100 bytes, no key, 12 partitions.
    Small,
    /// Small, with a 16-byte key.
    Keyed,
    /// Keyed, over 1,000 partitions.
    Wide,
    /// Keyed, over 10,000 partitions.
    Widest,
    /// Keyed, over 1,000 topics of 10 partitions.
    Topics,
    /// Small, from 64 tasks.
    Tasks,
    /// Small, with replies 2 ms late.
    Distant,
    /// 1 KiB of JSON, with lz4.
    Lz4,
    /// 1 KiB of JSON, with zstd.
    Zstd,
    /// 100 KiB records.
    Large,
    /// Small, over TLS.
    SmallTls,
    /// Large, over TLS.
    LargeTls,
    /// Small, one at a time, with no linger.
    Single,
}

impl Workload {
    /// Of each topic.
    pub fn partitions(self) -> u32 {
        match self {
            Self::Wide => 1000,
            Self::Widest => 10_000,
            Self::Topics => 10,
            _ => 12,
        }
    }

    pub fn reply_delay(self) -> Duration {
        Duration::from_millis(if self == Self::Distant { 2 } else { 0 })
    }

    pub fn job(self) -> Job {
        let codec = match self {
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
            _ => "none",
        };
        Job {
            topics: if self == Self::Topics { 1000 } else { 1 },
            key_bytes: match self {
                Self::Keyed | Self::Wide | Self::Widest | Self::Topics => 16,
                _ => 0,
            },
            value_bytes: match self {
                Self::Lz4 | Self::Zstd => 1 << 10,
                Self::Large | Self::LargeTls => 100 << 10,
                _ => 100,
            },
            codec: codec.to_owned(),
            linger_ms: if self == Self::Single { 0 } else { 5 },
            tasks: if self == Self::Tasks { 64 } else { 1 },
            ca_file: matches!(self, Self::SmallTls | Self::LargeTls)
                .then(|| std::env::temp_dir().join(format!("peers-{}.crt", std::process::id()))),
            ..Job::default()
        }
    }
}
