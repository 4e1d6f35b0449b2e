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
    let mut accepted = 0;
    std::thread::scope(|scope| {
        let committing = scope.spawn(|| {
            for _ in 0..100 {
                let transaction = producer.transaction_blocking().unwrap();
                transaction
                    .send_blocking(&topic, Record::new("own"))
                    .unwrap();
                transaction.commit_blocking().unwrap();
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
    let _open = producer.transaction_blocking().unwrap();
    topic
        .send_blocking(Record::new("x"))
        .unwrap()
        .wait()
        .unwrap();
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
