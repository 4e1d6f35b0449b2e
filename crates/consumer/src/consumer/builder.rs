//! Settings for a consumer.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kurier_cluster::config::{Dialect, load_file, set};
use kurier_cluster::io::{Driver, IoThread};
use kurier_cluster::{
    Clock, Error, Resolver, SaslMechanism, SecurityProtocol, TokenSource, TopicPartition,
};

use super::{Consumer, Handle};
use crate::buffer::FetchBuffer;
use crate::config::{
    Assignor, ConsumerConfig, GapPolicy, GroupProtocol, OffsetReset, TopicPattern, Wanted,
};
use crate::core::ConsumerCore;
use crate::exit;

/// Settings for a [`Consumer`]. Of two that set the same thing, the later wins.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    config: ConsumerConfig,
    wanted: Wanted,
    /// The first bad setting, which `build` reports.
    error: Option<Error>,
}

/// It has no bootstrap servers, so a file of settings or [`ConsumerBuilder::set`] must give them.
impl Default for ConsumerBuilder {
    fn default() -> Self {
        Self {
            config: ConsumerConfig::default(),
            wanted: Wanted::Topics(Default::default()),
            error: None,
        }
    }
}

/// What to read.
impl ConsumerBuilder {
    /// The group to join, and to store offsets in (`group.id`).
    pub fn group(self, id: impl AsRef<str>) -> Self {
        self.set("group.id", id)
    }

    /// Reads the group's share of these topics. One that does not exist is read once it does.
    pub fn subscribe(mut self, topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.wanted = Wanted::topics(topics);
        self
    }

    /// Reads the group's share of every topic whose whole name matches this regular expression,
    /// including those that are made later.
    pub fn subscribe_pattern(mut self, pattern: impl AsRef<str>) -> Self {
        match TopicPattern::new(pattern.as_ref()) {
            Ok(pattern) => self.wanted = Wanted::Pattern(pattern, Default::default()),
            Err(error) => self.error = self.error.or(Some(error)),
        }
        self
    }

    /// Reads these topics' partitions without joining a group. With a [group](Self::group), they
    /// start at its stored offsets and are committed to it, which it allows while it has no members.
    pub fn assign<T: AsRef<str>>(mut self, partitions: impl IntoIterator<Item = (T, u32)>) -> Self {
        let chosen = partitions.into_iter();
        let chosen =
            chosen.map(|(topic, partition)| TopicPartition::new(topic.as_ref(), partition));
        self.wanted = Wanted::Partitions(chosen.collect());
        self
    }

    /// Gives each partition's records through a stream of its own. See [`Consumer::next_partition`].
    pub fn partition_streams(self, on: bool) -> Self {
        self.configure(|config| config.has_streams = on)
    }
}

/// How to read.
impl ConsumerBuilder {
    /// Where a partition with no stored offset starts (`auto.offset.reset`, earliest).
    pub fn offset_reset(self, reset: OffsetReset) -> Self {
        self.configure(|config| config.offset_reset = reset)
    }

    /// What to do when the log no longer holds the next offset (`fetch.on.gap`, report).
    pub fn on_gap(self, policy: GapPolicy) -> Self {
        self.configure(|config| config.on_gap = Some(policy))
    }

    /// Whether to leave out aborted transactions, and wait for open ones (`isolation.level`, on).
    pub fn read_committed(self, on: bool) -> Self {
        self.configure(|config| config.client.read_committed = on)
    }

    /// The bytes that fetched records and the messages in hand may take together
    /// (`fetch.buffer.memory`, 64 MiB).
    pub fn buffer_memory(self, bytes: usize) -> Self {
        self.configure(|config| config.buffer_memory = bytes)
    }

    /// How often what is done is committed (`auto.commit.interval.ms`, 5 s).
    pub fn commit_interval(self, interval: Duration) -> Self {
        self.configure(|config| config.auto_commit_interval = interval)
    }

    /// How long a handover waits for the messages in hand (`group.revoke.timeout.ms`, 10 s).
    pub fn revoke_timeout(self, timeout: Duration) -> Self {
        self.configure(|config| config.revoke_timeout = timeout)
    }

    /// Who assigns the partitions (`group.protocol`, classic).
    pub fn protocol(self, protocol: GroupProtocol) -> Self {
        self.configure(|config| config.protocol = protocol)
    }

    /// The assignors of a classic group, the preferred one first (`partition.assignment.strategy`).
    /// The default has all three, so that it can join any other client's default group.
    pub fn assignors(self, assignors: impl IntoIterator<Item = Assignor>) -> Self {
        self.configure(|config| config.assignors = assignors.into_iter().collect())
    }

    /// Makes the member static (`group.instance.id`).
    pub fn instance_id(self, id: impl AsRef<str>) -> Self {
        self.set("group.instance.id", id)
    }
}

/// Keys, files and connections.
impl ConsumerBuilder {
    /// Sets one of Kafka's keys. An unknown key or a bad value fails [`ConsumerBuilder::build`].
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let outcome = set(&mut self.config, key.as_ref(), value.as_ref());
        self.error = self.error.or(outcome.err());
        self
    }

    /// Loads a Java client's `.properties` file as Kafka's own tools read it. What the file does
    /// not set keeps kurier's default.
    pub fn java_properties(self, path: impl AsRef<Path>) -> Self {
        self.load(path.as_ref(), Dialect::Java)
    }

    /// Loads a librdkafka or kcat file. What the file does not set keeps kurier's default.
    pub fn librdkafka_properties(self, path: impl AsRef<Path>) -> Self {
        self.load(path.as_ref(), Dialect::Librdkafka)
    }

    fn load(mut self, path: &Path, dialect: Dialect) -> Self {
        let outcome = load_file(&mut self.config, path, dialect);
        self.error = self.error.or(outcome.err());
        self
    }

    /// The name in brokers' logs and quotas (`client.id`).
    pub fn client_id(self, id: impl Into<String>) -> Self {
        self.configure(|config| config.client.client_id = id.into())
    }

    /// Turns on TLS, SASL or both (`security.protocol`).
    pub fn security_protocol(self, protocol: SecurityProtocol) -> Self {
        self.configure(|config| config.client.security.protocol = Some(protocol))
    }

    /// Logs in with PLAIN or SCRAM (`sasl.mechanism`, `sasl.username` and `sasl.password`).
    pub fn sasl(
        self,
        mechanism: SaslMechanism,
        user: impl Into<String>,
        password: impl Into<String>,
    ) -> Self {
        self.configure(|config| {
            config
                .client
                .security
                .sasl
                .use_password(mechanism, user.into(), password.into())
        })
    }

    /// Logs in with OAUTHBEARER, and tokens from this source.
    pub fn token_source(self, source: impl TokenSource) -> Self {
        self.configure(|config| config.client.security.sasl.use_tokens(source))
    }

    /// Uses this config for TLS, with its provider, in place of the `ssl.*` keys.
    #[cfg(feature = "rustls-0_23")]
    pub fn rustls_0_23(self, tls: Arc<kurier_cluster::rustls::ClientConfig>) -> Self {
        self.configure(|config| config.client.security.tls.custom = Some(tls))
    }

    /// Looks up brokers' host names in place of the system.
    pub fn resolver(self, resolver: impl Resolver) -> Self {
        self.configure(|config| config.client.resolver = Some(Arc::new(resolver)))
    }

    /// Starts a consumer, on a thread of its own. It waits for no network and needs no runtime.
    pub fn build(self) -> Result<Consumer, Error> {
        let (consumer, core) = self.build_parts(fastrand::u64(..))?;
        exit::register(&consumer.0.buffer)?;
        start_core(core, consumer.config())?;
        Ok(consumer)
    }
}

/// Runs the core on a thread of its own.
pub(crate) fn start_core(core: ConsumerCore, config: &ConsumerConfig) -> Result<(), Error> {
    let connections = Arc::new(config.client.clone());
    let driver = Driver::new(core, connections, Clock::System(Instant::now()));
    driver.spawn_on(Arc::new(IoThread::start("kurier-consumer")?));
    Ok(())
}

#[doc(hidden)]
impl ConsumerBuilder {
    /// Reaches the settings that have no key.
    pub fn configure(mut self, change: impl FnOnce(&mut ConsumerConfig)) -> Self {
        change(&mut self.config);
        self
    }

    /// A consumer, and its core for the caller to drive.
    pub fn build_parts(mut self, seed: u64) -> Result<(Consumer, ConsumerCore), Error> {
        if let Some(error) = self.error {
            return Err(error);
        }
        self.config.resolve(&self.wanted)?;
        let buffer = Arc::new(FetchBuffer::for_consumer(&self.config));
        let handle = Handle {
            buffer: buffer.clone(),
            config: self.config.clone(),
            has_streams: self.config.has_streams.into(),
            is_subscriber: !matches!(self.wanted, Wanted::Partitions(_)),
        };
        let core = ConsumerCore::for_consumer(self.config, self.wanted, buffer, seed);
        Ok((Consumer(Arc::new(handle)), core))
    }
}
