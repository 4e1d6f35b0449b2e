//! Batches that may have been written, and the sequences around them.

use kurier::{ErrorCode, ErrorKind, Fate};
use kurier_checker::{Excuse, Promise};
use kurier_mock::{Fault, RequestKind};
use kurier_tests::{assert_mentions, millis};

use super::{await_faults, promising, trial};
use crate::backend;

#[test]
fn an_expired_batchs_sequence_never_goes_to_another_record() {
    let test = backend().topic(1);
    let mut run = trial(&test, |b| b.delivery_timeout(millis(1000)));
    test.mock()
        .inject(Fault::error_after_append(ErrorCode::REQUEST_TIMED_OUT).forever());
    let failure = run.round_trip(0).unwrap_err();
    assert_eq!(failure.cause().code(), Some(ErrorCode::REQUEST_TIMED_OUT));
    test.mock().clear_faults();
    assert_eq!(run.round_trip(0).unwrap().offset(), Some(1));
    assert_eq!(run.judge(&test), [1, 0, 1]);
}

#[test]
fn a_reply_that_never_comes_does_not_hold_up_the_deadline() {
    let test = backend().topic(1);
    let mut run = trial(&test, |b| {
        b.delivery_timeout(millis(500))
            .request_timeout(millis(600_000))
    });
    test.mock().inject(Fault::stall());
    let failure = run.round_trip(0).unwrap_err();
    assert_eq!(
        (failure.fate(), failure.cause().kind()),
        (Fate::MaybeWritten, ErrorKind::TimedOut)
    );
    assert_mentions(
        failure,
        &["broker 1 has not answered", "delivery.timeout.ms"],
    );
    assert_eq!(run.judge(&test), [0, 0, 1]);
}

#[test]
fn a_new_epoch_on_one_partition_does_not_double_a_retry_on_another() {
    for code in [ErrorCode::NOT_ENOUGH_REPLICAS, ErrorCode::INVALID_RECORD] {
        let test = backend().topic(2);
        let mut run = trial(&test, |b| b);
        (0..2).for_each(|partition| _ = run.round_trip(partition).unwrap());
        test.mock().set_latency(1, millis(20)).unwrap();
        test.mock().inject(Fault::error(code).partition(0));
        test.mock()
            .inject(Fault::lose_reply().partition(1).times(3));
        run.send(0, 5);
        run.send(1, 5);
        let refused = u64::from(code == ErrorCode::INVALID_RECORD);
        assert_eq!(run.judge(&test), [12 - refused, refused, 0]);
    }
}

#[test]
fn a_pipeline_cut_by_a_leader_change_resumes_whether_or_not_it_was_stored() {
    for fault in [Fault::lose_request(), Fault::lose_reply()] {
        let test = backend().topic(1);
        let mut run = trial(&test, |b| b);
        run.round_trip(0).unwrap();
        test.mock().inject(fault.broker(1).forever());
        run.send(0, 2);
        super::await_requests(&test, RequestKind::Produce, 1);
        test.mock().move_leader(&test.name, 0, 2).unwrap();
        assert_eq!(run.judge(&test), [3, 0, 0]);
    }
}

#[test]
fn after_a_restart_a_later_ack_proves_the_batches_that_the_broker_forgot() {
    let test = backend().topic(1);
    let mut run = trial(&test, |b| b);
    run.round_trip(0).unwrap();
    test.mock().set_latency(1, millis(600_000)).unwrap();
    // The broker reads its latency before each request, so the first of these is still answered.
    run.send(0, 5);
    kurier_tests::wait_until("all are stored", || {
        test.mock().records(&test.name).unwrap().len() == 6
    });
    test.mock().stop_broker(1).unwrap();
    test.mock().set_latency(1, millis(0)).unwrap();
    test.mock().start_broker(1).unwrap();
    assert_eq!(run.judge(&test), [6, 0, 0]);
}

#[test]
fn a_forgotten_producer_goes_on_and_only_a_batch_in_doubt_can_suffer() {
    for refuses_strangers in [false, true] {
        let test = backend().topic(1);
        test.mock().model().refuse_unknown_producers = refuses_strangers;
        let mut run = trial(&test, |b| b);
        run.round_trip(0).unwrap();
        test.mock().forget_producers(&test.name).unwrap();
        run.round_trip(0).unwrap();

        test.mock().inject(Fault::lose_reply());
        test.mock().inject(Fault::lose_request().after(1).forever());
        let in_doubt = run.offer(Some(0)).unwrap();
        kurier_tests::wait_until("it is stored", || test.mock().pending_faults() == 1);
        run.history.excuse(in_doubt, Excuse::ProducerForgotten);
        test.mock().forget_producers(&test.name).unwrap();
        test.mock().clear_faults();
        run.round_trip(0).unwrap();
        assert_eq!(
            run.judge(&test),
            if refuses_strangers {
                [3, 0, 1]
            } else {
                [4, 0, 0]
            }
        );
    }
}

#[test]
fn a_later_ack_proves_nothing_when_its_offset_leaves_no_room_for_the_batch_before() {
    let test = backend().topic(1);
    let mut run = trial(&test, |b| b);
    run.round_trip(0).unwrap();
    test.mock().pause_broker(1).unwrap();
    test.mock().forget_producers(&test.name).unwrap();
    test.mock()
        .inject(Fault::error(ErrorCode::REQUEST_TIMED_OUT));
    run.send(0, 2);
    kurier_tests::wait_until("both batches are in flight", || {
        run.producer
            .metrics()
            .brokers()
            .iter()
            .any(|broker| broker.records_in_flight() == 2)
    });
    test.mock().resume_broker(1).unwrap();
    assert_eq!(run.judge(&test), [2, 0, 1]);
    assert_mentions(&run.failures[0], &["lost track of this producer"]);
}

#[test]
fn sending_goes_on_after_stamped_records_expire_unstored() {
    let test = backend().topic(1);
    let mut run = trial(&test, |b| b.delivery_timeout(millis(1000)));
    run.round_trip(0).unwrap();
    test.mock()
        .inject(Fault::error(ErrorCode::NOT_ENOUGH_REPLICAS).forever());
    run.send(0, 3);
    assert_mentions(run.settle().unwrap_err(), &["min.insync.replicas"]);
    test.mock().clear_faults();
    run.send(0, 3);
    let [written, not_written, maybe_written] = run.judge(&test);
    assert_eq!((written, not_written + maybe_written), (4, 3));
}

#[test]
fn errors_that_end_other_producers_fail_one_batch_at_most() {
    use ErrorCode as E;
    for (code, failed) in [
        (E::CLUSTER_AUTHORIZATION_FAILED, 1),
        (E::UNSUPPORTED_VERSION, 1),
        (E::INVALID_PRODUCER_ID_MAPPING, 0),
        (E::INVALID_PRODUCER_EPOCH, 0),
        (E::PRODUCER_FENCED, 0),
        (E::OUT_OF_ORDER_SEQUENCE_NUMBER, 0),
    ] {
        let test = backend().topic(1);
        let mut run = trial(&test, |b| b);
        run.round_trip(0).unwrap();
        test.mock().inject(Fault::error(code));
        run.send(0, 9);
        assert_eq!(run.judge(&test), [10 - failed, failed, 0], "{code}");
        assert!(
            run.failures
                .iter()
                .all(|failure| failure.cause().code() == Some(code))
        );
    }
}

#[test]
fn a_revoked_producer_id_is_replaced_after_a_timeout() {
    let test = backend().topic(1);
    let mut run = trial(&test, |b| b.request_timeout(millis(500)));
    run.round_trip(0).unwrap();
    test.mock().inject(Fault::stall());
    run.send(0, 1);
    await_faults(&test);
    test.mock()
        .model()
        .revoke_producer_ids(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
    run.settle().unwrap_err();
    run.round_trip(0).unwrap();
    assert_eq!(run.judge(&test), [2, 0, 1]);
}

#[test]
fn spent_epochs_bring_a_new_producer_id() {
    let test = backend().topic(1);
    test.mock().model().first_epoch = 32_766;
    let mut run = trial(&test, |b| b);
    for _ in 0..3 {
        test.mock().inject(Fault::error(ErrorCode::INVALID_RECORD));
        run.round_trip(0).unwrap_err();
        run.round_trip(0).unwrap();
    }
    assert_eq!(test.mock().requests(RequestKind::InitProducerId), 2);
    assert_eq!(run.judge(&test), [3, 3, 0]);
}

#[test]
fn a_denied_producer_id_fails_records_only_if_idempotence_was_asked_for() {
    let test = backend().topic(1);
    let denial = Fault::error(ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
    test.mock()
        .inject(denial.request(RequestKind::InitProducerId).forever());
    let failure = trial(&test, |b| b.idempotence(true))
        .round_trip(0)
        .unwrap_err();
    assert_mentions(
        failure,
        &[
            "was not written",
            "IdempotentWrite",
            "enable.idempotence=false",
        ],
    );

    let mut run = promising(Promise::OnceWrittenInOrder, &test, |b| b);
    test.mock().inject(Fault::lose_reply().after(2));
    run.send(0, 10);
    assert_eq!(run.judge(&test), [9, 0, 1]);
}

#[test]
fn without_idempotence_one_request_in_flight_keeps_first_copies_in_order() {
    let test = backend().topic(2);
    let settings = |b: kurier::Builder| {
        b.idempotence(false)
            .set("max.in.flight.requests.per.connection", "1")
    };
    let mut run = promising(Promise::AtLeastOnceInOrder, &test, settings);
    let faults = [
        Fault::lose_reply(),
        Fault::lose_request(),
        Fault::error(ErrorCode::REQUEST_TIMED_OUT),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    (0..30).for_each(|n| {
        test.mock()
            .inject(faults[n % 3].clone().after(random.u64(..200)))
    });
    run.send(None, 300);
    assert_eq!(run.judge(&test), [300, 0, 0]);
    assert!(test.read().len() > 300);
}
