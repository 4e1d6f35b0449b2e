use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kurier_admin::Client;
use kurier_cluster::config::{Dialect, load_file, set};
use kurier_cluster::io::{Driver, GuestDriver, IoThread};
use kurier_cluster::{Clock, Error, Resolver, SaslMechanism, SecurityProtocol, TokenSource};
use kurier_keys::KeyHash;
use kurier_protocol::Compression;
use tokio::runtime::Handle;

use crate::accumulator::{CompletedBatch, CompletionHook, FailureCallback, RecordAccumulator};
use crate::config::{Acks, Config};
use crate::core::Core;
use crate::outcome::DeliveryError;
use crate::partitioner::{KeylessStrategy, Partitioner, ResizePolicy};
use crate::producer::Producer;

const IO_THREAD_NAME: &str = "kurier-io";

/// Settings for a [`Producer`] or a [`Client`]. Of two that set the same thing, the later wins.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    config: Config,
    /// The first bad setting, which `build` reports.
    error: Option<Error>,
    runtime: Option<Handle>,
    on_failure: Option<FailureCallback>,
    on_batch: Option<Arc<dyn Fn(CompletedBatch) + Send + Sync>>,
}

impl Producer {
    /// Starts on the settings. `bootstrap` is `host:port`, or several separated by commas.
    pub fn builder(bootstrap: impl AsRef<str>) -> Builder {
        Builder::new(bootstrap)
    }
}

impl Builder {
    /// Starts from the defaults. `bootstrap` is `host:port`, or several separated by commas.
    pub fn new(bootstrap: impl AsRef<str>) -> Self {
        Self {
            config: Config::default(),
            error: None,
            runtime: None,
            on_failure: None,
            on_batch: None,
        }
        .set("bootstrap.servers", bootstrap)
    }

    /// Sets one of Kafka's keys. An unknown key or a bad value fails [`Builder::build`].
    ///
    /// librdkafka's own names for settings, such as `message.timeout.ms`, work too. librdkafka puts
    /// keys on other partitions than Java does, so after such a name records with a key are
    /// refused unless [`Builder::key_hash`] or a file says which hash is meant.
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let outcome = set(&mut self.config, key.as_ref(), value.as_ref());
        self.error = self.error.or(outcome.err());
        self
    }

    /// Loads a Java client's `.properties` file as Kafka's own tools read it, in ISO-8859-1. Keys
    /// are hashed with murmur2, as they are in Java.
    ///
    /// The application's own keys are ignored, with one warning. A near miss of a real key is
    /// refused, and so is a key that only librdkafka has, since the file may be librdkafka's.
    pub fn java_properties(self, path: impl AsRef<Path>) -> Self {
        self.load(path.as_ref(), Dialect::Java)
    }

    /// Loads a librdkafka or kcat file. Keys are hashed with CRC32, as they are there, unless a hash
    /// is set; and later calls of [`Builder::set`] have librdkafka's meanings. Other defaults stay
    /// kurier's.
    pub fn librdkafka_properties(self, path: impl AsRef<Path>) -> Self {
        self.load(path.as_ref(), Dialect::Librdkafka)
    }

    fn load(mut self, path: &Path, dialect: Dialect) -> Self {
        let outcome = load_file(&mut self.config, path, dialect);
        Self {
            error: self.error.or(outcome.err()),
            ..self
        }
    }

    /// Turns on TLS, SASL or both (`security.protocol`). The `ssl.*` keys name certificates; with
    /// none, the system's CAs are trusted.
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
            let sasl = &mut config.client.security.sasl;
            sasl.use_password(mechanism, user.into(), password.into());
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

    /// Makes the producer transactional (`transactional.id`). See [`Producer::transaction`].
    pub fn transactional_id(self, id: impl Into<String>) -> Self {
        self.set("transactional.id", id.into())
    }

    /// How long a batch that is not full waits for more records (`linger.ms`, 5 ms).
    pub fn linger(self, linger: Duration) -> Self {
        self.configure(|config| config.linger = linger)
    }

    /// The most bytes in a batch, before compression (`batch.size`, 256 KiB). It is held to
    /// `max.request.size` and to half of `buffer.memory`. Once it is set, it is also how many bytes a
    /// sticky strategy gives one partition, in place of 16 KiB.
    pub fn batch_size(self, bytes: usize) -> Self {
        self.configure(|config| config.set_batch_size(bytes))
    }

    /// The most bytes in a request, and so the largest record (`max.request.size`, 1 MiB).
    pub fn max_request_size(self, bytes: usize) -> Self {
        self.configure(|config| config.max_request_size = bytes)
    }

    /// The bytes that all batches may hold together (`buffer.memory`, 32 MiB).
    pub fn buffer_memory(self, bytes: usize) -> Self {
        self.configure(|config| config.buffer_memory = bytes)
    }

    /// The bytes that one broker's partitions may hold, so that a stalled broker cannot take them
    /// all (`buffer.memory.per.broker`). The default, 0, is no cap.
    pub fn buffer_memory_per_broker(self, bytes: usize) -> Self {
        self.configure(|config| config.buffer_memory_per_broker = (bytes > 0).then_some(bytes))
    }

    /// How long [`Topic::send`](crate::Topic::send) waits for room (`max.block.ms`, 60 s).
    pub fn max_block(self, wait: Duration) -> Self {
        self.configure(|config| config.max_block = wait)
    }

    /// The codec (`compression.type`, none).
    pub fn compression(self, codec: Compression) -> Self {
        self.configure(|config| config.compression = codec)
    }

    /// How many replicas must hold a record (`acks`, all). Fewer turns idempotence off.
    pub fn acks(self, acks: Acks) -> Self {
        self.configure(|config| config.acks = acks)
    }

    /// Whether retries are kept from doubling or reordering records (`enable.idempotence`, on).
    pub fn idempotence(self, on: bool) -> Self {
        self.configure(|config| config.idempotence = Some(on))
    }

    /// Stops a partition at its first failed record, so that its log has no gap (`stop.on.failure`,
    /// off). See [`Topic::resume`](crate::Topic::resume).
    pub fn stop_on_failure(self, on: bool) -> Self {
        self.configure(|config| config.stop_on_failure = on)
    }

    /// The longest from a send to its outcome (`delivery.timeout.ms`, 120 s). It must be longer
    /// than linger. [`Duration::MAX`] waits for ever.
    pub fn delivery_timeout(self, timeout: Duration) -> Self {
        self.configure(|config| config.set_delivery_timeout(timeout))
    }

    /// How long to wait for a broker's answer before reconnecting (`request.timeout.ms`, 30 s).
    pub fn request_timeout(self, timeout: Duration) -> Self {
        self.configure(|config| config.client.request_timeout = timeout)
    }

    /// The name in brokers' logs and quotas (`client.id`).
    pub fn client_id(self, id: impl Into<String>) -> Self {
        self.configure(|config| config.client.client_id = id.into())
    }

    /// How a key picks its partition (`partitioner.key.hash`, murmur2).
    pub fn key_hash(self, hash: KeyHash) -> Self {
        self.configure(|config| config.set_key_hash(hash))
    }

    /// What keyed records do when a topic's partition count changes (`partitioner.on.resize`,
    /// follow).
    pub fn on_resize(self, policy: ResizePolicy) -> Self {
        self.configure(|config| config.on_resize = policy)
    }

    /// Holds this count for a topic's keys from the start (`partitioner.pinned.partitions`).
    /// Otherwise the count that is held is the first one seen, which a restart forgets.
    pub fn pin_partitions(self, topic: impl Into<String>, partitions: u32) -> Self {
        self.configure(|config| {
            config.pinned_partitions.insert(topic.into(), partitions);
        })
    }

    /// Samples keys in fixed memory, for [`Topic::key_load`](crate::Topic::key_load) and a warning
    /// of skew (`hot.keys.enable`, off). The warning names no key unless `hot.keys.log` is set.
    pub fn track_hot_keys(self, on: bool) -> Self {
        self.configure(|config| config.track_hot_keys = on)
    }

    /// Where records without a key go (`partitioner.keyless`, adaptive sticky).
    pub fn keyless(self, strategy: KeylessStrategy) -> Self {
        self.configure(|config| config.keyless = strategy)
    }

    /// Chooses partitions in place of the key hash and the keyless strategy.
    pub fn partitioner(self, partitioner: impl Partitioner) -> Self {
        self.configure(|config| config.partitioner = Some(Arc::new(partitioner)))
    }

    /// Looks up brokers' host names in place of the system.
    pub fn resolver(self, resolver: impl Resolver) -> Self {
        self.configure(|config| config.client.resolver = Some(Arc::new(resolver)))
    }

    /// Is called for each record that fails, whether or not its receipt was kept.
    ///
    /// It runs on a thread of its own, and flush and close wait for it. A batch holds its buffer
    /// memory until its calls are over, so a slow callback slows senders. A panic in it is caught.
    /// Inside it, a call that would wait for room, flush or close returns an error.
    pub fn on_failure(self, callback: impl Fn(&DeliveryError) + Send + Sync + 'static) -> Self {
        Self {
            on_failure: Some(Arc::new(callback)),
            ..self
        }
    }

    /// Runs the producer's I/O on this Tokio runtime, which needs its I/O and time drivers, and
    /// saves a thread hop.
    ///
    /// A blocking call that would stop the runtime then returns an error. When the runtime
    /// shuts down, the producer moves to a thread of its own and carries on.
    pub fn runtime(self, runtime: Handle) -> Self {
        Self {
            runtime: Some(runtime),
            ..self
        }
    }

    /// Starts a producer. It waits for no network and needs no runtime.
    pub fn build(self) -> Result<Producer, Error> {
        let runtime = self.runtime.clone();
        let clock = Clock::System(Instant::now());
        let (producer, core) = self.build_parts(clock.clone(), fastrand::u64(..))?;
        let driver = Driver::new(core, Arc::new(producer.config().client.clone()), clock);
        let guest = match runtime {
            Some(runtime) => Some(GuestDriver::spawn(driver, &runtime, IO_THREAD_NAME)),
            None => {
                driver.spawn_on(Arc::new(IoThread::start(IO_THREAD_NAME)?));
                None
            }
        };
        crate::exit::register(producer.accumulator(), guest)?;
        Ok(producer)
    }

    /// Starts a [`Client`] with the settings that concern connections. The rules between the
    /// producer's own settings do not apply to it.
    pub fn build_client(self) -> Result<Client, Error> {
        self.check_settings()?;
        Client::start(Arc::new(self.config.resolve_client()?), Vec::new())
    }

    fn resolved(&self) -> Result<Config, Error> {
        self.check_settings()
            .and_then(|()| self.config.clone().resolve())
    }
}

#[doc(hidden)]
impl Builder {
    /// Reaches the settings that have no key.
    pub fn configure(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.config);
        self
    }

    /// The settings as they have been given so far.
    pub fn settings(&self) -> &Config {
        &self.config
    }

    /// The first key or value that was refused.
    pub fn check_settings(&self) -> Result<(), Error> {
        self.error.clone().map_or(Ok(()), Err)
    }

    /// Takes every finished batch, in place of the failure callback. It runs on the I/O task, so it
    /// must only hand the batch on.
    pub fn on_batch(self, hook: impl Fn(CompletedBatch) + Send + Sync + 'static) -> Self {
        Self {
            on_batch: Some(Arc::new(hook)),
            ..self
        }
    }

    /// A producer, and its core for the caller to drive.
    pub fn build_parts(self, clock: Clock, seed: u64) -> Result<(Producer, Core), Error> {
        let config = self.resolved()?;
        let accumulator = Arc::new(RecordAccumulator::new(
            config,
            clock,
            self.runtime.as_ref(),
            seed,
        ));
        if let Some(hook) = self.on_batch {
            let deliver = Box::new(move |batch| hook(batch));
            accumulator.set_hook(CompletionHook {
                wants_successes: true,
                deliver,
            });
        } else if let Some(callback) = self.on_failure {
            accumulator.start_callbacks(callback)?;
        }
        Ok((
            Producer::new(accumulator.clone()),
            Core::new(accumulator, !seed),
        ))
    }
}

/// It has no bootstrap servers, so a file of settings or [`Builder::set`] must give them.
impl Default for Builder {
    fn default() -> Self {
        Self::new("")
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
