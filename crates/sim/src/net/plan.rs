//! What a seed decides about the cluster and its faults.

use std::time::Duration;

use kurier_mock::model::TopicConfig;

use super::faults::{ClusterFault, RequestFault};

pub const TOPICS: [&str; 2] = ["a", "b"];
/// The id that [`ClusterFault::RivalStarted`] takes over.
pub const TRANSACTIONAL_ID: &str = "simulated";
/// The bootstrap host. Its port N leads to broker N, wherever that has moved.
pub const GATEWAY: &str = "gateway";

/// The Kafka release that the brokers stand in for.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Release {
    V2_1,
    V2_8,
    V3_9,
    V4,
}

impl Release {
    /// Whether a leader checks that a partition is part of the transaction that writes to it.
    pub fn verifies_transactions(self) -> bool {
        self >= Self::V3_9
    }
}

#[derive(Clone, Debug)]
pub struct TopicPlan {
    /// A topic with no partitions does not exist yet.
    pub partitions: u32,
    pub config: TopicConfig,
}

#[derive(Clone, Debug)]
pub struct ClusterPlan {
    pub brokers: u16,
    pub release: Release,
    /// In the order of [`TOPICS`].
    pub topics: Vec<TopicPlan>,
    pub auto_create: bool,
    /// The epoch that comes with the first producer id.
    pub first_epoch: i16,
    pub has_kip_890: bool,
    /// Whether, from the start, a new leader can lack what did not wait for replicas.
    pub followers_lag: bool,
    /// How long a login may be used, if it has to be renewed.
    pub login_lifetime: Option<Duration>,
    /// How long faults go on.
    pub storm: Duration,
    /// Each seed takes only some kinds, so that rare ones meet and no common one masks them.
    pub cluster_faults: Vec<ClusterFault>,
    pub request_faults: Vec<RequestFault>,
    /// One request in this many is struck.
    pub request_odds: u32,
    /// Whether a request can reach its broker after its client has closed the connection.
    pub has_late_requests: bool,
}

impl ClusterPlan {
    /// `bootstrap.servers`
    pub fn bootstrap(&self) -> String {
        let servers = (1..=self.brokers).map(|broker| format!("{GATEWAY}:{broker}"));
        servers.collect::<Vec<_>>().join(",")
    }

    /// Whether brokers say things that are untrue, so that their logs prove nothing.
    pub fn has_liars(&self) -> bool {
        self.request_faults.contains(&RequestFault::GarbledReply)
    }
}
