//! The keys that concern the cluster.

use std::time::Duration;

use kurier_cluster::{Address, SaslMechanism, SecurityProtocol};

use super::{Setting, Treatment};
use crate::config::{Dialect, jaas};

pub(super) const CONNECTIONS: &[Setting] = settings! {
    "bootstrap.servers" | "rd:metadata.broker.list" = "",
        "Brokers to ask first, as `host:port` separated by commas. The default port is 9092.",
        |c, v| (c.client.bootstrap, c.client.security.promised) = Address::parse_list(v.0)?;
    "client.id" = "kurier", "The name in brokers' logs and quotas.", |c, v| c.client.client_id = v.0.to_owned();
    "request.timeout.ms" = "30000", "How long to wait for an answer before closing the connection. As librdkafka's key, only how long a broker waits for replicas.",
        |c, v| match c.dialect {
            Dialect::Java => c.client.request_timeout = v.millis()?,
            Dialect::Librdkafka => c.replication_timeout = Some(v.millis()?),
        };
    "rd:socket.timeout.ms" = "30000", "librdkafka's name for the wait for an answer.", |c, v| c.client.request_timeout = v.millis()?;
    "socket.connection.setup.timeout.ms" = "10000", "How long connecting may take. It doubles with each failure.",
        |c, v| c.client.setup_timeout.base = v.millis()?;
    "java:socket.connection.setup.timeout.max.ms" = "30000", "The longest that connecting may take.",
        |c, v| c.client.setup_timeout.max = v.millis()?;
    "reconnect.backoff.ms" = "50", "The wait before reconnecting. It doubles with each failure, with jitter.",
        |c, v| c.client.reconnect_backoff.base = v.millis()?;
    "reconnect.backoff.max.ms" = "1000", "The longest wait before reconnecting.",
        |c, v| c.client.reconnect_backoff.max = v.millis()?;
    "connections.max.idle.ms" = "180000",
        "Closes an idle connection before a load balancer silently forgets it. 0 is never.",
        |c, v| c.client.max_idle = v.millis_or_never()?.max(Duration::from_millis(100));
    "java:send.buffer.bytes" | "rd:socket.send.buffer.bytes" = "-1", "The socket's send buffer. -1 leaves it to the system.",
        |c, v| c.client.send_buffer = v.optional_count()?;
    "java:receive.buffer.bytes" | "rd:socket.receive.buffer.bytes" = "-1", "The socket's receive buffer. -1 leaves it to the system.",
        |c, v| c.client.receive_buffer = v.optional_count()?;
};

pub(super) const METADATA: &[Setting] = settings! {
    "metadata.max.age.ms" = "300000",
        "How often metadata is refreshed when nothing has gone wrong. As librdkafka's key, it is ignored with a warning.",
        |c, v| match c.dialect {
            Dialect::Java => c.client.metadata_max_age = v.millis()?,
            Dialect::Librdkafka => _ = c.ignored.insert("metadata.max.age.ms".into(), "Metadata is kept until it is refreshed."),
        };
    "rd:topic.metadata.refresh.interval.ms" = "300000", "librdkafka's name for that interval. -1 is never.",
        |c, v| c.client.metadata_max_age = v.millis_or_never()?;
    "java:metadata.max.idle.ms" = "300000", "A topic with no sends for this long is no longer asked about.",
        |c, v| c.metadata_max_idle = v.millis()?;
    "metadata.recovery.strategy" = "rebootstrap",
        "`rebootstrap` goes back to `bootstrap.servers` when no known broker answers; `none` does not.",
        |c, v| c.client.rebootstrap = v.choice([("rebootstrap", true), ("none", false)])?;
    "allow.auto.create.topics" = "true", "Lets the broker create a topic that a record is waiting for.",
        |c, v| c.client.auto_create_topics = v.flag()?;
    "rd:topic.metadata.propagation.max.ms" = "10000", "How long a record waits for a topic that does not exist.",
        |c, v| c.missing_topic_grace = v.millis()?;
};

pub(super) const SECURITY: &[Setting] = settings! {
    "security.protocol" = "", "`plaintext`, `ssl`, `sasl_plaintext` or `sasl_ssl`. It must be set if any key below is.",
        |c, v| c.client.security.protocol = Some(v.choice(SecurityProtocol::NAMED)?);
    "rd:ssl.ca.location" | "java:ssl.truststore.location" = "",
        "The CAs to trust, in place of the system's: PEM, PKCS#12, JKS, or a folder of PEM files. `probe` is the system's.",
        |c, v| if v.0 == "probe" { c.tls().roots = None } else { v.file(&mut c.tls().roots) };
    "rd:ssl.ca.pem" | "java:ssl.truststore.certificates" = "", "The same, as PEM text.", |c, v| v.pem(&mut c.tls().roots);
    "java:ssl.truststore.password" = "", "Opens the trust store.", |c, v| c.tls().roots_password = v.secret();
    "ssl.keystore.location" = "", "The client's key and certificates in one file: PEM, PKCS#12 or JKS.",
        |c, v| v.file(&mut c.tls().keystore);
    "ssl.keystore.password" = "", "Opens the key store.", |c, v| c.tls().keystore_password = v.secret();
    "java:ssl.keystore.type" | "java:ssl.truststore.type" = "", "`PEM`, `PKCS12` or `JKS`. A file's own first bytes decide.",
        |_, v| v.choice([("PEM", ()), ("PKCS12", ()), ("JKS", ()), ("", ())])?;
    "rd:ssl.certificate.location" = "", "The client's certificates in a PEM file, its own first.",
        |c, v| v.file(&mut c.tls().certificate);
    "rd:ssl.certificate.pem" | "java:ssl.keystore.certificate.chain" = "", "The same, as text.",
        |c, v| v.pem(&mut c.tls().certificate);
    "rd:ssl.key.location" = "", "The client's key in a PEM file.", |c, v| v.file(&mut c.tls().key);
    "rd:ssl.key.pem" | "java:ssl.keystore.key" = "", "The same, as text.", |c, v| v.pem(&mut c.tls().key);
    "ssl.key.password" = "", "Opens an encrypted key.", |c, v| c.tls().key_password = v.secret();
    "ssl.endpoint.identification.algorithm" = "https",
        "`none`, or in Java's meaning an empty value, accepts a trusted certificate for any host name.",
        |c, v| c.tls().any_name = v.choice([("https", false), ("none", true), ("", c.dialect == Dialect::Java)])?;
    "rd:enable.ssl.certificate.verification" = "true", "`false` accepts any certificate, and logs a warning.",
        |c, v| c.tls().any_certificate = !v.flag()?;
    "java:ssl.enabled.protocols" = "TLSv1.2,TLSv1.3", "The versions to allow. Older ones are never used.",
        |c, v| (c.tls().without_tls12, c.tls().without_tls13) = (!v.lists("TLSv1.2"), !v.lists("TLSv1.3"));
    "java:ssl.protocol" = "TLSv1.3", "Accepted from Java's files. `ssl.enabled.protocols` decides.",
        |_, v| v.choice(["TLSv1.3", "TLSv1.2", "TLS", "SSL"].map(|name| (name, ())))?;
    "ssl.cipher.suites" = "", "The suites to allow, by IANA's names. OpenSSL's cipher strings are refused.",
        |c, v| c.tls().cipher_suites = v.cipher_suites()?;
    "sasl.mechanism" | "rd:sasl.mechanisms" = "", "`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`.",
        |c, v| c.client.security.sasl.mechanism = Some(v.choice(SaslMechanism::ALL.map(|m| (m.name(), m))).map_err(|names| {
            format!("{names}; Kerberos (GSSAPI) is not offered, and AWS IAM needs OAUTHBEARER with Builder::token_source")
        })?);
    "rd:sasl.username" = "", "For PLAIN and SCRAM.", |c, v| c.client.security.sasl.user = v.0.into();
    "rd:sasl.password" = "", "For PLAIN and SCRAM.", |c, v| c.client.security.sasl.password = v.secret().unwrap_or_default();
    "sasl.jaas.config" = "", "Java's way to give a `username`, a `password` and `tokenauth`.",
        |c, v| jaas::apply(v.0, &mut c.client.security.sasl)?;
};
