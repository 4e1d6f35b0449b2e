use kurier::{CommitError, ErrorCode, GroupOffsets, Record};
use kurier_mock::{Fault, RequestKind};

use crate::backend;

#[test]
fn a_late_commit_ends_no_other_transaction_under_the_older_protocol() {
    let test = backend().topic(2);
    test.mock().offer_transactions_v2(false);
    crate::scenarios::transactions::late_commit(&test);
    assert!(test.mock().requests(RequestKind::AddPartitionsToTxn) > 0);
}

#[test]
fn a_commit_of_unknown_outcome_is_retried_and_offsets_share_its_fate() {
    for has_kip_890 in [true, false] {
        let test = backend().topic(1);
        test.mock().offer_transactions_v2(has_kip_890);
        let (producer, topic) = test.producer(|b| {
            b.transactional_id("t")
                .set("transaction.timeout.ms", "3000")
        });
        let offsets = |next| GroupOffsets::new("g").member(3, "m").offset("in", 0, next);
        let transaction = producer.transaction_blocking().unwrap();
        transaction.send_blocking(&topic, Record::new("x")).unwrap();
        transaction.send_offsets_blocking(offsets(5)).unwrap();
        test.mock()
            .inject(Fault::lose_reply().request(RequestKind::EndTxn).forever());
        let Err(CommitError::Unknown(unknown)) = transaction.commit_blocking() else {
            panic!("it ended")
        };
        assert!(
            producer
                .abort_transaction_blocking()
                .unwrap_err()
                .may_have_committed()
        );
        test.mock().clear_faults();
        test.mock().move_coordinator(2).unwrap();
        unknown.retry_blocking().unwrap();

        let stale = producer.transaction_blocking().unwrap();
        stale.send_offsets_blocking(offsets(8)).unwrap();
        test.mock().inject(
            Fault::error(ErrorCode::ILLEGAL_GENERATION).request(RequestKind::TxnOffsetCommit),
        );
        stale.send_offsets_blocking(offsets(9)).unwrap_err();
        assert!(matches!(
            stale.commit_blocking(),
            Err(CommitError::Aborted(_))
        ));
        producer
            .transaction_blocking()
            .unwrap()
            .abort_blocking()
            .unwrap();
        assert_eq!(test.mock().group_offset("g", "in", 0), Some(5));
        assert_eq!(test.mock().committed_records(&test.name).unwrap().len(), 1);
    }
}

#[test]
fn each_record_that_races_a_commit_is_refused_or_wholly_in_one_transaction() {
    let test = backend().topic(3);
    let (producer, topic) = test.producer(|b| b.transactional_id("t"));
    producer.init_transactions_blocking().unwrap();
    let mut accepted = 0;
    std::thread::scope(|scope| {
        let committing = scope.spawn(|| {
            for _ in 0..100 {
                producer.begin_transaction().unwrap();
                topic.send_blocking(Record::new("own")).unwrap();
                producer.commit_transaction_blocking().unwrap();
            }
        });
        while !committing.is_finished() && accepted < 200_000 {
            accepted += usize::from(topic.try_send(Record::new("x")).is_ok());
            std::thread::yield_now();
        }
    });
    assert_eq!(
        test.mock().committed_records(&test.name).unwrap().len(),
        accepted + 100
    );
}

#[test]
fn a_close_does_not_pass_over_a_commit_that_never_ended() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| b.transactional_id("t"));
    producer.init_transactions_blocking().unwrap();
    producer.begin_transaction().unwrap();
    let receipt = topic.send_blocking(Record::new("x")).unwrap();
    receipt.wait().unwrap();
    test.mock()
        .inject(Fault::stall().request(RequestKind::EndTxn));
    let timeout = kurier_tests::millis(10);
    assert!(
        producer
            .block_on_transaction(producer.commit_within(timeout))
            .is_err()
    );
    kurier_tests::wait_until("it has left", || test.mock().pending_faults() == 0);
    kurier_tests::assert_mentions(producer.close_blocking(timeout).unwrap_err(), &["whether"]);
}

#[tokio::test]
async fn a_blocking_call_that_would_deadlock_is_misuse_and_starts_nothing() {
    let test = backend().topic(1);
    let here = tokio::runtime::Handle::current();
    let (producer, topic) = test.producer(|b| b.transactional_id("t").runtime(here));
    let transaction = producer.transaction().await.unwrap();
    transaction.send(&topic, Record::new("x")).await.unwrap();
    let Err(CommitError::Aborted(cause)) = transaction.commit_blocking() else {
        panic!("a caller that retries would never stop")
    };
    assert_eq!(cause.kind(), kurier::ErrorKind::WouldDeadlock);
    let refusal = producer.transaction_blocking().unwrap_err();
    assert_eq!(refusal.recovery(), kurier::Recovery::Misuse);
    producer
        .transaction()
        .await
        .unwrap()
        .commit()
        .await
        .unwrap();
    assert!(
        test.mock()
            .committed_records(&test.name)
            .unwrap()
            .is_empty()
    );
}

#[test]
fn a_turn_that_never_comes_is_an_error() {
    let test = backend().topic(1);
    let (producer, _) =
        test.producer(|b| b.transactional_id("t").set("transaction.timeout.ms", "300"));
    let is_ready = || producer.init_transactions_blocking().is_ok();
    kurier_tests::wait_until("the producer has its id", is_ready);
    let _held = producer.transaction_blocking().unwrap();
    let error = producer.transaction_blocking().unwrap_err();
    assert_eq!(error.recovery(), kurier::Recovery::Retry);
    kurier_tests::assert_mentions(error, &["300ms", "has not ended"]);
}

#[test]
fn a_handle_of_one_transaction_never_reaches_the_next() {
    let test = backend().topic(1);
    let (producer, _) = test.producer(|b| b.transactional_id("t"));
    let (handles, received) = std::sync::mpsc::sync_channel::<(kurier::Topic, String)>(0);
    let straggler = std::thread::spawn(move || {
        for (topic, round) in received {
            // It sends until it is refused, and a little longer.
            let sends = std::iter::repeat_with(|| topic.try_send(Record::new(&round)));
            sends.take(5000).filter(Result::is_err).take(500).count();
        }
    });
    for round in 0..40 {
        let transaction = producer.transaction_blocking().unwrap();
        let topic = transaction.topic(&test.name).unwrap();
        let commits = round % 2 == 1;
        topic.try_send(Record::new("own")).unwrap();
        if commits {
            transaction.commit_blocking().unwrap();
            let late = topic.try_send(Record::new("late")).unwrap_err();
            kurier_tests::assert_mentions(late, &["has ended"]);
        } else {
            handles.send((topic, format!("aborted {round}"))).unwrap();
        }
    }
    drop(handles);
    straggler.join().unwrap();
    assert_eq!(test.values(), ["own"; 20]);
}

#[test]
fn a_failure_that_a_commit_reported_is_not_reported_by_a_flush() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| b.transactional_id("t"));
    let transaction = producer.transaction_blocking().unwrap();
    test.mock()
        .inject(Fault::error(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    transaction.send_blocking(&topic, Record::new("x")).unwrap();
    let error = transaction.commit_blocking().unwrap_err();
    assert!(matches!(error, CommitError::Aborted(_)), "{error}");
    producer.flush_blocking().unwrap();
}

#[test]
fn the_plain_calls_cannot_end_a_guards_transaction() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| b.transactional_id("t"));
    let transaction = producer.transaction_blocking().unwrap();
    transaction
        .send_blocking(&topic, Record::new("first"))
        .unwrap();
    for refused in [
        producer.commit_transaction_blocking(),
        producer.abort_transaction_blocking(),
    ] {
        assert_eq!(refused.unwrap_err().recovery(), kurier::Recovery::Misuse);
    }
    transaction
        .send_blocking(&topic, Record::new("second"))
        .unwrap();
    transaction.commit_blocking().unwrap();
    assert_eq!(test.values(), ["first", "second"]);
}
