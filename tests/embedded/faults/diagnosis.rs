//! Errors that name their cause, from `ready` and from a failed record.

use kurier::{ErrorCode, ErrorKind, Producer, Stage};
use kurier_mock::{Fault, RequestKind};
use kurier_tests::{assert_mentions, millis};

use super::trial;
use crate::backend;

#[test]
fn an_advertised_address_that_cannot_be_reached_is_blamed_on_its_setting() {
    let test = backend().topic(3);
    test.mock().stop_broker(2).unwrap();
    test.mock()
        .advertise(1, "127.0.0.1", test.mock().port(2).unwrap())
        .unwrap();
    let mut run = trial(&test, |b| b.delivery_timeout(millis(500)));
    let words = ["broker 1 at", "advertised.listeners"];
    assert_mentions(run.round_trip(0).unwrap_err(), &words);
    let error = run.producer.ready().wait().unwrap_err();
    assert_eq!((error.broker(), error.stage()), (Some(1), Some(Stage::Tcp)));
    assert_mentions(error, &words);
}

#[test]
fn ready_needs_one_bootstrap_server_and_names_it_if_there_is_none() {
    let (test, dead) = (
        backend().topic(1),
        kurier_mock::MockCluster::start(1).unwrap(),
    );
    dead.stop_broker(1).unwrap();
    let ready = |bootstrap: String| Producer::builder(bootstrap).build().unwrap().ready().wait();
    ready(format!("{},{}", dead.bootstrap(), test.backend.bootstrap())).unwrap();
    assert_mentions(
        ready(dead.bootstrap()).unwrap_err(),
        &[&dead.bootstrap(), "bootstrap.servers"],
    );
}

#[test]
fn a_topic_that_is_denied_or_has_no_leader_is_not_ready() {
    let test = backend().topic(2);
    let mut run = trial(&test, |b| b);
    test.mock().move_leader(&test.name, 1, None).unwrap();
    assert_mentions(
        run.topic.ready().wait().unwrap_err(),
        &["partition 1 has no leader"],
    );

    let denial = Fault::error(ErrorCode::TOPIC_AUTHORIZATION_FAILED).forever();
    test.mock()
        .inject(denial.clone().request(RequestKind::Metadata));
    test.mock().inject(denial);
    assert_eq!(
        run.topic.ready().wait().unwrap_err().kind(),
        ErrorKind::Rejected
    );
    assert_mentions(
        run.round_trip(0).unwrap_err(),
        &["TOPIC_AUTHORIZATION_FAILED", "ACL"],
    );
}
