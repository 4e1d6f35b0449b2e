//! The keys of other clients that kurier does not act on.

use super::{Setting, Treatment};

macro_rules! unhonoured {
    ($treatment:ident: $($($key:literal)|+ $(unless $($value:literal)|+)?, $why:literal;)*) => {
        &[$(Setting {
            keys: &[$($key),+],
            default: "",
            help: $why,
            treatment: Treatment::$treatment(&[$($($value),+)?]),
        }),*]
    };
}

pub(super) const IGNORED: &[Setting] = unhonoured! { Ignored:
    "java:key.serializer" | "java:value.serializer"
        unless "org.apache.kafka.common.serialization.StringSerializer" | "org.apache.kafka.common.serialization.ByteArraySerializer",
        "Records are bytes. Encode them with `kurier::encoding`, or keys will land on other partitions.";
    "java:compression.lz4.level", "The lz4 encoder has one level.";
    "java:partitioner.rack.aware" | "client.rack" unless "false", "Records without a key go to every rack.";
    "client.dns.lookup" | "rd:broker.address.family" | "rd:broker.address.ttl" | "java:bootstrap.resolve.timeout.ms"
        unless "use_all_dns_ips" | "any", "Each connection looks its name up, and tries every address.";
    "rd:socket.keepalive.enable" | "rd:socket.nagle.disable" unless "true", "Keep-alive is always on, and Nagle's algorithm off.";
    "rd:api.version.*" | "rd:broker.version.fallback" unless "true", "Versions are always negotiated.";
    "metadata.recovery.rebootstrap.trigger.ms" | "java:metadata.cluster.check.enable" | "rd:topic.metadata.refresh.fast.*"
        | "rd:topic.metadata.refresh.sparse" | "rd:socket.max.fails" | "rd:socket.blocking.max.ms" | "rd:reconnect.backoff.jitter.ms",
        "Failures are met with the backoffs above, and the bootstrap list is tried in turn with the brokers.";
    "java:buffer.memory.allocation.strategy" | "rd:message.copy.max.bytes" | "rd:receive.message.max.bytes"
        | "rd:queue.buffering.backpressure.threshold" | "rd:queuing.strategy" | "rd:produce.offset.report"
        | "rd:internal.termination.signal" | "rd:enable.random.seed" | "rd:enabled_events" | "rd:builtin.features"
        | "rd:delivery.report.only.error" unless "fifo", "It tunes another client's insides.";
    "java:metric.reporters" | "java:metrics.*" | "java:auto.include.jmx.reporter" | "enable.metrics.push" | "rd:statistics.interval.ms"
        unless "false" | "0", "Call `Producer::metrics`.";
    "rd:debug" | "rd:log_level" | "rd:log.*", "Logs go through `tracing`.";
    "group.*" | "auto.commit.*" | "auto.offset.reset" | "enable.auto.*" | "enable.partition.eof" | "fetch.*" | "max.poll.*"
        | "max.partition.fetch.bytes" | "session.timeout.ms" | "heartbeat.interval.ms" | "partition.assignment.strategy"
        | "check.crcs" | "queued.*" | "offset.store.*" | "coordinator.query.interval.ms" | "consume.callback.max.messages"
        | "share.*" | "key.deserializer" | "value.deserializer" | "exclude.internal.topics" | "default.api.timeout.ms",
        "It is for a consumer.";
    "schema.registry.*" | "basic.auth.*" | "auto.register.schemas" | "use.latest.version", "It is for a schema registry.";
};

pub(super) const REFUSED: &[Setting] = unhonoured! { Refused:
    "sasl.kerberos.*", "Kerberos is not offered. Use SCRAM, a client certificate, or OAUTHBEARER with `Builder::token_source`.";
    "sasl.oauthbearer.*" | "sasl.login.*" | "java:sasl.client.callback.handler.class" | "rd:enable.sasl.oauthbearer.unsecure.jwt"
        | "rd:https.ca.*" unless "default" | "false",
        "Built-in OIDC and login classes are not offered. Fetch tokens in `Builder::token_source`.";
    "rd:ssl.crl.location" | "rd:ssl.curves.list" | "rd:ssl.sigalgs.list" | "rd:ssl.providers" | "rd:ssl.engine.*"
        | "rd:ssl.ca.certificate.stores" | "java:ssl.engine.factory.class" | "java:ssl.provider" | "java:security.providers"
        | "java:ssl.keymanager.algorithm" | "java:ssl.trustmanager.algorithm" | "java:ssl.secure.random.implementation"
        unless "SunX509" | "PKIX" | "Root",
        "TLS is rustls. Give the builder a rustls config for what the keys above cannot say.";
    "java:interceptor.classes" | "java:config.providers*" | "rd:plugin.library.paths" | "rd:interceptors",
        "Plug-ins cannot be loaded, and records or settings may depend on one.";
    "java:transaction.two.phase.commit.enable" unless "false", "Two-phase commit is not offered.";
    "rd:topic.blacklist", "No topic is hidden from the producer.";
};
