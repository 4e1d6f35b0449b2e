//! `cargo xtask simulate`

use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use kurier_sim::{Counts, Mode};
use tracing::subscriber::NoSubscriber;

/// Fewer seeds than this can miss a rare path by chance.
const SEEDS_TO_REACH_ALL: u64 = 5000;

/// Runs the clients through faults on virtual time.
#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate")]
struct Arguments {
    /// How many seeds to run
    #[arg(long, default_value_t = 1_000_000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replay this seed alone, and print every step
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Make the producer transactional
    #[arg(long)]
    transactions: bool,
    /// Run readers beside the producer
    #[arg(long)]
    readers: bool,
    /// Run a consumer group, and no producer
    #[arg(long, conflicts_with_all = ["transactions", "readers"])]
    groups: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mode = Mode {
        transactions: arguments.transactions,
        readers: arguments.readers,
        groups: arguments.groups,
    };
    if let Some(seed) = arguments.seed {
        return replay(seed, mode);
    }
    // With no logging set up at all, a consumer reports dropped messages on standard error.
    tracing::subscriber::set_global_default(NoSubscriber::new())?;
    let Arguments { seeds, from, .. } = arguments;
    let started = Instant::now();
    let counts = run_on_all_cores(from..from.saturating_add(seeds), mode)?;
    println!(
        "{counts}\n{seeds} seeds passed in {:.0?}.",
        started.elapsed()
    );
    let missed = mode.missed(&counts);
    ensure!(
        seeds < SEEDS_TO_REACH_ALL || missed.is_empty(),
        "never reached: {missed:?}"
    );
    Ok(())
}

fn replay(seed: u64, mode: Mode) -> Result<()> {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    log.without_time()
        .with_level(false)
        .with_target(false)
        .init();
    kurier_sim::run(seed, mode)?;
    println!("Seed {seed} passed.");
    Ok(())
}

/// Stops at the first seed that fails.
fn run_on_all_cores(seeds: Range<u64>, mode: Mode) -> Result<Counts> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mut counts = Counts::default();
        loop {
            let seed = next.fetch_add(1, Relaxed);
            if seed >= seeds.end {
                return Ok(counts);
            }
            match kurier_sim::run(seed, mode) {
                Ok(reached) => counts += reached,
                Err(error) => {
                    next.store(seeds.end, Relaxed);
                    return Err(error.context(format!("replay with `{}`", command(seed, mode))));
                }
            }
        }
    };
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        let mut counts = Counts::default();
        for worker in workers {
            counts += worker.join().map_err(|_| anyhow!("a worker panicked"))??;
        }
        Ok(counts)
    })
}

fn command(seed: u64, mode: Mode) -> String {
    let mut command = format!("cargo xtask simulate --seed {seed}");
    if mode.transactions {
        command += " --transactions";
    }
    if mode.readers {
        command += " --readers";
    }
    if mode.groups {
        command += " --groups";
    }
    command
}
