//! What a seed decides about a group, its members and its cluster.

use std::time::Duration;

use fastrand::Rng;
use kurier::{Assignor, Consumer, ConsumerBuilder, GroupProtocol};
use kurier_cluster::Backoff;
use kurier_mock::model::TopicConfig;

use super::growth;
use crate::net::{ClusterFault, ClusterPlan, Release, RequestFault, TOPICS, TopicPlan, pick};

pub const GROUP: &str = "simulated";
pub const FETCH_WAIT: Duration = Duration::from_millis(500);

/// None of these takes a record out of a log, so every record must be finished in the end.
pub const CLUSTER_FAULTS: [ClusterFault; 12] = [
    ClusterFault::LeaderMoved,
    ClusterFault::LeaderLost,
    ClusterFault::BrokerCrashed,
    ClusterFault::BrokerRestartedAtOnce,
    ClusterFault::BrokerPaused,
    ClusterFault::BrokerMovedAddress,
    ClusterFault::StaleMetadata,
    ClusterFault::ConnectionCut,
    ClusterFault::ConnectionBlackHoled,
    ClusterFault::SocketFull,
    ClusterFault::TopicGrown,
    ClusterFault::CoordinatorMoved,
];

pub const REQUEST_FAULTS: [RequestFault; 10] = [
    RequestFault::LostRequest,
    RequestFault::LateRequest,
    RequestFault::LostReply,
    RequestFault::LateReply,
    RequestFault::CutReply,
    RequestFault::Silence,
    RequestFault::Throttle,
    RequestFault::MetadataError,
    RequestFault::CoordinatorError,
    RequestFault::ReadError,
];

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Protocol {
    Eager,
    Cooperative,
    /// Members with the default assignors beside those with the cooperative one alone.
    Mixed,
    BrokerSide,
}

#[derive(Clone, Copy, Debug)]
pub struct GroupPlan {
    pub protocol: Protocol,
    pub members: u8,
    pub has_static_members: bool,
    pub has_freezes: bool,
    /// Whether the records have keys, and their one topic grows from 6 partitions to 12.
    pub has_keyed_growth: bool,
    pub session: Duration,
    pub heartbeat: Duration,
    pub max_poll: Duration,
    /// How many batches are written during the storm.
    pub batches: u32,
}

impl GroupPlan {
    pub fn new(random: &mut Rng) -> Self {
        use Protocol::*;
        let session = millis(random, &[1500, 1500, 3000]);
        let has_keyed_growth = random.u8(..8) == 0;
        let members = pick(random, &[1, 2, 2, 2, 3, 3, 3, 4, 5]);
        Self {
            protocol: pick(
                random,
                &[
                    Eager,
                    Eager,
                    Cooperative,
                    Cooperative,
                    Mixed,
                    BrokerSide,
                    BrokerSide,
                    BrokerSide,
                ],
            ),
            members: if has_keyed_growth { 3 } else { members },
            has_keyed_growth,
            has_static_members: random.u8(..4) == 0,
            has_freezes: random.u8(..3) == 0,
            session,
            heartbeat: session / pick(random, &[3, 3, 6]),
            max_poll: session * pick(random, &[2, 4]),
            batches: pick(random, &[10, 30, 60]),
        }
    }

    pub fn cluster(&self, random: &mut Rng) -> ClusterPlan {
        use Release::*;
        let release = match self.protocol {
            Protocol::BrokerSide => V4,
            _ if self.has_static_members => pick(random, &[V2_8, V4]),
            _ => pick(random, &[V2_1, V2_8, V3_9, V4]),
        };
        let topics = (0..pick(random, &[1, 1, 2])).map(|_| TopicPlan {
            partitions: pick(random, &[1, 2, 3, 3, 5]),
            config: TopicConfig::default(),
        });
        let mut topics: Vec<_> = topics.collect();
        // In the seeds that draw no fault, the checks allow the members no excuse.
        let odds = pick(random, &[2, 3, 3, 6, 6, u32::MAX]);
        let mut cluster_faults = Vec::from(CLUSTER_FAULTS);
        cluster_faults.retain(|_| random.u32(..odds) == 0);
        if self.has_keyed_growth {
            topics.truncate(1);
            topics[0].partitions = growth::OLD_COUNT;
            cluster_faults.retain(|&fault| fault != ClusterFault::TopicGrown);
        }
        let mut request_faults = Vec::from(REQUEST_FAULTS);
        request_faults.retain(|_| random.u32(..odds) == 0);
        if random.u8(..20) == 0 {
            request_faults.push(RequestFault::GarbledReply);
        }
        ClusterPlan {
            brokers: random.u16(1..=3),
            release,
            topics,
            auto_create: false,
            first_epoch: 0,
            has_kip_890: release == V4,
            followers_lag: false,
            login_lifetime: None,
            storm: self.session * pick(random, &[1, 2, 4]),
            cluster_faults,
            request_faults,
            request_odds: pick(random, &[4, 10, 10, 30]),
            has_late_requests: random.u8(..3) == 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct MemberPlan {
    pub settings: ConsumerBuilder,
    pub is_static: bool,
    pub takes_batches: bool,
    /// The program asks for no more while it works on this many messages.
    pub most_in_hand: usize,
    /// The longest work on one message, in microseconds.
    pub longest_work: u64,
    /// One message in this many is dropped without being marked done.
    pub drop_odds: u32,
}

impl MemberPlan {
    /// The member with index 0 subscribes to every topic.
    pub fn new(index: u8, group: &GroupPlan, cluster: &ClusterPlan, random: &mut Rng) -> Self {
        let reads_all = index == 0 || random.u8(..4) > 0;
        let topics = &TOPICS[..if reads_all { cluster.topics.len() } else { 1 }];
        let mut settings = Consumer::builder(cluster.bootstrap())
            .group(GROUP)
            .subscribe(topics)
            .commit_interval(millis(random, &[100, 700, 5000]))
            .revoke_timeout(millis(random, &[1, 100, 10_000]))
            .buffer_memory(pick(random, &[16 << 10, 64 << 20]))
            .configure(|config| {
                config.session_timeout = group.session;
                config.heartbeat_interval = group.heartbeat;
                config.max_poll_interval = group.max_poll;
                config.fetch_max_wait = FETCH_WAIT;
                config.growth_order_time = growth::LONGEST_SWITCH;
                config.partition_fetch_max_bytes = pick(random, &[150, 1 << 20]);
                let client = &mut config.client;
                client.request_timeout = millis(random, &[150, 2000, 30_000]);
                client.setup_timeout = Backoff::millis(pick(random, &[50, 1000]), 1000);
                client.reconnect_backoff = Backoff::millis(pick(random, &[10, 50]), 1000);
                client.retry_backoff =
                    Backoff::millis(pick(random, &[10, 100]), pick(random, &[100, 1000]));
                client.metadata_max_age = Duration::from_secs(3);
            });
        settings = match group.protocol {
            Protocol::Eager if random.bool() => settings.assignors([Assignor::RoundRobin]),
            Protocol::Eager => settings,
            Protocol::Mixed if random.bool() => settings,
            Protocol::Mixed | Protocol::Cooperative => {
                settings.assignors([Assignor::CooperativeSticky])
            }
            Protocol::BrokerSide => settings.protocol(GroupProtocol::Consumer),
        };
        let is_static = group.has_static_members && random.u8(..3) > 0;
        if is_static {
            settings = settings.instance_id(format!("instance-{index}"));
        }
        Self {
            settings,
            is_static,
            takes_batches: random.bool(),
            most_in_hand: pick(random, &[1, 8, 100, 100]),
            longest_work: pick(random, &[1000, 100_000, 1_000_000]),
            drop_odds: pick(random, &[15, u32::MAX, u32::MAX]),
        }
    }
}

fn millis(random: &mut Rng, choices: &[u64]) -> Duration {
    Duration::from_millis(pick(random, choices))
}
