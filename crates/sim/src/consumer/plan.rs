//! What a seed decides about the readers.

use std::time::Duration;

use fastrand::Rng;
use kurier::Position;
use kurier_cluster::{Address, Backoff, ClientConfig};
use kurier_consumer::internal::ConsumerConfig;

use crate::net::{ClusterFault, ClusterPlan, RequestFault, TOPICS, pick};

/// Adds the faults that matter only to readers, and more of those that matter most to them.
pub fn add_faults(plan: &mut ClusterPlan, random: &mut Rng) {
    if random.bool() {
        plan.request_faults.push(RequestFault::ReadError);
    }
    if random.u8(..4) == 0 {
        plan.cluster_faults.push(ClusterFault::RecordsDeleted);
    }
    if random.u8(..4) == 0 {
        plan.followers_lag = true;
        plan.cluster_faults.extend([ClusterFault::LeaderMoved; 2]);
    }
}

#[derive(Clone, Debug)]
pub struct ReaderPlan {
    pub topic: &'static str,
    pub config: ConsumerConfig,
    pub start: Position,
    /// The caller pauses after one read in this many.
    pub pause_odds: u32,
    /// The caller stores one checkpoint in this many.
    pub store_odds: u32,
    /// Whether the process crashes and freezes.
    pub is_unstable: bool,
}

impl ReaderPlan {
    pub fn new(cluster: &ClusterPlan, random: &mut Rng) -> Self {
        let storm_millis = cluster.storm.as_millis() as i64;
        let start = match random.u8(..8) {
            0 => Position::End,
            1 => Position::Offset(pick(random, &[0, 0, 1, 3, 10])),
            2 => Position::BeforeEnd(random.u64(..8)),
            3 => Position::Time(random.i64(0..storm_millis)),
            4 => Position::Nearest(random.i64(0..15)),
            _ => Position::Beginning,
        };
        let config = ConsumerConfig {
            stop_at_end: random.u8(..3) == 0,
            retry_timeout: millis(random, &[300, 2000, 60_000, 60_000]),
            buffer_memory: pick(random, &[4, 2400, 16_000, 64 << 20]),
            fetch_max_bytes: pick(random, &[1, 200, 1000, 4 << 20]),
            partition_fetch_max_bytes: pick(random, &[1, 150, 1 << 20, 1 << 20]),
            fetch_max_wait: millis(random, &[200, 500, 500]),
            ..ConsumerConfig::for_reader(&client_config(cluster, random))
        };
        Self {
            topic: pick(random, &TOPICS[..cluster.topics.len()]),
            config,
            start,
            pause_odds: pick(random, &[1, 8, u32::MAX, u32::MAX]),
            store_odds: pick(random, &[1, 1, 4]),
            is_unstable: random.bool(),
        }
    }
}

fn millis(random: &mut Rng, choices: &[u64]) -> Duration {
    Duration::from_millis(pick(random, choices))
}

fn client_config(cluster: &ClusterPlan, random: &mut Rng) -> ClientConfig {
    let (bootstrap, _) = Address::parse_list(&cluster.bootstrap()).unwrap_or_default();
    ClientConfig {
        bootstrap,
        read_committed: random.u8(..3) > 0,
        request_timeout: millis(random, &[30, 150, 2000]),
        setup_timeout: Backoff::millis(pick(random, &[50, 1000]), 1000),
        reconnect_backoff: Backoff::millis(pick(random, &[5, 50]), 1000),
        retry_backoff: Backoff::millis(pick(random, &[5, 100]), pick(random, &[100, 1000])),
        max_idle: millis(random, &[100, 180_000, 180_000]),
        metadata_max_age: millis(random, &[2000, 2000, 300_000]),
        ..ClientConfig::default()
    }
}
