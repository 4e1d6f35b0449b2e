//! A topic grows from 6 to 12 partitions under a live producer.

use kurier::{Builder, Error, ErrorKind, KeyHash, Record, ResizePolicy, Topic};
use kurier_tests::{Fixture, assert_mentions, failure, millis, wait_until};

use crate::backend;

/// Its partition is 0 of 6, and 6 of 12.
fn order() -> Record<'static> {
    Record::new("PAID").key("order-1001")
}

fn partition(topic: &Topic, record: Record<'_>) -> Result<u32, Error> {
    Ok(topic.send_blocking(record)?.wait().unwrap().partition())
}

fn grown(settings: impl FnOnce(Builder) -> Builder) -> (Fixture, Topic) {
    let test = backend().topic(6);
    let (_, topic) = test.producer(|b| settings(b.set("metadata.max.age.ms", "100")));
    assert_eq!(partition(&topic, order()).unwrap(), 0);
    test.client.grow_topic(&test.name, 12).wait().unwrap();
    wait_until("the producer has seen it", || {
        topic.partition_count() == Some(12)
    });
    (test, topic)
}

#[test]
fn by_default_keys_follow_the_new_count() {
    let (_test, topic) = grown(|b| b);
    assert_eq!(
        (
            partition(&topic, order()).unwrap(),
            topic.key_partition_count()
        ),
        (6, Some(12))
    );
}

#[test]
fn a_held_count_keeps_keys_in_place_until_the_new_one_is_adopted() {
    let (_test, topic) = grown(|b| {
        b.on_resize(ResizePolicy::Hold)
            .set("partitioner.keyless", "round-robin")
    });
    assert_eq!(
        (
            partition(&topic, order()).unwrap(),
            topic.key_partition_count()
        ),
        (0, Some(6))
    );
    let keyless = (0..12).map(|_| partition(&topic, Record::new("x")).unwrap());
    assert_eq!(keyless.max(), Some(11));
    topic.adopt_partition_count_blocking(12).unwrap();
    assert_eq!(partition(&topic, order()).unwrap(), 6);
}

#[test]
fn keyed_records_alone_are_refused_until_the_new_count_is_adopted() {
    let (_test, topic) = grown(|b| b.set("partitioner.on.resize", "refuse"));
    let refusal = partition(&topic, order()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::PartitionCountChanged);
    assert_mentions(refusal, &["over 6 partitions", "adopt_partition_count(12)"]);
    assert_eq!(partition(&topic, order().partition(9)).unwrap(), 9);
    partition(&topic, Record::new("x")).unwrap();
    topic.adopt_partition_count_blocking(12).unwrap();
    assert_eq!(partition(&topic, order()).unwrap(), 6);
}

#[test]
fn adopting_learns_of_the_growth_and_stores_what_was_lingering_first() {
    let test = backend().topic(6);
    let (producer, topic) =
        test.informed_producer(|b| b.on_resize(ResizePolicy::Hold).linger(millis(50_000)));
    let before = topic.send_blocking(order()).unwrap();
    test.client.grow_topic(&test.name, 12).wait().unwrap();
    topic.adopt_partition_count_blocking(12).unwrap();
    assert_eq!(before.outcome().unwrap().unwrap().partition(), 0);
    let after = topic.send_blocking(order()).unwrap();
    producer.flush_blocking().unwrap();
    assert_eq!(after.wait().unwrap().partition(), 6);
}

#[test]
fn a_pinned_count_holds_from_the_start_and_cannot_exceed_the_topics() {
    let test = backend().topic(12);
    let brief = |b: Builder| b.set("topic.metadata.propagation.max.ms", "1000");
    let (_, topic) =
        test.producer(|b| b.set("partitioner.pinned.partitions", format!("{}:6", test.name)));
    assert_eq!(partition(&topic, order()).unwrap(), 0);

    let (_, topic) = test.producer(|b| brief(b.pin_partitions(&test.name, 13)));
    let refusal = topic.send_blocking(order()).map(failure);
    let refusal = refusal.map_or_else(|error| error, |failed| failed.cause().clone());
    assert_eq!(refusal.kind(), ErrorKind::PartitionCountChanged);
    assert_mentions(
        topic.adopt_partition_count_blocking(14).unwrap_err(),
        &["12 partitions", "grow"],
    );
    assert_eq!(topic.key_partition_count(), Some(13));
}

#[test]
fn consistent_hashes_place_keys_as_the_library_says() {
    let test = backend().topic(13);
    for hash in [KeyHash::Jump, KeyHash::Ketama] {
        let (_, topic) = test.producer(|b| b.set("partitioner.key.hash", hash.name()));
        let send = |n: u8| (n, topic.send_blocking(Record::new("x").key(&[n])).unwrap());
        for (n, receipt) in (0..100).map(send).collect::<Vec<_>>() {
            assert_eq!(
                Some(receipt.wait().unwrap().partition()),
                hash.partition(Some(&[n]), 13)
            );
        }
    }
}
