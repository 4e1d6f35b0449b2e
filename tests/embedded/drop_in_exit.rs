//! Dropping a producer of rdkafka's API while its brokers are away or stalled.

use std::sync::{Mutex, mpsc};
use std::thread;

use kurier_mock::{ErrorCode, Fault};
use kurier_rdkafka::error::{KafkaError, RDKafkaErrorCode};
use kurier_rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, FutureProducer, FutureRecord, Producer,
    ProducerContext, ThreadedProducer,
};
use kurier_rdkafka::{ClientConfig, ClientContext};
use kurier_tests::{Fixture, PATIENCE, wait_until};

use crate::backend;
use crate::scenarios::drop_in_exit::{RECORDS, reports, run};
use crate::scenarios::exit::Ended;

fn config(test: &Fixture) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", test.backend.bootstrap());
    config
}

fn stop_brokers(test: &Fixture) {
    let brokers: Vec<_> = test.mock().model().brokers.keys().copied().collect();
    for broker in brokers {
        test.mock().stop_broker(broker).unwrap();
    }
}

#[track_caller]
fn assert_reports_all_lost_once(ended: &Ended) {
    // A program that outlasts the test's patience is killed, and has no status.
    assert_eq!(ended.status, Some(0), "{}", ended.stderr);
    assert_eq!(ended.stderr.lines().count(), 1, "{}", ended.stderr);
    let report = format!("lost {RECORDS} records ({RECORDS} not written");
    assert!(ended.stderr.contains(&report), "{}", ended.stderr);
}

#[test]
fn with_no_broker_the_program_ends_and_counts_its_lost_records() {
    let test = &backend().topic(1);
    stop_brokers(test);
    // Each run waits out the same bound, so they run side by side.
    thread::scope(|scope| {
        for producer in ["base", "base-with-callback", "threaded", "future"] {
            for place in ["thread", "tokio"] {
                scope.spawn(move || {
                    let ended = run(test, &[producer, place, "return", "message.timeout.ms=0"]);
                    println!("{producer} {place}: {:?} {}", ended.took, ended.stderr);
                    assert_reports_all_lost_once(&ended);
                    assert_eq!(reports(&ended, "delivered"), 0);
                    if producer == "base-with-callback" {
                        assert_eq!(reports(&ended, "failed"), RECORDS);
                    }
                });
            }
        }
    });
}

#[test]
fn failures_that_no_callback_or_future_took_are_counted_even_after_a_flush() {
    for producer in ["base", "future"] {
        let test = backend().topic(1);
        let refusal = Fault::error(ErrorCode::INVALID_REQUIRED_ACKS);
        test.mock().inject(refusal.forever());
        assert_reports_all_lost_once(&run(&test, &[producer, "thread", "flush"]));
    }
}

/// Sends on whether each record was delivered.
struct Reporting(mpsc::Sender<bool>);

impl ClientContext for Reporting {}

impl ProducerContext for Reporting {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.send(result.is_ok()).unwrap();
    }
}

/// The broker answers only after the drops have returned. A drop that waited would give up, and
/// fail its record.
#[tokio::test]
async fn a_drop_in_a_task_does_not_wait_and_the_records_still_arrive() {
    let test = backend().topic(1);
    let leader = test.mock().leader(&test.name, 0).unwrap().unwrap();
    let (report, reported) = mpsc::channel();
    let config = config(&test);
    let base: BaseProducer = config.create().unwrap();
    let threaded: ThreadedProducer<_> = config.create_with_context(Reporting(report)).unwrap();
    let future: FutureProducer = config.create().unwrap();

    test.mock().stop_broker(leader).unwrap();
    let record = || BaseRecord::<(), str>::to(&test.name).payload("x");
    base.send(record()).unwrap();
    threaded.send(record()).unwrap();
    let record = FutureRecord::<(), str>::to(&test.name).payload("x");
    let delivery = future.send_result(record).unwrap();
    assert_eq!(future.in_flight_count(), 1);
    drop(base);
    drop(threaded);
    drop(future);
    test.mock().start_broker(leader).unwrap();

    delivery.await.unwrap().unwrap();
    assert_eq!(reported.recv_timeout(PATIENCE), Ok(true));
    wait_until("all are stored", || {
        test.mock().records(&test.name).unwrap().len() == 3
    });
    // The context goes with the polling thread.
    let end = reported.recv_timeout(PATIENCE);
    assert_eq!(end, Err(mpsc::RecvTimeoutError::Disconnected));
}

#[tokio::test]
async fn a_future_that_outlives_its_producer_and_its_brokers_gets_its_whole_timeout() {
    let test = backend().topic(1);
    stop_brokers(&test);
    let producer: FutureProducer = config(&test)
        .set("message.timeout.ms", "6000")
        .create()
        .unwrap();
    let record = FutureRecord::<(), str>::to(&test.name).payload("x");
    let sent_at = std::time::Instant::now();
    let delivery = producer.send_result(record).unwrap();
    drop(producer);
    let outcome = tokio::time::timeout(PATIENCE, delivery).await.unwrap();
    let (error, _) = outcome.unwrap().unwrap_err();
    assert!(sent_at.elapsed().as_millis() > 5900);
    assert_eq!(
        error,
        KafkaError::MessageProduction(RDKafkaErrorCode::PurgeQueue)
    );
}

/// Says when its statistics callback has begun, and stays there until the test ends.
struct Stalling(mpsc::Sender<()>, Mutex<mpsc::Receiver<()>>);

impl ClientContext for Stalling {
    fn stats_raw(&self, _: &[u8]) {
        let _ = self.0.send(());
        let _ = self.1.lock().unwrap().recv_timeout(PATIENCE);
        let _ = self.0.send(());
    }
}

#[tokio::test]
async fn a_drop_in_a_task_does_not_wait_for_a_callback_that_is_running() {
    let test = backend().topic(1);
    let (step, steps) = mpsc::channel();
    let (_release, released) = mpsc::channel();
    let producer: FutureProducer<_> = config(&test)
        .set("statistics.interval.ms", "10")
        .create_with_context(Stalling(step, Mutex::new(released)))
        .unwrap();
    steps.recv_timeout(PATIENCE).unwrap();
    drop(producer);
    assert_eq!(steps.try_recv(), Err(mpsc::TryRecvError::Empty));
}
