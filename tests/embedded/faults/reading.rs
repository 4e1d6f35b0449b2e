//! A running reader under faults.

use std::ops::Range;

use kurier::{ErrorCode, ErrorKind, Position, Reader, ReaderBuilder, Record};
use kurier_mock::{Fault, MockCluster, RequestKind};
use kurier_tests::{Backend, Fixture, assert_mentions, millis};

use super::{await_faults, await_requests, brisk};
use crate::backend;

fn reader(test: &Fixture) -> ReaderBuilder {
    let client = brisk(test.builder()).build_client().unwrap();
    Reader::builder(&client, &test.name)
}

/// Each record's value is its number.
fn write(test: &Fixture, numbers: Range<u32>, acks: &str) {
    let (producer, topic) = test.producer(|b| brisk(b).set("acks", acks));
    for number in numbers {
        let value = number.to_be_bytes();
        topic
            .send_blocking(Record::new(&value).partition(0))
            .unwrap();
    }
    producer.flush_blocking().unwrap();
}

#[track_caller]
fn expect(reader: &mut Reader, numbers: Range<u32>) {
    for number in numbers {
        let message = reader.recv_blocking().unwrap().unwrap();
        assert_eq!(message.value().unwrap(), number.to_be_bytes());
    }
}

#[test]
fn a_reader_follows_its_leader_and_outlasts_lost_connections_and_a_restart() {
    let test = backend().topic(1);
    let mock = test.mock();
    let mut reader = reader(&test).open();
    let faults: [&dyn Fn(); 5] = [
        &|| mock.move_leader(&test.name, 0, Some(2)).unwrap(),
        &|| mock.cut_connections(2).unwrap(),
        &|| mock.inject(Fault::lose_reply().request(RequestKind::Fetch).times(2)),
        &|| {
            mock.stop_broker(2).unwrap();
            mock.move_leader(&test.name, 0, Some(3)).unwrap();
        },
        &|| {
            mock.move_leader(&test.name, 0, None).unwrap();
            await_requests(&test, RequestKind::Metadata, 2);
            mock.move_leader(&test.name, 0, Some(1)).unwrap();
        },
    ];
    let mut written = 0;
    for fault in faults {
        write(&test, written..written + 5, "all");
        expect(&mut reader, written..written + 5);
        fault();
        write(&test, written + 5..written + 10, "all");
        expect(&mut reader, written + 5..written + 10);
        written += 10;
    }
}

#[test]
fn a_log_that_was_cut_back_is_never_read_on_in_silence() {
    let test = backend().topic(1);
    write(&test, 0..80, "all");
    test.mock().model().followers_lag = true;
    write(&test, 80..100, "1");
    let mut running = reader(&test).open();
    expect(&mut running, 0..100);
    let checkpoint =
        crate::scenarios::reading::last_checkpoint(reader(&test).stop_at_end(true).open());

    // The readers must not see the log while it is shorter than their position.
    test.mock().pause_broker(1).unwrap();
    {
        let mut model = test.mock().model();
        let partition = model.partition(&test.name, 0).unwrap();
        partition.elect(Some(2));
        assert!(partition.log.lose_unreplicated());
    }
    write(&test, 1080..1120, "all");
    test.mock().resume_broker(1).unwrap();
    for mut reader in [running, reader(&test).resume([checkpoint]).open()] {
        let error = reader.recv_blocking().unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::OFFSET_OUT_OF_RANGE));
        assert_mentions(error, &["cut back to offset 80", "up to 100"]);
    }
}

#[test]
fn records_that_retention_took_are_an_error_that_names_both_offsets() {
    let cluster = MockCluster::builder().retention_bytes(1).start().unwrap();
    let test = Backend::on(cluster).topic(1);
    write(&test, 0..10, "all");
    let error = reader(&test)
        .resume([(0, 3)])
        .open()
        .recv_blocking()
        .unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::OFFSET_OUT_OF_RANGE));
    assert_mentions(error, &["offsets 9 up to 10, not 3"]);
}

#[test]
fn a_partition_that_stays_unreadable_fails_the_reader_with_the_last_cause() {
    let test = backend().topic(2);
    let storage = Fault::error(ErrorCode::KAFKA_STORAGE_ERROR).request(RequestKind::Fetch);
    test.mock().inject(storage.partition(1).forever());
    let error = reader(&test)
        .retry_timeout(millis(300))
        .open()
        .recv_blocking()
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_eq!(error.code(), Some(ErrorCode::KAFKA_STORAGE_ERROR));
    assert_mentions(error, &["partition 1", "300ms"]);
}

#[test]
fn a_throttled_reader_sends_nothing_until_the_pause_is_over() {
    let test = backend().topic(1);
    write(&test, 0..1, "all");
    let proxy = kurier_tests::Proxy::start();
    let (fetched, fetches) = std::sync::mpsc::channel();
    proxy.tamper(move |chunk| {
        if chunk.request_key() == Some(RequestKind::Fetch as i16) {
            let _ = fetched.send(std::time::Instant::now());
        }
        kurier_tests::Treatment::Pass
    });
    test.mock()
        .inject(Fault::throttle(millis(400)).request(RequestKind::Fetch));
    let client = test
        .builder()
        .resolver(proxy.resolver())
        .build_client()
        .unwrap();
    let _reader = Reader::builder(&client, &test.name).open();
    await_faults(&test);
    let first = fetches.recv().unwrap();
    assert!(fetches.recv().unwrap() - first >= millis(400));
}

#[test]
fn a_missing_topic_or_cluster_is_reported_at_the_start() {
    let test = backend().topic(1);
    let error = Reader::builder(&test.client, "missing")
        .open()
        .recv_blocking()
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic);

    for broker in 1..=3 {
        test.mock().stop_broker(broker).unwrap();
    }
    let builder = reader(&test).start(Position::End);
    let error = builder.open().recv_blocking().unwrap_err();
    assert_mentions(error, &["all 3 bootstrap servers failed"]);
}
