//! `cargo xtask simulate`

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use kurier_sim::Counts;

/// Fewer seeds than this can miss a rare path by chance.
const SEEDS_TO_REACH_ALL: u64 = 5000;

/// Runs the producer through faults on virtual time.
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
}

fn main() -> Result<()> {
    let Arguments {
        seeds,
        from,
        seed,
        transactions,
    } = Arguments::parse();
    let flag = if transactions { " --transactions" } else { "" };
    if let Some(seed) = seed {
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
        log.without_time()
            .with_level(false)
            .with_target(false)
            .init();
        return kurier_sim::run(seed, transactions).map(|_| println!("Seed {seed} passed."));
    }
    let (started, next, end) = (
        Instant::now(),
        AtomicU64::new(from),
        from.saturating_add(seeds),
    );
    let work = || {
        let mut counts = Counts::default();
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|&seed| seed < end) {
            counts += (kurier_sim::run(seed, transactions)
                .inspect_err(|_| next.store(end, Relaxed)))
            .with_context(|| format!("replay with `cargo xtask simulate{flag} --seed {seed}`"))?;
        }
        anyhow::Ok(counts)
    };
    let mut counts = Counts::default();
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        for worker in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            counts += worker.join().map_err(|_| anyhow!("a worker panicked"))??;
        }
        anyhow::Ok(())
    })?;
    println!(
        "{counts}\n{seeds} seeds passed in {:.0?}.",
        started.elapsed()
    );
    let missed = counts.missed(transactions);
    ensure!(
        seeds < SEEDS_TO_REACH_ALL || missed.is_empty(),
        "never reached: {missed:?}"
    );
    Ok(())
}
