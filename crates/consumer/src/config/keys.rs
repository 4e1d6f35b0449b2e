//! The keys that a consumer adds to the shared table.

use kurier_cluster::config::{self, BadValue, Configurable, Role, Section, Setting, Value};
use kurier_cluster::{ClientConfig, settings, unhonoured_settings};

use super::{Assignor, ConsumerConfig, GapPolicy, GroupProtocol, OffsetReset};

const I32_MAX: usize = i32::MAX as usize;

impl Configurable for ConsumerConfig {
    const ROLE: Role = Role::Consumer;
    const SECTIONS: &'static [Section<Self>] = &[
        section("Groups", GROUPS),
        section("Offsets", OFFSETS),
        section("Fetching and memory", FETCHING),
        section(config::IGNORED, IGNORED),
        section(config::REFUSED, REFUSED),
    ];

    fn client(&mut self) -> &mut ClientConfig {
        &mut self.client
    }
}

const fn section(
    title: &'static str,
    settings: &'static [Setting<ConsumerConfig>],
) -> Section<ConsumerConfig> {
    Section { title, settings }
}

const GROUPS: &[Setting<ConsumerConfig>] = settings! { ConsumerConfig:
    "group.id" = "",
        "The group whose members share the partitions, and under whose name offsets are stored.",
        |config, value| config.group_id = name(value).map(Into::into);

    "group.instance.id" = "",
        "Makes the member static. It does not leave when it closes, so a restart within the session \
         causes no rebalance. Each running member needs an id of its own.",
        |config, value| config.instance_id = name(value);

    "group.protocol" = "classic",
        "With `classic`, one of the members assigns the partitions. With `consumer`, the broker does \
         (KIP-848), which needs Kafka 4.0.",
        |config, value| config.protocol = value.choice([
            ("classic", GroupProtocol::Classic),
            ("consumer", GroupProtocol::Consumer),
        ])?;

    "partition.assignment.strategy" = "range,cooperative-sticky,roundrobin",
        "The assignors of a classic group, the preferred one first. Java's class names work too. With \
         `cooperative-sticky` alone, a rebalance stops only the partitions that move.",
        |config, value| config.assignors = assignors(value)?;

    "group.remote.assignor" = "",
        "The broker's assignor under `group.protocol=consumer`, such as `uniform` or `range`.",
        |config, value| config.server_assignor = name(value);

    "session.timeout.ms" = "45000",
        "A member that cannot reach its coordinator for this long has lost its partitions. Under \
         `group.protocol=consumer` the broker has its own limit, which this should equal.",
        |config, value| config.session_timeout = value.millis()?;

    "heartbeat.interval.ms" = "3000",
        "How often a classic member tells its coordinator that it is alive, and so how soon it hears of \
         a rebalance. It is held to a third of the session.",
        |config, value| config.heartbeat_interval = value.millis()?;

    "max.poll.interval.ms" = "300000",
        "A member whose program asks for no record for this long leaves its group, and joins again at \
         the next call.",
        |config, value| config.max_poll_interval = value.millis()?;

    "group.revoke.timeout.ms" = "10000",
        "How long a partition that is being taken away waits for its messages to be marked done. It is \
         held to half of `max.poll.interval.ms`.",
        |config, value| config.revoke_timeout = value.millis()?;

    "group.growth.order.ms" = "360000",
        "For how long after a topic has grown its writers may still be placing keys by the old count. \
         Until then the new partitions are read in step with the old ones, so that moved keys keep their \
         order. With 0 they are read at once.",
        |config, value| config.growth_order_time = value.millis()?;

    "java:exclude.internal.topics" = "true",
        "Keeps a pattern from matching Kafka's own topics.",
        |config, value| config.excludes_internal_topics = value.flag()?;
};

const OFFSETS: &[Setting<ConsumerConfig>] = settings! { ConsumerConfig:
    "auto.offset.reset" = "earliest",
        "Where a partition with no stored offset starts: `earliest`, `latest`, or `none` for an error. \
         librdkafka's names for these work too.",
        |config, value| config.offset_reset = value.choice([
            ("earliest", OffsetReset::Earliest),
            ("smallest", OffsetReset::Earliest),
            ("beginning", OffsetReset::Earliest),
            ("latest", OffsetReset::Latest),
            ("largest", OffsetReset::Latest),
            ("end", OffsetReset::Latest),
            ("none", OffsetReset::Fail),
            ("error", OffsetReset::Fail),
        ])?;

    "fetch.on.gap" = "",
        "What to do when the log no longer holds the next offset: `report` it and go on, or `fail`. The \
         default is `report`, unless `auto.offset.reset` is `none`.",
        |config, value| config.on_gap = Some(value.choice([
            ("report", GapPolicy::Report),
            ("fail", GapPolicy::Fail),
        ])?);

    "enable.auto.commit" = "true",
        "Commits what is done at each interval, before a partition is given up, and on closing. With \
         `false`, only `Consumer::commit` does.",
        |config, value| config.auto_commit = value.flag()?;

    "auto.commit.interval.ms" = "5000",
        "How often what is done is committed, and so how much finished work a crash can repeat.",
        |config, value| config.auto_commit_interval = value.millis()?;

    "java:default.api.timeout.ms" = "60000",
        "How long `Consumer::commit` goes on trying.",
        |config, value| config.commit_timeout = value.millis()?;
};

const FETCHING: &[Setting<ConsumerConfig>] = settings! { ConsumerConfig:
    "fetch.buffer.memory" = "67108864",
        "The bytes that fetched records, their decompressed form and the messages that you still hold may \
         take together. Up to a quarter of it is fetched ahead.",
        |config, value| config.buffer_memory = value.count()?;

    "librdkafka:queued.max.messages.kbytes" = "65536",
        "librdkafka's name for that limit, in KiB.",
        |config, value| config.buffer_memory = value.count()?.saturating_mul(1024);

    "fetch.buffer.wait.ms" = "60000",
        "How long `recv` waits while the messages that you hold fill that memory, before it gives an error.",
        |config, value| config.buffer_wait = value.millis()?;

    "fetch.min.bytes" = "1",
        "A broker holds a Fetch until it has this many bytes, or until `fetch.max.wait.ms` has passed.",
        |config, value| config.fetch_min_bytes = value.number(0..=I32_MAX)?;

    "java:fetch.max.wait.ms" | "librdkafka:fetch.wait.max.ms" = "500",
        "The longest that a broker holds a Fetch.",
        |config, value| config.fetch_max_wait = value.millis()?;

    "fetch.max.bytes" = "4194304",
        "The most that one Fetch asks for. It is held to each broker's share of the memory. A larger batch \
         still arrives.",
        |config, value| config.fetch_max_bytes = value.number(0..=I32_MAX)?;

    "max.partition.fetch.bytes" | "librdkafka:fetch.message.max.bytes" = "1048576",
        "The most that one Fetch asks of one partition.",
        |config, value| config.partition_fetch_max_bytes = value.number(1..=I32_MAX)?;

    "client.rack" = "",
        "This client's rack. Brokers that have a `replica.selector.class` then let it read from a replica \
         in the same rack.",
        |config, value| config.rack = name(value);
};

const IGNORED: &[Setting<ConsumerConfig>] = unhonoured_settings! { Ignored:
    "java:key.deserializer" | "java:value.deserializer"
        unless "org.apache.kafka.common.serialization.StringDeserializer"
            | "org.apache.kafka.common.serialization.ByteArrayDeserializer",
        "Records are bytes. Decode them with `kurier::encoding`.";

    "check.crcs" unless "true",
        "Checksums are always checked.";

    "librdkafka:enable.auto.offset.store" | "librdkafka:auto.commit.enable" | "librdkafka:offset.store.*"
        unless "false" | "broker",
        "An offset is stored when its message is marked done, and is committed to the broker.";

    "librdkafka:enable.partition.eof" unless "false",
        "`Consumer::lag` says how far each partition is from its end.";

    "max.poll.records" | "librdkafka:queued.min.messages" | "librdkafka:fetch.queue.backoff.ms"
        | "librdkafka:fetch.error.backoff.ms" | "librdkafka:coordinator.query.interval.ms"
        | "librdkafka:consume.callback.max.messages" | "share.*",
        "It tunes the insides of another client's consumer.";
};

const REFUSED: &[Setting<ConsumerConfig>] = unhonoured_settings! { Refused:
    "librdkafka:group.protocol.type" unless "consumer",
        "A consumer joins only groups of consumers.";
};

/// An empty name is none.
fn name(value: Value<'_>) -> Option<String> {
    let text = value.text();
    (!text.is_empty()).then(|| text.to_owned())
}

fn assignors(value: Value<'_>) -> Result<Vec<Assignor>, BadValue> {
    let known = [
        (Assignor::Range, "RangeAssignor"),
        (Assignor::RoundRobin, "RoundRobinAssignor"),
        (Assignor::CooperativeSticky, "CooperativeStickyAssignor"),
    ];
    let mut chosen = Vec::new();
    for item in value.items() {
        let class = item.strip_prefix("org.apache.kafka.clients.consumer.");
        let is_named = |(assignor, java): &(Assignor, &str)| {
            class == Some(java) || item.eq_ignore_ascii_case(assignor.name())
        };
        let Some((assignor, _)) = known.into_iter().find(is_named) else {
            return Err(BadValue::expected(
                "a list of range, roundrobin and cooperative-sticky",
            ));
        };
        if !chosen.contains(&assignor) {
            chosen.push(assignor);
        }
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use kurier_cluster::config::{honoured_keys, set};

    use super::*;

    #[test]
    fn each_documented_default_of_a_consumer_is_the_real_one() {
        let defaults = format!("{:?}", ConsumerConfig::default());
        for (key, default) in honoured_keys::<ConsumerConfig>() {
            let mut config = ConsumerConfig::default();
            if !default.is_empty() {
                set(&mut config, key, default).unwrap();
            }
            assert_eq!(format!("{config:?}"), defaults, "{key}");
        }
    }

    #[test]
    fn assignors_are_named_as_in_java_or_in_librdkafka() {
        let mut config = ConsumerConfig::default();
        let key = "partition.assignment.strategy";
        let list = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor, RoundRobin";
        set(&mut config, key, list).unwrap();
        assert_eq!(
            config.assignors,
            [Assignor::CooperativeSticky, Assignor::RoundRobin]
        );
        assert!(set(&mut config, key, "com.example.RangeAssignor").is_err());
    }
}
