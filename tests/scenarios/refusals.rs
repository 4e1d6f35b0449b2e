//! A record that cannot be written gets an error with its cause, and no other record suffers.

use kurier::{ErrorCode, ErrorKind, Fate, Record};
use kurier_tests::{Sample, assert_mentions, failure, millis};

use crate::backend;

#[test]
fn a_record_over_the_clients_limit_is_refused_at_once() {
    let test = backend().topic(1);
    let (_producer, topic) = test.producer(|b| b);
    let before = Sample::value("before").send(&topic);
    let error = topic.try_send(Record::new(&vec![0; 2 << 20])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RecordTooLarge);
    assert_mentions(error, &["max.request.size", "1048576"]);
    test.assert_holds([before, Sample::value("after").send(&topic)]);
}

#[test]
fn records_around_the_brokers_limit_fail_alone_or_are_written() {
    let test = backend().topic_with(1, |t| t.config("max.message.bytes", "2000"));
    let (producer, topic) = test.producer(|b| b.linger(millis(30_000)));
    // A lone record's batch takes 70 bytes besides its value.
    let sizes = (1830..2030).step_by(10).chain([1931, 10]);
    let (fitting, oversized): (Vec<_>, Vec<_>) = (sizes
        .map(|size| Sample::value(vec![1; size]).send(&topic)))
    .partition(|(sample, _)| sample.value.as_ref().unwrap().len() <= 1930);
    assert_eq!(
        producer.flush_blocking().unwrap_err().not_written(),
        oversized.len() as u64
    );
    for (sample, receipt) in oversized {
        let failure = failure(receipt);
        assert_eq!(
            (failure.fate(), failure.cause().kind()),
            (Fate::NotWritten, ErrorKind::RecordTooLarge)
        );
        assert_eq!(Sample::of(&failure.record(), false), sample);
        assert_mentions(failure, &["max.message.bytes"]);
    }
    test.assert_holds(fitting);
}

#[test]
fn a_partition_that_does_not_exist_is_named() {
    let test = backend().topic(2);
    let (_producer, topic) = test.producer(|b| b);
    let before = Sample::value("before").send_to(&topic, Some(1));
    let failure = failure(
        topic
            .send_blocking(Record::new("lost").partition(7))
            .unwrap(),
    );
    assert_eq!(
        (failure.fate(), failure.cause().kind()),
        (Fate::NotWritten, ErrorKind::UnknownPartition)
    );
    assert_mentions(failure, &["partition 7 does not exist", "has 2"]);
    let absurd = topic
        .try_send(Record::new("lost").partition(u32::MAX))
        .unwrap_err();
    assert_eq!(absurd.kind(), ErrorKind::UnknownPartition);
    test.assert_holds([before, Sample::value("after").send_to(&topic, Some(1))]);
}

#[test]
fn a_bad_or_missing_topic_is_named() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| {
        b.set("allow.auto.create.topics", "false")
            .set("topic.metadata.propagation.max.ms", "2000")
    });
    let illegal = producer.topic("two words").unwrap_err();
    assert_eq!(illegal.kind(), ErrorKind::InvalidTopic);
    assert_mentions(illegal, &["two words"]);

    let lost = producer
        .topic("no-such-topic")
        .unwrap()
        .send_blocking(Record::new("lost"))
        .unwrap();
    test.assert_holds([Sample::value("kept").send(&topic)]);
    let failure = failure(lost);
    assert_eq!(
        (failure.fate(), failure.cause().kind()),
        (Fate::NotWritten, ErrorKind::UnknownTopic)
    );
    assert_mentions(failure, &["no-such-topic", "create it"]);
}

#[test]
fn a_record_that_the_broker_finds_invalid_does_not_take_its_batch_with_it() {
    let test = backend().topic_with(1, |t| t.config("cleanup.policy", "compact"));
    let (producer, topic) = test.informed_producer(|b| {
        b.linger(millis(30_000))
            .set("retries", "20")
            .set("retry.backoff.max.ms", "200")
    });
    let first = Sample::numbered(1).send(&topic);
    let (_, keyless) = Sample::value("no key").send(&topic);
    let last = Sample::numbered(2).send(&topic);
    let failed = producer.flush_blocking().unwrap_err();
    assert_eq!(failure(keyless).fate(), Fate::NotWritten);
    if test.backend.is_at_least([2, 4]) {
        assert_eq!(
            (failed.not_written(), failed.cause().code()),
            (1, Some(ErrorCode::INVALID_RECORD))
        );
        test.assert_holds([first, last]);
    } else {
        // Older brokers do not say which record it was.
        assert_eq!(
            (failed.not_written(), failed.cause().code()),
            (3, Some(ErrorCode::CORRUPT_MESSAGE))
        );
    }
}
