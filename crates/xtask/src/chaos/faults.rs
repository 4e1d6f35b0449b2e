//! What is done to the cluster.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kurier::Client;
use kurier_tests::{Proxy, Treatment};
use rustix::process::Signal;

use crate::kafka::Cluster;

const SECOND: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(7);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    /// A clean shutdown, as in a rolling restart.
    Restart,
    /// The node is paused until it has lost its partitions, and does not know that when it wakes.
    Pause,
    /// Two of the three nodes are paused for longer than the hasty streams' delivery timeout.
    PauseMajority,
    CutConnections,
    /// Batches are stored, no reply comes, and then the leader dies.
    LoseRepliesAndKill,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::Kill,
        Self::Restart,
        Self::Pause,
        Self::PauseMajority,
        Self::CutConnections,
        Self::LoseRepliesAndKill,
    ];

    /// Causes the fault, and then undoes it.
    pub fn strike(self, node: u16, cluster: &Cluster, proxy: &Proxy) -> Result<()> {
        let restart = |signal| {
            cluster.layout.server(node).end(signal)?;
            proxy.stop_tampering();
            cluster.start_node(node)?;
            cluster.await_node(node)
        };
        let pause = |nodes: &[u16]| {
            for &node in nodes {
                cluster.layout.server(node).signal(Signal::STOP)?;
            }
            sleep(PAUSE);
            for &node in nodes {
                cluster.layout.server(node).signal(Signal::CONT)?;
            }
            Ok(())
        };
        let lose_replies = || {
            proxy.tamper(|chunk| {
                if chunk.to_broker {
                    Treatment::Pass
                } else {
                    Treatment::Swallow
                }
            });
            sleep(SECOND / 5);
        };
        match self {
            Self::Kill => restart(Signal::KILL),
            Self::Restart => restart(Signal::TERM),
            Self::Pause => pause(&[node]),
            Self::PauseMajority => pause(&[node, node % 3 + 1]),
            Self::CutConnections => {
                for _ in 0..5 {
                    lose_replies();
                    proxy.stop_tampering();
                    proxy.cut_all();
                    sleep(SECOND / 2);
                }
                Ok(())
            }
            Self::LoseRepliesAndKill => {
                lose_replies();
                restart(Signal::KILL)
            }
        }
    }
}

/// Waits until every replica is in sync, and returns each partition's leader.
pub fn await_health(client: &Client, topic: &str) -> Result<Vec<u16>> {
    let started = Instant::now();
    loop {
        sleep(SECOND);
        if let Some(leaders) = leaders_if_healthy(client, topic) {
            return Ok(leaders);
        }
        ensure!(
            started.elapsed() < SECOND * 180,
            "the cluster has not recovered"
        );
    }
}

fn leaders_if_healthy(client: &Client, topic: &str) -> Option<Vec<u16>> {
    let description = client.describe_topic(topic).wait().ok()?;
    let mut leaders = Vec::new();
    for partition in description.partitions() {
        if partition.in_sync_replicas().len() != 3 {
            return None;
        }
        leaders.push(partition.leader()? as u16);
    }
    Some(leaders)
}
