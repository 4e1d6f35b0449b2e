//! What a seed decides before the run starts.

use std::time::Duration;

use fastrand::Rng;
use kurier::{Acks, Builder, Compression, KeylessStrategy, Partitioner, Record, TopicView};
use kurier_checker::Promise;
use kurier_mock::model::TopicConfig;
use kurier_producer::internal::Config;

use crate::net::{
    ClusterFault, ClusterPlan, Release, RequestFault, TOPICS, TRANSACTIONAL_ID, TopicPlan, pick,
};

#[derive(Clone, Debug)]
pub struct Plan {
    /// The producer's settings decide which faults it can be expected to survive.
    pub cluster: ClusterPlan,
    pub first_sequence: i32,
    pub calls: u32,
    pub largest_value: usize,
    pub purges: bool,
    pub has_hook: bool,
    pub ends_in_storm: bool,
    pub transactions: bool,
}

/// The faults that can strike a request of a producer with transactions, or of one without.
pub fn request_faults(transactions: bool) -> Vec<RequestFault> {
    use RequestFault::*;
    let mut faults = vec![
        ErrorBeforeAppend,
        ErrorAfterAppend,
        LostRequest,
        LateRequest,
        LostReply,
        LateReply,
        CutReply,
        GarbledReply,
        Silence,
        Throttle,
        MetadataError,
        ProducerIdError,
    ];
    faults.push(if transactions {
        CoordinatorError
    } else {
        ProducerIdDenied
    });
    faults
}

/// As [`request_faults`]. A deleted topic would take its part of a transaction with it.
pub fn cluster_faults(transactions: bool) -> Vec<ClusterFault> {
    use ClusterFault::*;
    let mut faults = vec![
        LeaderMoved,
        LeaderLost,
        BrokerCrashed,
        BrokerRestartedAtOnce,
        BrokerPaused,
        BrokerMovedAddress,
        StaleMetadata,
        FollowersLag,
        ConnectionCut,
        ConnectionBlackHoled,
        SocketFull,
        ProducersForgotten,
    ];
    if transactions {
        faults.extend([TopicGrown, CoordinatorMoved, RivalStarted]);
    } else {
        faults.extend([ProducerIdRevoked, TopicGrown, TopicRecreated]);
    }
    faults
}

/// Takes about one kind in `odds`. A fault that weakens the verdict comes in fewer seeds.
fn draw_cluster_faults(
    random: &mut Rng,
    odds: u32,
    release: Release,
    transactions: bool,
) -> Vec<ClusterFault> {
    use ClusterFault::*;
    let mut faults = cluster_faults(transactions);
    // Before 3.6, a broker that has forgotten a fenced producer lets it open a transaction for good.
    if transactions && !release.verifies_transactions() {
        faults.retain(|&fault| fault != ProducersForgotten);
    }
    faults.retain(|fault| match fault {
        ProducersForgotten | TopicRecreated | RivalStarted => random.u32(..odds * 2) == 0,
        _ => random.u32(..odds) == 0,
    });
    faults
}

/// As [`draw_cluster_faults`].
fn draw_request_faults(random: &mut Rng, odds: u32, transactions: bool) -> Vec<RequestFault> {
    let mut faults = request_faults(transactions);
    faults.retain(|fault| match fault {
        RequestFault::GarbledReply | RequestFault::ProducerIdDenied => random.u32(..odds * 6) == 0,
        _ => random.u32(..odds) == 0,
    });
    faults
}

fn draw_topic(random: &mut Rng, release: Release) -> TopicPlan {
    let config = TopicConfig {
        max_batch_bytes: pick(random, &[250, 600, 1 << 20, 1 << 20, 1 << 20]),
        // Kafka 2.1 calls a keyless record corrupt, and it is then retried for ever.
        compacted: release != Release::V2_1 && random.u8(..8) == 0,
        log_append_time: random.u8(..8) == 0,
        ..TopicConfig::default()
    };
    let partitions = pick(random, &[0, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 5, 9]);
    TopicPlan { partitions, config }
}

/// Sends some records to the last partition, and some to one that does not exist.
struct Whimsical;

impl Partitioner for Whimsical {
    fn partition(&self, record: &Record<'_>, topic: &TopicView<'_>) -> Option<u32> {
        match record.value_bytes()?.len() % 37 {
            0 => Some(topic.partition_count()),
            1..12 => Some(topic.partition_count() - 1),
            _ => None,
        }
    }
}

impl Plan {
    pub fn new(random: &mut Rng, transactions: bool) -> Self {
        let mut aside = Rng::with_seed(!random.get_seed());
        use Release::*;
        let release = pick(random, &[V2_1, V2_8, V3_9, V4, V4, V4]);
        let mut topics = Vec::from(TOPICS.map(|_| draw_topic(random, release)));
        topics.truncate(pick(random, &[1, 1, 2]));
        let fault_odds = pick(random, &[2, 3, 6]);
        let brokers = random.u16(1..=3);
        let auto_create = random.bool();
        let last_epoch = if transactions { 32_762 } else { 32_766 };
        let first_epoch = pick(random, &[0, 0, 0, 0, 0, 0, 29_998, last_epoch]);
        let first_sequence = if transactions || release == V2_1 {
            0
        } else {
            pick(random, &[0, 0, 1]) * (i32::MAX - random.i32(0..20))
        };
        let storm = Duration::from_millis(pick(random, &[30, 200, 1000, 4000]));
        let calls = pick(random, &[10, 40, 40, 120]);
        let largest_value = pick(random, &[8, 60, 60, 400]);
        // A new producer id does not fence off a late request under the old one. Kafka starts ids at
        // epoch 0, and the producer changes id at a safe moment long before the epochs end. So the
        // seeds that start at the end have no late requests. Nor do those with transactions on a
        // broker that does not verify them, where a late batch can join the next transaction.
        let has_late_requests = if transactions {
            release.verifies_transactions()
        } else {
            first_epoch < 32_000
        };
        let has_kip_890 = release == V4 && aside.u8(..4) > 0;
        let login_lifetime = match aside.u8(..8) {
            0 => Some(Duration::from_millis(pick(&mut aside, &[1, 300, 1200]))),
            _ => None,
        };
        let cluster = ClusterPlan {
            brokers,
            release,
            topics,
            auto_create,
            first_epoch,
            has_kip_890,
            followers_lag: false,
            login_lifetime,
            storm,
            cluster_faults: draw_cluster_faults(random, fault_odds, release, transactions),
            request_faults: draw_request_faults(random, fault_odds, transactions),
            request_odds: pick(random, &[2, 4, 4, 10, 30]),
            has_late_requests,
        };
        Self {
            cluster,
            first_sequence,
            calls,
            largest_value,
            purges: random.u8(..10) == 0,
            has_hook: random.u8(..4) == 0,
            ends_in_storm: random.u8(..5) == 0,
            transactions,
        }
    }

    pub fn settings(&self, random: &mut Rng) -> Builder {
        let mut builder = Builder::new(self.cluster.bootstrap())
            .keyless(pick(random, KeylessStrategy::ALL))
            .compression(match random.u8(..40) {
                0 => Compression::Gzip,
                1 => Compression::Zstd,
                2..6 => Compression::Snappy,
                6..10 => Compression::Lz4,
                _ => Compression::None,
            });
        for (key, values) in [
            ("linger.ms", &["0", "0", "1", "5", "40"][..]),
            ("batch.size", &["0", "150", "150", "500", "16384"]),
            ("batch.num.messages", &["2", "100000", "100000", "100000"]),
            ("max.request.size", &["450", "2000", "1048576", "1048576"]),
            (
                "buffer.memory",
                &["2048", "8000", "30000", "1000000", "1000000"],
            ),
            ("buffer.memory.per.broker", &["0", "0", "0", "1000", "5000"]),
            (
                "queue.buffering.max.messages",
                &["0", "0", "0", "0", "3", "20"],
            ),
            ("max.block.ms", &["0", "20", "500", "60000"]),
            (
                "max.in.flight.requests.per.connection",
                &["1", "2", "5", "5", "5"],
            ),
            (
                "delivery.timeout.ms",
                &["0", "100", "500", "3000", "120000"],
            ),
            ("request.timeout.ms", &["30", "150", "2000"]),
            (
                "retries",
                &["1", "3", "2147483647", "2147483647", "2147483647"],
            ),
            ("retry.backoff.ms", &["0", "5", "100"]),
            ("retry.backoff.max.ms", &["50", "1000"]),
            ("reconnect.backoff.ms", &["0", "5", "50"]),
            ("reconnect.backoff.max.ms", &["50", "1000"]),
            ("socket.connection.setup.timeout.ms", &["50", "1000"]),
            ("socket.connection.setup.timeout.max.ms", &["1000"]),
            ("connections.max.idle.ms", &["100", "180000", "180000"]),
            ("metadata.max.age.ms", &["2000", "300000"]),
            ("metadata.max.idle.ms", &["1", "300000", "300000"]),
            ("topic.metadata.propagation.max.ms", &["50", "1000"]),
            ("partitioner.availability.timeout.ms", &["0", "0", "10"]),
            ("retry.policy.violation", &["false", "true"]),
        ] {
            builder = builder.set(key, pick(random, values));
        }
        builder = match random.u8(..20) {
            _ if self.transactions => (builder.transactional_id(TRANSACTIONAL_ID)).set(
                "transaction.timeout.ms",
                pick(random, &["300", "5000", "900000", "900000"]),
            ),
            _ if self.cluster.followers_lag => builder.acks(Acks::Leader),
            0 => builder.acks(Acks::None),
            1 | 2 => builder.acks(Acks::Leader),
            3 | 4 => builder.idempotence(false),
            5..8 => builder.stop_on_failure(true),
            8..12 => builder.idempotence(true),
            _ => builder,
        };
        if random.u8(..8) == 0 {
            builder = builder.partitioner(Whimsical);
        }
        builder.configure(|config| {
            // The default follows the machine's cores, and a replay must not.
            config.compression_jobs = Some(random.usize(1..=3));
            config.inline_compression_bytes = Some(pick(random, &[0, 200, 1 << 20]));
            config.refusals_spoil_transactions = self.transactions && random.u8(..4) == 0;
            config.first_sequence.0 = self.first_sequence;
            config.trusts_metadata = random.u8(..8) == 0;
        })
    }

    pub fn promise(&self, config: &Config) -> Promise {
        let may_be_denied = self
            .cluster
            .request_faults
            .contains(&RequestFault::ProducerIdDenied);
        match (config.idempotence, config.acks) {
            (_, Acks::None) => Promise::AtMostOnce,
            (Some(false), _) if config.max_in_flight == 1 => Promise::AtLeastOnceInOrder,
            (Some(false), _) => Promise::AtLeastOnce,
            (None, _) if may_be_denied => Promise::OnceWrittenInOrder,
            _ if config.stop_on_failure => Promise::Gapless,
            _ => Promise::OnceInOrder,
        }
    }

    /// Whether a fault can end a transactional producer with an error that nothing else explains.
    pub fn has_fatal_faults(&self) -> bool {
        self.cluster.has_liars()
            || self
                .cluster
                .request_faults
                .contains(&RequestFault::ProducerIdError)
    }
}
