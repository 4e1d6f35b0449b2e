//! `cargo xtask bench`: every published figure. Nothing else should run meanwhile.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::kafka::{Cluster, Layout, NEWEST, classpath};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Every producer, against a broker that only counts and against Kafka. It needs Go
    Producing,
    /// kurier-rdkafka against rdkafka
    DropIn,
    /// Every consumer, against Kafka. It needs Go
    Reading,
    /// A service that sends and reads at a steady pace, and then idles. It needs Go
    Service,
    /// Round-robin against sticky. It redraws the charts in docs/charts
    Partitioners,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// All of them by default
    parts: Vec<Part>,
    /// The runs of each client under each workload
    #[arg(long, default_value_t = 5)]
    rounds: u32,
    /// The timed part of one run
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
}

/// The name and the flags of each study. A study's charts carry its name, and it varies one thing in
/// `kurier bench`'s default load. Batches are the Java client's 16 KiB, except in the `defaults` studies.
const STUDIES: &[(&str, &str)] = &[
    ("partitions", "--partitions=3,12,48,200,1000"),
    ("rate", "--rate=200,2000,20000,200000,1000000"),
    ("linger", "--linger-ms=0,5,50"),
    ("codec", "--compression=none,lz4,zstd"),
    (
        "slow",
        "--rate=200000 --partitions=12 --slow-broker-ms=0,2,10",
    ),
    (
        "eager",
        "--linger-ms=0 --partitions=12 --slow-broker-ms=0,2,10",
    ),
    ("defaults", "--rate=20000,1000000"),
    (
        "defaults-slow",
        "--rate=200000 --linger-ms=0,5 --partitions=12 --slow-broker-ms=10",
    ),
];

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        parts,
        rounds,
        seconds,
    } = arguments;
    let wants = |part| parts.is_empty() || parts.contains(&part);
    let contest =
        |rounds, flags: &str| peers(&format!("--rounds={rounds} --seconds={seconds} {flags}"));
    if wants(Part::Producing) {
        println!("\n## Producing\n");
        contest(rounds, "--cores=apart")?;
        // Contention comes and goes between runs, so this row takes more of them.
        contest(10, "--no-heading --cores=both --workloads=tasks")?;
        contest(
            rounds,
            "--no-heading --cores=together --workloads=small,keyed",
        )?;
        let cluster = kafka_on_core_0()?;
        let kafka = format!("--kafka={} --workloads=small,keyed", cluster.bootstrap());
        warm_up(&format!("{kafka} --peers=floor --rounds=1 --seconds=8"))?;
        for settings in ["--defaults", "--batch-size=1000000", "--batch-size=16384"] {
            contest(rounds, &format!("--no-heading {kafka} {settings}"))?;
        }
    }
    if wants(Part::DropIn) {
        for way in ["threaded", "futures"] {
            println!("\n## kurier-rdkafka, {way}\n");
            contest(
                rounds,
                &format!("--workloads=small,keyed --peers=rdkafka-{way},drop-in-{way}"),
            )?;
        }
    }
    if wants(Part::Reading) {
        let cluster = kafka_on_core_0()?;
        let reading = format!("reading --kafka={}", cluster.bootstrap());
        // This also fills the topics.
        warm_up(&format!("{reading} --readers=floor,kurier --rounds=1"))?;
        println!("\n## Reading\n");
        peers(&format!("{reading} --rounds={rounds}"))?;
    }
    if wants(Part::Service) {
        let cluster = kafka_on_core_0()?;
        let service = format!("service --kafka={}", cluster.bootstrap());
        warm_up(&format!("{service} --services=kurier --rounds=4"))?;
        println!("\n## A quiet service\n");
        peers(&format!("{service} --rounds={rounds}"))?;
    }
    if wants(Part::Partitioners) {
        for (name, flags) in STUDIES {
            study(name, flags)?;
        }
        let cluster = Cluster::start(Layout::new("bench", 19400, 1, NEWEST))?;
        let bootstrap = cluster.bootstrap();
        peers(&format!("java-batches --kafka={bootstrap}"))?;
        // This run's figures are not kept. It warms the broker up for small batches.
        crate::run(&mut release(
            ".",
            &format!("bench -b {bootstrap} --partitioner=round-robin --seconds=10"),
        ))?;
        study("kafka", &format!("-b {bootstrap} --partitions=48,3,200"))?;
    }
    Ok(())
}

fn kafka_on_core_0() -> Result<Cluster> {
    let all = sched_getaffinity(None)?;
    let mut first = CpuSet::new();
    first.set(0);
    // A process inherits the cores of the thread that starts it.
    sched_setaffinity(None, &first)?;
    let cluster = Cluster::start(Layout::new("bench", 19400, 1, NEWEST));
    sched_setaffinity(None, &all).context("cannot use every core again")?;
    cluster
}

/// A command that runs the release build of the program in this folder.
fn release(folder: &str, flags: &str) -> Command {
    let mut cargo = crate::cargo();
    cargo
        .current_dir(crate::root().join(folder))
        .args(["run", "--quiet", "--release", "--"]);
    cargo.args(flags.split_whitespace());
    cargo
}

fn peers(flags: &str) -> Result<()> {
    crate::run(&mut peers_command(flags)?)
}

/// A run whose table is not kept, so that whoever goes first does not pay for the broker's JIT compiler.
fn warm_up(flags: &str) -> Result<()> {
    crate::run(peers_command(flags)?.stdout(Stdio::null()))
}

fn peers_command(flags: &str) -> Result<Command> {
    let mut command = release("benches/peers", flags);
    if flags.contains("--kafka") {
        command.env("KURIER_KAFKA_CLASSPATH", classpath(NEWEST)?);
    }
    Ok(command)
}

fn study(name: &str, flags: &str) -> Result<()> {
    let all = "--partitioner=round-robin,classic-sticky,uniform-sticky,adaptive-sticky,hashed";
    let batches = if name.starts_with("defaults") {
        ""
    } else {
        "--batch-size=16384"
    };
    let page = format!("--html=target/bench-{name}.html --svg=target/charts/{name}");
    crate::run(&mut release(
        ".",
        &format!("bench {all} --seconds=2 {batches} {flags} {page}"),
    ))?;
    // Only the charts that the manual shows are kept.
    for kept in std::fs::read_dir(crate::root().join("docs/charts"))? {
        let kept = kept?;
        if let Some(chart) = kept
            .file_name()
            .to_str()
            .and_then(|file| file.strip_prefix(&format!("{name}-")))
        {
            std::fs::copy(
                crate::root().join("target/charts").join(name).join(chart),
                kept.path(),
            )?;
        }
    }
    Ok(())
}
