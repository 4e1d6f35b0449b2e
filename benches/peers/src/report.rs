//! The results, as a Markdown table.

use serde::Serialize;

use crate::job::{Job, Measured};
use crate::peer::{Peer, name_of};
use crate::workload::Workload;

/// One client's runs of one workload.
#[derive(Serialize)]
pub struct Entry {
    pub workload: Workload,
    pub peer: Peer,
    pub job: Job,
    pub runs: Vec<Measured>,
}

impl Entry {
    fn typical(&self, figure: impl Fn(&Measured) -> f64) -> (f64, f64) {
        typical(self.runs.iter().map(figure))
    }
}

/// The median, and the range as a percentage of it.
pub fn typical(figures: impl Iterator<Item = f64>) -> (f64, f64) {
    let mut all: Vec<f64> = figures.collect();
    all.sort_by(f64::total_cmp);
    let median = (all[(all.len() - 1) / 2] + all[all.len() / 2]) / 2.0;
    (median, 100.0 * (all[all.len() - 1] - all[0]) / median)
}

pub fn print(field: &[Entry], with_heading: bool) {
    if with_heading {
        println!(
            "| Workload | Client | Thousand records a second | CPU ns a record \
             | Records per CPU-second, against the best peer | p50 / p99 µs |"
        );
        println!("|---|---|--:|--:|--:|--:|");
    }
    let rivals = field.iter().filter(|entry| entry.peer.is_rival());
    let best = rivals
        .map(|entry| entry.typical(Measured::cpu_nanos_per_record).0)
        .reduce(f64::min);
    for entry in field {
        let (rate, rate_range) = entry.typical(Measured::rate);
        let (cpu, cpu_range) = entry.typical(Measured::cpu_nanos_per_record);
        let latency = entry.job.one_at_a_time().then(|| {
            let p50 = entry
                .typical(|run| run.latency_micros.unwrap_or_default().0)
                .0;
            let p99 = entry
                .typical(|run| run.latency_micros.unwrap_or_default().1)
                .0;
            format!("{p50:.0} / {p99:.0}")
        });
        let way = Some(&entry.job.way).filter(|way| !way.is_empty());
        println!(
            "| {} | {}{} | {:.1} ({rate_range:.0}%) | {cpu:.0} ({cpu_range:.0}%) | {} | {} |",
            name_of(entry.workload),
            name_of(entry.peer),
            way.map(|way| format!(", {way}")).unwrap_or_default(),
            rate / 1000.0,
            best.map(|best| format!("{:.2}×", best / cpu))
                .unwrap_or_default(),
            latency.unwrap_or_default(),
        );
    }
}
