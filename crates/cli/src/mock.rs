//! `kurier mock`

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use kurier_mock::{Fault, MockCluster};
use serde::{Deserialize, Serialize};

use crate::WrongCall;
use crate::output::json_line;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many brokers to run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    brokers: u16,
    /// The first broker's port; the others follow it [default: any that are free]
    #[arg(long, value_name = "P")]
    port: Option<u16>,
    /// A topic to create; may be repeated
    #[arg(long, value_name = "NAME:PARTITIONS", value_parser = topic)]
    topic: Vec<InitialTopic>,
    /// Create any other topic that a client asks for, with this many partitions; 0 creates none
    #[arg(long, value_name = "PARTITIONS", default_value_t = 3)]
    auto_create: u32,
    /// Count records without keeping them
    #[arg(long)]
    discard: bool,
    /// Make broker 1 take this long over each Produce request
    #[arg(long, value_name = "MS", default_value_t = 0)]
    slow_broker_ms: u64,
    /// Answer each topic name on standard input with its counts, and end with that input
    #[arg(long, hide = true)]
    counts: bool,
}

/// What a broker has stored in one partition.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Counts {
    pub records: u64,
    pub batches: u64,
    pub bytes: u64,
}

#[derive(Clone)]
struct InitialTopic {
    name: String,
    partitions: u32,
}

fn topic(text: &str) -> Result<InitialTopic, &'static str> {
    let expected = "give a name and a partition count, as in orders:6";
    let (name, partitions) = text.rsplit_once(':').ok_or(expected)?;
    Ok(InitialTopic {
        name: name.to_owned(),
        partitions: partitions.parse().map_err(|_| expected)?,
    })
}

pub fn run(arguments: Arguments) -> Result<()> {
    let cluster = MockCluster::builder()
        .brokers(arguments.brokers)
        .port(arguments.port.unwrap_or(0))
        .auto_create_topics(arguments.auto_create)
        .discard_records(arguments.discard)
        .start()?;
    for InitialTopic { name, partitions } in &arguments.topic {
        cluster
            .create_topic(name, *partitions)
            .map_err(|error| WrongCall(error.to_string()))?;
    }
    if arguments.slow_broker_ms > 0 {
        cluster.inject(
            Fault::delay(Duration::from_millis(arguments.slow_broker_ms))
                .broker(1)
                .forever(),
        );
    }
    let (interrupt, interrupted) = mpsc::channel();
    ctrlc::set_handler(move || _ = interrupt.send(()))?;
    writeln!(io::stdout(), "{}", cluster.bootstrap())?;
    if !arguments.counts {
        let _ = writeln!(io::stderr(), "Serving, in memory only. Ctrl-C ends it.");
        return Ok(interrupted.recv()?);
    }
    answer_with_counts(&cluster)
}

/// Serves `kurier bench`, which names a topic on each line and reads a JSON line back.
fn answer_with_counts(cluster: &MockCluster) -> Result<()> {
    for name in io::stdin().lines() {
        let partitions = cluster.stats(&name?)?.into_iter();
        let counts = partitions.map(|stats| Counts {
            records: stats.records(),
            batches: stats.batches(),
            bytes: stats.bytes(),
        });
        json_line(&mut io::stdout(), &counts.collect::<Vec<_>>())?;
    }
    Ok(())
}
