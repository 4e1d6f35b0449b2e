use std::sync::{Arc, Mutex};
use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::Producer;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, Statistics, TopicPartitionList};

pub use crate::support::*;

pub const COOPERATIVE: (&str, &str) = ("partition.assignment.strategy", "cooperative-sticky");
pub const NO_AUTO_COMMIT: (&str, &str) = ("enable.auto.commit", "false");
pub const NO_AUTO_STORE: (&str, &str) = ("enable.auto.offset.store", "false");
pub const EOF: (&str, &str) = ("enable.partition.eof", "true");

pub type Member = BaseConsumer<Journal>;
type Hook = Box<dyn Fn(&Member, &Rebalance<'_>) + Send + Sync>;

/// A context that writes down what it is told.
#[derive(Default)]
pub struct Journal {
    lines: Mutex<Vec<String>>,
    pub errors: Mutex<Vec<KafkaError>>,
    pub commits: Mutex<Vec<(KafkaResult<()>, Vec<(i32, Offset)>)>>,
    pub statistics: Mutex<Option<Statistics>>,
    /// It runs in `pre_rebalance`.
    hook: Option<Hook>,
}

impl Journal {
    pub fn with(hook: impl Fn(&Member, &Rebalance<'_>) + Send + Sync + 'static) -> Self {
        Self {
            hook: Some(Box::new(hook)),
            ..Self::default()
        }
    }

    pub fn note(&self, line: String) {
        self.lines.lock().unwrap().push(line);
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.lock().unwrap())
    }

    pub fn count(&self, start: &str) -> usize {
        self.lines
            .lock()
            .unwrap()
            .iter()
            .filter(|line| line.starts_with(start))
            .count()
    }

    /// Which partitions a member gets depends on its random id, so only their number is noted.
    fn note_rebalance(&self, when: &str, consumer: &Member, rebalance: &Rebalance<'_>) {
        let (kind, count) = match rebalance {
            Rebalance::Assign(list) => ("assign", list.count()),
            Rebalance::Revoke(list) => ("revoke", list.count()),
            Rebalance::Error(_) => ("error", 0),
        };
        let lost = if when == "pre" && consumer.assignment_lost() {
            ", lost"
        } else {
            ""
        };
        let assigned = consumer.assignment().map_or(0, |list| list.count());
        self.note(format!("{when} {kind} {count}, has {assigned}{lost}"));
    }
}

impl ClientContext for Journal {
    fn error(&self, error: KafkaError, _: &str) {
        self.errors.lock().unwrap().push(error);
    }

    fn stats(&self, statistics: Statistics) {
        *self.statistics.lock().unwrap() = Some(statistics);
    }
}

impl ConsumerContext for Journal {
    fn pre_rebalance(&self, consumer: &Member, rebalance: &Rebalance<'_>) {
        self.note_rebalance("pre", consumer, rebalance);
        if let Some(hook) = &self.hook {
            hook(consumer, rebalance);
        }
    }

    fn post_rebalance(&self, consumer: &Member, rebalance: &Rebalance<'_>) {
        self.note_rebalance("post", consumer, rebalance);
    }

    fn commit_callback(&self, result: KafkaResult<()>, list: &TopicPartitionList) {
        self.commits.lock().unwrap().push((result, offsets(list)));
    }
}

pub fn consumer_config(group: &str, settings: Settings) -> ClientConfig {
    let mut base = vec![
        ("group.id", group),
        ("auto.offset.reset", "earliest"),
        ("fetch.wait.max.ms", "50"),
    ];
    if !settings.contains(&("group.protocol", "consumer")) {
        base.extend([
            ("heartbeat.interval.ms", "100"),
            ("session.timeout.ms", "6000"),
        ]);
    }
    config(&[&base, settings].concat())
}

pub fn consumer(group: &str, settings: Settings) -> Member {
    consumer_config(group, settings)
        .create_with_context(Journal::default())
        .unwrap()
}

pub fn hooked(group: &str, settings: Settings, journal: Journal) -> Arc<Member> {
    Arc::new(
        consumer_config(group, settings)
            .create_with_context(journal)
            .unwrap(),
    )
}

pub fn subscriber(group: &str, topic: &str, settings: Settings) -> Member {
    let consumer = consumer(group, settings);
    consumer.subscribe(&[topic]).unwrap();
    consumer
}

/// A consumer in a new group, which reads partition 0 from this offset.
pub fn assigned(topic: &str, offset: Offset, settings: Settings) -> Member {
    let consumer = consumer(&new_name(), settings);
    consumer.assign(&list(topic, &[(0, offset)])).unwrap();
    consumer
}

/// A new topic, with this many records in each partition.
pub fn filled(partitions: i32, each: i64) -> String {
    let topic = topic(partitions, &[]);
    append(&topic, 0..partitions, each);
    topic
}

/// The record with index N in each partition has the time 1,000 (N + 1).
pub fn append(topic: &str, partitions: std::ops::Range<i32>, each: i64) {
    let (producer, recorder) = base(&[("enable.idempotence", "true")]);
    for partition in partitions {
        for index in 0..each {
            let record = record(topic, "x")
                .partition(partition)
                .timestamp(1000 * (index + 1));
            assert_eq!(send(&producer, record), None);
        }
    }
    producer.flush(PATIENCE).unwrap();
    assert!(recorder.outcomes().iter().all(Option::is_none));
}

pub fn list(topic: &str, offsets: &[(i32, Offset)]) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for &(partition, offset) in offsets {
        list.add_partition_offset(topic, partition, offset).unwrap();
    }
    list
}

pub fn first_partition(topic: &str) -> TopicPartitionList {
    list(topic, &[(0, Offset::Invalid)])
}

pub fn offsets(list: &TopicPartitionList) -> Vec<(i32, Offset)> {
    list.elements()
        .iter()
        .map(|element| (element.partition(), element.offset()))
        .collect()
}

pub fn offsets_and_errors(list: TopicPartitionList) -> Vec<(i32, Offset, KafkaResult<()>)> {
    list.elements()
        .iter()
        .map(|element| (element.partition(), element.offset(), element.error()))
        .collect()
}

/// What a group has stored for partition 0, as another consumer sees it.
pub fn committed(group: &str, topic: &str) -> Offset {
    let stored = consumer(group, &[]).committed_offsets(first_partition(topic), PATIENCE);
    stored.unwrap().elements()[0].offset()
}

pub fn position(consumer: &Member) -> Vec<(i32, Offset)> {
    offsets(&consumer.position().unwrap())
}

#[track_caller]
pub fn next<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> KafkaResult<BorrowedMessage<'_>> {
    let start = Instant::now();
    loop {
        assert!(start.elapsed() < PATIENCE, "nothing has come");
        if let Some(item) = consumer.poll(millis(50)) {
            return item;
        }
    }
}

/// The offsets of the next records, and the errors among them.
#[track_caller]
pub fn take<C: ConsumerContext>(consumer: &BaseConsumer<C>, count: usize) -> Vec<KafkaResult<i64>> {
    let mut items = Vec::new();
    while items.len() < count {
        items.push(next(consumer).map(|message| message.offset()));
    }
    items
}

/// All that comes within this many milliseconds.
pub fn take_for(consumer: &Member, time: u64) -> Vec<KafkaResult<i64>> {
    let start = Instant::now();
    let mut items = Vec::new();
    while start.elapsed() < millis(time) {
        items.extend(
            consumer
                .poll(millis(20))
                .map(|item| item.map(|message| message.offset())),
        );
    }
    items
}

/// Polls the consumers in turn, and expects no error.
#[track_caller]
pub fn poll_until(consumers: &[&Member], mut holds: impl FnMut() -> bool) {
    assert!(eventually(|| {
        for consumer in consumers {
            consumer.poll(millis(0)).transpose().unwrap();
        }
        holds()
    }));
}

pub fn count_assigned(consumer: &Member) -> usize {
    consumer.assignment().unwrap().count()
}
