//! Which failures `flush` and `close` report.

use kurier::{ErrorCode, Producer, Record, Topic};
use kurier_mock::Fault;
use kurier_tests::{Fixture, PATIENCE, failure, wait_until};

use crate::backend;

/// Sends three records that fail, and leaves their receipts unread.
fn fail_three(test: &Fixture, topic: &Topic) -> kurier::Receipts {
    let failed = || topic.producer().metrics().total().records_not_written();
    let before = failed();
    test.mock()
        .inject(Fault::error(ErrorCode::POLICY_VIOLATION));
    let receipts = topic.send_all_blocking(&[Record::new("x"); 3]).unwrap();
    wait_until("they have failed", || failed() == before + 3);
    receipts
}

fn reported(producer: &Producer) -> u64 {
    let flushed = producer.flush_blocking();
    flushed.map_or_else(|error| error.not_written(), |()| 0)
}

#[test]
fn a_failure_that_was_taken_from_its_receipt_is_not_reported_again() {
    let test = backend().topic(1);
    let (producer, topic) = test.informed_producer(|b| b);
    for receipt in fail_three(&test, &topic) {
        let resent = topic.send_blocking(failure(receipt).record());
        resent.unwrap().wait().unwrap();
    }
    assert_eq!(reported(&producer.clone()), 0);
    assert_eq!(reported(&producer), 0);
    producer.close_blocking(PATIENCE).unwrap();
}

#[test]
fn a_failure_that_a_flush_has_reported_fails_no_new_clone_and_no_close() {
    let test = backend().topic(1);
    let (producer, topic) = test.informed_producer(|b| b);
    for _ in 0..3 {
        fail_three(&test, &topic);
        assert_eq!(reported(&producer.clone()), 3);
        assert_eq!(reported(&producer.clone()), 0);
        assert_eq!(reported(&topic.producer()), 0);
    }
    producer.close_blocking(PATIENCE).unwrap();
}

#[test]
fn a_failure_that_nobody_saw_outlives_clones_and_reaches_close() {
    let test = backend().topic(1);
    let (producer, topic) = test.informed_producer(|b| b);
    let receipts = fail_three(&test, &topic);
    // Looking at one record twice, and printing another, takes only one failure.
    failure(receipts.get(0).unwrap());
    failure(receipts.get(0).unwrap());
    assert!(format!("{:?}", receipts.get(1)).contains("POLICY_VIOLATION"));
    drop(producer);
    let error = topic.producer().close_blocking(PATIENCE).unwrap_err();
    assert_eq!(error.not_written(), 2);
    topic.producer().close_blocking(PATIENCE).unwrap();
}

#[tokio::test]
async fn flushes_that_wait_together_on_one_handle_both_hear_of_a_failure() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| b.runtime(tokio::runtime::Handle::current()));
    test.mock()
        .inject(Fault::error(ErrorCode::POLICY_VIOLATION));
    topic.try_send(Record::new("x")).unwrap();
    let (first, second) = tokio::join!(producer.flush(), producer.flush());
    assert!(first.is_err() && second.is_err());
    producer.flush().await.unwrap();
}
