//! `stop.on.failure`

use kurier::{ErrorCode, ErrorKind, Fate, Record};
use kurier_checker::Promise;
use kurier_mock::Fault;
use kurier_tests::{assert_mentions, failure, millis};

use super::promising;
use crate::backend;

#[test]
fn a_partition_stops_at_its_first_failure_until_it_is_resumed() {
    let test = backend().topic(2);
    let mut run = promising(Promise::Gapless, &test, |b| b.stop_on_failure(true));
    run.round_trip(0).unwrap();
    test.mock().pause_broker(1).unwrap();
    test.mock().inject(
        Fault::error(ErrorCode::POLICY_VIOLATION)
            .partition(0)
            .after(1),
    );
    run.send(0, 10);
    test.mock().resume_broker(1).unwrap();
    assert_eq!(run.settle().unwrap_err().cause().kind(), ErrorKind::Stopped);
    assert_eq!(run.failures[0].cause().kind(), ErrorKind::Rejected);

    assert_mentions(
        run.offer(Some(0)).unwrap_err(),
        &["partition 0", "resume", "POLICY_VIOLATION"],
    );
    run.round_trip(1).unwrap();
    assert_eq!(
        run.topic
            .stops()
            .iter()
            .map(|stop| stop.partition())
            .collect::<Vec<_>>(),
        [Some(0)]
    );
    run.topic.resume(0);
    run.history.resumed();
    assert_eq!(run.round_trip(0).unwrap().offset(), Some(2));
    assert_eq!(run.judge(&test), [4, 9, 0]);
}

#[test]
fn records_behind_an_invalid_one_in_its_batch_stop_too() {
    let test = backend().topic_with(1, |topic| topic.config("cleanup.policy", "compact"));
    let (producer, topic) =
        test.informed_producer(|b| b.stop_on_failure(true).linger(millis(30_000)));
    let records = [
        Record::new("1").key("k"),
        Record::new("2"),
        Record::new("3").key("k"),
    ];
    topic.send_all_blocking(&records).unwrap();
    assert_eq!(producer.flush_blocking().unwrap_err().not_written(), 2);
    assert_eq!(test.values(), ["1"]);
}

#[test]
fn a_record_that_fails_before_it_has_a_partition_stops_the_topic() {
    let test = backend().topic(1);
    (1..=3).for_each(|broker| test.mock().stop_broker(broker).unwrap());
    let (_producer, topic) = test.producer(|b| {
        super::brisk(b)
            .stop_on_failure(true)
            .delivery_timeout(millis(1000))
    });
    let failed = failure(topic.try_send(Record::new("1")).unwrap());
    assert_eq!(
        (failed.fate(), failed.partition()),
        (Fate::NotWritten, None)
    );
    (1..=3).for_each(|broker| test.mock().start_broker(broker).unwrap());
    assert_eq!(
        topic.try_send(Record::new("2")).unwrap_err().kind(),
        ErrorKind::Stopped
    );
    topic.resume(failed.partition());
    topic.try_send(failed.record()).unwrap().wait().unwrap();
    assert_eq!(test.values(), ["1"]);
}
