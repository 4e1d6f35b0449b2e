//! Appending against sealing, flushing and closing, on real threads.

use std::thread;

use kurier::{Compression, ErrorKind, Record};
use kurier_checker::{History, Id, Promise};
use kurier_tests::{PATIENCE, millis};

use crate::backend;

const SENDERS: u8 = 6;

#[test]
fn senders_that_race_each_other_a_flush_and_a_close_lose_nothing() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let test = backend().topic(random.u32(1..=4));
        let (producer, topic) = test.producer(|b| {
            (b.linger(millis([0, 1, 30_000][random.usize(..3)])))
                .batch_size([100, 4000][random.usize(..2)])
                .buffer_memory([4096, 1 << 20][random.usize(..2)])
                .buffer_memory_per_broker([0, 2048][random.usize(..2)])
                .compression([Compression::None, Compression::Lz4][random.usize(..2)])
        });
        let close_after = random.u32(1..1500);
        let send = |sender: u8| {
            let (mut history, mut receipts) =
                (History::new(Promise::OnceInOrder, PATIENCE), Vec::new());
            loop {
                let id = history.offer(0);
                let (value, key) = ([&[sender][..], &id.to_be_bytes()].concat(), [id as u8 % 8]);
                match topic.send_blocking(Record::from_parts(
                    (sender.is_multiple_of(2)).then_some(&key),
                    Some(&value),
                )) {
                    Ok(receipt) => receipts.push((id, receipt)),
                    Err(error) => break assert_eq!(error.kind(), ErrorKind::Closed),
                }
                history.accept(id, millis(0));
                if id % 200 == 199 {
                    producer.flush_blocking().unwrap();
                    assert!(
                        receipts
                            .iter()
                            .all(|(_, receipt)| receipt.outcome().is_some())
                    );
                }
                if id == close_after {
                    break;
                }
            }
            producer.close_blocking(PATIENCE).unwrap();
            for (id, receipt) in receipts {
                history
                    .resolve(id, receipt.outcome().unwrap().into(), millis(0))
                    .unwrap();
            }
            history
        };
        let histories: Vec<_> = thread::scope(|scope| {
            let senders: Vec<_> = (0..SENDERS)
                .map(|sender| scope.spawn(move || send(sender)))
                .collect();
            senders
                .into_iter()
                .map(|sender| sender.join().unwrap())
                .collect()
        });
        let log = test.read();
        for (sender, history) in (0..).zip(&histories) {
            let mut judge = history.judge();
            for partition in log.chunk_by(|a, b| a.partition() == b.partition()) {
                let own = partition.iter().filter_map(|message| {
                    let id = message.value()?.strip_prefix(&[sender])?.try_into().ok()?;
                    Some((message.offset(), Id::from_be_bytes(id)))
                });
                judge.read(partition[0].partition(), own).unwrap();
            }
            judge.finish().unwrap();
        }
    }
}
