//! A program that uses the `log` crate, and sets no `tracing` subscriber, gets kurier's warnings.

use std::sync::Mutex;

use kurier::{Builder, Record};

struct Warnings(Mutex<Vec<String>>);

static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let line = format!("{}: {}", record.target(), record.args());
        self.0.lock().unwrap().push(line);
    }

    fn flush(&self) {}
}

#[test]
fn warnings_reach_the_logger_from_the_callers_thread_and_from_the_io_thread() {
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    let cluster = kurier_mock::MockCluster::start(1).unwrap();
    cluster.create_topic("orders", 1).unwrap();
    cluster.inject(kurier_mock::Fault::error(
        kurier::ErrorCode::TOPIC_AUTHORIZATION_FAILED,
    ));
    let builder = Builder::new(cluster.bootstrap()).set("group.id", "billing");
    let producer = builder.build().unwrap();
    let orders = producer.topic("orders").unwrap();
    orders.send_blocking(Record::new("PAID")).unwrap();
    producer.close_blocking(kurier_tests::PATIENCE).unwrap_err();

    let warnings = WARNINGS.0.lock().unwrap();
    for words in ["group.id is ignored", "TOPIC_AUTHORIZATION_FAILED"] {
        let count = warnings.iter().filter(|line| line.contains(words)).count();
        assert_eq!(count, 1, "{words} in {warnings:?}");
    }
}
