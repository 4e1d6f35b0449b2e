use kurier::{Compression, ErrorCode, Record};
use kurier_mock::Fault;
use kurier_tests::{failure, millis};

use crate::backend;

#[test]
fn the_snapshot_agrees_with_what_the_broker_saw() {
    let test = backend().topic(1);
    test.mock().set_latency(1, millis(20)).unwrap();
    let (producer, topic) =
        test.informed_producer(|b| b.compression(Compression::Lz4).batch_size(10_000));
    test.mock()
        .inject(Fault::error(ErrorCode::NOT_ENOUGH_REPLICAS));
    test.mock().inject(Fault::throttle(millis(30)).after(1));
    topic
        .send_blocking(Record::new("retried"))
        .unwrap()
        .wait()
        .unwrap();
    (0..500).for_each(|_| _ = topic.send_blocking(Record::new(&[7; 100])).unwrap());
    producer.flush_blocking().unwrap();

    let (metrics, stored) = (
        producer.metrics(),
        test.mock().stats(&test.name).unwrap()[0],
    );
    let (name, sent) = metrics.topics().next().unwrap();
    assert_eq!(
        (name, sent.records_written(), sent.retries()),
        (&*test.name, 501, 1)
    );
    assert_eq!(
        (sent.batch_bytes().count(), sent.batch_bytes().sum()),
        (stored.batches(), stored.bytes())
    );
    assert!(
        sent.compression_ratio() > 5.0 && (0.0..=1.0).contains(&sent.batch_fill()),
        "{sent:?}"
    );
    let broker = metrics
        .brokers()
        .iter()
        .find(|broker| broker.id() == Some(1))
        .unwrap();
    assert_eq!(
        (
            broker.batch_errors(),
            broker.throttled(),
            broker.is_connected()
        ),
        (1, millis(30), true)
    );
    assert!(
        broker.round_trip_micros().percentile(50.0) >= 20_000
            && broker.bytes_sent() > stored.bytes()
    );

    test.mock()
        .inject(Fault::error(ErrorCode::POLICY_VIOLATION));
    failure(topic.send_blocking(Record::new("refused")).unwrap());
    let later = producer.metrics();
    assert_eq!(later.total().records_not_written(), 1);
    assert_eq!(
        later
            .total()
            .batch_records()
            .since(metrics.total().batch_records())
            .sum(),
        1
    );
}

#[test]
fn sends_that_are_refused_are_counted() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| b.set("queue.buffering.max.messages", "1"));
    test.mock().pause_broker(1).unwrap();
    let too_large = vec![0; 2 << 20];
    let too_large = Record::new(&too_large);
    topic.try_send(too_large).unwrap_err();
    topic.send_blocking(too_large).unwrap_err();
    topic.send_all_blocking(&[too_large]).unwrap_err();
    topic.try_send(Record::new("accepted")).unwrap();
    topic.try_send(Record::new("no room")).unwrap_err();
    test.mock().resume_broker(1).unwrap();
    producer.flush_blocking().unwrap();

    let metrics = producer.metrics();
    let (_, of_topic) = metrics.topics().next().unwrap();
    for counts in [of_topic, metrics.total()] {
        assert_eq!(counts.records_refused(), 4);
        assert_eq!(
            (counts.records_written(), counts.records_not_written()),
            (1, 0)
        );
    }
}
