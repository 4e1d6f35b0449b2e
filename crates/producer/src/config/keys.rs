//! The keys that the producer adds to the shared table.

use std::collections::BTreeMap;
use std::time::Duration;

use kurier_cluster::config::{self, BadValue, Configurable, Role, Section, Setting, Value};
use kurier_cluster::{ClientConfig, settings, unhonoured_settings};
use kurier_keys::KeyHash;
use kurier_protocol::Compression;

use super::{Acks, Config};
use crate::partitioner::{KeylessStrategy, ResizePolicy};

const I32_MAX: u32 = i32::MAX as u32;

impl Configurable for Config {
    const ROLE: Role = Role::Producer;
    const SECTIONS: &'static [Section<Self>] = &[
        section("Delivery", DELIVERY),
        section("Batching and memory", BATCHING),
        section("Partitioning", PARTITIONING),
        section("Keys", KEYS),
        section("Transactions", TRANSACTIONS),
        section("Topics", TOPICS),
        section(config::IGNORED, IGNORED),
        section(config::REFUSED, REFUSED),
    ];

    fn client(&mut self) -> &mut ClientConfig {
        &mut self.client
    }
}

const fn section(title: &'static str, settings: &'static [Setting<Config>]) -> Section<Config> {
    Section { title, settings }
}

const DELIVERY: &[Setting<Config>] = settings! { Config:
    "acks" | "librdkafka:request.required.acks" = "all",
        "How many replicas must hold a record before it counts as written: `all` (or `-1`), `1` or `0`.",
        |config, value| config.acks = value.choice([
            ("all", Acks::All),
            ("-1", Acks::All),
            ("1", Acks::Leader),
            ("0", Acks::None),
        ])?;

    "enable.idempotence" = "",
        "Idempotence keeps retries from doubling or reordering records. It is on unless `acks` is below \
         `all` or `retries` is 0.",
        |config, value| config.idempotence = Some(value.flag()?);

    "stop.on.failure" | "librdkafka:enable.gapless.guarantee" = "false",
        "With `true`, a partition stops at its first failed record until you call `Topic::resume`. This \
         needs idempotence.",
        |config, value| config.stop_on_failure = value.flag()?;

    "max.in.flight.requests.per.connection" | "librdkafka:max.in.flight" = "5",
        "How many requests may await an answer from one broker. With idempotence the most is 5.",
        |config, value| config.max_in_flight = value.number(1..=1_000_000)?;

    "delivery.timeout.ms" | "librdkafka:message.timeout.ms" = "120000",
        "The longest time from a send to its outcome. With 0, there is no limit.",
        |config, value| config.set_delivery_timeout(value.optional_millis()?.unwrap_or(Duration::MAX));

    "retries" | "librdkafka:message.send.max.retries" = "2147483647",
        "How many times a batch may be sent again within the delivery timeout.",
        |config, value| config.retries = value.number(0..=I32_MAX)?;

    "retry.policy.violation" = "false",
        "With `true`, the producer retries after POLICY_VIOLATION, which some Kafka-compatible services \
         send when they throttle.",
        |config, value| config.retry_policy_violation = value.flag()?;
};

const BATCHING: &[Setting<Config>] = settings! { Config:
    "linger.ms" | "librdkafka:queue.buffering.max.ms" = "5",
        "How long a batch that is not full waits for more records. Fractions are allowed.",
        |config, value| config.linger = value.millis()?;

    "batch.size" = "262144",
        "The most bytes in a batch, before compression. A batch's buffer grows toward this size as it \
         fills, and a larger record gets a batch of its own. The size is capped by `max.request.size` and \
         by half of `buffer.memory`. If you set it, it is also how many bytes a sticky strategy gives one \
         partition before it moves on.",
        |config, value| config.set_batch_size(value.count()?);

    "librdkafka:batch.num.messages" = "2147483647",
        "The most records in a batch.",
        |config, value| config.batch_records = value.number(1..=I32_MAX)?;

    "java:max.request.size" | "librdkafka:message.max.bytes" = "1048576",
        "The most bytes of batches in one request. It is also the size of the largest record, before \
         compression.",
        |config, value| config.max_request_size = value.count()?;

    "java:buffer.memory" = "33554432",
        "How many bytes all batches may hold together.",
        |config, value| config.buffer_memory = value.count()?;

    "librdkafka:queue.buffering.max.kbytes" = "32768",
        "librdkafka's name for `buffer.memory`, in KiB.",
        |config, value| config.buffer_memory = value.count()?.saturating_mul(1024);

    "buffer.memory.per.broker" = "0",
        "How many bytes the partitions of one broker may hold, so that a stalled broker cannot take the \
         whole buffer. With 0, there is no such limit.",
        |config, value| config.buffer_memory_per_broker = value.optional_count()?;

    "librdkafka:queue.buffering.max.messages" = "0",
        "How many records may be waiting for their outcome. With 0, there is no limit.",
        |config, value| config.max_buffered_records = value.optional_count()?;

    "java:max.block.ms" = "60000",
        "How long `send` waits for room in the buffer.",
        |config, value| config.max_block = value.millis()?;

    "compression.type" | "librdkafka:compression.codec" = "none",
        "One of `none`, `gzip`, `snappy`, `lz4` and `zstd`. A batch that does not shrink is sent \
         uncompressed.",
        |config, value| config.compression = value.choice(Compression::ALL.map(|codec| (codec.name(), codec)))?;

    "java:compression.gzip.level" = "-1",
        "The level of gzip, from 1 to 9. The value -1 means 6.",
        |config, value| config.gzip_level = level_up_to(9, value)?;

    "java:compression.zstd.level" = "1",
        "The level of zstd. The encoder has the levels -7 to 4, and uses the nearest of them.",
        |config, value| config.zstd_level = Some(value.number(-131_072..=22)?);

    "librdkafka:compression.level" = "-1",
        "The level of gzip or zstd. The value -1 means the codec's default.",
        |config, value| {
            config.zstd_level = level_up_to(12, value)?;
            config.gzip_level = config.zstd_level.map(|level| level.min(9));
        };
};

const PARTITIONING: &[Setting<Config>] = settings! { Config:
    "partitioner.key.hash" = "murmur2",
        "How a key picks its partition: `murmur2` as in Java, `crc32` as in librdkafka, or `fnv1a` as in \
         sarama. With `-all` added to one of those, null keys are hashed too. `jump` and `ketama` move few \
         keys when a topic grows.",
        |config, value| config.set_key_hash(value.choice(KeyHash::ALL.iter().map(|&hash| (hash.name(), hash)))?);

    "partitioner.keyless" = "adaptive-sticky",
        "Where records without a key go: `round-robin`, `classic-sticky`, `uniform-sticky`, \
         `adaptive-sticky` or `timed-sticky`.",
        |config, value| config.keyless =
            value.choice(KeylessStrategy::ALL.iter().map(|&strategy| (strategy.name(), strategy)))?;

    "java:partitioner.ignore.keys" = "false",
        "With `true`, records with a key are placed like records without one, so a key's records lose \
         their order.",
        |config, value| config.ignore_keys = value.flag()?;

    "java:partitioner.adaptive.partitioning.enable" = "true",
        "Java's way to choose a keyless strategy: `true` is `adaptive-sticky`, and `false` is \
         `uniform-sticky`.",
        |config, value| config.keyless = if value.flag()? {
            KeylessStrategy::AdaptiveSticky
        } else {
            KeylessStrategy::UniformSticky
        };

    "java:partitioner.availability.timeout.ms" = "0",
        "`adaptive-sticky` avoids a broker that has taken no request for this long while records waited \
         for it. With 0, it avoids none.",
        |config, value| config.availability_timeout = value.optional_millis()?;

    "librdkafka:sticky.partitioning.linger.ms" = "10",
        "How long `timed-sticky` stays with one partition. With 0, it picks anew for each record.",
        |config, value| config.sticky_linger_millis = value.number(0..=900_000)?;

    "librdkafka:partitioner" = "",
        "librdkafka's way to choose a key hash: `consistent`, `murmur2` or `fnv1a`, each of which may end \
         in `_random`. The value `random` ignores keys.",
        |config, value| set_librdkafka_partitioner(config, value)?;

    "java:partitioner.class" = "",
        "The full name of one of Kafka's own classes: `DefaultPartitioner`, `RoundRobinPartitioner` or \
         `UniformStickyPartitioner`. The last two ignore keys.",
        |config, value| set_java_partitioner(config, value)?;
};

const KEYS: &[Setting<Config>] = settings! { Config:
    "partitioner.on.resize" = "follow",
        "What happens to records with a key when the topic's partition count changes. With `follow` they \
         use the new count, with `hold` they keep the old one, and with `refuse` they are refused.",
        |config, value| config.on_resize = value.choice([
            ("follow", ResizePolicy::Follow),
            ("hold", ResizePolicy::Hold),
            ("refuse", ResizePolicy::Refuse),
        ])?;

    "partitioner.pinned.partitions" = "",
        "The partition counts to hash keys over from the start, such as `orders:6,payments:12`. These \
         counts are held under `follow` too.",
        |config, value| config.pinned_partitions = partition_counts(value)?;

    "hot.keys.enable" = "false",
        "With `true`, the producer samples keys, so that it can answer `Topic::key_load` and warn of skew.",
        |config, value| config.track_hot_keys = value.flag()?;

    "hot.keys.warn.ratio" = "2",
        "The producer warns when one partition takes this many times the mean load. It warns at most once \
         in 5 minutes.",
        |config, value| config.skew_warning_ratio = ratio(value)?;

    "hot.keys.log" = "false",
        "With `true`, the warning of skew names the hot key, which can be personal data.",
        |config, value| config.log_hot_keys = value.flag()?;
};

const TRANSACTIONS: &[Setting<Config>] = settings! { Config:
    "transactional.id" = "",
        "Setting this makes the producer transactional. A newer producer with the same id fences this one \
         off.",
        |config, value| config.transactional_id = (!value.text().is_empty()).then(|| value.text().to_owned());

    "transaction.timeout.ms" = "60000",
        "How long the coordinator lets a transaction stay open. If `delivery.timeout.ms` is not set, this \
         caps it too.",
        |config, value| config.transaction_timeout = Duration::from_millis(value.number(1..=I32_MAX)?.into());
};

const TOPICS: &[Setting<Config>] = settings! { Config:
    "java:metadata.max.idle.ms" = "300000",
        "The producer stops asking for a topic's metadata when nothing has been sent to it for this long.",
        |config, value| config.metadata_max_idle = value.millis()?;

    "librdkafka:topic.metadata.propagation.max.ms" = "10000",
        "How long a record waits for a topic that does not exist.",
        |config, value| config.missing_topic_grace = value.millis()?;
};

const IGNORED: &[Setting<Config>] = unhonoured_settings! { Ignored:
    "java:key.serializer" | "java:value.serializer"
        unless "org.apache.kafka.common.serialization.StringSerializer"
            | "org.apache.kafka.common.serialization.ByteArraySerializer",
        "kurier sends the bytes that you give it. Encode them with `kurier::encoding`, or keys will land \
         on other partitions than Java's do.";

    "java:compression.lz4.level",
        "The lz4 encoder has only one level.";

    "java:partitioner.rack.aware" | "client.rack" unless "false",
        "Records without a key go to partitions in every rack.";

    "java:buffer.memory.allocation.strategy" | "librdkafka:queue.buffering.backpressure.threshold"
        | "librdkafka:queuing.strategy" | "librdkafka:produce.offset.report"
        | "librdkafka:delivery.report.only.error"
        unless "fifo",
        "It tunes a part of another producer that kurier does not have.";
};

const REFUSED: &[Setting<Config>] = unhonoured_settings! { Refused:
    "java:transaction.two.phase.commit.enable" unless "false",
        "Two-phase commit is not offered.";
};

/// A compression level, for which -1 means the codec's default.
fn level_up_to(highest: i32, value: Value<'_>) -> Result<Option<i32>, BadValue> {
    let level = value.number(-1..=highest)?;
    Ok((level >= 0).then_some(level))
}

fn set_librdkafka_partitioner(config: &mut Config, value: Value<'_>) -> Result<(), BadValue> {
    let hash = value.choice([
        ("consistent_random", Some(KeyHash::Crc32)),
        ("consistent", Some(KeyHash::Crc32All)),
        ("murmur2_random", Some(KeyHash::Murmur2)),
        ("murmur2", Some(KeyHash::Murmur2All)),
        ("fnv1a_random", Some(KeyHash::Fnv1a)),
        ("fnv1a", Some(KeyHash::Fnv1aAll)),
        ("random", None),
    ])?;
    config.ignore_keys = hash.is_none();
    if let Some(hash) = hash {
        config.set_key_hash(hash);
    }
    Ok(())
}

fn set_java_partitioner(config: &mut Config, value: Value<'_>) -> Result<(), BadValue> {
    let class = value.text().to_ascii_lowercase();
    match class.strip_prefix("org.apache.kafka.clients.producer.") {
        Some("internals.defaultpartitioner") => {
            config.keyless = KeylessStrategy::ClassicSticky;
            config.ignore_keys = false;
        }
        Some("roundrobinpartitioner") => {
            config.keyless = KeylessStrategy::RoundRobin;
            config.ignore_keys = true;
        }
        Some("uniformstickypartitioner") => {
            config.keyless = KeylessStrategy::ClassicSticky;
            config.ignore_keys = true;
        }
        None if class.is_empty() => {}
        _ => {
            return Err(BadValue::expected(
                "one of Kafka's own; write any other as a kurier::Partitioner, or its keys will move",
            ));
        }
    }
    Ok(())
}

fn partition_counts(value: Value<'_>) -> Result<BTreeMap<String, u32>, BadValue> {
    let malformed = || BadValue::expected("a list such as orders:6,payments:12");
    let mut counts = BTreeMap::new();
    for item in value.items() {
        let (topic, count) = item.split_once(':').ok_or_else(malformed)?;
        let count = count.trim().parse().map_err(|_| malformed())?;
        counts.insert(topic.trim().to_owned(), count);
    }
    Ok(counts)
}

fn ratio(value: Value<'_>) -> Result<f64, BadValue> {
    match value.text().parse() {
        Ok(ratio) if ratio > 1.0 => Ok(ratio),
        _ => Err(BadValue::expected("a number above 1")),
    }
}
