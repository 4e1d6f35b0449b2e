//! Runs kurier beside other clients, interleaved, and prints a table.
//!
//! Each run is a process of its own, so that its CPU time is one client's and nothing else's.

mod batches;
mod broker;
mod client;
mod contest;
mod job;
mod load;
mod peer;
mod reading;
mod report;
mod service;
mod tls;
mod workload;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(about, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    contest: contest::Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// The size of the Java client's batches, round-robin and sticky.
    JavaBatches {
        #[arg(long, value_name = "HOSTS")]
        kafka: String,
    },
    /// The contest of the clients that read.
    Reading(reading::Options),
    /// One reading by one Rust client, for that contest or for a profiler.
    Reader {
        #[arg(long)]
        reader: reading::Reader,
        #[command(flatten)]
        task: reading::Task,
    },
    /// The contest of quiet services.
    Service(service::Options),
    /// One run of one Rust service, for that contest or for a profiler.
    Serve {
        #[arg(long)]
        service: service::Service,
        #[command(flatten)]
        plan: service::Plan,
    },
    /// One run of one Rust producer, for the contest or for a profiler.
    Client {
        #[arg(long)]
        peer: peer::Peer,
        #[command(flatten)]
        job: job::Job,
    },
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    match cli.command {
        None => contest::run(&cli.contest),
        Some(Command::JavaBatches { kafka }) => batches::run(&kafka),
        Some(Command::Reading(options)) => reading::run(&options),
        Some(Command::Reader { reader, task }) => {
            println!("{}", serde_json::to_string(&reader.read(&task)?)?);
            Ok(())
        }
        Some(Command::Service(options)) => service::run(&options),
        Some(Command::Serve { service, plan }) => {
            println!("{}", serde_json::to_string(&service.serve(&plan)?)?);
            Ok(())
        }
        Some(Command::Client { peer, job }) => {
            println!("{}", serde_json::to_string(&client::run(peer, job)?)?);
            Ok(())
        }
    }
}
