//! Brokers that are away, stalled or slow.

use std::time::{Duration, Instant};

use kurier::{ErrorKind, Fate, KeylessStrategy, Producer, Record, Stage};
use kurier_mock::{Fault, RequestKind};
use kurier_tests::{Names, PATIENCE, Proxy, Treatment, failure, millis, wait_until};

use super::{brisk, trial};
use crate::backend;

#[test]
fn an_outage_hands_back_each_expired_record_and_a_timeout_of_zero_outlasts_it() {
    let (hasty_test, patient_test) = (backend().topic(1), backend().topic(1));
    let mut hasty = trial(&hasty_test, |b| b.delivery_timeout(millis(300)));
    let mut patient = trial(&patient_test, |b| b.delivery_timeout(Duration::MAX));
    let mocks = [hasty_test.mock(), patient_test.mock()];
    mocks.iter().for_each(|mock| mock.stop_broker(1).unwrap());
    for _ in 0..3 {
        patient.send(0, 10);
        hasty.send(0, 10);
        hasty.settle().unwrap_err();
    }
    mocks.iter().for_each(|mock| mock.start_broker(1).unwrap());
    assert_eq!(hasty.judge(&hasty_test), [0, 30, 0]);
    assert_eq!(patient.judge(&patient_test), [30, 0, 0]);
    for (id, failure) in (0u32..).zip(&hasty.failures) {
        assert!(
            failure
                .record()
                .value_bytes()
                .unwrap()
                .starts_with(&id.to_be_bytes())
        );
        assert_eq!(
            (failure.cause().broker(), failure.cause().stage()),
            (Some(1), Some(Stage::Tcp))
        );
    }
}

#[test]
fn a_producer_dropped_in_an_outage_still_gives_each_record_its_outcome() {
    for resolves in [true, false] {
        let test = backend().topic(1);
        (1..=3).for_each(|broker| test.mock().stop_broker(broker).unwrap());
        let builder = test.builder().delivery_timeout(millis(300));
        let builder = if resolves {
            builder
        } else {
            builder.resolver(Names(|_: &str, _| None))
        };
        let topic = builder.build().unwrap().topic(&test.name).unwrap();
        let receipts: Vec<_> = (0..100)
            .map(|_| topic.try_send(Record::new("x")).unwrap())
            .collect();
        drop(topic);
        assert!(
            receipts
                .into_iter()
                .all(|receipt| failure(receipt).fate() == Fate::NotWritten)
        );
    }
}

#[test]
fn with_a_cap_for_each_broker_a_stalled_one_holds_up_only_its_own_partitions() {
    let test = backend().topic(3);
    let (producer, topic) = test.informed_producer(|b| {
        b.buffer_memory(256 << 10)
            .buffer_memory_per_broker(64 << 10)
    });
    test.mock().pause_broker(1).unwrap();
    let to = |partition| Record::new(&[0; 1000]).partition(partition);
    while topic.try_send(to(0)).is_ok() {}
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| topic.send_blocking(to(0)).unwrap().wait().unwrap());
        // Twenty times the buffer, keyless records included.
        let records = [to(1), to(2), to(1).partition(None)];
        let send = |n: usize| topic.send_blocking(records[n % 3]).unwrap();
        let receipts: Vec<_> = (0..5000).map(send).collect();
        wait_until("they are written", || {
            receipts.iter().all(|r| r.outcome().is_some())
        });
        assert!(!waiter.is_finished());
        test.mock().resume_broker(1).unwrap();
    });
    producer.flush_blocking().unwrap();
}

#[test]
fn retries_back_off_whether_connections_are_refused_or_closed_at_once() {
    let (test, proxy) = (backend().topic(320), Proxy::start());
    let mut run = kurier_tests::Trial::new(
        test.informed_producer(|b| b.resolver(proxy.resolver()).delivery_timeout(millis(1000))),
        kurier_checker::Promise::OnceInOrder,
    );
    proxy.tamper(|_| Treatment::CutAfter(0));
    let (before, started) = (proxy.connections(), Instant::now());
    run.send(None, 320);
    run.settle().unwrap_err();
    // Four connections, each of which waits 40 ms at the least and soon much longer.
    let allowed = 40 + 8 * started.elapsed().as_secs();
    assert!(
        proxy.connections() - before < allowed,
        "{} attempts",
        proxy.connections() - before
    );

    proxy.stop_tampering();
    wait_until("delivery resumes", || {
        (0..3).all(|partition| run.round_trip(partition).is_ok())
    });
    let metadata = test.mock().requests(RequestKind::Metadata);
    (0..30).for_each(|partition| _ = run.round_trip(partition).unwrap());
    assert!(test.mock().requests(RequestKind::Metadata) <= metadata + 2);
    run.judge(&test);
}

#[test]
fn a_distant_broker_gets_wide_requests_and_five_at_a_time() {
    let test = backend().topic(200);
    (0..200).for_each(|partition| test.mock().move_leader(&test.name, partition, 1).unwrap());
    let (producer, topic) = test.informed_producer(|b| b.linger(millis(30_000)));
    let send_to_all = || (0..200).for_each(|p| drop(topic.try_send(Record::new("x").partition(p))));
    send_to_all();
    producer.flush_blocking().unwrap();
    assert_eq!(producer.metrics().requests(), 1);
    test.mock().pause_broker(1).unwrap();
    for request in 2..=6 {
        send_to_all();
        let mut flush = std::pin::pin!(producer.flush());
        let _ = flush
            .as_mut()
            .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        wait_until("the request is sent", || {
            producer.metrics().requests() == request
        });
    }
    test.mock().resume_broker(1).unwrap();
    producer.close_blocking(PATIENCE).unwrap();
    assert_eq!(test.mock().records(&test.name).unwrap().len(), 1200);
}

#[test]
fn adaptive_sticky_gives_a_slow_broker_less_than_its_share_in_whole_batches() {
    for linger in [0, 500] {
        let test = backend().topic(3);
        test.mock()
            .inject(Fault::delay(millis(20)).broker(1).forever());
        let (producer, topic) = test.informed_producer(|b| {
            let b = b
                .keyless(KeylessStrategy::AdaptiveSticky)
                .linger(millis(linger));
            b.batch_size(4096).buffer_memory(128 << 10)
        });
        (0..20_000).for_each(|_| drop(topic.send_blocking(Record::new(&[0; 100])).unwrap()));
        producer.flush_blocking().unwrap();
        let stats = test.mock().stats(&test.name).unwrap();
        assert!(stats[0].records() < 20_000 / 3, "{stats:?}");
        // The other brokers' batches are cut short whenever the sender waits for room.
        assert!(
            linger == 0 || stats[0].records() / stats[0].batches() > 20,
            "{stats:?}"
        );
    }
}

#[test]
fn a_resolver_that_panics_fails_records_and_nothing_else() {
    let names = Names(|_: &str, _| panic!("the resolver is broken"));
    let builder = brisk(Producer::builder("kafka.test")).resolver(names);
    let producer = builder.delivery_timeout(millis(200)).build().unwrap();
    let failed = failure(
        producer
            .topic("t")
            .unwrap()
            .try_send(Record::new("x"))
            .unwrap(),
    );
    assert_eq!(failed.cause().stage(), Some(Stage::Dns));
    assert_eq!(
        producer.ready().wait().unwrap_err().kind(),
        ErrorKind::Connection
    );
}
