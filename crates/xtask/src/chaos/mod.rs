//! `cargo xtask chaos`: numbered records go to three Kafka nodes that keep failing.

mod faults;
mod groups;
pub mod member;
mod stream;
mod transactions;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use kurier::Client;
use kurier_checker::Promise;
use kurier_tests::{Backend, Fixture, Proxy};

use crate::kafka::{Cluster, Layout, NEWEST};
use faults::Fault;
use stream::{Load, Stream};

/// The partitions of each topic that is written to.
const PARTITIONS: u32 = 6;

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
    /// Run consumer groups of this protocol, and strike their members too
    #[arg(long, value_parser = ["classic", "consumer"], conflicts_with = "transactions")]
    groups: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut layout = Layout::new("chaos", 19200, 3, &arguments.version);
    // Leaders go back to a restarted node at once, so they move under load too.
    layout
        .settings
        .push("leader.imbalance.check.interval.seconds=3".to_owned());
    if arguments.transactions == Some(1) {
        layout = layout.without_kip_890();
    }
    if arguments.groups.as_deref() == Some("consumer") {
        // Under KIP-848 the broker sets the session, which a paused member must outlast.
        let timing = [
            "group.consumer.min.session.timeout.ms=6000",
            "group.consumer.session.timeout.ms=6000",
            "group.consumer.min.heartbeat.interval.ms=500",
            "group.consumer.heartbeat.interval.ms=500",
        ];
        layout.settings.extend(timing.map(str::to_owned));
    }
    let cluster = Cluster::start(layout)?;
    let proxy = Proxy::start();
    if let Some(protocol) = &arguments.groups {
        groups::run(&cluster, &proxy, protocol, &arguments)
    } else if arguments.transactions.is_some() {
        transactions::run(&cluster, &proxy, &arguments)
    } else {
        run_streams(&cluster, &proxy, &arguments)
    }
}

fn new_topic(cluster: &Cluster) -> Fixture {
    let backend = Backend::Kafka {
        bootstrap: cluster.bootstrap(),
        version: Vec::new(),
    };
    backend.topic(PARTITIONS)
}

fn run_streams(cluster: &Cluster, proxy: &Proxy, arguments: &Arguments) -> Result<()> {
    // The patient stream outlasts every fault, and the other two time out during some.
    let patient = Load {
        name: "patient",
        promise: Promise::OnceInOrder,
        delivery_timeout: Duration::from_secs(300),
        records_per_second: 20_000,
        fewest_records: arguments.records,
    };
    let hasty = Load {
        name: "hasty",
        promise: Promise::OnceInOrder,
        delivery_timeout: Duration::from_secs(4),
        records_per_second: 1000,
        fewest_records: 0,
    };
    let gapless = Load {
        name: "gapless",
        promise: Promise::Gapless,
        ..hasty
    };
    let mut streams =
        [patient, hasty, gapless].map(|load| Stream::new(load, new_topic(cluster), proxy));
    let watched_topic = streams[0].topic.name.clone();
    let client = streams[0].topic.client.clone();
    let faults_over = AtomicBool::new(false);
    let started = Instant::now();
    thread::scope(|scope| {
        let mut senders = Vec::new();
        for stream in &mut streams {
            senders.push(scope.spawn(|| stream.send_until(&faults_over)));
        }
        let struck = strike_leaders(cluster, proxy, &client, &watched_topic, arguments);
        faults_over.store(true, Relaxed);
        for sender in senders {
            sender.join().map_err(|_| anyhow!("a sender panicked"))??;
        }
        struck
    })?;

    faults::await_health(&client, &watched_topic)?;
    let [patient, hasty, gapless] = &mut streams;
    let patient_tally = patient.judge()?;
    hasty.judge()?;
    gapless.judge()?;
    ensure!(
        patient_tally.not_written + patient_tally.maybe_written == 0,
        "the patient stream had failures"
    );
    println!(
        "{} faults in {:.0?}: none lost, doubled or reordered.",
        arguments.faults,
        started.elapsed()
    );
    Ok(())
}

/// Goes through the kinds of fault in random order, again and again. Each fault strikes a leader
/// of `topic`, once the cluster has recovered from the last.
fn strike_leaders(
    cluster: &Cluster,
    proxy: &Proxy,
    client: &Client,
    topic: &str,
    arguments: &Arguments,
) -> Result<()> {
    let started = Instant::now();
    let mut random = fastrand::Rng::with_seed(arguments.seed);
    let mut kinds = Fault::ALL;
    for number in 0..arguments.faults {
        if number % kinds.len() == 0 {
            random.shuffle(&mut kinds);
        }
        let fault = kinds[number % kinds.len()];
        let leaders = faults::await_health(client, topic)?;
        let node = leaders[random.usize(..leaders.len())];
        eprintln!(
            "{:>4} s  fault {} of {}: {fault:?}, node {node}",
            started.elapsed().as_secs(),
            number + 1,
            arguments.faults
        );
        fault.strike(node, cluster, proxy)?;
    }
    Ok(())
}
