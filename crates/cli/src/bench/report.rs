//! The results: a table for each load, and charts across the loads.

use serde::Serialize;

use super::load::Load;
use super::trial::Measured;
use crate::document::{Document, Series, columns, lines};
use crate::output::grouped;

#[derive(Serialize)]
pub struct Report {
    pub cluster: &'static str,
    pub seconds: f64,
    pub results: Vec<Measured>,
}

struct Figure {
    file: &'static str,
    heading: &'static str,
    title: &'static str,
    decimals: usize,
    value: fn(&Measured) -> f64,
}

macro_rules! figures {
    ($($file:literal $heading:literal $title:literal $decimals:literal $field:ident)*) => {
        &[$(Figure { file: $file, heading: $heading, title: $title, decimals: $decimals, value: |run| run.$field }),*]
    };
}

const FIGURES: &[Figure] = figures! {
    "batch" "rec/batch" "Records in a batch" 1 records_per_batch
    "fill" "fill %" "Batch fill, in percent of batch.size" 0 batch_fill_percent
    "requests" "req/s" "Requests a second" 0 requests_per_second
    "bytes" "wire B/rec" "Bytes on the wire for each record" 1 wire_bytes_per_record
    "cpu" "CPU ns/rec" "The client's CPU for each record, in nanoseconds" 0 cpu_ns_per_record
    "p50" "p50 ms" "Median latency, in milliseconds" 1 p50_ms
    "p99" "p99 ms" "99th percentile of latency, in milliseconds" 1 p99_ms
    "rate" "rec/s" "Records a second" 0 records_per_second
    "skew" "busiest/mean" "The busiest partition's records over the mean" 2 busiest_to_mean
};

/// Only the embedded cluster has a slow broker.
const SLOW_SHARE: Figure = Figure {
    file: "slow-share",
    heading: "slow %",
    title: "The slow broker's share of the records, in percent",
    decimals: 1,
    value: |run| {
        let on_slow = run
            .records_by_partition
            .iter()
            .enumerate()
            .filter(|&(at, _)| is_on_slow_broker(at));
        100.0 * on_slow.map(|(_, &records)| records as f64).sum::<f64>() / run.records as f64
    },
};

type Dimension = (&'static str, fn(&Load) -> String);

const DIMENSIONS: &[Dimension] = &[
    ("the slow broker's delay in ms", |load| {
        load.slow_broker_ms.to_string()
    }),
    ("codec", |load| load.compression.to_string()),
    ("batch.size", |load| grouped(load.batch_size.into())),
    ("record size", |load| grouped(load.record_size.into())),
    ("linger.ms", |load| load.linger_ms.to_string()),
    ("partitions", |load| grouped(load.partitions.into())),
    ("records a second", |load| {
        if load.rate == 0 {
            "unpaced".into()
        } else {
            grouped(load.rate.into())
        }
    }),
];

/// The first of three brokers is the slow one, and partitions are dealt round.
fn is_on_slow_broker(partition: usize) -> bool {
    partition.is_multiple_of(3)
}

impl Report {
    pub fn document(&self) -> Document {
        let mut document = Document::new(format!(
            "Partitioners, on {}",
            match self.cluster {
                "kafka" => "Kafka",
                _ => "the embedded cluster",
            }
        ));
        document.text(format!(
            "Each run lasts {} s. Records are due at fixed times, and their latency runs from then.",
            self.seconds
        ));
        document.text(
            "Batches and shares are the broker's count. CPU includes the pacing of the load.",
        );
        let has_slow_broker = self.results.iter().any(|run| run.load.slow_broker_ms > 0);
        let figures: Vec<_> = FIGURES
            .iter()
            .chain(has_slow_broker.then_some(&SLOW_SHARE))
            .collect();
        let by_load: Vec<_> = self.results.chunk_by(|a, b| a.load == b.load).collect();
        for (number, runs) in (1..).zip(&by_load) {
            describe(&mut document, number, runs, &figures);
        }
        compare(&mut document, &by_load, &figures);
        document
    }
}

fn describe(document: &mut Document, number: usize, runs: &[Measured], figures: &[&Figure]) {
    let load = runs[0].load;
    document.heading(format!("Load {number}"));
    document.text(load.to_string());
    let headings: Vec<_> = ["partitioner"]
        .into_iter()
        .chain(figures.iter().map(|f| f.heading))
        .collect();
    let row = |run: &Measured| {
        let cell = |figure: &&Figure| match ((figure.value)(run), figure.decimals) {
            (value, 0) => grouped(value.round() as u64),
            (value, decimals) => format!("{value:.decimals$}"),
        };
        [run.partitioner.to_string()]
            .into_iter()
            .chain(figures.iter().map(cell))
            .collect()
    };
    document.table(&headings, 1, runs.iter().map(row));
    for run in runs.iter().filter(|run| run.missed_records > 0) {
        document.text(format!(
            "{} could not keep up: {} records that were due went unsent, so its latency is understated.",
            run.partitioner,
            grouped(run.missed_records)
        ));
    }

    let shares = |run: &Measured| Series {
        name: run.partitioner.to_string(),
        values: run
            .records_by_partition
            .iter()
            .map(|&records| records as f64)
            .collect(),
    };
    let title = match load.slow_broker_ms {
        0 => "Each partition's share".to_owned(),
        millis => {
            format!("Each partition's share; orange is on the broker that is {millis} ms slower")
        }
    };
    let stands_out = |partition| load.slow_broker_ms > 0 && is_on_slow_broker(partition);
    let series: Vec<_> = runs.iter().map(shares).collect();
    document.figure(
        format!("shares-{number}"),
        columns(&title, &series, stands_out),
    );
}

/// Charts each figure along the last thing that varies, once for each value of the others.
fn compare(document: &mut Document, by_load: &[&[Measured]], figures: &[&Figure]) {
    let varies = |(_, of): &&Dimension| {
        by_load
            .iter()
            .any(|runs| of(&runs[0].load) != of(&by_load[0][0].load))
    };
    let mut others: Vec<_> = DIMENSIONS.iter().filter(varies).collect();
    let Some((axis, step)) = others.pop() else {
        return;
    };
    let setting = |runs: &[Measured]| -> String {
        others
            .iter()
            .map(|(name, of)| format!("; {name}: {}", of(&runs[0].load)))
            .collect()
    };
    for (number, sweep) in (1..).zip(by_load.chunk_by(|a, b| setting(a) == setting(b))) {
        let steps: Vec<_> = sweep.iter().map(|runs| step(&runs[0].load)).collect();
        for figure in figures {
            let line = |(at, first): (usize, &Measured)| Series {
                name: first.partitioner.to_string(),
                values: sweep
                    .iter()
                    .map(|runs| runs.get(at).map_or(f64::NAN, figure.value))
                    .collect(),
            };
            let series: Vec<_> = sweep[0].iter().enumerate().map(line).collect();
            let file = if others.is_empty() {
                figure.file.into()
            } else {
                format!("{}-{number}", figure.file)
            };
            let title = format!("{}{}", figure.title, setting(sweep[0]));
            document.figure(file, lines(&title, axis, &steps, &series));
        }
    }
}
