//! What a client is asked to do, and what it answers. The Java and Go clients follow the same form.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Settings that every client gets.
pub const BUFFER_BYTES: usize = 32 << 20;
pub const IN_FLIGHT: usize = 5;
pub const MAX_REQUEST_BYTES: usize = 1 << 20;
/// kurier's default. The peers' is 3, which is slower.
pub const ZSTD_LEVEL: i32 = 1;

/// One run. Each field is a flag: `--name=value`.
#[derive(Clone, Debug, Default, clap::Args, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Job {
    #[arg(long)]
    pub bootstrap: String,
    #[arg(long)]
    pub topic: String,
    /// Above 1, records go in turn to this many topics, named `TOPIC-0` and so on.
    #[arg(long, default_value_t = 1)]
    pub topics: usize,
    /// Whether the client keeps its own defaults, in place of the settings that all clients share.
    #[arg(long, action = clap::ArgAction::Set, default_value_t = false)]
    pub defaults: bool,
    /// 0 for no key.
    #[arg(long, default_value_t = 0)]
    pub key_bytes: usize,
    #[arg(long, default_value_t = 100)]
    pub value_bytes: usize,
    #[arg(long, default_value = "none")]
    pub codec: String,
    #[arg(long, default_value_t = 16384)]
    pub batch_size: usize,
    /// At 0, each record is awaited before the next is sent.
    #[arg(long, default_value_t = 5)]
    pub linger_ms: u64,
    #[arg(long, default_value_t = 1)]
    pub tasks: usize,
    /// Records between one yield of the sending task and the next; 0 for never.
    #[arg(long, default_value_t = 0)]
    pub yield_every: u64,
    /// Which of its ways of working the client uses: see `Peer::ways`.
    #[arg(long, default_value = "")]
    pub way: String,
    /// Turns TLS on.
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
    #[arg(long, default_value_t = 0.3)]
    pub warm_up_seconds: f64,
    #[arg(long, default_value_t = 2.0)]
    pub seconds: f64,
}

impl Job {
    pub fn one_at_a_time(&self) -> bool {
        self.linger_ms == 0
    }

    pub fn topic_names(&self) -> Vec<String> {
        match self.topics {
            1 => vec![self.topic.clone()],
            topics => Vec::from_iter((0..topics).map(|n| format!("{}-{n}", self.topic))),
        }
    }

    pub fn flags(&self) -> Vec<String> {
        let serde_json::Value::Object(fields) = serde_json::json!(self) else {
            return Vec::new();
        };
        let text = |value: &serde_json::Value| value.as_str().map_or(value.to_string(), Into::into);
        fields
            .iter()
            .map(|(name, value)| format!("--{name}={}", text(value)))
            .collect()
    }
}

/// A client's one line of output.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Measured {
    /// With the warm-up, as is `acknowledged`.
    pub sent: u64,
    pub acknowledged: u64,
    /// The records that `seconds` and `cpu_seconds` were spent on, up to the last one's result.
    pub timed: u64,
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// Of one record at a time: the median and the 99th percentile.
    pub latency_micros: Option<(f64, f64)>,
    /// The bytes of all batches, which the counting broker adds.
    pub batch_bytes: Option<u64>,
}

impl Measured {
    pub fn rate(&self) -> f64 {
        self.timed as f64 / self.seconds
    }

    pub fn cpu_nanos_per_record(&self) -> f64 {
        self.cpu_seconds * 1e9 / self.timed as f64
    }
}
