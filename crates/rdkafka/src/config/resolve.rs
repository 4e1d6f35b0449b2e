//! librdkafka's settings and defaults, as kurier's.

use std::collections::BTreeMap;

use kurier::{Builder, KeylessStrategy};
use kurier_cluster::config::Dialect;

use super::NativeClientConfig;
use crate::error::{KafkaError, KafkaResult};

/// Keys whose defaults differ from kurier's.
const OWN_DEFAULTS: &[&str] = &[
    "batch.num.messages",
    "batch.size",
    "client.id",
    "connections.max.idle.ms",
    "enable.idempotence",
    "max.in.flight.requests.per.connection",
    "message.timeout.ms",
    "queue.buffering.max.kbytes",
    "queue.buffering.max.messages",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "request.timeout.ms",
    "security.protocol",
    "socket.connection.setup.timeout.ms",
    "socket.timeout.ms",
    "topic.metadata.propagation.max.ms",
];

/// Keys that this crate acts on itself, or that only choose between ways of doing the same.
const TAKEN_HERE: &[&str] = &[
    "delivery.report.only.error",
    "enable.sparse.connections",
    "log.connection.close",
    "log.queue",
    "log.thread.name",
    "log_level",
    "message.max.bytes",
    "sasl.oauthbearer.config",
    "statistics.interval.ms",
    "test.mock.broker.rtt",
    "test.mock.num.brokers",
];

/// More than kurier's count of a record's size can exceed librdkafka's by.
const SIZE_SLACK: usize = 128;
/// librdkafka's default is a million, and kurier looks through a partition's for each batch.
const MAX_IN_FLIGHT: usize = 1000;
/// Azure's load balancers forget a connection after four minutes.
const AZURE_MAX_IDLE: &str = "230000";

impl NativeClientConfig {
    pub(crate) fn is_transactional(&self) -> bool {
        self.given("transactional.id")
            .is_some_and(|id| !id.is_empty())
    }

    pub(crate) fn uses_sasl(&self) -> bool {
        self.value::<String>("security.protocol")
            .starts_with("sasl")
    }

    /// How long records without a key stay with one partition.
    pub(crate) fn sticky_millis(&self) -> u32 {
        match self.given("sticky.partitioning.linger.ms") {
            Some(_) => self.value("sticky.partitioning.linger.ms"),
            None => ((2.0 * self.value::<f64>("linger.ms")) as u32).min(900_000),
        }
    }

    /// A builder with these settings, and a warning for each that has no effect.
    pub(crate) fn builder(&self) -> KafkaResult<(Builder, Vec<String>)> {
        let mut builder =
            Builder::new("").configure(|config| config.client.given.dialect = Dialect::Librdkafka);
        for (key, value) in self.resolved()? {
            builder = builder.set(key, value);
        }
        builder
            .check_settings()
            .map_err(|error| KafkaError::ClientCreation(error.to_string()))?;
        let largest: usize = self.value("message.max.bytes");
        let mut ignored = BTreeMap::new();
        builder = builder.configure(|config| {
            ignored = std::mem::take(&mut config.client.given.ignored);
            config.keyless = KeylessStrategy::TimedSticky;
            config.max_request_size = largest + SIZE_SLACK;
            config.batch_size = config.batch_size.min(largest);
            // With no limit they would not be counted, and `in_flight_count` needs them to be.
            config.max_buffered_records.get_or_insert(usize::MAX);
            config.max_in_flight = config.max_in_flight.min(MAX_IN_FLIGHT);
            config.refusals_spoil_transactions = false;
            (config.trusts_metadata, config.waits_for_cluster) = (true, true);
            config.client.stay_connected = true;
        });
        ignored.extend(
            self.given
                .keys()
                .filter_map(|&key| Some((key.to_owned(), self.why_unused(key)?))),
        );
        let warning = |(key, why)| format!("Configuration property {key} is ignored. {why}");
        Ok((builder, ignored.into_iter().map(warning).collect()))
    }

    /// Programs set the keys of every kind of login, and let two other keys choose.
    fn why_unused(&self, key: &str) -> Option<&'static str> {
        let mechanism = self.value::<String>("sasl.mechanisms").to_ascii_uppercase();
        let needed = match key {
            _ if key.starts_with("client.software.") => return Some("Brokers are told kurier's."),
            _ if key.starts_with("sasl.kerberos.") => "GSSAPI",
            _ if key.contains("oauthbearer") || key.starts_with("https.") => "OAUTHBEARER",
            _ if key.starts_with("sasl.") => &mechanism,
            _ if key.contains("ssl.") => {
                let uses_tls = self.value::<String>("security.protocol").ends_with("ssl");
                return (!uses_tls).then_some("security.protocol turns TLS off.");
            }
            _ => return None,
        };
        match self.uses_sasl() {
            true => (mechanism != needed).then_some("It is for another sasl.mechanism."),
            false => Some("security.protocol turns SASL off."),
        }
    }

    /// The keys to pass on, with the defaults that depend on other keys worked out.
    fn resolved(&self) -> KafkaResult<BTreeMap<&str, String>> {
        let mut keys = self.given.clone();
        let mut default = |key, value: String| _ = keys.entry(key).or_insert(value);
        let transaction_timeout: f64 = self.value("transaction.timeout.ms");
        if self.is_transactional() {
            default("enable.idempotence", "true".to_owned());
            default("message.timeout.ms", transaction_timeout.to_string());
            default(
                "socket.timeout.ms",
                (transaction_timeout - 100.0).to_string(),
            );
        }
        let idempotent = self.is_transactional() || self.value("enable.idempotence");
        if idempotent {
            default("max.in.flight.requests.per.connection", "5".to_owned());
        }
        let (linger, timeout): (f64, f64) =
            (self.value("linger.ms"), self.value("message.timeout.ms"));
        if timeout > 0.0 && timeout <= linger {
            default("queue.buffering.max.ms", (timeout - 0.1).to_string());
        }
        default(
            "sticky.partitioning.linger.ms",
            self.sticky_millis().to_string(),
        );
        if self
            .value::<String>("bootstrap.servers")
            .to_ascii_lowercase()
            .contains("azure")
        {
            default("connections.max.idle.ms", AZURE_MAX_IDLE.to_owned());
        }
        OWN_DEFAULTS
            .iter()
            .for_each(|key| default(key, self.value(key)));

        if self.is_transactional() {
            if self.given("message.timeout.ms").is_some() && timeout > transaction_timeout {
                let why = "message.timeout.ms must not be longer than transaction.timeout.ms";
                return Err(KafkaError::ClientCreation(why.to_owned()));
            }
            // A failed record already ends its transaction.
            keys.remove("enable.gapless.guarantee");
        }
        keys.retain(|key, _| !TAKEN_HERE.contains(key) && self.why_unused(key).is_none());
        let is_set = |key| keys.get(key).is_some_and(|value| !value.is_empty());
        if is_set("ssl.ca.location") && is_set("ssl.ca.pem") {
            let why = "ssl.ca.location and ssl.ca.pem are both set; put every CA in one of them";
            return Err(KafkaError::ClientCreation(why.to_owned()));
        }
        keys.entry("metadata.broker.list")
            .and_modify(|list| *list = plain_addresses(list));
        Ok(keys)
    }
}

/// librdkafka lets a path follow the port, and takes no host as this one.
fn plain_addresses(list: &str) -> String {
    let plain = |entry: &str| {
        let (scheme, rest) = entry.split_at(entry.find("://").map_or(0, |at| at + 3));
        let address = rest.split('/').next().unwrap_or(rest);
        format!(
            "{scheme}{}{address}",
            if address.starts_with(':') {
                "localhost"
            } else {
                ""
            }
        )
    };
    list.split([',', ' '])
        .map(plain)
        .collect::<Vec<_>>()
        .join(",")
}

#[test]
fn every_key_is_honoured_ignored_or_refused() {
    let names = || super::property::Property::all().map(|property| property.name());
    for name in names().filter(|name| !TAKEN_HERE.contains(name) && !name.contains(".software.")) {
        assert!(
            kurier_cluster::config::is_known_key::<kurier_producer::internal::Config>(name),
            "{name}"
        );
    }
    for listed in OWN_DEFAULTS.iter().chain(TAKEN_HERE) {
        assert!(names().any(|name| name == *listed), "{listed}");
    }
}
