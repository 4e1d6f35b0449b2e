//! The course of one run. The Java and Go services follow the same form.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::{Buf, BufMut};
use cpu_time::ProcessTime;
use serde::{Deserialize, Serialize};

pub const LINGER_MS: u64 = 5;
/// Records are sent each millisecond, so this makes 10,000 a second.
const RECORDS_PER_TICK: u64 = 10;
/// The time between the last record and the measuring of the idle process.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
pub struct Plan {
    #[arg(long)]
    pub bootstrap: String,
    #[arg(long)]
    pub topic: String,
    #[arg(long, default_value_t = 2)]
    pub warm_up_seconds: u64,
    /// Of the paced part, and of the idle part.
    #[arg(long, default_value_t = 4)]
    pub seconds: u64,
}

impl Plan {
    pub fn records(&self) -> u64 {
        (self.warm_up_seconds + self.seconds) * 1000 * RECORDS_PER_TICK
    }

    pub fn flags(&self) -> [String; 4] {
        [
            format!("--bootstrap={}", self.bootstrap),
            format!("--topic={}", self.topic),
            format!("--warm-up-seconds={}", self.warm_up_seconds),
            format!("--seconds={}", self.seconds),
        ]
    }
}

/// A service's one line of output.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Usage {
    /// With the warm-up, as is `received`.
    pub acknowledged: u64,
    pub received: u64,
    /// CPU seconds for each second.
    pub paced_cores: f64,
    pub idle_cores: f64,
    /// From a record's send to its arrival at the consumer.
    pub p50_micros: f64,
    pub p99_micros: f64,
}

/// What the sender, its callbacks and the consumer share.
pub struct Run {
    plan: Plan,
    origin: Instant,
    acknowledged: AtomicU64,
    /// The nanoseconds after `origin` at which each record was sent, and at which it arrived.
    arrivals: Mutex<Vec<(u64, u64)>>,
}

impl Run {
    pub fn start(plan: &Plan) -> &'static Self {
        Box::leak(Box::new(Self {
            plan: plan.clone(),
            origin: Instant::now(),
            acknowledged: AtomicU64::new(0),
            arrivals: Mutex::new(Vec::with_capacity(plan.records() as usize)),
        }))
    }

    fn nanos(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    pub fn note_acknowledged(&self) {
        self.acknowledged.fetch_add(1, Relaxed);
    }

    pub fn note_received(&self, value: Option<&[u8]>) {
        let sent_at = value.unwrap_or_default().get_u64();
        self.arrivals.lock().unwrap().push((sent_at, self.nanos()));
    }

    /// `send` takes a key and a value. `settle` is called once all have had time to be written.
    pub fn pace<S>(
        &self,
        mut sender: S,
        send: impl Fn(&mut S, &[u8], &[u8]) -> Result<()>,
        settle: impl FnOnce(&mut S),
    ) -> Result<Usage> {
        let mut send_for = |seconds| -> Result<()> {
            let start = Instant::now();
            let (mut key, mut value) = ([0; 16], [0; 100]);
            for tick in 1..=seconds * 1000 {
                for _ in 0..RECORDS_PER_TICK {
                    fastrand::fill(&mut key);
                    (&mut value[..]).put_u64(self.nanos());
                    send(&mut sender, &key, &value)?;
                }
                std::thread::sleep(Duration::from_millis(tick).saturating_sub(start.elapsed()));
            }
            Ok(())
        };
        send_for(self.plan.warm_up_seconds)?;
        let timed_from = self.nanos();
        let paced_cores = cores_used(|| send_for(self.plan.seconds))?;
        std::thread::sleep(SETTLING);
        settle(&mut sender);
        let idle_cores = cores_used(|| {
            std::thread::sleep(Duration::from_secs(self.plan.seconds));
            Ok(())
        })?;

        let arrivals = self.arrivals.lock().unwrap();
        let timed = arrivals
            .iter()
            .filter(|(sent_at, _)| *sent_at >= timed_from);
        let mut latencies = Vec::from_iter(timed.map(|(sent_at, arrived_at)| arrived_at - sent_at));
        latencies.sort();
        let micros = |percent| {
            let nanos = latencies.get(latencies.len() * percent / 100);
            nanos
                .map(|&nanos| nanos as f64 / 1000.0)
                .context("no record arrived")
        };
        Ok(Usage {
            acknowledged: self.acknowledged.load(Relaxed),
            received: arrivals.len() as u64,
            paced_cores,
            idle_cores,
            p50_micros: micros(50)?,
            p99_micros: micros(99)?,
        })
    }
}

fn cores_used(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let (start, cpu) = (Instant::now(), ProcessTime::now());
    work()?;
    Ok(cpu.elapsed().div_duration_f64(start.elapsed()))
}
