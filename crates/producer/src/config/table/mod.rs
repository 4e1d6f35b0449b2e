//! The one table of keys. It drives parsing, suggestions and `docs/configuration.md`.

use std::fmt::Write;
use std::time::Duration;

use kurier_cluster::Address;
use kurier_keys::KeyHash;
use kurier_protocol::Compression;

use super::value::Value;
use super::{Acks, Config};
use crate::{KeylessStrategy, ResizePolicy};

struct Setting {
    /// The key, and then its other names.
    keys: &'static [&'static str],
    default: &'static str,
    help: &'static str,
    /// An error says what was expected.
    apply: fn(&mut Config, Value<'_>) -> Result<(), String>,
}

macro_rules! settings {
    ($($($key:literal)|+ = $default:literal, $help:literal, |$config:pat_param, $value:ident| $apply:expr;)*) => {
        &[$(Setting {
            keys: &[$($key),+],
            default: $default,
            help: $help,
            apply: |$config, $value| {
                $apply;
                Ok(())
            },
        }),*]
    };
}

const I32_MAX: u32 = i32::MAX as u32;

const SECTIONS: &[(&str, &[Setting])] = &[
    ("Delivery", DELIVERY),
    ("Batching and memory", BATCHING),
    ("Partitioning", PARTITIONING),
    ("Keys", KEYS),
    ("Connections", CONNECTIONS),
    ("Metadata", METADATA),
];

const DELIVERY: &[Setting] = settings! {
    "acks" | "request.required.acks" = "all",
        "Replicas that must hold a record: `all` (or `-1`), `1` or `0`.",
        |c, v| c.acks = v.choice([("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)])?;
    "enable.idempotence" = "",
        "Keeps retries from doubling or reordering records. On unless `acks` is below `all` or `retries` is 0.",
        |c, v| c.idempotence = Some(v.flag()?);
    "stop.on.failure" | "enable.gapless.guarantee" = "false",
        "Stops a partition at its first failed record, until `Topic::resume`. It needs idempotence.",
        |c, v| c.stop_on_failure = v.flag()?;
    "max.in.flight.requests.per.connection" | "max.in.flight" = "5",
        "Requests awaiting an answer from one broker. At most 5 with idempotence.",
        |c, v| c.max_in_flight = v.number(1..=1_000_000)?;
    "delivery.timeout.ms" | "message.timeout.ms" = "120000",
        "The longest from a send to its outcome. 0 waits for ever.",
        |c, v| c.set_delivery_timeout(v.millis()?);
    "retries" | "message.send.max.retries" = "2147483647",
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

const BATCHING: &[Setting] = settings! {
    "linger.ms" | "queue.buffering.max.ms" = "5",
        "How long a batch that is not full waits for more records. Fractions are allowed.",
        |c, v| c.linger = v.millis()?;
    "batch.size" = "262144",
        "The most bytes in a batch, before compression. Buffers grow toward it as needed. A larger record gets a batch of its own.",
        |c, v| c.set_batch_size(v.count()?);
    "batch.num.messages" = "2147483647", "The most records in a batch.",
        |c, v| c.batch_records = v.number(1..=I32_MAX)?;
    "max.request.size" | "message.max.bytes" = "1048576",
        "The most bytes of batches in one request, and so the largest record, before compression.",
        |c, v| c.max_request_size = v.count()?;
    "buffer.memory" = "33554432", "The bytes that all batches may hold together.",
        |c, v| c.buffer_memory = v.count()?;
    "buffer.memory.per.broker" = "0",
        "The bytes that one broker's partitions may hold, so that a stalled broker cannot take all. 0 is no cap.",
        |c, v| c.buffer_memory_per_broker = v.optional_count()?;
    "queue.buffering.max.messages" = "0", "The most records without an outcome. 0 is no limit.",
        |c, v| c.max_buffered_records = v.optional_count()?;
    "max.block.ms" = "60000", "How long `send` waits for room.", |c, v| c.max_block = v.millis()?;
    "compression.type" | "compression.codec" = "none",
        "`none`, `gzip`, `snappy`, `lz4` or `zstd`. A batch that does not shrink is sent as it is.",
        |c, v| c.compression = v.choice(Compression::ALL.map(|codec| (codec.name(), codec)))?;
    "compression.gzip.level" = "-1", "From 1 to 9; -1 means 6.",
        |c, v| c.gzip_level = Some(v.number(-1..=9)?).filter(|&level| level >= 0);
    "compression.zstd.level" = "1", "The encoder has levels -7 to 4, and takes the nearest.",
        |c, v| c.zstd_level = Some(v.number(-131_072..=22)?);
};

const PARTITIONING: &[Setting] = settings! {
    "partitioner.key.hash" = "murmur2",
        "`murmur2` (Java's), `crc32` (librdkafka's) or `fnv1a` (sarama's). With `-all` added, null keys are hashed too. `jump` and `ketama` move few keys when a topic grows.",
        |c, v| c.key_hash = v.choice(KeyHash::ALL.iter().map(|&hash| (hash.name(), hash)))?;
    "partitioner.keyless" = "adaptive-sticky",
        "`round-robin`, `classic-sticky`, `uniform-sticky`, `adaptive-sticky` or `timed-sticky`.",
        |c, v| c.keyless = v.choice(KeylessStrategy::ALL.iter().map(|&way| (way.name(), way)))?;
    "partitioner.ignore.keys" = "false", "Sends keyed records the keyless way, which gives up their order.",
        |c, v| c.ignore_keys = v.flag()?;
    "partitioner.adaptive.partitioning.enable" = "true", "Java's choice between `adaptive-sticky` and `uniform-sticky`.",
        |c, v| c.keyless = if v.flag()? { KeylessStrategy::AdaptiveSticky } else { KeylessStrategy::UniformSticky };
    "partitioner.availability.timeout.ms" = "0",
        "`adaptive-sticky` avoids a broker that has taken no request for this long while data waited. 0 is off.",
        |c, v| c.availability_timeout = Some(v.millis()?).filter(|timeout| !timeout.is_zero());
    "sticky.partitioning.linger.ms" = "10", "How long `timed-sticky` keeps a partition. 0 picks for each record.",
        |c, v| c.sticky_linger_millis = v.number(0..=900_000)?;
    "partitioner" = "",
        "librdkafka's name for a key hash: `consistent`, `murmur2` or `fnv1a`, each also with `_random`; or `random`, which ignores keys.",
        |c, v| (c.key_hash, c.ignore_keys) = v.choice([
            ("consistent_random", (KeyHash::Crc32, false)),
            ("consistent", (KeyHash::Crc32All, false)),
            ("murmur2_random", (KeyHash::Murmur2, false)),
            ("murmur2", (KeyHash::Murmur2All, false)),
            ("fnv1a_random", (KeyHash::Fnv1a, false)),
            ("fnv1a", (KeyHash::Fnv1aAll, false)),
            ("random", (c.key_hash, true)),
        ])?;
};

const KEYS: &[Setting] = settings! {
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

const CONNECTIONS: &[Setting] = settings! {
    "bootstrap.servers" | "metadata.broker.list" = "",
        "Brokers to ask first, as `host:port` separated by commas. The default port is 9092.",
        |c, v| c.client.bootstrap = Address::parse_list(v.0)?;
    "client.id" = "kurier", "The name in brokers' logs and quotas.", |c, v| c.client.client_id = v.0.to_owned();
    "security.protocol" = "plaintext", "Only `plaintext`.", |_, v| v.choice([("plaintext", ())])?;
    "request.timeout.ms" = "30000", "How long to wait for an answer before closing the connection.",
        |c, v| c.client.request_timeout = v.millis()?;
    "socket.connection.setup.timeout.ms" = "10000", "How long connecting may take. It doubles with each failure.",
        |c, v| c.client.setup_timeout.base = v.millis()?;
    "socket.connection.setup.timeout.max.ms" = "30000", "The longest that connecting may take.",
        |c, v| c.client.setup_timeout.max = v.millis()?;
    "reconnect.backoff.ms" = "50", "The wait before reconnecting. It doubles with each failure, with jitter.",
        |c, v| c.client.reconnect_backoff.base = v.millis()?;
    "reconnect.backoff.max.ms" = "1000", "The longest wait before reconnecting.",
        |c, v| c.client.reconnect_backoff.max = v.millis()?;
    "connections.max.idle.ms" = "180000",
        "Closes an idle connection before a load balancer silently forgets it. 0 is never.",
        |c, v| c.client.max_idle = v.millis_or_never()?.max(Duration::from_millis(100));
    "send.buffer.bytes" | "socket.send.buffer.bytes" = "-1", "The socket's send buffer. -1 leaves it to the system.",
        |c, v| c.client.send_buffer = v.optional_count()?;
    "receive.buffer.bytes" | "socket.receive.buffer.bytes" = "-1", "The socket's receive buffer. -1 leaves it to the system.",
        |c, v| c.client.receive_buffer = v.optional_count()?;
};

const METADATA: &[Setting] = settings! {
    "metadata.max.age.ms" | "topic.metadata.refresh.interval.ms" = "300000",
        "How often metadata is refreshed when nothing has gone wrong.",
        |c, v| c.client.metadata_max_age = v.millis()?;
    "metadata.max.idle.ms" = "300000", "A topic with no sends for this long is no longer asked about.",
        |c, v| c.metadata_max_idle = v.millis()?;
    "metadata.recovery.strategy" = "rebootstrap",
        "`rebootstrap` goes back to `bootstrap.servers` when no known broker answers; `none` does not.",
        |c, v| c.client.rebootstrap = v.choice([("rebootstrap", true), ("none", false)])?;
    "allow.auto.create.topics" = "true", "Lets the broker create a topic that a record is waiting for.",
        |c, v| c.client.auto_create_topics = v.flag()?;
    "topic.metadata.propagation.max.ms" = "10000", "How long a record waits for a topic that does not exist.",
        |c, v| c.missing_topic_grace = v.millis()?;
};

fn settings() -> impl Iterator<Item = &'static Setting> {
    SECTIONS.iter().flat_map(|(_, settings)| *settings)
}

pub(super) fn apply(config: &mut Config, key: &str, value: &str) -> Result<(), String> {
    // An unknown key's value is never repeated: it may be a password.
    let setting =
        settings().find(|setting| setting.keys.contains(&key)).ok_or_else(|| unknown(key))?;
    (setting.apply)(config, Value(value)).map_err(|why| match setting.keys[0] {
        "bootstrap.servers" => format!("{key}: {why}"),
        _ => format!("{key} is {value:?}, and must be {why}"),
    })
}

fn unknown(key: &str) -> String {
    let key: String =
        key.chars().take_while(|&c| c != '=' && !c.is_whitespace()).take(100).collect();
    let plain = key.to_ascii_lowercase().replace(['_', '-'], ".");
    let likeness =
        |known: &'static &str| (strsim::normalized_damerau_levenshtein(known, &plain), *known);
    let nearest = settings().flat_map(|s| s.keys).map(likeness).max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, known)) if likeness > 0.65 => {
            format!("unknown setting {key:?}; did you mean {known:?}?")
        }
        _ => format!("unknown setting {key:?}; docs/configuration.md lists them all"),
    }
}

/// The tables of `docs/configuration.md`.
pub fn settings_markdown() -> String {
    let mut text = String::new();
    for (title, settings) in SECTIONS {
        let _ = writeln!(text, "\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|");
        for Setting { keys, default, help, .. } in *settings {
            let keys: Vec<_> = keys.iter().map(|key| format!("`{key}`")).collect();
            let _ = writeln!(text, "| {} | {default} | {help} |", keys.join(", "));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(c: &Config) -> String {
        let k = &c.client;
        let client =
            (k.request_timeout, k.setup_timeout, k.reconnect_backoff, k.retry_backoff, k.max_idle);
        let metadata = (
            k.metadata_max_age,
            k.rebootstrap,
            k.auto_create_topics,
            c.metadata_max_idle,
            c.missing_topic_grace,
        );
        let sizes = (
            c.batch_records,
            c.max_request_size,
            c.buffer_memory,
            c.buffer_memory_per_broker,
            c.max_buffered_records,
        );
        let rest =
            (c.max_in_flight, c.retries, c.delivery_timeout, c.max_block, c.sticky_linger_millis);
        let keys = (c.on_resize, c.track_hot_keys, c.skew_warning_ratio, c.log_hot_keys);
        format!("{c:?} {client:?} {metadata:?} {sizes:?} {rest:?} {keys:?}")
    }

    #[test]
    fn each_documented_default_is_the_real_one() {
        for setting in settings().filter(|setting| !setting.default.is_empty()) {
            let mut config = Config::default();
            apply(&mut config, setting.keys[0], setting.default).unwrap();
            assert_eq!(numbers(&config), numbers(&Config::default()), "{}", setting.keys[0]);
        }
    }

    #[test]
    fn a_mistyped_key_gets_a_suggestion_and_its_value_stays_out() {
        let refusal = |key| apply(&mut Config::default(), key, "hunter2").unwrap_err();
        assert_eq!(refusal("lingr.ms"), r#"unknown setting "lingr.ms"; did you mean "linger.ms"?"#);
        assert!(refusal("BATCH_SIZE").ends_with(r#"did you mean "batch.size"?"#));
        assert!(!refusal("sasl.pasword").contains("hunter2"));
        assert!(!refusal("sasl.password=hunter2").contains("hunter2"));
    }
}
