//! The results, as a table for each load.

use std::io::{self, Write};

use serde::Serialize;

use super::trial::Measured;
use crate::output::{grouped, table};

#[derive(Serialize)]
pub struct Report {
    pub cluster: &'static str,
    pub seconds: f64,
    pub results: Vec<Measured>,
}

pub const HEADINGS: &[&str] = &[
    "partitioner",
    "records/batch",
    "bytes/batch",
    "requests/s",
    "records/s",
    "p50 ms",
    "p99 ms",
    "CPU ns/record",
    "busiest/mean",
];

pub const METHOD: &str = "Batches and bytes are the broker's count. Latency runs from when a record was due.\n\
                          CPU is the whole client's, with the pacing of the load.";

pub fn row(run: &Measured) -> Vec<String> {
    let whole = |number: f64| grouped(number.round() as u64);
    vec![
        run.partitioner.to_string(),
        format!("{:.1}", run.records_per_batch),
        whole(run.bytes_per_batch),
        whole(run.requests_per_second),
        whole(run.records_per_second),
        format!("{:.1}", run.p50_ms),
        format!("{:.1}", run.p99_ms),
        whole(run.cpu_ns_per_record),
        format!("{:.2}", run.busiest_to_mean),
    ]
}

impl Report {
    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        for runs in self.results.chunk_by(|a, b| a.load == b.load) {
            writeln!(out, "{}: {}", self.cluster, runs[0].load)?;
            table(out, HEADINGS, 1, runs.iter().map(row))?;
            writeln!(out)?;
        }
        writeln!(out, "{METHOD}")
    }
}
