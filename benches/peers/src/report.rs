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

    fn cell(&self) -> String {
        let median = |figure: fn(&Measured) -> f64| self.typical(figure).0;
        let cpu = self.typical(Measured::cpu_nanos_per_record);
        let mut cell = cost_cell(cpu, median(Measured::rate));
        if self.job.one_at_a_time() {
            let p50 = median(|run| run.latency_micros.unwrap_or_default().0);
            let p99 = median(|run| run.latency_micros.unwrap_or_default().1);
            cell += &format!("<br>{p50:.0} / {p99:.0} µs");
        }
        let bytes = median(|run| run.batch_bytes.unwrap_or(0) as f64 / run.sent as f64);
        if self.job.codec != "none" && bytes > 0.0 {
            cell += &format!("<br>{bytes:.0} B");
        }
        cell
    }
}

/// The median, and the range as a percentage of it.
pub fn typical(figures: impl Iterator<Item = f64>) -> (f64, f64) {
    let mut all: Vec<f64> = figures.collect();
    all.sort_by(f64::total_cmp);
    let median = (all[(all.len() - 1) / 2] + all[all.len() / 2]) / 2.0;
    (median, 100.0 * (all[all.len() - 1] - all[0]) / median)
}

pub fn print_cells(label: &str, cells: impl Iterator<Item = String>) {
    println!("| {label} | {} |", Vec::from_iter(cells).join(" | "));
}

pub fn print_columns(titles: Vec<String>) {
    let rule = "--:|".repeat(titles.len());
    print_cells("Workload", titles.into_iter());
    println!("|---|{rule}");
}

/// CPU nanoseconds for each record and their range, above millions of records a second.
pub fn cost_cell((cpu, cpu_range): (f64, f64), rate: f64) -> String {
    let millions = rate / 1e6;
    let decimals = if millions < 0.1 { 3 } else { 2 };
    format!("{cpu:.0} ({cpu_range:.0}%)<br>{millions:.decimals$} M/s")
}

/// How many times as many records `own_cpu` pays for as the least of `rivals_cpu`.
pub fn gain_cell(own_cpu: Option<f64>, rivals_cpu: impl Iterator<Item = f64>) -> String {
    let both = own_cpu.zip(rivals_cpu.reduce(f64::min));
    both.map(|(own, best)| format!("{:.2}×", best / own))
        .unwrap_or_default()
}

pub fn print_heading(peers: &[Peer]) {
    let gains = ["Gain on Rust peers", "Gain on all"].map(str::to_owned);
    print_columns(peers.iter().copied().map(name_of).chain(gains).collect());
}

/// The gains are those of the first client that is no rival, which is kurier with its defaults.
pub fn print_row(label: &str, peers: &[Peer], field: &[Entry]) {
    let cells = peers.iter().map(|&peer| {
        let entry = field.iter().find(|entry| entry.peer == peer);
        entry.map(Entry::cell).unwrap_or_default()
    });
    let cpu = |entry: &Entry| entry.typical(Measured::cpu_nanos_per_record).0;
    let own = field.iter().find(|entry| !entry.peer.is_rival()).map(cpu);
    let gains = [Peer::is_rust_rival, Peer::is_rival].map(|counts| {
        let rivals = field.iter().filter(|entry| counts(entry.peer));
        gain_cell(own, rivals.map(cpu))
    });
    print_cells(label, cells.chain(gains));
}
