use std::sync::mpsc;

use bytes::{Bytes, BytesMut};
use kurier::{Checkpoint, ErrorCode, ErrorKind, Position, Processor, Reader, Record};
use kurier_protocol::Api;
use kurier_protocol::frame::{IncomingRequest, decode_response, encode_response, split_frame};
use kurier_protocol::messages::{FetchRequest, FetchResponse};
use kurier_tests::{Fixture, Proxy, Treatment, assert_mentions, millis};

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

#[tokio::main(flavor = "current_thread")]
pub async fn last_checkpoint(reader: Reader) -> Checkpoint {
    let mut processor = Processor::new(reader, |_, _| async { Ok::<_, String>(()) });
    let mut last = None;
    while let Some(checkpoint) = processor.next().await.unwrap() {
        last = Some(checkpoint);
    }
    last.unwrap()
}

fn fill(test: &Fixture, records: usize, value: &[u8]) {
    let (producer, topic) = test.producer(|b| b);
    for _ in 0..records {
        topic.send_blocking(Record::new(value)).unwrap();
    }
    producer.flush_blocking().unwrap();
}

#[test]
fn a_slow_reader_never_reads_on_in_a_topic_that_was_made_again() {
    // More than a reader fetches ahead.
    const RECORDS: usize = 240;
    let test = backend().topic(1);
    fill(&test, RECORDS, &[b'o'; 100_000]);
    let mut reader = Reader::builder(&test.client, &test.name)
        .stop_at_end(true)
        .open();
    reader.recv_blocking().unwrap().unwrap();
    if !test.backend.is_at_least([3, 1]) {
        // An older broker cannot fetch by topic id, so only the rest of the old topic is checked.
        let rest = std::iter::from_fn(|| reader.recv_blocking().unwrap());
        return assert_eq!(rest.count(), RECORDS - 1);
    }
    test.recreate(1);
    fill(&test, RECORDS, &[b'n'; 100_000]);

    let error = loop {
        match reader.recv_blocking() {
            Ok(message) => assert_eq!(message.expect("a normal end").value().unwrap()[0], b'o'),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::UnknownTopic);
    assert_mentions(error, &[&test.name, "made again"]);
}

#[test]
fn a_checkpoint_resumes_its_own_topic_and_no_other_of_the_same_name() {
    let test = backend().topic(1);
    let from = |checkpoint: Checkpoint| {
        let builder = Reader::builder(&test.client, &test.name).stop_at_end(true);
        builder.resume([checkpoint]).open()
    };
    fill(&test, 100, b"old");
    let stored = last_checkpoint(from((0, 0).into())).to_string();
    fill(&test, 1, b"more");
    let next = from(stored.parse().unwrap())
        .recv_blocking()
        .unwrap()
        .unwrap();
    assert_eq!(next.offset(), 100);

    // Older brokers give no topic ids.
    assert_eq!(
        stored.contains("topic-id"),
        test.backend.is_at_least([2, 8])
    );
    if test.backend.is_at_least([2, 8]) {
        test.recreate(1);
        fill(&test, 150, b"new");
        let error = from(stored.parse().unwrap()).recv_blocking().unwrap_err();
        assert_mentions(error, &["made again", "checkpoints"]);
    }
}

#[test]
fn an_unknown_server_error_in_a_fetch_is_tried_again() {
    type Spoil = fn(&mut FetchResponse);
    let spoilers: [Spoil; 2] = [
        |response| response.responses[0].partitions[0].error_code = -1,
        |response| response.error_code = -1,
    ];
    let test = backend().topic(1);
    fill(&test, 1, b"right");
    for spoil in spoilers {
        let proxy = Proxy::start();
        let spoiled = spoil_first_fetch(&proxy, spoil);
        let client = test
            .builder()
            .resolver(proxy.resolver())
            .build_client()
            .unwrap();
        let mut reader = Reader::builder(&client, &test.name)
            .stop_at_end(true)
            .open();
        let message = reader.recv_blocking().unwrap().unwrap();
        assert_eq!(message.value().unwrap(), b"right");
        assert!(spoiled.try_recv().is_ok());
    }
}

/// Changes the first Fetch response that passes, and takes its records out.
fn spoil_first_fetch(proxy: &Proxy, spoil: fn(&mut FetchResponse)) -> mpsc::Receiver<()> {
    let (done, spoiled) = mpsc::channel();
    let mut done = Some(done);
    let mut awaited = None;
    let mut received = BytesMut::new();
    proxy.tamper(move |chunk| {
        if done.is_some() && awaited.is_none() && chunk.request_key() == Some(FetchRequest::KEY) {
            let frame = Bytes::copy_from_slice(&chunk.bytes[4..]);
            awaited = Some((chunk.connection, IncomingRequest::parse(&frame).unwrap()));
        } else if let Some((connection, request)) = &awaited
            && *connection == chunk.connection
        {
            // Kafka writes a response in several pieces.
            received.extend(chunk.bytes.drain(..));
            if let Some(frame) = split_frame(&mut received).unwrap() {
                let mut response =
                    decode_response::<FetchRequest>(&frame, request.version).unwrap();
                response.responses[0].partitions[0].records = None;
                spoil(&mut response);
                let encoded = encode_response::<FetchRequest>(
                    request.correlation_id,
                    request.version,
                    &response,
                );
                chunk.bytes = encoded.unwrap().to_vec();
                awaited = None;
                done.take().unwrap().send(()).unwrap();
            }
        }
        Treatment::Pass
    });
    spoiled
}

#[test]
fn an_idle_topic_is_no_failure_however_short_the_request_timeout() {
    let test = backend().topic(1);
    // A broker holds an idle Fetch for 500 ms.
    let client = test
        .builder()
        .request_timeout(millis(400))
        .build_client()
        .unwrap();
    let reader = Reader::builder(&client, &test.name).retry_timeout(millis(2000));
    let mut reader = reader.open();
    std::thread::sleep(millis(3500));
    fill(&test, 1, b"late");
    assert_eq!(reader.recv_blocking().unwrap().unwrap().offset(), 0);
}

#[test]
fn the_nearest_offset_is_taken_in_a_partition_that_is_too_short() {
    let test = backend().topic(1);
    fill(&test, 3, b"x");
    assert_eq!(read(&test, 0, Position::Nearest(2)).unwrap(), [2]);
    assert_eq!(read(&test, 0, Position::Nearest(-5)).unwrap(), [0, 1, 2]);
    assert_eq!(read(&test, 0, Position::Nearest(10_000)).unwrap(), [0; 0]);
}
