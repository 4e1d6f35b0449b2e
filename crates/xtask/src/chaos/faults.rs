//! What is done to the cluster.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kurier::Client;
use kurier_tests::{Proxy, Treatment};
use rustix::process::Signal;

use crate::kafka::Cluster;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    /// A clean shutdown, as in a rolling restart.
    Restart,
    /// Long enough to lose its partitions, which it does not know when it wakes.
    Pause,
    /// Two of the three nodes, for longer than the hasty streams' delivery timeout.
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

    /// Strikes, and undoes what it did.
    pub fn strike(self, node: u16, cluster: &Cluster, proxy: &Proxy) -> Result<()> {
        let restart = |signal| {
            cluster.layout.server(node).end(signal)?;
            proxy.stop_tampering();
            cluster
                .start_node(node)
                .and_then(|()| cluster.await_node(node))
        };
        let pause = |nodes: &[u16], seconds| {
            let signal = |signal| {
                nodes
                    .iter()
                    .try_for_each(|&n| cluster.layout.server(n).signal(signal))
            };
            signal(Signal::STOP)?;
            sleep(SECOND * seconds);
            signal(Signal::CONT)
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
            Self::Pause => pause(&[node], 7),
            Self::PauseMajority => pause(&[node, node % 3 + 1], 7),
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
        let leaders = client.describe_topic(topic).wait().ok().and_then(|topic| {
            let partitions = topic.partitions().iter();
            partitions
                .map(|p| p.leader().filter(|_| p.in_sync_replicas().len() == 3))
                .collect::<Option<Vec<_>>>()
        });
        if let Some(leaders) = leaders {
            return Ok(leaders.into_iter().map(|leader| leader as u16).collect());
        }
        ensure!(
            started.elapsed() < SECOND * 180,
            "the cluster has not recovered"
        );
    }
}
