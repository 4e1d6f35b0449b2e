use std::time::{SystemTime, UNIX_EPOCH};

use kurier::{Acks, Compression, KeyHash, KeylessStrategy, Record};
use kurier_tests::{PATIENCE, Sample, millis, wait_until};

use crate::backend;

fn now_millis() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as i64
}

#[test]
fn records_sent_before_and_after_metadata_land_in_order_with_each_codec() {
    for codec in Compression::ALL {
        let test = backend().topic(6);
        let (_producer, topic) = test.producer(|b| b.compression(codec).batch_size(8192));
        let sent: Vec<_> = (0..5000)
            .map(|n| Sample::numbered(n).send(&topic))
            .collect();
        for (sample, receipt) in &sent {
            wait_until("it is written", || receipt.outcome().is_some());
            let ack = receipt.outcome().unwrap().unwrap();
            assert_eq!(
                Some(ack.partition()),
                KeyHash::Murmur2.partition(sample.key.as_deref(), 6)
            );
            assert!(ack.offset().is_some());
        }
        test.assert_holds(sent);
    }
}

#[test]
fn null_and_empty_stay_distinct() {
    let test = backend().topic(2);
    let (_producer, topic) = test.producer(|b| b);
    test.assert_holds(
        Sample::null_and_empty_mixes()
            .into_iter()
            .map(|s| s.send(&topic))
            .collect::<Vec<_>>(),
    );
}

#[test]
fn timestamps_are_kept_in_any_order_and_default_to_now() {
    let (test, before) = (backend().topic(1), now_millis());
    let (_producer, topic) = test.producer(|b| b);
    let times = [
        Some(before),
        Some(0),
        Some(before - 86_400_000),
        None,
        Some(before + 60_000),
    ];
    test.assert_holds(times.map(|timestamp| {
        Sample {
            timestamp,
            ..Sample::value("x")
        }
        .send(&topic)
    }));
    let default = test.read()[3].record().timestamp_millis().unwrap();
    assert!((before..=now_millis()).contains(&default));
}

#[test]
fn the_ack_has_the_brokers_time_on_a_log_append_time_topic() {
    let test = backend().topic_with(1, |t| t.config("message.timestamp.type", "LogAppendTime"));
    let (_producer, topic) = test.producer(|b| b);
    let ack = topic
        .send_blocking(Record::new("x").timestamp(5))
        .unwrap()
        .wait()
        .unwrap();
    assert!(ack.log_append_time_millis() > Some(5));
    assert_eq!(
        test.read()[0].record().timestamp_millis(),
        ack.log_append_time_millis()
    );
}

#[test]
fn lower_acks_deliver_and_only_zero_lacks_an_offset() {
    for (acks, offset) in [(Acks::Leader, Some(1)), (Acks::None, None)] {
        let test = backend().topic(1);
        // With acks=0 a new leader that is not ready would lose the record without a word.
        test.producer(|b| b)
            .1
            .send_blocking(Record::new("a"))
            .unwrap()
            .wait()
            .unwrap();
        let (_producer, topic) = test.producer(|b| b.acks(acks));
        assert_eq!(
            topic
                .send_blocking(Record::new("b"))
                .unwrap()
                .wait()
                .unwrap()
                .offset(),
            offset
        );
        wait_until("it is stored", || test.values() == ["a", "b"]);
    }
}

#[test]
fn receipts_give_the_right_offsets_after_a_split() {
    for codec in [Compression::None, Compression::Lz4] {
        let test = backend().topic_with(1, |t| t.config("max.message.bytes", "5000"));
        let (producer, topic) =
            test.informed_producer(|b| b.compression(codec).linger(millis(30_000)));
        let sent: Vec<_> = (0..2000)
            .map(|n| Sample::numbered(n).send(&topic))
            .collect();
        producer.flush_blocking().unwrap();
        assert!(
            sent.iter()
                .all(|(_, receipt)| receipt.outcome().unwrap().unwrap().offset().is_some())
        );
        test.assert_holds(sent);
    }
}

#[test]
fn send_all_gives_each_record_its_own_receipt() {
    let test = backend().topic(40);
    let (_producer, topic) = test.producer(|b| b.buffer_memory(64 << 10));
    let samples: Vec<_> = (0..4000)
        .map(|n| Sample {
            headers: Vec::new(),
            ..Sample::numbered(n)
        })
        .collect();
    let records: Vec<_> = samples
        .iter()
        .map(|s| Record::from_parts(s.key.as_deref(), s.value.as_deref()))
        .collect();
    let receipts = topic.send_all_blocking(&records).unwrap();
    receipts.all_blocking().unwrap();
    let offset = |receipt: kurier::Receipt| receipt.outcome().unwrap().unwrap().offset();
    let borrowed: Vec<_> = receipts.iter().map(offset).collect();
    let sent: Vec<_> = samples.into_iter().zip(receipts).collect();
    assert!(
        sent.iter()
            .map(|(_, r)| r.outcome().unwrap().unwrap().offset())
            .eq(borrowed)
    );
    test.assert_holds(sent);
}

#[test]
fn every_keyless_strategy_reaches_every_partition() {
    for &strategy in KeylessStrategy::ALL {
        let test = backend().topic(4);
        let (producer, topic) = test.informed_producer(|b| {
            b.keyless(strategy)
                .batch_size(500)
                .set("sticky.partitioning.linger.ms", "0")
        });
        let sent: Vec<_> = (0..2000)
            .map(|n| Sample::value(format!("{n:040}")).send(&topic))
            .collect();
        producer.close_blocking(PATIENCE).unwrap();
        let mut counts = [0; 4];
        sent.iter()
            .for_each(|(_, r)| counts[r.outcome().unwrap().unwrap().partition() as usize] += 1);
        assert!(
            counts.iter().all(|&count| count > 0),
            "{strategy}: {counts:?}"
        );
        assert!(strategy != KeylessStrategy::RoundRobin || counts == [500; 4]);
        test.assert_holds(sent);
    }
}

#[test]
fn sequences_wrap_whether_a_batch_ends_on_the_last_or_straddles_it() {
    // Before 2.5 a broker takes a new producer only at sequence 0.
    let first = if backend().is_at_least([2, 5]) {
        [i32::MAX - 5, i32::MAX - 4]
    } else {
        [0; 2]
    };
    for first in first {
        let test = backend().topic(1);
        let producer = test.informed_producer(|b| {
            let b = b
                .set("batch.num.messages", "3")
                .linger(kurier_tests::millis(30_000));
            b.configure(|config| config.first_sequence.0 = first)
        });
        let mut run = kurier_tests::Trial::new(producer, kurier_checker::Promise::OnceInOrder);
        run.send(0, 15);
        assert_eq!(run.judge(&test), [15, 0, 0]);
    }
}
