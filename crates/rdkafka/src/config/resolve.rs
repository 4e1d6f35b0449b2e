//! librdkafka's settings and defaults, as kurier's.

use std::collections::BTreeMap;

use kurier::{Builder, KeylessStrategy};
use kurier_cluster::config::Dialect;

use super::NativeClientConfig;
use crate::error::{KafkaError, KafkaResult};
use crate::translate;

/// Keys whose defaults differ from kurier's.
const LIBRDKAFKA_DEFAULTS: &[&str] = &[
    "batch.num.messages",
    "batch.size",
    "client.id",
    "connections.max.idle.ms",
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
const HANDLED_HERE: &[&str] = &[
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

/// kurier counts a record as larger than librdkafka does, by less than this.
const SIZE_SLACK: usize = 128;
/// librdkafka's default is a million, and kurier searches a partition's requests for each batch.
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

    pub(crate) fn uses_oauthbearer(&self) -> bool {
        self.uses_sasl() && self.sasl_mechanism() == "OAUTHBEARER"
    }

    fn sasl_mechanism(&self) -> String {
        self.value::<String>("sasl.mechanisms").to_ascii_uppercase()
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
        builder.check_settings().map_err(translate::creation)?;
        let max_record_size: usize = self.value("message.max.bytes");
        let mut ignored = BTreeMap::new();
        builder = builder.configure(|config| {
            ignored = std::mem::take(&mut config.client.given.ignored);
            config.keyless = KeylessStrategy::TimedSticky;
            config.max_request_size = max_record_size + SIZE_SLACK;
            config.batch_size = config.batch_size.min(max_record_size);
            // kurier counts records only under a limit, and `in_flight_count` needs the count.
            config.max_buffered_records.get_or_insert(usize::MAX);
            config.max_in_flight = config.max_in_flight.min(MAX_IN_FLIGHT);
            config.refusals_spoil_transactions = false;
            config.renews_expired_transactional_id = true;
            config.trusts_metadata = true;
            config.waits_for_cluster = true;
            config.client.stay_connected = true;
        });
        for &key in self.given.keys() {
            if let Some(why) = self.why_unused(key) {
                ignored.insert(key.to_owned(), why);
            }
        }
        let mut warnings = Vec::new();
        for (key, why) in ignored {
            warnings.push(format!("Configuration property {key} is ignored. {why}"));
        }
        Ok((builder, warnings))
    }

    /// Why a key has no effect, if it has none. Programs set the keys of every kind of login, and let
    /// `security.protocol` and `sasl.mechanism` choose among them.
    fn why_unused(&self, key: &str) -> Option<&'static str> {
        let mechanism = self.sasl_mechanism();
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
        if !self.uses_sasl() {
            return Some("security.protocol turns SASL off.");
        }
        (mechanism != needed).then_some("It is for another sasl.mechanism.")
    }

    /// The keys to pass on to kurier.
    fn resolved(&self) -> KafkaResult<BTreeMap<&'static str, String>> {
        let mut keys = self.defaults();
        keys.extend(self.given.clone());
        if self.is_transactional() {
            self.check_message_timeout()?;
            // A failed record already ends its transaction.
            keys.remove("enable.gapless.guarantee");
        }
        keys.retain(|key, _| !HANDLED_HERE.contains(key) && self.why_unused(key).is_none());
        let is_set = |key| keys.get(key).is_some_and(|value| !value.is_empty());
        if is_set("ssl.ca.location") && is_set("ssl.ca.pem") {
            let why = "ssl.ca.location and ssl.ca.pem are both set; put every CA in one of them";
            return Err(KafkaError::ClientCreation(why.to_owned()));
        }
        if let Some(list) = keys.get_mut("metadata.broker.list") {
            let addresses: Vec<_> = list.split([',', ' ']).map(plain_address).collect();
            *list = addresses.join(",");
        }
        Ok(keys)
    }

    /// librdkafka's defaults where they are not kurier's, with those that depend on other keys
    /// worked out.
    fn defaults(&self) -> BTreeMap<&'static str, String> {
        let mut defaults = BTreeMap::new();
        for &key in LIBRDKAFKA_DEFAULTS {
            defaults.insert(key, self.value(key));
        }
        // Idempotence that was not asked for is left to kurier, which does without it on a cluster
        // that gives no producer id.
        if !self.allows_idempotence() && !self.is_transactional() {
            defaults.insert("enable.idempotence", "false".to_owned());
        }
        if self.is_transactional() {
            let timeout: f64 = self.value("transaction.timeout.ms");
            defaults.insert("message.timeout.ms", timeout.to_string());
            defaults.insert("socket.timeout.ms", (timeout - 100.0).to_string());
        }
        if self.is_transactional() || self.value("enable.idempotence") {
            defaults.insert("max.in.flight.requests.per.connection", "5".to_owned());
        }
        let message_timeout: f64 = self.value("message.timeout.ms");
        if message_timeout > 0.0 && message_timeout <= self.value("linger.ms") {
            defaults.insert(
                "queue.buffering.max.ms",
                (message_timeout - 0.1).to_string(),
            );
        }
        defaults.insert(
            "sticky.partitioning.linger.ms",
            self.sticky_millis().to_string(),
        );
        let servers: String = self.value("bootstrap.servers");
        if servers.to_ascii_lowercase().contains("azure") {
            defaults.insert("connections.max.idle.ms", AZURE_MAX_IDLE.to_owned());
        }
        defaults
    }

    fn check_message_timeout(&self) -> KafkaResult<()> {
        let message_timeout: f64 = self.value("message.timeout.ms");
        if self.given("message.timeout.ms").is_some()
            && message_timeout > self.value("transaction.timeout.ms")
        {
            let why = "message.timeout.ms must not be longer than transaction.timeout.ms";
            return Err(KafkaError::ClientCreation(why.to_owned()));
        }
        Ok(())
    }
}

/// librdkafka lets a path follow the port, and takes a missing host to be `localhost`.
fn plain_address(entry: &str) -> String {
    let (scheme, rest) = entry.split_at(entry.find("://").map_or(0, |at| at + 3));
    let address = rest.split('/').next().unwrap_or(rest);
    if address.starts_with(':') {
        format!("{scheme}localhost{address}")
    } else {
        format!("{scheme}{address}")
    }
}

#[test]
fn every_key_is_honoured_ignored_or_refused() {
    let names = || super::property::Property::all().map(|property| property.name());
    for name in names().filter(|name| !HANDLED_HERE.contains(name) && !name.contains(".software."))
    {
        assert!(
            kurier_cluster::config::is_known_key::<kurier_producer::internal::Config>(name),
            "{name}"
        );
    }
    for listed in LIBRDKAFKA_DEFAULTS.iter().chain(HANDLED_HERE) {
        assert!(names().any(|name| name == *listed), "{listed}");
    }
}
