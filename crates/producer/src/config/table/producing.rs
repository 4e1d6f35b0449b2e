//! The keys that concern records.

use std::time::Duration;

use kurier_keys::KeyHash;
use kurier_protocol::Compression;

use super::{Setting, Treatment};
use crate::{Acks, KeylessStrategy, ResizePolicy};

const I32_MAX: u32 = i32::MAX as u32;

pub(super) const DELIVERY: &[Setting] = settings! {
    "acks" | "rd:request.required.acks" = "all",
        "Replicas that must hold a record: `all` (or `-1`), `1` or `0`.",
        |c, v| c.acks = v.choice([("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)])?;
    "enable.idempotence" = "",
        "Keeps retries from doubling or reordering records. On unless `acks` is below `all` or `retries` is 0.",
        |c, v| c.idempotence = Some(v.flag()?);
    "stop.on.failure" | "rd:enable.gapless.guarantee" = "false",
        "Stops a partition at its first failed record, until `Topic::resume`. It needs idempotence.",
        |c, v| c.stop_on_failure = v.flag()?;
    "max.in.flight.requests.per.connection" | "rd:max.in.flight" = "5",
        "Requests awaiting an answer from one broker. At most 5 with idempotence.",
        |c, v| c.max_in_flight = v.number(1..=1_000_000)?;
    "delivery.timeout.ms" | "rd:message.timeout.ms" = "120000",
        "The longest from a send to its outcome. 0 waits for ever.",
        |c, v| c.set_delivery_timeout(Some(v.millis()?).filter(|time| !time.is_zero()).unwrap_or(Duration::MAX));
    "retries" | "rd:message.send.max.retries" = "2147483647",
        "How often a batch may be sent again within the delivery timeout.",
        |c, v| c.retries = v.number(0..=I32_MAX)?;
    "retry.backoff.ms" = "100", "The wait before the first retry. It doubles each time, with jitter.",
        |c, v| c.client.retry_backoff.base = v.millis()?;
    "retry.backoff.max.ms" = "1000", "The longest wait before a retry.",
        |c, v| c.client.retry_backoff.max = v.millis()?;
    "retry.policy.violation" = "false",
        "Retries POLICY_VIOLATION, which some Kafka-compatible services send when they throttle.",
        |c, v| c.retry_policy_violation = v.flag()?;
};

pub(super) const BATCHING: &[Setting] = settings! {
    "linger.ms" | "rd:queue.buffering.max.ms" = "5",
        "How long a batch that is not full waits for more records. Fractions are allowed.",
        |c, v| c.linger = v.millis()?;
    "batch.size" = "262144",
        "The most bytes in a batch, before compression. Buffers grow toward it as needed. A larger record gets a batch of its own. It is held to `max.request.size` and half of `buffer.memory`. If set, it is also the sticky window.",
        |c, v| c.set_batch_size(v.count()?);
    "rd:batch.num.messages" = "2147483647", "The most records in a batch.",
        |c, v| c.batch_records = v.number(1..=I32_MAX)?;
    "java:max.request.size" | "rd:message.max.bytes" = "1048576",
        "The most bytes of batches in one request, and so the largest record, before compression.",
        |c, v| c.max_request_size = v.count()?;
    "java:buffer.memory" = "33554432", "The bytes that all batches may hold together.",
        |c, v| c.buffer_memory = v.count()?;
    "rd:queue.buffering.max.kbytes" = "32768", "The same, in KiB.", |c, v| c.buffer_memory = v.count()?.saturating_mul(1024);
    "buffer.memory.per.broker" = "0",
        "The bytes that one broker's partitions may hold, so that a stalled broker cannot take all. 0 is no cap.",
        |c, v| c.buffer_memory_per_broker = v.optional_count()?;
    "rd:queue.buffering.max.messages" = "0", "The most records without an outcome. 0 is no limit.",
        |c, v| c.max_buffered_records = v.optional_count()?;
    "java:max.block.ms" = "60000", "How long `send` waits for room.", |c, v| c.max_block = v.millis()?;
    "compression.type" | "rd:compression.codec" = "none",
        "`none`, `gzip`, `snappy`, `lz4` or `zstd`. A batch that does not shrink is sent as it is.",
        |c, v| c.compression = v.choice(Compression::ALL.map(|codec| (codec.name(), codec)))?;
    "java:compression.gzip.level" = "-1", "From 1 to 9; -1 means 6.",
        |c, v| c.gzip_level = Some(v.number(-1..=9)?).filter(|&level| level >= 0);
    "java:compression.zstd.level" = "1", "The encoder has levels -7 to 4, and takes the nearest.",
        |c, v| c.zstd_level = Some(v.number(-131_072..=22)?);
    "rd:compression.level" = "-1", "The level of gzip or zstd; -1 is the default.",
        |c, v| (c.gzip_level, c.zstd_level) = Some(v.number(-1..=12)?).filter(|&level| level >= 0).map(|l| (l.min(9), l)).unzip();
};

pub(super) const PARTITIONING: &[Setting] = settings! {
    "partitioner.key.hash" = "murmur2",
        "`murmur2` (Java's), `crc32` (librdkafka's) or `fnv1a` (sarama's). With `-all` added, null keys are hashed too. `jump` and `ketama` move few keys when a topic grows.",
        |c, v| c.set_key_hash(v.choice(KeyHash::ALL.iter().map(|&hash| (hash.name(), hash)))?);
    "partitioner.keyless" = "adaptive-sticky",
        "`round-robin`, `classic-sticky`, `uniform-sticky`, `adaptive-sticky` or `timed-sticky`.",
        |c, v| c.keyless = v.choice(KeylessStrategy::ALL.iter().map(|&way| (way.name(), way)))?;
    "java:partitioner.ignore.keys" = "false", "Sends keyed records the keyless way, which gives up their order.",
        |c, v| c.ignore_keys = v.flag()?;
    "java:partitioner.adaptive.partitioning.enable" = "true", "Java's choice between `adaptive-sticky` and `uniform-sticky`.",
        |c, v| c.keyless = if v.flag()? { KeylessStrategy::AdaptiveSticky } else { KeylessStrategy::UniformSticky };
    "java:partitioner.availability.timeout.ms" = "0",
        "`adaptive-sticky` avoids a broker that has taken no request for this long while data waited. 0 is off.",
        |c, v| c.availability_timeout = Some(v.millis()?).filter(|timeout| !timeout.is_zero());
    "rd:sticky.partitioning.linger.ms" = "10", "How long `timed-sticky` keeps a partition. 0 picks for each record.",
        |c, v| c.sticky_linger_millis = v.number(0..=900_000)?;
    "rd:partitioner" = "",
        "librdkafka's name for a key hash: `consistent`, `murmur2` or `fnv1a`, each also with `_random`; or `random`, which ignores keys.",
        |c, v| c.set_partitioner(v.choice([
            ("consistent_random", Some(KeyHash::Crc32)),
            ("consistent", Some(KeyHash::Crc32All)),
            ("murmur2_random", Some(KeyHash::Murmur2)),
            ("murmur2", Some(KeyHash::Murmur2All)),
            ("fnv1a_random", Some(KeyHash::Fnv1a)),
            ("fnv1a", Some(KeyHash::Fnv1aAll)),
            ("random", None),
        ])?);
    "java:partitioner.class" = "",
        "Kafka's own `DefaultPartitioner`; or `RoundRobinPartitioner` or `UniformStickyPartitioner`, which ignore keys.",
        |c, v| (c.keyless, c.ignore_keys) = v.choice([
            ("org.apache.kafka.clients.producer.internals.DefaultPartitioner", (KeylessStrategy::ClassicSticky, false)),
            ("org.apache.kafka.clients.producer.RoundRobinPartitioner", (KeylessStrategy::RoundRobin, true)),
            ("org.apache.kafka.clients.producer.UniformStickyPartitioner", (KeylessStrategy::ClassicSticky, true)),
            ("", (c.keyless, c.ignore_keys)),
        ]).map_err(|_| "one of Kafka's own; write any other as a kurier::Partitioner, or its keys will move")?;
};

pub(super) const KEYS: &[Setting] = settings! {
    "partitioner.on.resize" = "follow",
        "What keyed records do when the partition count changes: `follow` it, `hold` the old one, or `refuse` to be sent.",
        |c, v| c.on_resize = v.choice([("follow", ResizePolicy::Follow), ("hold", ResizePolicy::Hold), ("refuse", ResizePolicy::Refuse)])?;
    "partitioner.pinned.partitions" = "",
        "The counts to hold from the start, such as `orders:6,payments:12`. They are held under `follow` too.",
        |c, v| c.pinned_partitions = v.topic_counts()?;
    "hot.keys.enable" = "false", "Samples keys, for `Topic::key_load` and a warning of skew.",
        |c, v| c.track_hot_keys = v.flag()?;
    "hot.keys.warn.ratio" = "2", "Warns when a partition takes this many times the mean, at most once in 5 minutes.",
        |c, v| c.skew_warning_ratio = v.ratio()?;
    "hot.keys.log" = "false", "Lets that warning name the key, which can be personal data.",
        |c, v| c.log_hot_keys = v.flag()?;
};

pub(super) const TRANSACTIONS: &[Setting] = settings! {
    "transactional.id" = "", "Makes the producer transactional. A newer producer with the same id fences this one off.",
        |c, v| c.transactional_id = Some(v.0.to_owned()).filter(|id| !id.is_empty());
    "transaction.timeout.ms" = "60000",
        "How long the coordinator lets a transaction stay open. It also caps a `delivery.timeout.ms` that is not set.",
        |c, v| c.transaction_timeout = Duration::from_millis(v.number(1..=I32_MAX)?.into());
    "isolation.level" = "read_committed", "`read_uncommitted` lets a reader see open and aborted transactions.",
        |c, v| c.client.read_committed = v.choice([("read_committed", true), ("read_uncommitted", false)])?;
};
