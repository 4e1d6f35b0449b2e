use kurier::{ErrorCode, ErrorKind, Position, Reader, Record};
use kurier_tests::{Fixture, millis};

use crate::backend;

fn read(test: &Fixture, partition: u32, start: Position) -> Result<Vec<i64>, kurier::Error> {
    let reader = Reader::builder(&test.client, &test.name).partition(partition, start);
    let mut reader = reader.stop_at_end(true).open();
    std::iter::from_fn(|| reader.recv_blocking().transpose())
        .map(|m| Ok(m?.offset()))
        .collect()
}

#[test]
fn a_reader_starts_where_it_is_told_even_inside_a_batch() {
    let test = backend().topic(2);
    let (producer, topic) = test.producer(|b| b.linger(millis(30_000)));
    for n in 0..4 {
        topic
            .send_blocking(Record::new("x").partition(1).timestamp(1000 * n))
            .unwrap();
    }
    producer.flush_blocking().unwrap();
    assert_eq!(read(&test, 1, Position::Beginning).unwrap(), [0, 1, 2, 3]);
    assert_eq!(read(&test, 1, Position::Offset(2)).unwrap(), [2, 3]);
    assert_eq!(read(&test, 1, Position::Time(2500)).unwrap(), [3]);
    assert_eq!(read(&test, 1, Position::BeforeEnd(1)).unwrap(), [3]);
    assert_eq!(
        read(&test, 1, Position::BeforeEnd(u64::MAX)).unwrap(),
        [0, 1, 2, 3]
    );
    for start in [Position::End, Position::Offset(4), Position::Time(9000)] {
        assert_eq!(read(&test, 1, start).unwrap(), [0; 0]);
    }
    let beyond = read(&test, 1, Position::Offset(5)).unwrap_err();
    assert_eq!(beyond.code(), Some(ErrorCode::OFFSET_OUT_OF_RANGE));
    assert_eq!(
        read(&test, 2, Position::End).unwrap_err().kind(),
        ErrorKind::UnknownPartition
    );
}

#[test]
fn a_reader_waits_for_records_that_are_yet_to_be_written() {
    let test = backend().topic(3);
    let mut reader = Reader::builder(&test.client, &test.name).open();
    let (_producer, topic) = test.producer(|b| b);
    for partition in [2, 0, 2] {
        topic
            .send_blocking(Record::new("x").partition(partition))
            .unwrap();
        assert_eq!(
            reader.recv_blocking().unwrap().unwrap().partition(),
            partition
        );
    }
}

#[test]
fn resuming_adds_no_partition_and_a_failed_reader_never_looks_finished() {
    let test = backend().topic(2);
    let (_producer, topic) = test.producer(|b| b);
    for partition in [0, 0, 1] {
        topic
            .send_blocking(Record::new("x").partition(partition))
            .unwrap()
            .wait()
            .unwrap();
    }
    let first = Reader::builder(&test.client, &test.name).partition(0, Position::Beginning);
    let mut reader = first
        .clone()
        .resume([(0, 1), (1, 0)])
        .stop_at_end(true)
        .open();
    let read = std::iter::from_fn(|| reader.recv_blocking().unwrap());
    assert_eq!(
        read.map(|m| (m.partition(), m.offset()))
            .collect::<Vec<_>>(),
        [(0, 1)]
    );

    let mut reader = first.resume([(0, 99)]).open();
    assert!(reader.recv_blocking().is_err() && reader.recv_blocking().is_err());
}
