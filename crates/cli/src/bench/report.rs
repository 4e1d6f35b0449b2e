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

/// One measurement, as a column of the table and as a chart.
struct Figure {
    file: &'static str,
    heading: &'static str,
    title: &'static str,
    decimals: usize,
    value: fn(&Measured) -> f64,
}

const FIGURES: &[Figure] = &[
    Figure {
        file: "batch",
        heading: "rec/batch",
        title: "Records in a batch",
        decimals: 1,
        value: |run| run.records_per_batch,
    },
    Figure {
        file: "fill",
        heading: "fill %",
        title: "Batch fill, in percent of batch.size",
        decimals: 0,
        value: |run| run.batch_fill_percent,
    },
    Figure {
        file: "requests",
        heading: "req/s",
        title: "Requests a second",
        decimals: 0,
        value: |run| run.requests_per_second,
    },
    Figure {
        file: "bytes",
        heading: "wire B/rec",
        title: "Bytes on the wire for each record",
        decimals: 1,
        value: |run| run.wire_bytes_per_record,
    },
    Figure {
        file: "cpu",
        heading: "CPU ns/rec",
        title: "The client's CPU for each record, in nanoseconds",
        decimals: 0,
        value: |run| run.cpu_ns_per_record,
    },
    Figure {
        file: "p50",
        heading: "p50 ms",
        title: "Median latency, in milliseconds",
        decimals: 1,
        value: |run| run.p50_ms,
    },
    Figure {
        file: "p99",
        heading: "p99 ms",
        title: "99th percentile of latency, in milliseconds",
        decimals: 1,
        value: |run| run.p99_ms,
    },
    Figure {
        file: "rate",
        heading: "rec/s",
        title: "Records a second",
        decimals: 0,
        value: |run| run.records_per_second,
    },
    Figure {
        file: "skew",
        heading: "busiest/mean",
        title: "The busiest partition's records over the mean",
        decimals: 2,
        value: |run| run.busiest_to_mean,
    },
];

/// Only the embedded cluster has a slow broker.
const SLOW_SHARE: Figure = Figure {
    file: "slow-share",
    heading: "slow %",
    title: "The slow broker's share of the records, in percent",
    decimals: 1,
    value: |run| {
        let on_slow_broker: u64 = (0..run.records_by_partition.len())
            .filter(|&partition| is_on_slow_broker(partition))
            .map(|partition| run.records_by_partition[partition])
            .sum();
        100.0 * on_slow_broker as f64 / run.records as f64
    },
};

/// A part of the load that can vary between runs, and so be a chart's horizontal axis.
struct Dimension {
    name: &'static str,
    label: fn(&Load) -> String,
}

const DIMENSIONS: &[Dimension] = &[
    Dimension {
        name: "the slow broker's delay in ms",
        label: |load| load.slow_broker_ms.to_string(),
    },
    Dimension {
        name: "codec",
        label: |load| load.compression.to_string(),
    },
    Dimension {
        name: "batch.size",
        label: |load| grouped(load.batch_size.into()),
    },
    Dimension {
        name: "record size",
        label: |load| grouped(load.record_size.into()),
    },
    Dimension {
        name: "linger.ms",
        label: |load| load.linger_ms.to_string(),
    },
    Dimension {
        name: "partitions",
        label: |load| grouped(load.partitions.into()),
    },
    Dimension {
        name: "records a second",
        label: |load| match load.rate {
            0 => "unpaced".into(),
            rate => grouped(rate.into()),
        },
    },
];

impl Dimension {
    /// The label of the load that these runs share.
    fn label_of(&self, runs: &[Measured]) -> String {
        (self.label)(&runs[0].load)
    }
}

impl Figure {
    fn cell(&self, run: &Measured) -> String {
        let value = (self.value)(run);
        match self.decimals {
            0 => grouped(value.round() as u64),
            decimals => format!("{value:.decimals$}"),
        }
    }
}

/// The first of three brokers is the slow one, and partitions are assigned to brokers in turn.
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

/// Adds the table and the chart of shares for the runs of one load.
fn describe(document: &mut Document, number: usize, runs: &[Measured], figures: &[&Figure]) {
    let load = runs[0].load;
    document.heading(format!("Load {number}"));
    document.text(load.to_string());
    let mut headings = vec!["partitioner"];
    headings.extend(figures.iter().map(|figure| figure.heading));
    let row = |run: &Measured| {
        let mut cells = vec![run.partitioner.to_string()];
        cells.extend(figures.iter().map(|figure| figure.cell(run)));
        cells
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

/// Charts each figure along the last dimension that varies, once for each value of the others.
fn compare(document: &mut Document, by_load: &[&[Measured]], figures: &[&Figure]) {
    let varies = |dimension: &&Dimension| {
        let first = dimension.label_of(by_load[0]);
        by_load.iter().any(|runs| dimension.label_of(runs) != first)
    };
    let mut others: Vec<_> = DIMENSIONS.iter().filter(varies).collect();
    let Some(axis) = others.pop() else {
        return;
    };
    let setting = |runs: &[Measured]| -> String {
        others
            .iter()
            .map(|other| format!("; {}: {}", other.name, other.label_of(runs)))
            .collect()
    };
    for (number, sweep) in (1..).zip(by_load.chunk_by(|a, b| setting(a) == setting(b))) {
        let steps: Vec<_> = sweep.iter().map(|runs| axis.label_of(runs)).collect();
        for figure in figures {
            let mut series = Vec::new();
            for (index, first) in sweep[0].iter().enumerate() {
                // The last load lacks some runs if the benchmark was cut short.
                let value = |runs: &&[Measured]| runs.get(index).map_or(f64::NAN, figure.value);
                series.push(Series {
                    name: first.partitioner.to_string(),
                    values: sweep.iter().map(value).collect(),
                });
            }
            let file = if others.is_empty() {
                figure.file.into()
            } else {
                format!("{}-{number}", figure.file)
            };
            let title = format!("{}{}", figure.title, setting(sweep[0]));
            document.figure(file, lines(&title, axis.name, &steps, &series));
        }
    }
}
