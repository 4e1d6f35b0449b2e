//! The embedded cluster's own controls.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::time::Duration;

use kurier::{ErrorCode, Producer, Record};
use kurier_mock::MockCluster;
use kurier_tests::{assert_mentions, failure, wait_until};

#[test]
fn retention_drops_the_oldest_batches_and_keeps_the_offsets() {
    let cluster = MockCluster::builder()
        .retention_bytes(3500)
        .start()
        .unwrap();
    cluster.create_topic("t", 1).unwrap();
    let producer = Producer::builder(cluster.bootstrap()).build().unwrap();
    let topic = producer.topic("t").unwrap();
    for _ in 0..10 {
        let _receipt = topic.try_send(Record::new(&[0; 1000])).unwrap();
        producer.flush_blocking().unwrap();
    }
    let records = cluster.records("t").unwrap();
    let offsets: Vec<_> = records.iter().map(|record| record.offset()).collect();
    assert_eq!(offsets, [7, 8, 9]);
    assert_eq!(cluster.stats("t").unwrap()[0].records(), 10);
}

#[test]
fn a_topics_new_setting_holds_for_the_next_write_and_a_wrong_one_is_refused() {
    let cluster = MockCluster::start(1).unwrap();
    cluster.create_topic("t", 1).unwrap();
    let producer = Producer::builder(cluster.bootstrap()).build().unwrap();
    let topic = producer.topic("t").unwrap();
    let send = || topic.try_send(Record::new(&[0; 1000])).unwrap();
    let _receipt = send();
    producer.flush_blocking().unwrap();

    cluster
        .configure_topic("t", "max.message.bytes", "500")
        .unwrap();
    assert_eq!(
        failure(send()).cause().code(),
        Some(ErrorCode::MESSAGE_TOO_LARGE)
    );
    assert_eq!(cluster.records("t").unwrap().len(), 1);

    for (name, key, value, phrase) in [
        ("t", "max.message.bytes", "big", "whole number"),
        ("t", "retention.ms", "1", "no setting"),
        ("absent", "max.message.bytes", "500", "no topic"),
    ] {
        assert_mentions(
            cluster.configure_topic(name, key, value).unwrap_err(),
            &[phrase],
        );
    }
}

#[test]
fn cutting_closes_one_brokers_connections_and_lets_new_ones_in() {
    let cluster = MockCluster::start(2).unwrap();
    let connect =
        |broker| TcpStream::connect(("127.0.0.1", cluster.port(broker).unwrap())).unwrap();
    let mut cut = connect(1);
    let mut spared = connect(2);
    wait_until("both are accepted", || cluster.connections() == 2);

    cluster.cut_connections(1).unwrap();
    cut.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    assert_eq!(cut.read(&mut [0]).unwrap(), 0);
    spared.set_nonblocking(true).unwrap();
    assert_eq!(
        spared.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );

    let _new = connect(1);
    wait_until("a new one is accepted", || cluster.connections() == 3);
    assert!(cluster.cut_connections(3).is_err());
}
