//! A quiet service on a real Kafka: one process sends keyed records at a steady pace, reads them
//! back in a group, and then idles. Wake-ups and system calls are nearly all of its cost.

mod clients;
mod pacing;

use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use kurier::{Builder, NewTopic};

use crate::contest::{chosen, pin};
use crate::peer::{go_program, java_program, name_of};
use crate::report::{print_cells, print_columns, typical};
pub use pacing::{Plan, Usage};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Service {
    Kurier,
    Rdkafka,
    /// It needs Go.
    FranzGo,
    /// It needs Kafka's jars in `KURIER_KAFKA_CLASSPATH`.
    Java,
}

impl Service {
    /// Runs a Rust client in this process.
    pub fn serve(self, plan: &Plan) -> Result<Usage> {
        match self {
            Self::Kurier => clients::with_kurier(plan),
            Self::Rdkafka => clients::with_rdkafka(plan),
            Self::Java | Self::FranzGo => bail!("that client is a program of its own"),
        }
    }

    fn command(self) -> Result<Command> {
        Ok(match self {
            Self::Java => java_program("Service.java")?,
            Self::FranzGo => go_program("./service"),
            Self::Kurier | Self::Rdkafka => {
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["serve", "--service", &name_of(self)]);
                command
            }
        })
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// A running Kafka. Pin it to core 0.
    #[arg(long, value_name = "HOSTS")]
    kafka: String,
    /// All of them by default.
    #[arg(long, value_delimiter = ',')]
    services: Vec<Service>,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.rounds > 0, "--rounds must be at least 1");
    pin(&[1])?;
    let services = chosen(&options.services, Service::value_variants());
    let mut runs = vec![Vec::new(); services.len()];
    for _ in 0..options.rounds {
        let mut turns = Vec::from_iter(services.iter().zip(&mut runs));
        fastrand::shuffle(&mut turns);
        for (&service, runs) in turns {
            runs.push(measure(service, &options.kafka)?);
        }
    }
    print_columns(services.into_iter().map(name_of).collect());
    let print = |label, figure: fn(&Usage) -> f64| {
        let medians = runs.iter().map(|runs| typical(runs.iter().map(figure)));
        let cells = medians.map(|(median, range)| format!("{median:.2} ({range:.0}%)"));
        print_cells(label, cells);
    };
    print("paced: % of a core", |run| 100.0 * run.paced_cores);
    print("paced: p50 in ms", |run| run.p50_micros / 1000.0);
    print("paced: p99 in ms", |run| run.p99_micros / 1000.0);
    print("idle: % of a core", |run| 100.0 * run.idle_cores);
    Ok(())
}

fn measure(service: Service, bootstrap: &str) -> Result<Usage> {
    let plan = Plan {
        bootstrap: bootstrap.to_owned(),
        topic: format!("peers-{:08x}", fastrand::u32(..)),
        // The JIT compiler needs long.
        warm_up_seconds: if service == Service::Java { 15 } else { 2 },
        seconds: 4,
    };
    let client = Builder::new(bootstrap).build_client()?;
    let topic = NewTopic::new(&plan.topic).partitions(12);
    client.create_topic(topic).wait()?;
    let mut command = service.command()?;
    let output = command
        .args(plan.flags())
        .stderr(Stdio::inherit())
        .output()?;
    client.delete_topic(&plan.topic).wait()?;
    let name = name_of(service);
    ensure!(
        output.status.success(),
        "{name} ended with {}",
        output.status
    );
    let run: Usage = serde_json::from_slice(&output.stdout)?;
    eprintln!("{name}: {run:?}");
    let is_whole = run.acknowledged == plan.records() && run.received == plan.records();
    ensure!(is_whole, "{name} was to send {} records", plan.records());
    Ok(run)
}
