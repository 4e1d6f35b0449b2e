//! `cargo xtask libraries`: other people's tests on Kafka, with rdkafka and then with kurier.

mod library;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::kafka::{Cluster, Layout, NEWEST};
use library::{Client, Library};

/// A suite that hangs is ended after this many seconds, and its unfinished tests count as failed.
const SUITE_SECONDS: &str = "600";

#[derive(clap::Args)]
pub struct Arguments {
    /// All of them by default
    libraries: Vec<Library>,
    /// Where sources, builds and logs are kept. It must be outside the repository
    #[arg(long, default_value_os_t = std::env::temp_dir().join("kurier-libraries"))]
    folder: PathBuf,
    /// Run with this client alone, and compare with the other's last logs
    #[arg(long)]
    only: Option<Client>,
    /// Numaflow's repository
    #[arg(long, default_value = "https://github.com/numaproj/numaflow")]
    numaflow: String,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let libraries = match arguments.libraries.as_slice() {
        [] => Library::value_variants(),
        chosen => chosen,
    };
    let mut gaps = 0;
    for &library in libraries {
        let package = |client| arguments.folder.join(format!("{library:?}-{client:?}"));
        for &client in Client::value_variants() {
            if arguments.only.is_none_or(|only| only == client) {
                if !package(client).exists() {
                    library.fetch(client, &package(client), &arguments.numaflow)?;
                }
                test(
                    library,
                    client,
                    &package(client),
                    &arguments.folder.join("target"),
                )?;
            }
        }
        let real = outcomes(library, &package(Client::Rdkafka))?;
        let ours = outcomes(library, &package(Client::Kurier))?;
        gaps += compare(library, &real, &ours)?;
    }
    ensure!(
        gaps == 0,
        "{gaps} tests pass only with rdkafka; the logs are in {}",
        arguments.folder.display()
    );
    Ok(())
}

/// Runs the library's suites on a new Kafka, and leaves a log of each in its package.
fn test(library: Library, client: Client, package: &Path, target: &Path) -> Result<()> {
    if client == Client::Kurier {
        crate::shims::check_has_no_librdkafka(package)?;
    }
    let prepare = |command: &mut Command| {
        command.current_dir(package);
        command
            .env("CARGO_TARGET_DIR", target)
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
    };
    for suite in library.suites() {
        let mut build = crate::cargo();
        prepare(&mut build);
        crate::run(build.args(["test", "--no-run"]).args(suite.split(' ')))?;
    }

    // Numaflow's tests name port 9092, and all expect Kafka's own default of one partition.
    let mut layout = Layout::new("libraries", 9082, 1, NEWEST);
    layout.settings.push("num.partitions=1".to_owned());
    let kafka = Cluster::start(layout)?;
    for (index, suite) in library.suites().iter().enumerate() {
        let log = File::create(log_of(package, index))?;
        // A line on standard error could otherwise come between a test's name and its verdict.
        let errors = File::create(log_of(package, index).with_extension("errors"))?;
        let mut command = Command::new("timeout");
        prepare(&mut command);
        command.args([SUITE_SECONDS, env!("CARGO"), "test", "--no-fail-fast"]);
        command
            .args(suite.split(' '))
            .env("RUST_TEST_THREADS", library.test_threads());
        command.env("BROKERS_URL", format!("kafka://{}", kafka.bootstrap()));
        command.env("DEFAULT_BROKERS", kafka.bootstrap());
        command.env("KAFKA_TEST_URL", kafka.bootstrap());
        let status = command.stdout(log).stderr(errors).status()?;
        println!("{library:?} with {client:?}, `cargo test {suite}`: {status}");
    }
    Ok(())
}

fn log_of(package: &Path, suite: usize) -> PathBuf {
    package.join(format!("suite-{suite}.log"))
}

/// Whether each test that has ended has passed, by its suite and its name.
type Outcomes = BTreeMap<(&'static str, String), bool>;

fn outcomes(library: Library, package: &Path) -> Result<Outcomes> {
    let mut outcomes = Outcomes::new();
    for (index, suite) in library.suites().iter().enumerate() {
        let log = log_of(package, index);
        let text = fs::read_to_string(&log)
            .with_context(|| format!("cannot read {}; run without --only", log.display()))?;
        for line in text.lines() {
            let test = line
                .strip_prefix("test ")
                .and_then(|rest| rest.split_once(" ... "));
            if let Some((name, verdict @ ("ok" | "FAILED"))) = test {
                outcomes.insert((suite, name.to_owned()), verdict == "ok");
            }
        }
    }
    Ok(outcomes)
}

/// Prints both counts. Returns how many tests pass only with rdkafka.
fn compare(library: Library, real: &Outcomes, ours: &Outcomes) -> Result<usize> {
    let passes = |outcomes: &Outcomes| outcomes.values().filter(|&&has_passed| has_passed).count();
    ensure!(
        passes(real) > 0,
        "none of {library:?}'s tests passes with rdkafka"
    );
    println!(
        "{library:?}: of {} tests, {} pass with rdkafka and {} with kurier",
        real.len(),
        passes(real),
        passes(ours)
    );
    let mut gaps = 0;
    for (test, &has_passed) in real {
        if !has_passed {
            println!("  fails with rdkafka: {}", test.1);
        } else if ours.get(test) != Some(&true) {
            println!("  passes only with rdkafka: {}", test.1);
            gaps += 1;
        }
    }
    Ok(gaps)
}
