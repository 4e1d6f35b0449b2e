use kurier::{ErrorCode, ErrorKind, NewTopic, Record};
use kurier_tests::{assert_mentions, wait_until};

use crate::backend;

#[test]
fn a_topic_is_created_described_grown_and_deleted() {
    let test = backend().topic(2);
    let (client, name) = (&test.client, &test.name);
    let count = || {
        client
            .describe_topic(name)
            .wait()
            .map(|topic| topic.partitions().len())
    };
    assert_eq!(
        client
            .brokers()
            .wait()
            .unwrap()
            .iter()
            .map(|b| b.id())
            .collect::<Vec<_>>(),
        [1, 2, 3]
    );
    assert_eq!(count().unwrap(), 2);

    let again = client.create_topic(NewTopic::new(name)).wait().unwrap_err();
    assert_eq!(again.code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));
    client.grow_topic(name, 5).wait().unwrap();
    assert_eq!(count().unwrap(), 5);
    let shrunk = client.grow_topic(name, 3).wait().unwrap_err();
    assert_mentions(shrunk, &[name, "INVALID_PARTITIONS"]);

    client.delete_topic(name).wait().unwrap();
    assert_eq!(count().unwrap_err().kind(), ErrorKind::UnknownTopic);
}

#[test]
fn a_new_partition_takes_records_at_once() {
    let test = backend().topic(2);
    let (_producer, topic) = test.informed_producer(|b| b);
    test.client.grow_topic(&test.name, 3).wait().unwrap();
    let ack = topic
        .send_blocking(Record::new("x").partition(2))
        .unwrap()
        .wait()
        .unwrap();
    assert_eq!((ack.partition(), ack.offset()), (2, Some(0)));
    wait_until("keys use the new count", || {
        topic.partition_count() == Some(3)
    });
}

#[test]
fn a_missing_topic_is_created_for_a_record() {
    let mut test = backend().topic(1);
    test.client.delete_topic(&test.name).wait().unwrap();
    test.name += "-auto";
    let (_producer, topic) = test.producer(|b| b);
    topic
        .send_blocking(Record::new("first"))
        .unwrap()
        .wait()
        .unwrap();
    assert_eq!(test.values(), ["first"]);
}

#[test]
fn ready_passes_for_a_topic_that_exists_and_creates_none() {
    let test = backend().topic(3);
    let (producer, topic) = test.producer(|b| b);
    producer.ready().wait().unwrap();
    kurier_tests::wait_until("every broker knows the topic", || {
        topic.ready().wait().is_ok()
    });
    let missing = producer.topic(&format!("{}-missing", test.name)).unwrap();
    for _ in 0..2 {
        assert_eq!(
            missing.ready().wait().unwrap_err().kind(),
            ErrorKind::UnknownTopic
        );
    }
}
