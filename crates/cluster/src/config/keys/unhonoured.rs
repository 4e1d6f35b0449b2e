//! The keys of other clients that kurier does not act on.

use crate::config::{ClientConfig, Setting};
use crate::unhonoured_settings;

pub(super) const IGNORED: &[Setting<ClientConfig>] = unhonoured_settings! { Ignored:
    "client.rack",
        "This client does not choose brokers by their rack.";

    "client.dns.lookup" | "librdkafka:broker.address.family" | "librdkafka:broker.address.ttl"
        | "java:bootstrap.resolve.timeout.ms"
        unless "use_all_dns_ips" | "any",
        "Each connection looks its host name up anew, and tries every address.";

    "librdkafka:socket.keepalive.enable" | "librdkafka:socket.nagle.disable" unless "true",
        "Keep-alive is always on, and Nagle's algorithm is always off.";

    "librdkafka:api.version.*" | "librdkafka:broker.version.fallback" unless "true",
        "The client always asks each broker which versions it speaks.";

    "metadata.recovery.rebootstrap.trigger.ms" | "java:metadata.cluster.check.enable"
        | "librdkafka:topic.metadata.refresh.fast.*" | "librdkafka:topic.metadata.refresh.sparse"
        | "librdkafka:socket.max.fails" | "librdkafka:socket.blocking.max.ms"
        | "librdkafka:reconnect.backoff.jitter.ms",
        "After a failure the client waits as the backoff settings say, and tries the bootstrap servers \
         in turn with the known brokers.";

    "librdkafka:message.copy.max.bytes" | "librdkafka:receive.message.max.bytes"
        | "librdkafka:internal.termination.signal" | "librdkafka:enable.random.seed"
        | "librdkafka:enabled_events" | "librdkafka:builtin.features",
        "It tunes a part of librdkafka that kurier does not have.";

    "java:metric.reporters" | "java:metrics.*" | "java:auto.include.jmx.reporter" | "enable.metrics.push"
        | "librdkafka:statistics.interval.ms"
        unless "false" | "0",
        "Metrics are not pushed anywhere. Call `Producer::metrics` to read them.";

    // These are librdkafka's, but an application may well have keys of the same names.
    "debug" | "log_level" | "log.*",
        "The program's own logger decides what is logged.";

    "schema.registry.*" | "basic.auth.*" | "auto.register.schemas" | "use.latest.version",
        "It is for a schema registry.";
};

pub(super) const REFUSED: &[Setting<ClientConfig>] = unhonoured_settings! { Refused:
    "sasl.kerberos.*",
        "Kerberos is not offered. Use SCRAM, a client certificate, or OAUTHBEARER with \
         `Builder::token_source`.";

    "sasl.oauthbearer.*" | "sasl.login.*" | "librdkafka:enable.sasl.oauthbearer.unsecure.jwt"
        unless "false" | "none",
        "kurier does not sign assertions, ask Azure's metadata service, make unsecured JWTs or load login \
         classes. Fetch such tokens in `Builder::token_source`.";

    "librdkafka:ssl.crl.location" | "librdkafka:ssl.curves.list" | "librdkafka:ssl.sigalgs.list"
        | "librdkafka:ssl.providers" | "librdkafka:ssl.engine.*" | "librdkafka:ssl.ca.certificate.stores"
        | "java:ssl.engine.factory.class" | "java:ssl.provider" | "java:security.providers"
        | "java:ssl.keymanager.algorithm" | "java:ssl.trustmanager.algorithm"
        | "java:ssl.secure.random.implementation"
        unless "SunX509" | "PKIX" | "Root",
        "TLS runs on rustls. For what the security keys cannot say, give the builder a rustls config.";

    "java:interceptor.classes" | "librdkafka:plugin.library.paths" | "librdkafka:interceptors",
        "kurier cannot load plug-ins, and records or settings may depend on this one.";

    "librdkafka:topic.blacklist",
        "kurier cannot hide topics from a client.";
};

/// A test in the producer checks that this covers each of its keys.
pub(super) const FOR_PRODUCERS: &[Setting<ClientConfig>] = unhonoured_settings! { Ignored:
    "acks" | "request.required.acks" | "enable.idempotence" | "stop.on.failure" | "enable.gapless.guarantee"
        | "max.in.flight*" | "delivery.*" | "message.timeout.ms" | "retries" | "message.send.max.retries"
        | "retry.policy.violation" | "linger.ms" | "queue.buffering.*" | "queuing.strategy" | "batch.*"
        | "max.request.size" | "message.max.bytes" | "buffer.memory*" | "max.block.ms" | "compression.*"
        | "partitioner*" | "sticky.partitioning.linger.ms" | "hot.keys.*" | "transactional.id"
        | "transaction.*" | "metadata.max.idle.ms" | "topic.metadata.propagation.max.ms"
        | "key.serializer" | "value.serializer" | "produce.offset.report",
        "It is for a producer.";
};

pub(super) const FOR_CONSUMERS: &[Setting<ClientConfig>] = unhonoured_settings! { Ignored:
    "group.*" | "auto.commit.*" | "auto.offset.reset" | "enable.auto.*" | "enable.partition.eof" | "fetch.*"
        | "max.poll.*" | "max.partition.fetch.bytes" | "session.timeout.ms" | "heartbeat.interval.ms"
        | "partition.assignment.strategy" | "check.crcs" | "queued.*" | "offset.store.*"
        | "coordinator.query.interval.ms" | "consume.callback.max.messages" | "share.*" | "key.deserializer"
        | "value.deserializer" | "exclude.internal.topics" | "default.api.timeout.ms",
        "It is for a consumer.";
};
