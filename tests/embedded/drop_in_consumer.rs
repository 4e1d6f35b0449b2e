//! Consumers of rdkafka's API, in the cases that `differential` cannot script.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use kurier_mock::MockCluster;
use kurier_rdkafka::consumer::{
    BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance, RebalanceProtocol,
};
use kurier_rdkafka::error::KafkaResult;
use kurier_rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use kurier_rdkafka::types::RDKafkaRespErr;
use kurier_rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use kurier_tests::PATIENCE;

const TICK: Duration = Duration::from_millis(10);

fn cluster_with(topics: &[(&str, u32)]) -> MockCluster {
    let cluster = MockCluster::start(1).unwrap();
    for &(name, partitions) in topics {
        cluster.create_topic(name, partitions).unwrap();
    }
    cluster
}

fn config(cluster: &MockCluster) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", cluster.bootstrap())
        .set("group.id", "g")
        .set("auto.offset.reset", "earliest")
        .set("heartbeat.interval.ms", "50");
    config
}

fn write(cluster: &MockCluster, topic: &str, partition: i32, count: usize) {
    let producer: BaseProducer = config(cluster).create().unwrap();
    for _ in 0..count {
        let record = BaseRecord::<(), str>::to(topic).partition(partition);
        assert!(producer.send(record.payload("x")).is_ok());
    }
    producer.flush(PATIENCE).unwrap();
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to hold");
        sleep(TICK);
    }
}

#[track_caller]
fn next_offset<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> i64 {
    let mut polled = None;
    eventually(|| {
        polled = consumer.poll(TICK);
        polled.is_some()
    });
    polled.unwrap().unwrap().offset()
}

fn count_assigned<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> usize {
    consumer.assignment().unwrap().count()
}

#[test]
fn a_drop_commits_no_record_that_was_not_handed_over() {
    let cluster = cluster_with(&[("t", 1)]);
    write(&cluster, "t", 0, 100);
    for offset in 0..10 {
        let consumer: BaseConsumer = config(&cluster).create().unwrap();
        consumer.subscribe(&["t"]).unwrap();
        assert_eq!(next_offset(&consumer), offset);
    }
    assert_eq!(cluster.group_offset("g", "t", 0), Some(10));
}

#[test]
fn commits_go_on_in_a_topic_that_was_made_again() {
    let cluster = cluster_with(&[("t", 1)]);
    write(&cluster, "t", 0, 5);
    let consumer: BaseConsumer = config(&cluster)
        .set("enable.auto.commit", "false")
        .create()
        .unwrap();
    consumer.subscribe(&["t"]).unwrap();
    assert_eq!([(); 5].map(|()| next_offset(&consumer)), [0, 1, 2, 3, 4]);
    consumer.commit_consumer_state(CommitMode::Sync).unwrap();

    let mut by_hand = TopicPartitionList::new();
    by_hand.add_partition("t", 0);
    consumer.unsubscribe();
    eventually(|| consumer.poll(TICK).is_none() && count_assigned(&consumer) == 0);
    consumer.assign(&by_hand).unwrap();
    write(&cluster, "t", 0, 1);
    assert_eq!(next_offset(&consumer), 5);

    cluster.delete_topic("t").unwrap();
    cluster.create_topic("t", 1).unwrap();
    write(&cluster, "t", 0, 1);
    eventually(|| matches!(consumer.poll(TICK), Some(Ok(message)) if message.offset() == 0));
    consumer.commit_consumer_state(CommitMode::Sync).unwrap();
    assert_eq!(cluster.group_offset("g", "t", 0), Some(1));
}

#[test]
fn a_queue_that_was_paused_calls_back_once_it_is_resumed() {
    let cluster = cluster_with(&[("t", 1)]);
    let consumer: Arc<BaseConsumer> = Arc::new(config(&cluster).create().unwrap());
    let mut queue = consumer.split_partition_queue("t", 0).unwrap();
    let mut partition = TopicPartitionList::new();
    partition
        .add_partition_offset("t", 0, Offset::Beginning)
        .unwrap();
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    queue.set_nonempty_callback(move || _ = counter.fetch_add(1, SeqCst));
    consumer.assign(&partition).unwrap();
    write(&cluster, "t", 0, 1);
    eventually(|| calls.swap(0, SeqCst) > 0);
    while queue.poll(TICK).is_some() {}

    // The Fetch that the broker is holding brings the record to a partition that is paused.
    consumer.pause(&partition).unwrap();
    write(&cluster, "t", 0, 1);
    sleep(Duration::from_millis(2500));
    consumer.resume(&partition).unwrap();
    eventually(|| calls.load(SeqCst) > 0);
    assert_eq!(queue.poll(PATIENCE).unwrap().unwrap().offset(), 1);
}

#[test]
fn a_new_pattern_takes_effect_at_once_and_replays_nothing() {
    let cluster = cluster_with(&[("a", 1), ("b", 2)]);
    write(&cluster, "b", 0, 3);
    let consumer: BaseConsumer = config(&cluster)
        .set("auto.offset.reset", "latest")
        .create()
        .unwrap();
    for (pattern, partitions) in [("^a", 1), ("^b", 2)] {
        consumer.subscribe(&[pattern]).unwrap();
        eventually(|| {
            assert!(consumer.poll(TICK).is_none());
            count_assigned(&consumer) == partitions
        });
    }
    assert!(consumer.poll(Duration::from_millis(700)).is_none());
}

#[test]
fn a_program_that_is_slow_to_start_polling_gets_no_error() {
    let cluster = cluster_with(&[("t", 1)]);
    write(&cluster, "t", 0, 1);
    let mut config = config(&cluster);
    config
        .set("session.timeout.ms", "1500")
        .set("max.poll.interval.ms", "1500");
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&["t"]).unwrap();
    sleep(Duration::from_millis(2500));
    assert_eq!(next_offset(&consumer), 0);
}

#[test]
fn a_forbidden_topic_that_is_assigned_by_hand_gives_an_error() {
    let cluster = kurier_rdkafka::mocking::MockCluster::new(1).unwrap();
    cluster.create_topic("t", 1, 1).unwrap();
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    cluster.topic_error("t", refusal).unwrap();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers());
    let consumer: BaseConsumer = config.set("group.id", "g").create().unwrap();
    let mut partition = TopicPartitionList::new();
    partition.add_partition("t", 0);
    consumer.assign(&partition).unwrap();
    let error = consumer.poll(PATIENCE).unwrap().unwrap_err();
    assert_eq!(error.rdkafka_error_code(), Some(refusal.into()));
}

/// Stores an offset for each partition that is revoked, and keeps the results.
struct StoringAtRevokes(Arc<Mutex<Vec<KafkaResult<()>>>>);

impl ClientContext for StoringAtRevokes {}

impl ConsumerContext for StoringAtRevokes {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(list) = rebalance {
            for element in list.elements() {
                let stored = consumer.store_offset("t", element.partition(), 6);
                self.0.lock().unwrap().push(stored);
            }
        }
    }
}

#[test]
fn a_drop_during_a_cooperative_revoke_commits_every_partition() {
    let cluster = cluster_with(&[("t", 2)]);
    let mut config = config(&cluster);
    config.set("partition.assignment.strategy", "cooperative-sticky");
    let results = Arc::new(Mutex::new(Vec::new()));
    let first: BaseConsumer<_> = config
        .create_with_context(StoringAtRevokes(results.clone()))
        .unwrap();
    first.subscribe(&["t"]).unwrap();
    eventually(|| first.poll(TICK).is_none() && count_assigned(&first) == 2);
    let second: BaseConsumer = config.create().unwrap();
    second.subscribe(&["t"]).unwrap();
    // The second member's empty assignment comes with the first one's revoke, which is left waiting.
    eventually(|| {
        second.poll(TICK).is_none()
            && !matches!(second.rebalance_protocol(), RebalanceProtocol::None)
    });
    sleep(Duration::from_millis(100));

    drop(first);
    assert_eq!(*results.lock().unwrap(), [Ok(()), Ok(())]);
    assert_eq!(
        [0, 1].map(|partition| cluster.group_offset("g", "t", partition)),
        [Some(7); 2]
    );
}
