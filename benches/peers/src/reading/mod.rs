//! Reading: every client reads the same topic of a real Kafka, from its start and in a new group.

mod confluent;
mod floor;
mod kurier;
mod output;
mod reader;
mod tally;
mod topic;
mod with_rdkafka {
    include!("rdkafka_api.rs");
}
mod with_drop_in {
    use kurier_rdkafka as rdkafka;
    include!("rdkafka_api.rs");
}

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::contest::{chosen, pin};
use crate::peer::name_of;
use crate::report::{cost_cell, gain_cell, print_cells, print_columns, typical};
use output::Output;
pub use reader::Reader;
use tally::Reading;
pub use tally::Task;
use topic::Workload;

/// A client's ways of working are tried on one part in this many of the topic.
const TRIAL_SHARE: u64 = 4;

#[derive(clap::Args)]
pub struct Options {
    /// A running Kafka. Pin it to core 0.
    #[arg(long, value_name = "HOSTS")]
    kafka: String,
    /// All of them by default.
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// All of them by default.
    #[arg(long, value_delimiter = ',')]
    readers: Vec<Reader>,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

/// One client's runs of one workload.
struct Entry {
    reader: Reader,
    task: Task,
    runs: Vec<Reading>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.rounds > 0, "--rounds must be at least 1");
    pin(&[1])?;
    let readers = chosen(&options.readers, Reader::value_variants());
    let gains = ["Gain by message", "Gain by batch"].map(str::to_owned);
    print_columns(readers.iter().copied().map(name_of).chain(gains).collect());
    for workload in chosen(&options.workloads, Workload::value_variants()) {
        let task = workload.fill(&options.kafka)?;
        let mut entries = Vec::new();
        for &reader in readers.iter().filter(|reader| reader.can_run(&task)) {
            entries.push(Entry {
                reader,
                task: best_way(reader, &task)?,
                runs: Vec::new(),
            });
        }
        for _ in 0..options.rounds {
            let mut turns: Vec<_> = entries.iter_mut().collect();
            fastrand::shuffle(&mut turns);
            for entry in turns {
                entry.runs.push(measure(entry.reader, &entry.task)?);
            }
        }
        check_agreement(&entries)?;
        print(workload, &readers, &entries);
    }
    Ok(())
}

/// The task in the way that costs this client the least CPU.
fn best_way(reader: Reader, task: &Task) -> Result<Task> {
    if let [way] = reader.ways() {
        return Ok(task.in_way(way));
    }
    let mut tried = Vec::new();
    for way in reader.ways() {
        let mut trial = task.in_way(way);
        trial.records /= TRIAL_SHARE;
        tried.push((measure(reader, &trial)?.cpu_nanos_per_record(), way));
    }
    let best = tried.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
    Ok(task.in_way(best.context("no way to run")?.1))
}

fn measure(reader: Reader, task: &Task) -> Result<Reading> {
    let name = format!("{} on {}", name_of(reader), task.topic);
    let mut task = task.clone();
    let written = task.is_exactly_once().then(|| Output::create(&mut task));
    let written = written.transpose()?;
    let mut command = reader.command()?;
    let output = command
        .args(task.flags())
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(
        output.status.success(),
        "{name} ended with {}",
        output.status
    );
    let run: Reading = serde_json::from_slice(&output.stdout)?;
    if let Some(written) = written {
        let stored = written.count_and_delete()?;
        ensure!(
            stored == run.records,
            "{name} read {}, and committed {stored}",
            run.records
        );
    }
    eprintln!(
        "{name} {}: {:.0} a second, {:.0} ns each",
        task.way,
        run.rate(),
        run.cpu_nanos_per_record(),
    );
    Ok(run)
}

fn check_agreement(entries: &[Entry]) -> Result<()> {
    let first = &entries.first().context("there is no reader")?.runs[0];
    for entry in entries {
        for run in &entry.runs {
            ensure!(
                run.records == entry.task.records && run.sum == first.sum,
                "{} read {run:?}, and another client {first:?}",
                name_of(entry.reader)
            );
        }
    }
    Ok(())
}

fn print(workload: Workload, readers: &[Reader], entries: &[Entry]) {
    let entry_of = |reader| entries.iter().find(|entry| entry.reader == reader);
    let cpu = |entry: &Entry| typical(entry.runs.iter().map(Reading::cpu_nanos_per_record));
    let rate = |entry: &Entry| typical(entry.runs.iter().map(Reading::rate)).0;
    let cells = readers.iter().map(|&reader| {
        let cell = entry_of(reader).map(|entry| cost_cell(cpu(entry), rate(entry)));
        cell.unwrap_or_default()
    });
    let gains = [Reader::Kurier, Reader::KurierBatch].map(|own| {
        let rivals = entries.iter().filter(|entry| entry.reader.is_rival());
        let own = entry_of(own).map(|entry| cpu(entry).0);
        gain_cell(own, rivals.map(|entry| cpu(entry).0))
    });
    print_cells(&name_of(workload), cells.chain(gains));
}
