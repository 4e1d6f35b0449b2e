//! `cargo xtask chaos`: numbered records go to three Kafka nodes that keep failing.

mod faults;
mod stream;
mod transactions;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use kurier_checker::Promise;
use kurier_tests::{Backend, Proxy};

use crate::kafka::{Cluster, Layout, NEWEST};
use faults::Fault;
use stream::Stream;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many faults strike
    #[arg(long, default_value_t = 30)]
    faults: usize,
    /// The fewest records to send
    #[arg(long, default_value_t = 5_000_000)]
    records: u64,
    /// Picks the faults' order and their victims
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value = NEWEST)]
    version: String,
    /// Run transactions of this protocol version, and strike their coordinator
    #[arg(long, value_name = "1|2", value_parser = clap::value_parser!(u8).range(1..=2))]
    transactions: Option<u8>,
}

pub fn run(
    Arguments {
        faults,
        records,
        seed,
        version,
        transactions,
    }: Arguments,
) -> Result<()> {
    let mut layout = Layout::new("chaos", 19200, 3, &version);
    // Leaders go back to a restarted node at once, so they move under load too.
    layout
        .settings
        .push("leader.imbalance.check.interval.seconds=3".to_owned());
    let layout = if transactions == Some(1) {
        layout.without_kip_890()
    } else {
        layout
    };
    let (cluster, proxy) = (Cluster::start(layout)?, Proxy::start());
    if transactions.is_some() {
        return transactions::run(&cluster, &proxy, (faults, seed));
    }
    let topic = || {
        Backend::Kafka {
            bootstrap: cluster.bootstrap(),
            version: Vec::new(),
        }
        .topic(6)
    };
    let (patient, hasty) = (Duration::from_secs(300), Duration::from_secs(4));
    let mut streams = [
        Stream::new(
            "patient",
            topic(),
            &proxy,
            (Promise::OnceInOrder, patient),
            (20_000, records),
        ),
        Stream::new(
            "hasty",
            topic(),
            &proxy,
            (Promise::OnceInOrder, hasty),
            (1000, 0),
        ),
        Stream::new(
            "gapless",
            topic(),
            &proxy,
            (Promise::Gapless, hasty),
            (1000, 0),
        ),
    ];
    let (watched, client) = (
        streams[0].topic.name.clone(),
        streams[0].topic.client.clone(),
    );
    let (calm, started, mut random) = (
        AtomicBool::new(false),
        Instant::now(),
        fastrand::Rng::with_seed(seed),
    );
    thread::scope(|scope| {
        let senders = streams
            .each_mut()
            .map(|stream| scope.spawn(|| stream.send_until(&calm)));
        let mut kinds = Fault::ALL;
        let struck = (0..faults).try_for_each(|number| {
            if number % kinds.len() == 0 {
                random.shuffle(&mut kinds);
            }
            let (fault, leaders) = (
                kinds[number % kinds.len()],
                faults::await_health(&client, &watched)?,
            );
            let node = leaders[random.usize(..leaders.len())];
            eprintln!(
                "{:>4} s  fault {} of {faults}: {fault:?}, node {node}",
                started.elapsed().as_secs(),
                number + 1
            );
            fault.strike(node, &cluster, &proxy)
        });
        calm.store(true, Relaxed);
        let sent = senders.map(|sender| sender.join().map_err(|_| anyhow!("a sender panicked"))?);
        sent.into_iter().chain([struck]).collect::<Result<()>>()
    })?;
    faults::await_health(&client, &watched)?;
    let [patient, ..] = [
        streams[0].judge()?,
        streams[1].judge()?,
        streams[2].judge()?,
    ];
    ensure!(
        patient.not_written + patient.maybe_written == 0,
        "the patient stream had failures"
    );
    println!(
        "{faults} faults in {:.0?}: none lost, doubled or reordered.",
        started.elapsed()
    );
    Ok(())
}
