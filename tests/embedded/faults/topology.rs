//! Stale metadata, and clusters that change.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use kurier::{Acks, ErrorCode, Producer, Record};
use kurier_checker::Promise;
use kurier_mock::{Fault, MockCluster, RequestKind};
use kurier_tests::{Names, millis, wait_until};

use super::{await_requests, brisk, promising, trial};
use crate::backend;

#[test]
fn delivery_follows_a_leader_that_flaps_under_stale_and_late_metadata() {
    for (acks, promise) in [
        (Acks::All, Promise::OnceInOrder),
        (Acks::None, Promise::AtMostOnce),
    ] {
        let test = backend().topic(1);
        // No hints, so that only metadata can tell.
        test.mock().offer_versions(RequestKind::Produce, 3..=9);
        test.mock().inject(
            Fault::delay(millis(30))
                .request(RequestKind::Metadata)
                .forever(),
        );
        let mut run = promising(promise, &test, |b| b.acks(acks));
        for (turn, leader) in [2, 1, 2, 1, 2].into_iter().enumerate() {
            test.mock().freeze_metadata(3, turn == 1).unwrap();
            test.mock().move_leader(&test.name, 0, leader).unwrap();
            run.send(0, 20);
            std::thread::sleep(millis(10));
        }
        let before = test.mock().records(&test.name).unwrap().len();
        wait_until("records reach the last leader", || {
            run.round_trip(0).unwrap();
            test.mock().records(&test.name).unwrap().len() > before
        });
        assert_eq!(run.judge(&test)[1..], [0, 0]);
    }
}

#[test]
fn one_broker_that_denies_a_live_topic_is_not_believed() {
    let test = backend().topic(3);
    let denial = Fault::error(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION).request(RequestKind::Metadata);
    let mut run = trial(&test, |b| b.set("metadata.max.age.ms", "10"));
    for liar in 1..=3 {
        test.mock().inject(denial.clone().broker(liar).forever());
        await_requests(&test, RequestKind::Metadata, 4);
        assert_eq!(run.topic.partition_count(), Some(3));
        test.mock().move_leader(&test.name, 0, liar).unwrap();
        run.send(None, 30);
        run.settle().unwrap();
        test.mock().clear_faults();
    }
    assert_eq!(run.judge(&test), [90, 0, 0]);
}

#[test]
fn a_recreated_topic_is_followed_with_and_without_topic_ids() {
    for (metadata, produce) in [(13, 13), (12, 11), (9, 9)] {
        let test = backend().topic(3);
        let mock = test.mock();
        mock.offer_versions(RequestKind::Metadata, 1..=metadata);
        mock.offer_versions(RequestKind::Produce, 3..=produce);
        (0..10).for_each(|_| mock.move_leader(&test.name, 0, 3).unwrap());
        let (_producer, topic) = test.informed_producer(brisk);
        let send = || {
            topic
                .send_blocking(Record::new("x").partition(0))
                .unwrap()
                .wait()
                .unwrap()
        };
        send();
        let mut model = mock.model();
        model.delete_topic(&test.name).unwrap();
        model
            .create_topic(&test.name, 2, Default::default())
            .unwrap();
        drop(model);
        assert_eq!(send().offset(), Some(0));
        assert_eq!(topic.partition_count(), Some(2));
    }
}

#[test]
fn when_every_broker_has_moved_the_bootstrap_name_is_resolved_again() {
    let start = || {
        MockCluster::builder()
            .brokers(2)
            .auto_create_topics(2)
            .start()
            .unwrap()
    };
    let (old, new) = (start(), start());
    let entry = Arc::new(AtomicU16::new(old.port(1).unwrap()));
    let pointed = entry.clone();
    let names = Names(move |host: &str, port| {
        let port = if host == "kafka.test" {
            pointed.load(Relaxed)
        } else {
            port
        };
        Some(vec![SocketAddr::from(([127, 0, 0, 1], port))])
    });
    let topic = brisk(Producer::builder("kafka.test"))
        .resolver(names)
        .build()
        .unwrap()
        .topic("t")
        .unwrap();
    topic
        .send_blocking(Record::new("old"))
        .unwrap()
        .wait()
        .unwrap();
    (1..=2).for_each(|broker| old.stop_broker(broker).unwrap());
    new.create_topic("t", 2).unwrap();
    entry.store(new.port(1).unwrap(), Relaxed);
    topic
        .send_blocking(Record::new("new"))
        .unwrap()
        .wait()
        .unwrap();
    assert_eq!(new.records("t").unwrap().len(), 1);
}

#[test]
fn background_refreshes_do_not_bring_a_deleted_topic_back() {
    let test = backend().topic(1);
    let mut run = trial(&test, |b| b.set("metadata.max.age.ms", "10"));
    run.round_trip(0).unwrap();
    test.mock().delete_topic(&test.name).unwrap();
    await_requests(&test, RequestKind::Metadata, 6);
    assert!(test.mock().records(&test.name).is_err());
}

#[test]
fn a_moved_key_is_not_written_to_its_new_partition_before_its_old_one() {
    let test = kurier_tests::Backend::embedded().topic(6);
    let (_producer, topic) = test.informed_producer(|b| b.set("metadata.max.age.ms", "100"));
    let order = kurier::Record::new("PAID").key("order-1001");
    let refusal = kurier_mock::Fault::error(kurier::ErrorCode::NOT_ENOUGH_REPLICAS);
    test.mock().inject(refusal.partition(0).forever());
    let in_old = topic.send_blocking(order).unwrap();
    test.mock().grow_topic(&test.name, 12).unwrap();
    kurier_tests::wait_until("the producer has seen it", || {
        topic.partition_count() == Some(12)
    });
    let in_new = topic.send_blocking(order).unwrap();
    std::thread::sleep(kurier_tests::millis(500));
    assert!(test.mock().records(&test.name).unwrap().is_empty());
    test.mock().clear_faults();
    assert_eq!(
        [in_old, in_new].map(|receipt| receipt.wait().unwrap().partition()),
        [0, 6]
    );
}
