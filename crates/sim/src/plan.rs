//! What a seed decides before the run starts.

use std::time::Duration;

use fastrand::Rng;
use kurier::{Acks, Builder, Compression, KeylessStrategy, Partitioner, Record, TopicView};
use kurier_checker::Promise;
use kurier_mock::model::TopicConfig;
use kurier_producer::internal::Config;

use crate::agenda::pick;
use crate::clerk::TRANSACTIONAL_ID;
use crate::faults::{ClusterFault, RequestFault};

pub const TOPICS: [&str; 2] = ["a", "b"];
/// The bootstrap host. Its port N leads to broker N, wherever that has moved.
pub const GATEWAY: &str = "gateway";

/// The Kafka release that the brokers stand in for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Release {
    V2_1,
    V2_8,
    V3_9,
    V4,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub brokers: u16,
    pub release: Release,
    /// Each topic's partitions and settings. One with no partitions does not exist yet.
    pub topics: Vec<(u32, TopicConfig)>,
    pub auto_create: bool,
    pub first_epoch: i16,
    pub first_sequence: i32,
    /// How long faults go on.
    pub storm: Duration,
    pub calls: u32,
    pub largest_value: usize,
    /// Each seed takes only some kinds, so that rare ones meet and no common one masks them.
    pub cluster_faults: Vec<ClusterFault>,
    pub request_faults: Vec<RequestFault>,
    /// One request in this many is struck.
    pub request_odds: u32,
    pub purges: bool,
    pub hooked: bool,
    pub ends_in_storm: bool,
    pub transactions: bool,
    pub has_kip_890: bool,
    /// How long a login may be used, if it has to be renewed.
    pub login: Option<Duration>,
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
        let topic = |_| {
            let config = TopicConfig {
                max_batch_bytes: pick(random, &[250, 600, 1 << 20, 1 << 20, 1 << 20]),
                // Kafka 2.1 calls a keyless record corrupt, and it is then retried for ever.
                compacted: release != V2_1 && random.u8(..8) == 0,
                log_append_time: random.u8(..8) == 0,
                ..TopicConfig::default()
            };
            (
                pick(random, &[0, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 5, 9]),
                config,
            )
        };
        let mut topics: Vec<_> = (0..TOPICS.len()).map(topic).collect();
        topics.truncate(pick(random, &[1, 1, 2]));
        let share = pick(random, &[2, 3, 6]);
        // Before 3.6, a broker that has forgotten a fenced producer lets it open a transaction for good.
        let is_fair = |&fault: &ClusterFault| {
            !(transactions
                && matches!(release, V2_1 | V2_8)
                && fault == ClusterFault::ProducersForgotten)
        };
        let cluster_faults = ClusterFault::all(transactions).filter(is_fair);
        let request_faults = RequestFault::all(transactions);
        Self {
            brokers: random.u16(1..=3),
            release,
            topics,
            auto_create: random.bool(),
            first_epoch: pick(
                random,
                &[
                    0,
                    0,
                    0,
                    0,
                    0,
                    0,
                    29_998,
                    if transactions { 32_762 } else { 32_766 },
                ],
            ),
            first_sequence: match release {
                _ if transactions => 0,
                V2_1 => 0,
                _ => pick(random, &[0, 0, 1]) * (i32::MAX - random.i32(0..20)),
            },
            storm: Duration::from_millis(pick(random, &[30, 200, 1000, 4000])),
            calls: pick(random, &[10, 40, 40, 120]),
            largest_value: pick(random, &[8, 60, 60, 400]),
            cluster_faults: cluster_faults
                .filter(|f| random.u32(..share * f.rarity()) == 0)
                .collect(),
            request_faults: request_faults
                .filter(|f| random.u32(..share * f.rarity()) == 0)
                .collect(),
            request_odds: pick(random, &[2, 4, 4, 10, 30]),
            purges: random.u8(..10) == 0,
            hooked: random.u8(..4) == 0,
            ends_in_storm: random.u8(..5) == 0,
            transactions,
            has_kip_890: release == V4 && aside.u8(..4) > 0,
            login: (aside.u8(..8) == 0)
                .then(|| Duration::from_millis(pick(&mut aside, &[1, 300, 1200]))),
        }
    }

    pub fn settings(&self, random: &mut Rng) -> Builder {
        let bootstrap: Vec<_> = (1..=self.brokers)
            .map(|n| format!("{GATEWAY}:{n}"))
            .collect();
        let mut builder = Builder::new(bootstrap.join(","))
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

    /// Whether brokers say things that are untrue, so that their logs prove nothing.
    pub fn has_liars(&self) -> bool {
        self.request_faults.contains(&RequestFault::GarbledReply)
    }

    /// A new producer id does not fence off a late request under the old one. Kafka starts ids at
    /// epoch 0, and the producer changes id at a safe moment long before the epochs end. So the
    /// seeds that start at the end have no late requests. Nor do those with transactions on a broker
    /// that does not verify them, where a late batch can join the next one.
    pub fn has_late_requests(&self) -> bool {
        if self.transactions {
            self.verifies_transactions()
        } else {
            self.first_epoch < 32_000
        }
    }

    pub fn verifies_transactions(&self) -> bool {
        matches!(self.release, Release::V3_9 | Release::V4)
    }
}
