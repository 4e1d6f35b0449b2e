//! Finds each client's best way of working, then runs them in turn, round after round.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::broker::{Destination, Received};
use crate::job::{Job, Measured};
use crate::peer::{Peer, name_of};
use crate::report::{self, Entry};
use crate::workload::Workload;

#[derive(clap::Args)]
pub struct Options {
    /// All of them by default.
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// By default, every client that can run the workload.
    #[arg(long, value_delimiter = ',')]
    peers: Vec<Peer>,
    #[arg(long, default_value = "apart")]
    cores: Cores,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// The timed part of one run.
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    #[arg(long, default_value_t = 16384)]
    batch_size: usize,
    /// Leaves each client's settings at its own defaults.
    #[arg(long, conflicts_with = "batch_size")]
    defaults: bool,
    /// Leaves the heading out, for rows that continue an earlier table.
    #[arg(long)]
    no_heading: bool,
    /// A running Kafka, in place of the broker that only counts. Pin it to core 0.
    #[arg(long, value_name = "HOSTS")]
    kafka: Option<String>,
    /// Also writes every run to this file.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

/// Where the client runs. The broker is on core 0.
#[derive(Clone, Copy, ValueEnum)]
enum Cores {
    /// On core 1.
    Apart,
    /// On core 0.
    Together,
    /// On cores 0 and 1.
    Both,
}

pub fn pin(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set).context("cannot choose cores: two are needed")
}

pub fn chosen<T: Copy>(asked: &[T], usual: &[T]) -> Vec<T> {
    if asked.is_empty() { usual } else { asked }.to_vec()
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.rounds > 0, "--rounds must be at least 1");
    let peers = chosen(&options.peers, &Peer::USUAL);
    if !options.no_heading {
        report::print_heading(&peers);
    }
    let mut entries = Vec::new();
    for workload in chosen(&options.workloads, Workload::value_variants()) {
        let job = Job {
            batch_size: options.batch_size,
            defaults: options.defaults,
            ..workload.job()
        };
        let mut field = Vec::new();
        let on_kafka = options.kafka.is_some();
        for &peer in peers.iter().filter(|peer| peer.can_run(&job, on_kafka)) {
            let job = options.best_way(peer, workload, &job)?;
            field.push(Entry {
                workload,
                peer,
                job,
                runs: Vec::new(),
            });
        }
        for _ in 0..options.rounds {
            // So that none always follows another, and pays for what that one left behind.
            let mut turns: Vec<_> = field.iter_mut().collect();
            fastrand::shuffle(&mut turns);
            for Entry {
                peer, job, runs, ..
            } in turns
            {
                runs.push(options.measure(*peer, workload, job.clone(), options.seconds)?);
            }
        }
        report::print_row(&options.label(workload), &peers, &field);
        entries.extend(field);
    }
    if let Some(path) = &options.json {
        std::fs::write(path, serde_json::to_string_pretty(&entries)?)?;
    }
    Ok(())
}

impl Options {
    fn label(&self, workload: Workload) -> String {
        let cores = match self.cores {
            Cores::Apart => "",
            Cores::Together => ", on the broker's core",
            Cores::Both => ", on two cores",
        };
        let broker = match (&self.kafka, self.defaults) {
            (None, _) => String::new(),
            (Some(_), true) => ", Kafka, defaults".to_owned(),
            (Some(_), false) => format!(", Kafka, `batch.size` {}", self.batch_size),
        };
        format!("{}{cores}{broker}", name_of(workload))
    }

    fn best_way(&self, peer: Peer, workload: Workload, job: &Job) -> Result<Job> {
        let ways = peer.ways(job);
        let mut tried = Vec::new();
        // Twice round, so that one noisy run does not rule a way out.
        for &(way, yield_every) in ways.iter().chain(&ways) {
            let job = Job {
                way: way.to_owned(),
                yield_every,
                ..job.clone()
            };
            if ways.len() == 1 {
                return Ok(job);
            }
            let run = self.measure(peer, workload, job.clone(), self.seconds / 2.0)?;
            let by_rate =
                self.kafka.is_some() || matches!(workload, Workload::Single | Workload::Distant);
            let cost = if by_rate {
                1.0 / run.rate()
            } else {
                run.cpu_nanos_per_record()
            };
            tried.push((cost, job));
        }
        Ok(tried
            .into_iter()
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .context("no way to run")?
            .1)
    }

    fn measure(&self, peer: Peer, workload: Workload, job: Job, seconds: f64) -> Result<Measured> {
        let mut job = Job {
            seconds,
            warm_up_seconds: peer.warm_up_seconds(),
            ..job
        };
        let name = format!("{} on {}", name_of(peer), name_of(workload));
        // Threads and processes inherit the cores of the thread that starts them.
        pin(&[0])?;
        let destination = Destination::open(self.kafka.as_deref(), workload, &mut job)?;
        pin(match self.cores {
            Cores::Apart => &[1],
            Cores::Together => &[0],
            Cores::Both => &[0, 1],
        })?;
        let output = peer
            .command()?
            .args(job.flags())
            .stderr(Stdio::inherit())
            .output()?;
        let Received {
            records: received,
            batch_bytes,
        } = destination.finish(&job)?;
        ensure!(
            output.status.success(),
            "{name} ended with {}",
            output.status
        );
        let run: Measured = serde_json::from_slice(&output.stdout)?;
        ensure!(
            run.sent == run.acknowledged && run.sent == received,
            "{name}: sent {}, acknowledged {}, received {received}",
            run.sent,
            run.acknowledged,
        );
        eprintln!(
            "{name} {} {}: {:.0} a second, {:.0} ns each",
            job.way,
            job.yield_every,
            run.rate(),
            run.cpu_nanos_per_record(),
        );
        Ok(Measured { batch_bytes, ..run })
    }
}
