//! The `kurier` program.

mod acl;
mod bench;
mod check;
mod cluster;
mod confirm;
mod connection;
mod consume;
mod document;
mod encoding;
mod format;
mod group;
mod interrupt;
mod kcat;
mod keys;
mod lines;
mod mock;
mod output;
mod produce;
mod records;
mod topic;
mod values;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use kurier::ErrorKind;
use kurier_keys::Shown;
use tracing::Level;

/// Produce to Kafka, consume from it, operate a cluster, design keys, and compare partitioners.
#[derive(Parser)]
#[command(name = "kurier", version, after_help = EXIT_STATUS)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Log more to standard error; repeat for still more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

const EXIT_STATUS: &str = "kcat's command lines work too, as in `kurier -C -b HOSTS -t TOPIC`; see `kurier -C -h`.\n\n\
     Exit status: 0 if all went well, 1 if anything failed, 2 for a wrong call.";

#[derive(Subcommand)]
enum Command {
    /// Send one record for each line, CSV row or JSON object of a file or of standard input
    Produce(produce::Arguments),
    /// Print a topic's records, alone or as a member of a group
    Consume(consume::Arguments),
    /// Find a key's partition, hot keys, and what a new partition count moves
    #[command(subcommand)]
    Keys(keys::Command),
    /// List, create, describe, configure, grow or delete topics
    Topic(topic::Arguments),
    /// List, describe, reset or delete consumer groups, and show their lag
    Group(group::Arguments),
    /// Show the cluster's brokers and their racks
    Cluster(cluster::Arguments),
    /// List, add or delete access rules
    Acl(acl::Arguments),
    /// Try each stage of reaching a cluster, and name the one that fails
    Check(check::Arguments),
    /// Serve the embedded cluster on 127.0.0.1
    Mock(mock::Arguments),
    /// Compare partitioners under one load
    Bench(bench::Arguments),
    /// Print a script that completes this program's commands in a shell
    Completions { shell: clap_complete::Shell },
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
    if kcat::is_its_command_line(std::env::args_os()) {
        return run_as_kcat();
    }
    let Arguments { command, verbose } = Arguments::parse();
    start_logging(level_of(verbose));
    let result = match command {
        Command::Produce(arguments) => produce::run(arguments),
        Command::Consume(arguments) => consume::run(arguments),
        Command::Keys(command) => keys::run(command),
        Command::Topic(arguments) => topic::run(arguments),
        Command::Group(arguments) => group::run(arguments),
        Command::Cluster(arguments) => cluster::run(arguments),
        Command::Acl(arguments) => acl::run(arguments),
        Command::Completions { shell } => print_completions(shell),
        Command::Check(arguments) => check::run(arguments),
        Command::Mock(arguments) => mock::run(arguments),
        Command::Bench(arguments) => bench::run(arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_failure(&error),
    }
}

/// kcat exits with 1 for a wrong call too.
fn run_as_kcat() -> ExitCode {
    let arguments = match kcat::Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    start_logging(if arguments.quiet {
        Level::ERROR
    } else {
        level_of(arguments.verbose)
    });
    match arguments.run().map_err(|error| report_failure(&error)) {
        Ok(()) | Err(ExitCode::SUCCESS) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn level_of(verbosity: u8) -> Level {
    [Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE][usize::from(verbosity).min(3)]
}

fn start_logging(level: Level) {
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_target(false)
        .without_time()
        .init();
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // `generate` panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kurier", &mut script);
    Ok(io::stdout().write_all(&script)?)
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

#[test]
fn the_flags_of_every_command_fit_together() {
    Arguments::command().debug_assert();
    kcat::Arguments::command().debug_assert();
}
