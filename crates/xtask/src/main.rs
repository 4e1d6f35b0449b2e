//! `cargo xtask`: a local Kafka, and the suites that `cargo test` leaves out.

#[cfg(target_os = "linux")]
mod bench;
mod chaos;
mod drop_in;
mod fuzz;
mod imports;
mod kafka;
mod libraries;
mod save_api;
mod shapes;
mod shims;

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Apache Kafka on 127.0.0.1. It needs Java 17 and Maven
    #[command(subcommand)]
    Kafka(kafka::Task),
    /// Send numbered records to three Kafka nodes while they are killed, paused and cut off
    Chaos(chaos::Arguments),
    /// One of the members that `chaos --groups` starts
    #[command(hide = true)]
    ChaosMember(chaos::member::Arguments),
    /// Measure kurier against other clients, and round-robin against sticky
    #[cfg(target_os = "linux")]
    Bench(bench::Arguments),
    /// Compare kurier-rdkafka with rdkafka on Kafka. It needs a C compiler, make, OpenSSL and zlib
    DropIn,
    /// Fuzz the decoders. It needs a nightly toolchain and cargo-fuzz
    Fuzz(fuzz::Arguments),
    /// Check that no crate's top-level modules import each other in a circle
    Imports,
    /// Run other people's libraries' tests with rdkafka and with kurier. It needs CMake and what `drop-in` needs
    Libraries(libraries::Arguments),
    /// Save a release's public API, for later commits to be checked against
    SaveApi(save_api::Arguments),
    /// Generate the message shapes from Kafka's specifications. It needs Java and Maven
    Shapes(shapes::Arguments),
    /// Check that `[patch.crates-io]` puts each shim in rdkafka's place, by path and by git URL
    Shims,
    /// Run the clients through faults on virtual time
    #[command(disable_help_flag = true)]
    Simulate {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Kafka(task) => task.run(),
        Task::Chaos(arguments) => chaos::run(arguments),
        Task::ChaosMember(arguments) => chaos::member::run(arguments),
        #[cfg(target_os = "linux")]
        Task::Bench(arguments) => bench::run(arguments),
        Task::DropIn => drop_in::run(),
        Task::Fuzz(arguments) => fuzz::run(arguments),
        Task::Imports => imports::run(),
        Task::Libraries(arguments) => libraries::run(&arguments),
        Task::Shims => shims::run(),
        Task::SaveApi(arguments) => save_api::run(arguments),
        Task::Shapes(arguments) => shapes::run(arguments),
        Task::Simulate { arguments } => run(cargo()
            .args(["run", "--profile=checked", "--package=kurier-sim", "--"])
            .args(arguments)),
    }
}

/// The workspace's folder.
fn root() -> &'static Path {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    here.ancestors().nth(2).unwrap_or(here)
}

fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(root());
    command
}

/// Runs a program to its end, and fails if it does.
fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_owned();
    let status = command
        .status()
        .with_context(|| format!("cannot run {program:?}; is it installed?"))?;
    ensure!(status.success(), "{program:?} failed ({status})");
    Ok(())
}

/// Runs a program to its end, and returns its standard output if it succeeds.
fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program:?}; is it installed?"))?;
    ensure!(
        output.status.success(),
        "{program:?} failed ({})",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}
