//! When batches go, and where their records do.

use std::time::Duration;

use kurier::{ErrorKind, KeylessStrategy, Partitioner, Record, TopicView};
use kurier_mock::RequestKind;
use kurier_tests::{PATIENCE, Sample, assert_mentions, failure, millis};

use crate::backend;

const LONG_LINGER: Duration = Duration::from_secs(50);

#[test]
fn a_full_batch_goes_without_its_linger_and_the_rest_waits_for_it() {
    let test = backend().topic(1);
    let (producer, topic) = test.informed_producer(|b| {
        b.linger(LONG_LINGER)
            .batch_size(1000)
            .set("max.in.flight.requests.per.connection", "1")
    });
    test.mock().set_latency(1, millis(20)).unwrap();
    let mut receipts: Vec<_> = (0..9)
        .map(|_| topic.try_send(Record::new(&[0; 100])).unwrap())
        .collect();
    let last = receipts.pop().unwrap();
    receipts
        .into_iter()
        .for_each(|receipt| _ = receipt.wait().unwrap());
    std::thread::sleep(millis(100));
    assert!(last.outcome().is_none());
    producer.flush_blocking().unwrap();
    assert_eq!(last.outcome().unwrap().unwrap().offset(), Some(8));
    assert_eq!(test.mock().stats(&test.name).unwrap()[0].batches(), 2);
}

#[test]
fn one_request_carries_all_of_a_brokers_partitions() {
    let test = backend().topic(200);
    let (producer, topic) =
        test.informed_producer(|b| b.linger(LONG_LINGER).keyless(KeylessStrategy::RoundRobin));
    (0..1000).for_each(|_| drop(topic.try_send(Record::new("x")).unwrap()));
    producer.flush_blocking().unwrap();
    assert_eq!(test.mock().requests(RequestKind::Produce), 3);
    assert!(
        test.mock()
            .stats(&test.name)
            .unwrap()
            .iter()
            .all(|p| (p.records(), p.batches()) == (5, 1))
    );
}

#[test]
fn sticky_strategies_fill_whole_batches_and_classic_never_repeats() {
    use KeylessStrategy::*;
    for strategy in [ClassicSticky, UniformSticky, AdaptiveSticky] {
        let test = backend().topic(3);
        let (producer, topic) =
            test.informed_producer(|b| b.linger(LONG_LINGER).batch_size(1000).keyless(strategy));
        // With the brokers paused nothing drains, so only the strategy ends a batch.
        (1..=3).for_each(|id| test.mock().pause_broker(id).unwrap());
        let receipts: Vec<_> = (0..800)
            .map(|_| topic.try_send(Record::new(&[0; 100])).unwrap())
            .collect();
        (1..=3).for_each(|id| test.mock().resume_broker(id).unwrap());
        producer.flush_blocking().unwrap();
        let partitions: Vec<_> = receipts
            .into_iter()
            .map(|r| r.wait().unwrap().partition())
            .collect();
        let runs: Vec<_> = partitions
            .chunk_by(|a, b| a == b)
            .map(<[u32]>::len)
            .collect();
        assert!(
            runs.len() > 10 && runs.iter().all(|run| run % 8 == 0),
            "{strategy}: {runs:?}"
        );
        assert_eq!(
            runs.len() == 100,
            strategy == ClassicSticky,
            "{strategy}: {runs:?}"
        );
    }
}

#[test]
fn a_partition_whose_batches_stay_open_longer_gets_no_more_than_its_share() {
    for strategy in [
        KeylessStrategy::UniformSticky,
        KeylessStrategy::AdaptiveSticky,
    ] {
        let test = backend().topic(3);
        let (producer, topic) = test.informed_producer(|b| b.linger(LONG_LINGER).keyless(strategy));
        let send = || topic.try_send(Record::new(&[0; 1000])).unwrap();
        for _turn in 0..900 {
            let first = send();
            producer.flush_blocking().unwrap();
            // 16 more fill the window. As on a slow broker, partition 0's batch stays open for 13 windows.
            let more = if first.wait().unwrap().partition() == 0 {
                220
            } else {
                16
            };
            (0..more).for_each(|_| drop(send()));
            producer.flush_blocking().unwrap();
        }
        let stats = test.mock().stats(&test.name).unwrap();
        let all: u64 = stats.iter().map(|partition| partition.records()).sum();
        assert!(
            (25..42).contains(&(100 * stats[0].records() / all)),
            "{strategy}: {stats:?}"
        );
    }
}

#[test]
fn round_robin_leaves_keyed_records_alone_unless_keys_are_ignored() {
    for (ignore, expected) in [("false", 1), ("true", 6)] {
        let test = backend().topic(6);
        let (producer, topic) = test.informed_producer(|b| {
            b.keyless(KeylessStrategy::RoundRobin)
                .set("partitioner.ignore.keys", ignore)
        });
        (0..60).for_each(|_| drop(topic.try_send(Record::new("x").key("one key")).unwrap()));
        producer.flush_blocking().unwrap();
        assert_eq!(
            test.mock()
                .stats(&test.name)
                .unwrap()
                .iter()
                .filter(|p| p.records() > 0)
                .count(),
            expected
        );
    }
}

#[test]
fn keyless_records_avoid_a_partition_with_no_leader() {
    for &strategy in KeylessStrategy::ALL {
        let test = backend().topic(3);
        test.mock().move_leader(&test.name, 1, None).unwrap();
        let (producer, topic) = test.producer(|b| b.keyless(strategy).batch_size(200));
        (0..500).for_each(|_| drop(topic.try_send(Record::new(&[0; 50])).unwrap()));
        producer.close_blocking(PATIENCE).unwrap();
        assert_eq!(test.mock().stats(&test.name).unwrap()[1].records(), 0);
    }
}

struct ByValue;

impl Partitioner for ByValue {
    fn partition(&self, record: &Record<'_>, topic: &TopicView<'_>) -> Option<u32> {
        assert_ne!(std::thread::current().name(), Some("kurier-io"));
        match record.value_bytes()? {
            b"last" => Some(topic.partition_count() - 1),
            b"beyond" => Some(99),
            b"panic" => panic!("as the test intends"),
            _ => None,
        }
    }
}

#[test]
fn a_custom_partitioner_is_honoured_and_its_mistakes_fail_one_record() {
    let test = backend().topic(12);
    (1..=3).for_each(|id| test.mock().pause_broker(id).unwrap());
    let (_producer, topic) = test.producer(|b| b.partitioner(ByValue));
    let keyed = Sample {
        key: Some("order-1001".into()),
        ..Sample::value("hashed")
    };
    let mut sent = vec![Sample::value("last").send(&topic), keyed.send(&topic)];
    let staged = ["beyond", "panic"].map(|value| topic.try_send(Record::new(value)).unwrap());
    sent.push(Sample::value("last").send_to(&topic, Some(3)));
    (1..=3).for_each(|id| test.mock().resume_broker(id).unwrap());

    let [beyond, panicked] = staged.map(failure);
    assert_mentions(beyond, &["chose partition 99"]);
    assert_mentions(panicked, &["panicked"]);
    test.assert_holds(sent);
    assert_eq!(
        test.read()
            .iter()
            .map(|m| m.partition())
            .collect::<Vec<_>>(),
        [3, 6, 11]
    );
    assert_eq!(
        topic.try_send(Record::new("panic")).unwrap_err().kind(),
        ErrorKind::Partitioner
    );
}
