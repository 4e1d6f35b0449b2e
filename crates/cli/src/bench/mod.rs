//! `kurier bench`

mod keys;
mod load;
mod report;
mod target;
mod trial;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::value_parser;
use kurier::{Builder, Compression};

use crate::connection::Connection;
use crate::document::Destination;
use crate::interrupt::Interrupt;
use crate::output::Progress;
use crate::{WrongCall, values};
use keys::{KeySource, Keys};
use load::{Load, Partitioner};
use target::Target;

/// A flag that takes a list runs every combination with the other lists.
#[derive(clap::Args)]
pub struct Arguments {
    /// What to compare; `hashed` gives each record a key, and is added if you give keys
    #[arg(
        long,
        value_name = "A,B,…",
        value_delimiter = ',',
        ignore_case = true,
        default_values = ["round-robin", "classic-sticky", "uniform-sticky", "adaptive-sticky"],
    )]
    partitioner: Vec<Partitioner>,
    /// Records a second; 0 is as many as possible
    #[arg(
        long,
        value_name = "N,…",
        value_delimiter = ',',
        default_value = "20000"
    )]
    rate: Vec<u32>,
    /// The size of each value
    #[arg(long, value_name = "BYTES,…", value_delimiter = ',', default_value = "100", value_parser = value_parser!(u32).range(..=1_000_000))]
    record_size: Vec<u32>,
    /// The topic's partitions
    #[arg(long, value_name = "N,…", value_delimiter = ',', default_value = "48", value_parser = value_parser!(u32).range(1..=100_000))]
    partitions: Vec<u32>,
    /// linger.ms, in place of the settings' or the default
    #[arg(long, alias = "linger", value_name = "MS,…", value_delimiter = ',', value_parser = value_parser!(u32).range(..=60_000))]
    linger_ms: Vec<u32>,
    /// batch.size, in place of the settings' or the default
    #[arg(long, value_name = "BYTES,…", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    batch_size: Vec<u32>,
    /// The codec, in place of the settings'
    #[arg(short = 'z', long, alias = "codec", value_name = "CODEC,…", value_delimiter = ',', value_parser = values::codec(), ignore_case = true)]
    compression: Vec<Compression>,
    /// How long one of the embedded cluster's three brokers takes over each request
    #[arg(long, value_name = "MS,…", value_delimiter = ',', default_value = "0", value_parser = value_parser!(u32).range(..=10_000))]
    slow_broker_ms: Vec<u32>,
    /// How long each run lasts, after its warm-up
    #[arg(long, alias = "duration", value_name = "S", default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// Also write each chart to this folder
    #[arg(long, value_name = "FOLDER")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    key_source: KeySource,
    #[command(flatten)]
    connection: Connection,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("give a number of seconds from 0.01 to 3600")
}

/// Replaces each load by one for each of `values`. With no values, the loads stay as they are.
fn vary<T: Copy>(loads: &mut Vec<Load>, values: &[T], field: fn(&mut Load) -> &mut T) {
    if values.is_empty() {
        return;
    }
    for mut load in std::mem::take(loads) {
        for &value in values {
            *field(&mut load) = value;
            loads.push(load);
        }
    }
}

impl Arguments {
    /// Every combination of the lists that the flags give.
    fn loads(&self) -> Result<Vec<Load>> {
        let mut loads = vec![Load::of_settings(self.connection.builder()?)];
        vary(&mut loads, &self.slow_broker_ms, |load| {
            &mut load.slow_broker_ms
        });
        vary(&mut loads, &self.compression, |load| &mut load.compression);
        vary(&mut loads, &self.batch_size, |load| &mut load.batch_size);
        vary(&mut loads, &self.record_size, |load| &mut load.record_size);
        vary(&mut loads, &self.linger_ms, |load| &mut load.linger_ms);
        vary(&mut loads, &self.partitions, |load| &mut load.partitions);
        vary(&mut loads, &self.rate, |load| &mut load.rate);
        Ok(loads)
    }

    /// Only what a flag names is set, as a batch size that is set is the sticky window too.
    fn builder(&self, load: &Load) -> Result<Builder> {
        let mut builder = self.connection.builder()?.compression(load.compression);
        if !self.linger_ms.is_empty() {
            builder = builder.linger(Duration::from_millis(load.linger_ms.into()));
        }
        if !self.batch_size.is_empty() {
            builder = builder.batch_size(load.batch_size as usize);
        }
        Ok(builder)
    }

    fn measure(
        &self,
        on_kafka: bool,
        keys: &Keys,
        interrupt: &Interrupt,
        results: &mut Vec<trial::Measured>,
    ) -> Result<()> {
        let loads = self.loads()?;
        let mut progress = Progress::new(true);
        let runs = loads.len() * self.partitioner.len();
        for load in loads {
            for &partitioner in &self.partitioner {
                progress.show(|| format!("run {} of {runs}: {partitioner}", results.len() + 1));
                let builder = self.builder(&load)?;
                let mut target = if on_kafka {
                    Target::kafka(builder, &load)?
                } else {
                    Target::embedded(builder, &load)?
                };
                results.push(trial::run(
                    &mut target,
                    load,
                    partitioner,
                    keys,
                    self.seconds,
                    interrupt,
                )?);
            }
        }
        Ok(())
    }
}

pub fn run(mut arguments: Arguments) -> Result<()> {
    let on_kafka = arguments.connection.is_given()?;
    if on_kafka && arguments.slow_broker_ms.iter().any(|&millis| millis > 0) {
        bail!(WrongCall(
            "--slow-broker-ms needs the embedded cluster; leave out -b".into()
        ));
    }
    arguments.destination.check()?;
    let keys = arguments.key_source.read(&arguments.connection)?;
    if arguments.key_source.is_given() && !arguments.partitioner.contains(&Partitioner::Hashed) {
        arguments.partitioner.push(Partitioner::Hashed);
    }
    // A run that is cut short still deletes its topic.
    let interrupt = Interrupt::catch(|request| {
        if request > 1 {
            std::process::exit(1);
        }
    })?;
    // The runs that finished are reported, whatever stops the rest.
    let mut results = Vec::new();
    let measured = arguments.measure(on_kafka, &keys, &interrupt, &mut results);
    if results.is_empty() {
        return measured;
    }
    let report = report::Report {
        cluster: if on_kafka { "kafka" } else { "embedded" },
        seconds: arguments.seconds.as_secs_f64(),
        results,
    };
    let document = report.document();
    let saved = match &arguments.svg {
        Some(folder) => document.save_figures(folder),
        None => Ok(()),
    };
    let delivered = arguments.destination.deliver(&document, &report);
    measured.and(saved).and(delivered)
}
