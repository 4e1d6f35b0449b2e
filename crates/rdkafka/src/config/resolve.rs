//! librdkafka's settings and defaults, as kurier's.

use std::collections::BTreeMap;

use kurier::{Builder, KeylessStrategy};
use kurier_cluster::config::Dialect;

use super::NativeClientConfig;
use crate::error::{KafkaError, KafkaResult};
use crate::translate;

/// The keys of every client whose defaults differ from kurier's.
const CLIENT_DEFAULTS: &[&str] = &[
    "client.id",
    "connections.max.idle.ms",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "security.protocol",
    "socket.connection.setup.timeout.ms",
    "socket.timeout.ms",
];

/// Those of a producer.
const PRODUCER_DEFAULTS: &[&str] = &[
    "batch.num.messages",
    "batch.size",
    "max.in.flight.requests.per.connection",
    "message.timeout.ms",
    "queue.buffering.max.kbytes",
    "queue.buffering.max.messages",
    "request.timeout.ms",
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

pub(super) type Keys = BTreeMap<&'static str, String>;

impl NativeClientConfig {
    pub(crate) fn is_transactional(&self) -> bool {
        self.given("transactional.id")
            .is_some_and(|id| !id.is_empty())
    }

    pub(crate) fn uses_sasl(&self) -> bool {
        self.value::<String>("security.protocol")
            .starts_with("sasl")
    }

    /// Whether tokens come from `generate_oauth_token`, and not from a built-in method.
    pub(crate) fn takes_tokens_from_context(&self) -> bool {
        let method: String = self.value("sasl.oauthbearer.method");
        self.uses_sasl() && self.sasl_mechanism() == "OAUTHBEARER" && method == "default"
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

    /// A producer's builder with these settings.
    pub(crate) fn builder(&self) -> KafkaResult<Builder> {
        let mut builder =
            Builder::new("").configure(|config| config.client.given.dialect = Dialect::Librdkafka);
        let mut keys = self.resolved(self.producer_defaults())?;
        if self.is_transactional() {
            self.check_message_timeout()?;
            // A failed record already ends its transaction.
            keys.remove("enable.gapless.guarantee");
        }
        for (key, value) in keys {
            builder = builder.set(key, value);
        }
        builder.check_settings().map_err(translate::creation)?;
        let max_record_size: usize = self.value("message.max.bytes");
        Ok(builder.configure(|config| {
            config.keyless = KeylessStrategy::TimedSticky;
            config.max_request_size = max_record_size + SIZE_SLACK;
            config.batch_size = config.batch_size.min(max_record_size);
            // kurier counts records only under a limit, and `in_flight_count` needs the count.
            config.max_buffered_records.get_or_insert(usize::MAX);
            config.max_in_flight = config.max_in_flight.min(MAX_IN_FLIGHT);
            config.refusals_spoil_transactions = false;
            config.renews_expired_transactional_id = true;
            config.trusts_metadata = true;
            config.record_limit_ends_linger = false;
            config.waits_for_cluster = true;
        }))
    }

    /// A warning for each setting that has no effect, which kurier then does not give by itself.
    pub(crate) fn take_warnings(&self, client: &mut kurier_cluster::ClientConfig) -> Vec<String> {
        let mut ignored = std::mem::take(&mut client.given.ignored);
        for &key in self.given.keys() {
            if let Some(why) = self.why_unused(key) {
                ignored.insert(key.to_owned(), why);
            }
        }
        let mut warnings = Vec::new();
        for (key, why) in ignored {
            warnings.push(format!("Configuration property {key} is ignored. {why}"));
        }
        warnings
    }

    /// Why a key has no effect, if it has none. Programs set the keys of every kind of login, and let
    /// `security.protocol` and `sasl.mechanism` choose among them.
    fn why_unused(&self, key: &str) -> Option<&'static str> {
        let mechanism = self.sasl_mechanism();
        let needed = match key {
            _ if key.starts_with("client.software.") => return Some("Brokers are told kurier's."),
            "request.required.acks" if self.value::<i32>(key) > 1 => {
                return Some("Kafka takes no number above 1, so acks=all is used.");
            }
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

    /// The keys to pass on to kurier. `defaults` are those of one kind of client.
    pub(super) fn resolved(&self, defaults: Keys) -> KafkaResult<Keys> {
        let mut keys = self.values_of(CLIENT_DEFAULTS);
        let servers: String = self.value("bootstrap.servers");
        if servers.to_ascii_lowercase().contains("azure") {
            keys.insert("connections.max.idle.ms", AZURE_MAX_IDLE.to_owned());
        }
        keys.extend(defaults);
        keys.extend(self.given.clone());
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

    pub(super) fn values_of(&self, keys: &[&'static str]) -> Keys {
        keys.iter().map(|&key| (key, self.value(key))).collect()
    }

    /// librdkafka's defaults where they are not kurier's, with those that depend on other keys
    /// worked out.
    fn producer_defaults(&self) -> Keys {
        let mut defaults = self.values_of(PRODUCER_DEFAULTS);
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
        assert!(
            kurier_cluster::config::is_known_key::<kurier_consumer::internal::ConsumerConfig>(name),
            "{name}"
        );
    }
    for listed in [CLIENT_DEFAULTS, PRODUCER_DEFAULTS, HANDLED_HERE].concat() {
        assert!(names().any(|name| name == listed), "{listed}");
    }
}
