//! Where a reader starts and ends while transactions are under way.

use kurier::{
    Checkpoint, ErrorKind, Position, Processor, Producer, Reader, ReaderBuilder, Record, Topic,
    Transaction,
};
use kurier_tests::{Fixture, assert_mentions, millis, wait_until};

use crate::backend;

struct Writer {
    producer: Producer,
    topic: Topic,
}

impl Writer {
    fn new(test: &Fixture, id: &str) -> Self {
        let (producer, topic) =
            test.producer(|b| b.transactional_id(format!("{}-{id}", test.name)));
        Self { producer, topic }
    }

    fn begin(&self, value: &str) -> Transaction {
        let transaction = self.producer.transaction_blocking().unwrap();
        self.store(&transaction, value);
        transaction
    }

    fn store(&self, transaction: &Transaction, value: &str) {
        let receipt = transaction.send_blocking(&self.topic, Record::new(value));
        receipt.unwrap().wait().unwrap();
    }
}

fn store_plainly(test: &Fixture, record: Record<'_>) {
    let (_producer, topic) = test.producer(|b| b);
    topic.send_blocking(record).unwrap().wait().unwrap();
}

fn to_the_end(test: &Fixture) -> ReaderBuilder {
    Reader::builder(&test.client, &test.name).stop_at_end(true)
}

fn next_value(reader: &mut Reader) -> Option<String> {
    let message = reader.recv_blocking().unwrap()?;
    Some(String::from_utf8(message.value().unwrap().to_vec()).unwrap())
}

fn remaining_values(mut reader: Reader) -> Vec<String> {
    std::iter::from_fn(|| next_value(&mut reader)).collect()
}

#[test]
fn a_committed_transaction_is_read_whole_when_an_open_one_lies_inside_it() {
    let test = backend().topic(1);
    let (first, second) = (Writer::new(&test, "first"), Writer::new(&test, "second"));
    let committed = first.begin("debit");
    let open = second.begin("other");
    first.store(&committed, "credit");
    committed.commit_blocking().unwrap();

    let mut reader = to_the_end(&test).open();
    assert_eq!(next_value(&mut reader).unwrap(), "debit");
    open.abort_blocking().unwrap();
    assert_eq!(remaining_values(reader), ["credit"]);
}

#[test]
fn a_transaction_that_is_open_at_the_start_is_read_to_its_last_record_and_no_further() {
    let test = backend().topic(1);
    store_plainly(&test, Record::new("before"));
    let writer = Writer::new(&test, "only");
    let open = writer.begin("debit");

    let mut reader = to_the_end(&test).open();
    assert_eq!(next_value(&mut reader).unwrap(), "before");
    writer.store(&open, "credit");
    store_plainly(&test, Record::new("after"));
    open.commit_blocking().unwrap();
    assert_eq!(remaining_values(reader), ["debit", "credit"]);
}

#[test]
fn a_transaction_that_has_just_been_committed_is_never_missed() {
    // The markers are written after the commit has returned, and many of them take a while.
    const PARTITIONS: u32 = 100;
    let test = backend().topic(PARTITIONS);
    let writer = Writer::new(&test, "only");
    for committed in 1..=10 {
        let transaction = writer.producer.transaction_blocking().unwrap();
        for partition in 0..PARTITIONS {
            let record = Record::new("x").partition(partition);
            transaction.send_blocking(&writer.topic, record).unwrap();
        }
        transaction.commit_blocking().unwrap();
        let read = remaining_values(to_the_end(&test).open());
        assert_eq!(read.len(), committed * PARTITIONS as usize);
    }
}

#[test]
fn a_transaction_that_stays_open_ends_the_reader_with_an_error_that_says_so() {
    let test = backend().topic(1);
    store_plainly(&test, Record::new("before"));
    let writer = Writer::new(&test, "only");
    let _open = writer.begin("open");
    store_plainly(&test, Record::new("behind"));

    let mut reader = to_the_end(&test).retry_timeout(millis(1000)).open();
    assert_eq!(next_value(&mut reader).unwrap(), "before");
    let error = reader.recv_blocking().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    let phrases = [
        "partition 0",
        "offset 3, was not reached",
        "began at offset 1",
        "read_uncommitted",
    ];
    assert_mentions(error, &phrases);
    let everything = to_the_end(&test).read_committed(false).open();
    assert_eq!(remaining_values(everything), ["before", "open", "behind"]);
}

#[test]
fn an_open_transaction_does_not_move_a_start_back() {
    let test = backend().topic(1);
    let writer = Writer::new(&test, "only");
    let open = writer.producer.transaction_blocking().unwrap();
    let early = Record::new("open").timestamp(1000);
    open.send_blocking(&writer.topic, early)
        .unwrap()
        .wait()
        .unwrap();
    store_plainly(&test, Record::new("early").timestamp(2000));
    store_plainly(&test, Record::new("late").timestamp(3000));

    let starts = [
        (Position::Time(2500), 2),
        (Position::Time(9000), 3),
        (Position::End, 3),
        (Position::BeforeEnd(1), 2),
    ];
    for (start, offset) in starts {
        let reader = Reader::builder(&test.client, &test.name)
            .start(start)
            .open();
        assert_eq!(first_checkpoint(reader).next_offset(), offset, "{start:?}");
    }
}

#[tokio::main(flavor = "current_thread")]
async fn first_checkpoint(reader: Reader) -> Checkpoint {
    let mut processor = Processor::new(reader, |_, _| async { Ok::<_, String>(()) });
    let next = tokio::time::timeout(kurier_tests::PATIENCE, processor.next());
    next.await.unwrap().unwrap().unwrap()
}

#[test]
fn the_last_checkpoint_passes_markers_and_aborted_records_so_that_no_lag_is_left() {
    let test = backend().topic(1);
    let writer = Writer::new(&test, "only");
    writer.begin("kept").commit_blocking().unwrap();
    writer.begin("aborted").abort_blocking().unwrap();
    let end = || test.client.offsets(&test.name, 0).wait().unwrap().end;
    wait_until("both markers are written", || end() == 4);

    let last = super::reading::last_checkpoint(to_the_end(&test).open());
    assert_eq!(last.next_offset(), 4);
}
