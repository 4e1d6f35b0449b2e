use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use kurier::{
    CommitError, ErrorKind, Fate, GroupOffsets, Producer, Reader, Record, Recovery, Topic,
    Transaction,
};
use kurier_tests::{
    Fixture, PATIENCE, Proxy, Treatment, assert_mentions, failure, millis, wait_until,
};

use crate::backend;

const END_TXN: i16 = 26;

fn transactional(test: &Fixture) -> (Producer, Topic) {
    test.producer(|b| b.transactional_id(&test.name))
}

/// An open transaction, with this value stored in each of two partitions.
fn storing((producer, topic): &(Producer, Topic), value: &str) -> Transaction {
    let transaction = producer.transaction_blocking().unwrap();
    for partition in 0..2 {
        let receipt = transaction.send_blocking(topic, Record::new(value).partition(partition));
        receipt.unwrap().wait().unwrap();
    }
    transaction
}

#[track_caller]
fn assert_committed(test: &Fixture, values: &[&str]) {
    assert_eq!(test.values(), values.repeat(2));
}

#[test]
fn readers_see_what_was_committed_and_nothing_aborted_or_dropped() {
    let test = backend().topic(2);
    let writer = transactional(&test);
    storing(&writer, "first").commit_blocking().unwrap();
    storing(&writer, "aborted").abort_blocking().unwrap();
    drop(storing(&writer, "dropped"));
    let empty = writer.0.transaction_blocking().unwrap();
    empty
        .send_offsets_blocking(GroupOffsets::new("idle"))
        .unwrap();
    empty.commit_blocking().unwrap();
    storing(&writer, "last").commit_blocking().unwrap();
    assert_committed(&test, &["first", "last"]);
    let _open = storing(&writer, "open");

    let mut all = Reader::builder(&test.client, &test.name)
        .read_committed(false)
        .stop_at_end(true)
        .open();
    assert_eq!(
        std::iter::from_fn(|| all.recv_blocking().unwrap()).count(),
        10
    );
    assert_eq!(
        writer
            .0
            .close_blocking(PATIENCE)
            .unwrap_err()
            .cause()
            .kind(),
        ErrorKind::Aborted
    );
}

#[test]
fn a_newer_producer_fences_the_older_off_and_aborts_its_transaction() {
    let test = backend().topic(2);
    let older = transactional(&test);
    let zombie = storing(&older, "zombie");
    storing(&transactional(&test), "newer")
        .commit_blocking()
        .unwrap();
    let Err(CommitError::Fatal(error)) = zombie.commit_blocking() else {
        panic!("it was not fenced")
    };
    assert_eq!(error.cause().kind(), ErrorKind::Fenced);
    assert_eq!(
        older.0.transaction_blocking().unwrap_err().recovery(),
        Recovery::GiveUp
    );
    assert_eq!(
        older.1.send_blocking(Record::new("x")).unwrap_err().kind(),
        ErrorKind::Fenced
    );
    assert_committed(&test, &["newer"]);
}

#[test]
fn a_record_that_is_refused_keeps_its_transaction_from_committing() {
    let test = backend().topic_with(2, |topic| topic.config("max.message.bytes", "1000"));
    let writer = transactional(&test);
    for too_large in [vec![0; 2 << 20], vec![0; 2000]] {
        let transaction = storing(&writer, "spoiled");
        let _ = transaction.send_blocking(&writer.1, Record::new(&too_large));
        let Err(CommitError::Aborted(cause)) = transaction.commit_blocking() else {
            panic!("it committed")
        };
        assert_eq!(cause.kind(), ErrorKind::RecordTooLarge);
    }
    if !test.backend.is_at_least([2, 5]) {
        wait_until("it has given up", || writer.0.fatal_error().is_some());
        return assert_mentions(writer.0.transaction_blocking().unwrap_err(), &["Kafka 2.5"]);
    }
    storing(&writer, "sound").commit_blocking().unwrap();
    assert_committed(&test, &["sound"]);
    // The commit has reported the failure already.
    writer.0.close_blocking(PATIENCE).unwrap();
}

#[test]
fn the_plain_calls_can_be_repeated_and_refuse_what_is_out_of_turn() {
    let test = backend().topic(2);
    let (producer, topic) =
        test.producer(|b| b.transactional_id(&test.name).linger(millis(50_000)));
    let is_misuse = |result: Result<(), kurier::TransactionError>| {
        result.unwrap_err().recovery() == Recovery::Misuse
    };
    assert!(is_misuse(producer.begin_transaction()));
    (0..2).for_each(|_| producer.init_transactions_blocking().unwrap());
    assert!(is_misuse(producer.commit_transaction_blocking()));
    assert_eq!(
        topic.try_send(Record::new("x")).unwrap_err().kind(),
        ErrorKind::TransactionState
    );

    producer.begin_transaction().unwrap();
    assert!(is_misuse(producer.begin_transaction()));
    (0..2).for_each(|p| _ = topic.try_send(Record::new("kept").partition(p)).unwrap());
    let offsets = GroupOffsets::new(&test.name).offset(&test.name, 0, 7);
    producer
        .send_offsets_to_transaction_blocking(offsets)
        .unwrap();
    (0..2).for_each(|_| producer.commit_transaction_blocking().unwrap());
    assert!(is_misuse(producer.abort_transaction_blocking()));
    assert_committed(&test, &["kept"]);

    producer.begin_transaction().unwrap();
    let lingering = topic.try_send(Record::new("withdrawn")).unwrap();
    (0..2).for_each(|_| producer.abort_transaction_blocking().unwrap());
    let withdrawn = failure(lingering);
    assert_eq!(
        (withdrawn.fate(), withdrawn.cause().kind()),
        (Fate::NotWritten, ErrorKind::Aborted)
    );
    producer.close_blocking(PATIENCE).unwrap();
    assert!(is_misuse(
        test.producer(|b| b).0.init_transactions_blocking()
    ));
}

#[test]
fn a_plain_send_is_refused_and_does_not_join_or_harm_an_open_transaction() {
    let test = backend().topic(2);
    let writer = transactional(&test);
    let transaction = storing(&writer, "chosen");
    let stray = Record::new("stray").partition(0);
    let too_large = vec![0; 2 << 20];
    // This leaves a batch open for the stray record to slip into.
    let lingering = transaction.send_blocking(&writer.1, Record::new("last").partition(0));
    lingering.unwrap();
    let refusals = [
        writer.1.try_send(stray).unwrap_err(),
        writer.1.send_blocking(stray).unwrap_err(),
        writer.1.send_all_blocking(&[stray]).unwrap_err().into(),
        writer.1.try_send(Record::new(&too_large)).unwrap_err(),
    ];
    for refusal in refusals {
        assert_eq!(refusal.kind(), ErrorKind::TransactionState);
        assert_mentions(refusal, &["Transaction::send"]);
    }
    let offsets = GroupOffsets::new(&test.name).offset(&test.name, 0, 1);
    let stray_offsets = writer.0.send_offsets_to_transaction_blocking(offsets);
    assert_eq!(stray_offsets.unwrap_err().recovery(), Recovery::Misuse);
    transaction.commit_blocking().unwrap();
    wait_until("the commit is visible", || test.values().len() >= 3);
    assert_eq!(test.values(), ["chosen", "last", "chosen"]);
}

#[test]
fn transactions_wait_their_turn() {
    let test = backend().topic(2);
    let writer = transactional(&test);
    std::thread::scope(|scope| {
        for value in ["a", "b", "c", "d"] {
            scope.spawn(|| storing(&writer, value).commit_blocking().unwrap());
        }
    });
    wait_until("all are visible", || test.values().len() == 8);
    let values = test.values();
    assert_eq!(values[..4], values[4..], "both partitions have one order");
}

/// Kafka looks for such transactions every 10 s.
#[test]
fn a_transaction_that_timed_out_says_so() {
    let test = backend().topic(2);
    let settings = |b: kurier::Builder, id: &str| {
        b.transactional_id(format!("{}-{id}", test.name))
            .set("transaction.timeout.ms", "3000")
            .delivery_timeout(PATIENCE)
    };
    let writers = ["commits", "sends"].map(|id| test.producer(|b| settings(b, id)));
    for (producer, _) in &writers {
        let is_ready = || producer.init_transactions_blocking().is_ok();
        wait_until("the producer has its id", is_ready);
    }
    let [commits, sends] = writers.each_ref().map(|writer| storing(writer, "late"));
    let (_plain, topic) = test.producer(|b| b);
    for partition in 0..2 {
        let behind = topic.send_blocking(Record::new("behind").partition(partition));
        behind.unwrap().wait().unwrap();
    }
    wait_until("both transactions have timed out", || {
        if let kurier_tests::Backend::Embedded(cluster) = &test.backend {
            std::thread::sleep(millis(3100));
            cluster.model().expire_transactions(i64::MAX);
        }
        test.values() == ["behind"; 2]
    });

    let words = ["timed out", "3s (transaction.timeout.ms)"];
    assert_mentions(commits.commit_blocking().unwrap_err(), &words);
    let record = sends.send_blocking(&writers[1].1, Record::new("later"));
    assert_mentions(failure(record.unwrap()), &words);
    assert_mentions(sends.commit_blocking().unwrap_err(), &words);
}

#[test]
fn a_commit_that_arrives_late_does_not_end_the_next_transaction() {
    late_commit(&backend().topic(2));
}

/// The first copy of a commit is held until the next transaction has stored records.
pub fn late_commit(test: &Fixture) {
    let (proxy, (hold, held)) = (Proxy::start(), mpsc::channel());
    let mut hold = Some(hold);
    proxy.tamper(
        move |chunk| match hold.take_if(|_| chunk.request_key() == Some(END_TXN)) {
            Some(hold) => hold
                .send(chunk.bytes.clone())
                .map(|()| Treatment::CutAfter(0))
                .unwrap(),
            None => Treatment::Pass,
        },
    );
    let writer = test.producer(|b| b.transactional_id(&test.name).resolver(proxy.resolver()));
    storing(&writer, "first").commit_blocking().unwrap();
    if !test.backend.is_at_least([2, 5]) {
        return wait_until("it has refused to go on", || {
            writer.0.fatal_error().is_some()
        });
    }
    let (second, request) = (storing(&writer, "aborted"), held.try_recv().unwrap());
    for broker in test.backend.bootstrap().split(',') {
        let mut socket = TcpStream::connect(broker).unwrap();
        socket
            .write_all(&request)
            .and_then(|()| socket.read_exact(&mut [0; 4]))
            .unwrap();
    }
    second.abort_blocking().unwrap();
    storing(&writer, "last").commit_blocking().unwrap();
    assert_committed(test, &["first", "last"]);
}
