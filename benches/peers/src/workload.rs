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
    pub fn partitions(self) -> u32 {
        if self == Self::Wide { 1000 } else { 12 }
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
            key_bytes: if matches!(self, Self::Keyed | Self::Wide) {
                16
            } else {
                0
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
