//! The `kurier` program.

mod bench;
mod check;
mod connection;
mod consume;
mod document;
mod format;
mod interrupt;
mod keys;
mod lines;
mod mock;
mod output;
mod produce;
mod topic;
mod values;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use kurier::ErrorKind;
use kurier_keys::Shown;
use tracing::Level;

/// Produce to Kafka, consume from it, manage topics, design keys, and compare partitioners.
#[derive(Parser)]
#[command(name = "kurier", version, after_help = EXIT_STATUS)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Log more to standard error; repeat for still more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

const EXIT_STATUS: &str =
    "Exit status: 0 if all went well, 1 if anything failed, 2 for a wrong call.";

#[derive(Subcommand)]
enum Command {
    /// Send one record for each line of a file or of standard input
    Produce(produce::Arguments),
    /// Print a topic's records, alone or as a member of a group
    Consume(consume::Arguments),
    /// Find a key's partition, hot keys, and what a new partition count moves
    #[command(subcommand)]
    Keys(keys::Command),
    /// Create, describe, grow or delete a topic
    Topic(topic::Arguments),
    /// Try each stage of reaching a cluster, and name the one that fails
    Check(check::Arguments),
    /// Serve the embedded cluster on 127.0.0.1
    Mock(mock::Arguments),
    /// Compare partitioners under one load
    Bench(bench::Arguments),
}

/// The command line asks for something that cannot be done.
#[derive(Debug)]
struct WrongCall(String);

impl std::fmt::Display for WrongCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

fn main() -> ExitCode {
    let Arguments { command, verbose } = Arguments::parse();
    let levels = [Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
    tracing_subscriber::fmt()
        .with_max_level(levels[usize::from(verbose).min(3)])
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_target(false)
        .without_time()
        .init();
    let result = match command {
        Command::Produce(arguments) => produce::run(arguments),
        Command::Consume(arguments) => consume::run(arguments),
        Command::Keys(command) => keys::run(command),
        Command::Topic(arguments) => topic::run(arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Mock(arguments) => mock::run(arguments),
        Command::Bench(arguments) => bench::run(arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_failure(&error),
    }
}

/// Prints the error, and chooses the exit status for it.
fn report_failure(error: &anyhow::Error) -> ExitCode {
    let io_kind = error.downcast_ref().map(io::Error::kind);
    if io_kind == Some(io::ErrorKind::BrokenPipe) {
        // As in `kurier … | head`: the reader has what it wanted.
        return ExitCode::SUCCESS;
    }
    // A message can quote a file, an argument or a broker.
    for line in format!("kurier: {error:#}").split('\n') {
        let _ = writeln!(io::stderr(), "{}", Shown(line.as_bytes()));
    }
    let kind = error.downcast_ref().map(kurier::Error::kind);
    let is_wrong_setting = matches!(kind, Some(ErrorKind::Config | ErrorKind::InvalidTopic));
    if is_wrong_setting || error.is::<WrongCall>() {
        ExitCode::from(2)
    } else {
        ExitCode::FAILURE
    }
}
