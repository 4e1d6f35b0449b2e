//! The keys for connections and metadata.

use std::time::Duration;

use crate::config::{BadValue, ClientConfig, Dialect, Setting, Value};
use crate::settings;
use crate::types::Address;

/// A connection that closed sooner than this could not finish one exchange.
const SHORTEST_IDLE_TIME: Duration = Duration::from_millis(100);

pub(super) const CONNECTIONS: &[Setting<ClientConfig>] = settings! { ClientConfig:
    "bootstrap.servers" | "librdkafka:metadata.broker.list" = "",
        "The brokers to ask first, as `host:port` with commas between. The default port is 9092.",
        |config, value| set_bootstrap(config, value)?;

    "client.id" = "kurier",
        "The client's name in the brokers' logs and quotas.",
        |config, value| config.client_id = value.text().to_owned();

    "request.timeout.ms" = "30000",
        "How long the client waits for an answer before it closes the connection. After a librdkafka \
         file has been loaded, it sets only how long a broker waits for its replicas.",
        |config, value| match config.given.dialect {
            Dialect::Java => config.request_timeout = value.millis()?,
            Dialect::Librdkafka => config.replication_timeout = Some(value.millis()?),
        };

    "librdkafka:socket.timeout.ms" = "30000",
        "librdkafka's name for how long the client waits for an answer.",
        |config, value| config.request_timeout = value.millis()?;

    "retry.backoff.ms" = "100",
        "The wait before a request is first sent again. It doubles with each retry, with jitter.",
        |config, value| config.retry_backoff.base = value.millis()?;

    "retry.backoff.max.ms" = "1000",
        "The longest wait before a retry.",
        |config, value| config.retry_backoff.max = value.millis()?;

    "socket.connection.setup.timeout.ms" = "10000",
        "How long connecting may take at first. The limit doubles with each failure.",
        |config, value| config.setup_timeout.base = value.millis()?;

    "java:socket.connection.setup.timeout.max.ms" = "30000",
        "The longest that connecting may take.",
        |config, value| config.setup_timeout.max = value.millis()?;

    "reconnect.backoff.ms" = "50",
        "The wait before the client first reconnects. It doubles with each failure, with jitter.",
        |config, value| config.reconnect_backoff.base = value.millis()?;

    "reconnect.backoff.max.ms" = "1000",
        "The longest wait before the client reconnects.",
        |config, value| config.reconnect_backoff.max = value.millis()?;

    "connections.max.idle.ms" = "180000",
        "The client closes a connection that has been idle for this long, before a load balancer can \
         silently forget it. With 0, it never does.",
        |config, value| config.max_idle = value.millis_or_never()?.max(SHORTEST_IDLE_TIME);

    "java:send.buffer.bytes" | "librdkafka:socket.send.buffer.bytes" = "-1",
        "The size of the socket's send buffer. With -1, the system chooses.",
        |config, value| config.send_buffer = value.optional_count()?;

    "java:receive.buffer.bytes" | "librdkafka:socket.receive.buffer.bytes" = "-1",
        "The size of the socket's receive buffer. With -1, the system chooses.",
        |config, value| config.receive_buffer = value.optional_count()?;
};

pub(super) const METADATA: &[Setting<ClientConfig>] = settings! { ClientConfig:
    "metadata.max.age.ms" = "300000",
        "How often metadata is refreshed when nothing has gone wrong. librdkafka means something else \
         by this key, so after a librdkafka file has been loaded it is ignored with a warning.",
        |config, value| set_metadata_max_age(config, value)?;

    "librdkafka:topic.metadata.refresh.interval.ms" = "300000",
        "librdkafka's name for how often metadata is refreshed. With -1, it is refreshed only when \
         something goes wrong.",
        |config, value| config.metadata_max_age = value.millis_or_never()?;

    "metadata.recovery.strategy" = "rebootstrap",
        "With `rebootstrap`, the client goes back to `bootstrap.servers` when no known broker answers. \
         With `none`, it does not.",
        |config, value| config.rebootstrap = value.choice([("rebootstrap", true), ("none", false)])?;

    "allow.auto.create.topics" = "true",
        "Whether the broker may create a topic that a record is waiting for.",
        |config, value| config.auto_create_topics = value.flag()?;
};

pub(super) const READING: &[Setting<ClientConfig>] = settings! { ClientConfig:
    "isolation.level" = "read_committed",
        "With `read_uncommitted`, a reader also sees the records of open and aborted transactions.",
        |config, value| config.read_committed =
            value.choice([("read_committed", true), ("read_uncommitted", false)])?;
};

fn set_bootstrap(config: &mut ClientConfig, value: Value<'_>) -> Result<(), BadValue> {
    let (addresses, protocols) = Address::parse_list(value.text()).map_err(BadValue::Because)?;
    config.bootstrap = addresses;
    config.security.promised = protocols;
    Ok(())
}

fn set_metadata_max_age(config: &mut ClientConfig, value: Value<'_>) -> Result<(), BadValue> {
    match config.given.dialect {
        Dialect::Java => config.metadata_max_age = value.millis()?,
        Dialect::Librdkafka => {
            let why = "Metadata is kept until it is refreshed.";
            config
                .given
                .ignored
                .insert("metadata.max.age.ms".into(), why);
        }
    }
    Ok(())
}
