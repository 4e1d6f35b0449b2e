//! Runs the clients' real cores against the embedded cluster's broker model, on virtual time.
//!
//! A seed picks the settings, the load and the faults. Each run has a storm of faults, a recovery,
//! an idle spell and a close, and is then judged by the brokers' logs. The same seed always gives
//! the same run.
//!
//! `net` has the time, the connections, the brokers and the faults, and knows no kind of client.
//! `producer` is a program that uses a producer, with the checks of what it is told, and
//! `consumer` is the same for readers. Neither of the two knows the other. `group` is a consumer
//! group, which runs alone.

#![forbid(unsafe_code)]

mod consumer;
mod counts;
mod group;
mod net;
mod producer;
#[cfg(test)]
mod scripted;

use std::panic::catch_unwind;

use anyhow::{Result, anyhow};

use consumer::Readers;
pub use counts::Counts;
use net::Net;
use producer::{Plan, ProducerProgram, Story};

/// Which clients a run has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mode {
    /// Whether the producer is transactional.
    pub transactions: bool,
    /// Whether readers run beside the producer.
    pub readers: bool,
    /// Whether a consumer group runs, in place of the producer and the readers.
    pub groups: bool,
}

impl Mode {
    /// The faults and the ways of recovering that runs in this mode should reach, and have not.
    pub fn missed(self, counts: &Counts) -> Vec<String> {
        if self.groups {
            group::missed(counts)
        } else if self.readers {
            consumer::missed(counts, self.transactions)
        } else {
            producer::missed(counts, self.transactions)
        }
    }
}

/// Plays one seed, and says what it reached.
pub fn run(seed: u64, mode: Mode) -> Result<Counts> {
    catch_unwind(|| play(seed, mode)).unwrap_or_else(|_| Err(anyhow!("it panicked")))
}

fn play(seed: u64, mode: Mode) -> Result<Counts> {
    let mut random = fastrand::Rng::with_seed(seed).fork();
    if mode.groups {
        return group::play(random);
    }
    let mut plan = Plan::new(&mut random, mode.transactions);
    if mode.readers {
        consumer::add_faults(&mut plan.cluster, &mut random);
    }
    let settings = plan.settings(&mut random);
    let mut net = Net::new(plan.cluster.clone(), random);
    let mut producer = ProducerProgram::start(plan, settings, seed, &mut net)?;
    let mut readers = if mode.readers {
        Readers::start(&mut net)
    } else {
        Readers::default()
    };
    Story::new(&mut net, &mut producer, &mut readers).storm_and_recover()?;
    readers.catch_up_and_close(&mut net, &mut producer)?;
    Story::new(&mut net, &mut producer, &mut readers).close_and_judge()?;
    Ok(net.scheduler.counts)
}
