//! What a reader is asked to do, and what it answers. The Java and Go readers follow the same form.

use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use serde::{Deserialize, Serialize};

/// The `fetch.max.bytes` of the way named `small-fetches`. It is kurier's default.
pub const SMALL_FETCH_BYTES: usize = 4 << 20;

/// How long each transaction takes records. It is kurier's default.
pub const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, clap::Args)]
pub struct Task {
    #[arg(long)]
    pub bootstrap: String,
    #[arg(long)]
    pub topic: String,
    /// The reader stops once it has this many.
    #[arg(long)]
    pub records: u64,
    /// Which of its ways of working the client uses: see `Reader::ways`.
    #[arg(long, default_value = "defaults")]
    pub way: String,
    /// If this is given, each record goes there in capitals, in a transaction with its offset.
    #[arg(long, default_value = "")]
    pub output: String,
}

impl Task {
    pub fn in_way(&self, way: &str) -> Self {
        Self {
            way: way.to_owned(),
            ..self.clone()
        }
    }

    pub fn has_small_fetches(&self) -> bool {
        self.way.ends_with("small-fetches")
    }

    pub fn is_exactly_once(&self) -> bool {
        !self.output.is_empty()
    }

    pub fn flags(&self) -> [String; 5] {
        [
            format!("--bootstrap={}", self.bootstrap),
            format!("--topic={}", self.topic),
            format!("--records={}", self.records),
            format!("--way={}", self.way),
            format!("--output={}", self.output),
        ]
    }
}

pub fn new_group() -> String {
    format!("peers-{:016x}", fastrand::u64(..))
}

/// A reader's one line of output. The times run from the first record to the last.
#[derive(Debug, Deserialize, Serialize)]
pub struct Reading {
    pub records: u64,
    /// The sum of every record's offset, key length and value length.
    pub sum: u64,
    seconds: f64,
    cpu_seconds: f64,
}

impl Reading {
    pub fn rate(&self) -> f64 {
        self.records as f64 / self.seconds
    }

    pub fn cpu_nanos_per_record(&self) -> f64 {
        self.cpu_seconds * 1e9 / self.records as f64
    }
}

/// The transform of the exactly-once workload.
#[inline]
pub fn capitalize(value: Option<&[u8]>, capitals: &mut Vec<u8>) {
    capitals.clear();
    capitals.extend(value.unwrap_or_default().iter().map(u8::to_ascii_uppercase));
}

/// A reading that is under way.
pub struct Tally {
    wanted: u64,
    records: u64,
    sum: u64,
    started: (Instant, ProcessTime),
}

impl Tally {
    pub fn new(task: &Task) -> Self {
        Self {
            wanted: task.records,
            records: 0,
            sum: 0,
            started: (Instant::now(), ProcessTime::now()),
        }
    }

    #[inline]
    pub fn add(&mut self, offset: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        if self.records == 0 {
            self.started = (Instant::now(), ProcessTime::now());
        }
        self.records += 1;
        let size = key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
        self.sum += offset as u64 + size as u64;
    }

    #[inline]
    pub fn wants_more(&self) -> bool {
        self.records < self.wanted
    }

    pub fn finish(self) -> Reading {
        let (time, cpu) = self.started;
        Reading {
            records: self.records,
            sum: self.sum,
            seconds: time.elapsed().as_secs_f64(),
            cpu_seconds: cpu.elapsed().as_secs_f64(),
        }
    }
}
