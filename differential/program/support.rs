use std::fmt::Debug;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Statistics};

pub const PATIENCE: Duration = Duration::from_secs(30);
/// Nothing listens here.
pub const NOWHERE: (&str, &str) = ("bootstrap.servers", "127.0.0.1:1");

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub fn see(label: &str, value: impl Debug) {
    println!("{label}\t{}", format!("{value:?}").replace('\n', "\\n"));
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn variable(name: &str) -> String {
    std::env::var(name).expect("run this with `cargo xtask drop-in`")
}

/// The node's listener at this place: 0 is plain, 2 is TLS, 4 is SASL, and 5 is both.
pub fn listener(place: u16) -> String {
    format!(
        "127.0.0.1:{}",
        variable("KURIER_SECURE_PORT").parse::<u16>().unwrap() + place
    )
}

pub fn config(settings: Settings) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", listener(0))
        .set_log_level(RDKafkaLogLevel::Info);
    config.extend(
        settings
            .iter()
            .map(|&(key, value)| (key.to_owned(), value.to_owned())),
    );
    config
}

pub fn new_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{}-{}", env!("CARGO_PKG_NAME"), COUNT.fetch_add(1, Relaxed))
}

pub fn admin(settings: Settings) -> AdminClient<DefaultClientContext> {
    config(settings).create().unwrap()
}

pub fn topic(partitions: i32, settings: Settings) -> String {
    let name = new_name();
    create_topic(&name, partitions, settings);
    name
}

pub fn create_topic(name: &str, partitions: i32, settings: Settings) {
    let admin = admin(&[]);
    let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
    let topic = NewTopic {
        config: settings.to_vec(),
        ..topic
    };
    assert!(block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap()[0].is_ok());
    let is_served = |partition| {
        admin
            .inner()
            .fetch_watermarks(name, partition, PATIENCE)
            .is_ok()
    };
    assert!(eventually(|| is_served(0) && is_served(partitions - 1)));
}

pub fn stored(topic: &str, partitions: i32) -> Vec<witness::Stored> {
    witness::read(&listener(0), topic, partitions)
}

pub fn payloads(topic: &str) -> Vec<String> {
    stored(topic, 1)
        .into_iter()
        .map(|one| String::from_utf8(one.payload.unwrap()).unwrap())
        .collect()
}

pub fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        thread::sleep(millis(10));
    }
    true
}

pub fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

/// All of a message but its topic and the number of its time.
pub fn contents(message: &impl Message) -> String {
    let headers: Option<Vec<_>> = message.headers().map(|headers| headers.iter().collect());
    let time = format!("{:?}", message.timestamp()).replace(char::is_numeric, "");
    let place = (message.partition(), message.offset());
    format!(
        "{place:?} {time} {headers:?} {:?} {:?}",
        message.key(),
        message.payload()
    )
}

pub struct Report {
    pub error: Option<KafkaError>,
    pub message: OwnedMessage,
    pub opaque: usize,
    pub thread: ThreadId,
}

#[derive(Default)]
pub struct Heard {
    pub reports: Vec<Report>,
    pub errors: Vec<KafkaError>,
    pub logs: Vec<(u8, String)>,
    pub statistics: Vec<Statistics>,
}

/// A context that keeps all it is told. Clones share that.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Heard>>);

impl Recorder {
    pub fn heard<T>(&self, read: impl FnOnce(&mut Heard) -> T) -> T {
        read(&mut self.0.lock().unwrap())
    }

    pub fn count(&self) -> usize {
        self.heard(|heard| heard.reports.len())
    }

    pub fn outcomes(&self) -> Vec<Option<KafkaError>> {
        self.heard(|heard| {
            heard
                .reports
                .iter()
                .map(|report| report.error.clone())
                .collect()
        })
    }

    pub fn contents(&self) -> Vec<String> {
        self.heard(|heard| {
            heard
                .reports
                .iter()
                .map(|report| contents(&report.message))
                .collect()
        })
    }

    /// Each error of the client as a whole, once.
    pub fn errors(&self) -> std::collections::BTreeSet<String> {
        self.heard(|heard| heard.errors.iter().map(KafkaError::to_string).collect())
    }
}

impl ClientContext for Recorder {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, _: &str) {
        self.heard(|heard| heard.logs.push((level as u8, facility.to_owned())));
    }

    fn stats(&self, statistics: Statistics) {
        self.heard(|heard| heard.statistics.push(statistics));
    }

    fn error(&self, error: KafkaError, _: &str) {
        self.heard(|heard| heard.errors.push(error));
    }
}

impl ProducerContext for Recorder {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, opaque: usize) {
        let (error, message) = match result {
            Ok(message) => (None, message.detach()),
            Err((error, message)) => (Some(error.clone()), message.detach()),
        };
        let thread = thread::current().id();
        self.heard(|heard| {
            heard.reports.push(Report {
                error,
                message,
                opaque,
                thread,
            })
        });
    }
}

pub fn recorded<P: FromClientConfigAndContext<Recorder>>(settings: Settings) -> (P, Recorder) {
    let recorder = Recorder::default();
    (
        config(settings)
            .create_with_context(recorder.clone())
            .unwrap(),
        recorder,
    )
}

pub fn base(settings: Settings) -> (BaseProducer<Recorder>, Recorder) {
    recorded(settings)
}

pub fn record<'a>(topic: &'a str, payload: &'a str) -> BaseRecord<'a, str, str, usize> {
    BaseRecord::with_opaque_to(topic, 0).payload(payload)
}

pub fn send(
    producer: &BaseProducer<Recorder>,
    record: BaseRecord<str, str, usize>,
) -> Option<KafkaError> {
    producer.send(record).err().map(|(error, _)| error)
}

/// A producer that has had a record for this topic acknowledged, and has forgotten that.
pub fn warmed(settings: Settings, topic: &str) -> (BaseProducer<Recorder>, Recorder) {
    let (producer, recorder) = base(settings);
    assert_eq!(send(&producer, record(topic, "warm")), None);
    producer.flush(PATIENCE).unwrap();
    assert_eq!(recorder.outcomes(), [None]);
    recorder.heard(|heard| heard.reports.clear());
    (producer, recorder)
}
