//! Consumer groups, in each way of being a member.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use kurier::{
    Assignor, Consumer, ConsumerBuilder, ErrorKind, GroupProtocol, NoticeKind, OffsetReset,
    Position,
};
use kurier_tests::{
    Fixture, PATIENCE, Worker, assert_mentions, millis, offsets, owned_partitions, take, wait_until,
};

use crate::backend;

fn cooperative(builder: ConsumerBuilder) -> ConsumerBuilder {
    builder.assignors([Assignor::CooperativeSticky])
}

const PARTITIONS: u32 = 6;

fn hands_over_cleanly(settings: impl Fn(ConsumerBuilder) -> ConsumerBuilder) {
    hands_over_cleanly_on(&backend().topic(PARTITIONS), settings);
}

/// Members come and go while records flow through a topic of six partitions. Each record must be
/// handled once, in its order.
pub fn hands_over_cleanly_on(
    test: &Fixture,
    settings: impl Fn(ConsumerBuilder) -> ConsumerBuilder,
) {
    let handled = Arc::new(Mutex::new(Vec::new()));
    let start = || Worker::start(settings(test.member()), &handled);
    let await_shares = |workers: &[&Worker]| {
        let share = PARTITIONS as usize / workers.len();
        wait_until("the partitions are shared", || {
            workers
                .iter()
                .all(|each| owned_partitions(&each.consumer).len() == share)
        });
    };
    let is_writing = AtomicBool::new(true);
    let (written, last) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut written = 0;
            while is_writing.load(Relaxed) && written < 5000 {
                test.write_to_each(PARTITIONS, 5);
                written += 5;
                std::thread::sleep(millis(40));
            }
            written
        });
        let first = start();
        await_shares(&[&first]);
        let (second, third) = (start(), start());
        await_shares(&[&first, &second, &third]);
        assert!(first.close().undone().is_empty());
        await_shares(&[&second, &third]);
        second.close();
        await_shares(&[&third]);
        is_writing.store(false, Relaxed);
        (writer.join().unwrap(), third)
    });
    wait_until("no lag is left", || {
        last.consumer
            .lag()
            .iter()
            .all(|each| each.done_before() == Some(written))
    });
    last.close();
    for partition in 0..PARTITIONS {
        let handled = handled.lock().unwrap();
        let of_partition = handled
            .iter()
            .filter(|each| each.0 == partition)
            .map(|each| each.1);
        assert_eq!(Vec::from_iter(of_partition), Vec::from_iter(0..written));
    }
}

#[test]
fn eager_members_hand_over_with_no_record_doubled_or_skipped() {
    hands_over_cleanly(|builder| builder);
}

#[test]
fn cooperative_members_hand_over_with_no_record_doubled_or_skipped() {
    hands_over_cleanly(cooperative);
}

#[test]
fn members_that_the_broker_assigns_hand_over_with_no_record_doubled_or_skipped() {
    let broker_side = |builder: ConsumerBuilder| {
        // The heartbeat interval is held to a third of this.
        builder
            .protocol(GroupProtocol::Consumer)
            .set("session.timeout.ms", "4500")
    };
    if backend().is_at_least([4, 0]) {
        return hands_over_cleanly(broker_side);
    }
    let test = backend().topic(1);
    let error = broker_side(test.member())
        .build()
        .unwrap()
        .recv_blocking()
        .unwrap_err();
    assert_mentions(error, &["Kafka 4.0", "classic"]);
}

#[test]
fn a_commit_covers_only_what_is_done_and_the_next_owner_repeats_only_the_rest() {
    let test = backend().topic(1);
    test.write_to_each(1, 10);
    let first = test.member().build().unwrap();
    for message in take(&first, 10) {
        if ![3, 7].contains(&message.offset()) {
            message.done();
        }
    }
    let report = first.commit_blocking().unwrap();
    assert_eq!(
        (
            report.undone()[0].offset(),
            report.undone()[0].was_dropped()
        ),
        (3, true)
    );
    assert_eq!(first.lag()[0].committed(), Some(3));
    wait_until("the dropped message is reported", || {
        let notices = first.take_notices();
        notices
            .iter()
            .any(|each| (each.kind(), each.offset()) == (NoticeKind::Dropped, Some(3)))
    });
    assert_eq!(
        first.close_blocking(PATIENCE).unwrap().undone()[0].offset(),
        3
    );

    test.write_to_each(1, 1);
    let second = test.member().build().unwrap();
    assert_eq!(offsets(&take(&second, 3)), [3, 7, 10]);
}

#[test]
fn batches_and_seeks_and_pauses_keep_each_partitions_position() {
    let test = backend().topic(2);
    test.write_to_each(2, 5);
    let consumer = test
        .member()
        .assign([(&test.name, 0), (&test.name, 1)])
        .build()
        .unwrap();
    consumer.pause(&test.name, 0).unwrap();
    consumer.seek(&test.name, 1, Position::Offset(3)).unwrap();
    let batch = consumer.recv_batch_blocking().unwrap().unwrap();
    assert_eq!((batch.partition(), batch.next_offset()), (1, 5));
    assert_eq!(
        Vec::from_iter(batch.records().map(|(offset, _)| offset)),
        [3, 4]
    );
    batch.done();

    consumer.resume(&test.name, 0).unwrap();
    let before_pause = take(&consumer, 2);
    consumer.pause(&test.name, 0).unwrap();
    wait_until("the paused partition's lag is known", || {
        consumer.lag()[0].records() == Some(5)
    });
    consumer.resume(&test.name, 0).unwrap();
    assert_eq!(offsets(&take(&consumer, 3)), [2, 3, 4]);
    consumer.seek(&test.name, 0, Position::Beginning).unwrap();
    assert!(!before_pause[0].is_current());
    take(&consumer, 1)[0].done();
    consumer.commit_blocking().unwrap();
    let committed = Vec::from_iter(consumer.lag().iter().map(|each| each.committed()));
    assert_eq!(committed, [Some(1), Some(5)]);
    assert_eq!(
        consumer.resume(&test.name, 2).unwrap_err().kind(),
        ErrorKind::NotOwned
    );
}

fn await_start(consumer: &Consumer) {
    wait_until("the start is stored", || {
        consumer
            .lag()
            .first()
            .is_some_and(|each| each.committed().is_some())
    });
}

#[test]
fn the_start_that_latest_chose_is_kept_and_an_added_partition_is_read_from_its_beginning() {
    let test = backend().topic(1);
    test.write_to_each(1, 3);
    let latest = || {
        test.member()
            .offset_reset(OffsetReset::Latest)
            .set("metadata.max.age.ms", "200")
    };
    let first = latest().build().unwrap();
    await_start(&first);
    first.close_blocking(PATIENCE).unwrap();
    test.write_to_each(1, 1);
    let second = latest().build().unwrap();
    let next = take(&second, 1).remove(0);
    assert_eq!(next.offset(), 3);
    next.done();

    test.client.grow_topic(&test.name, 2).wait().unwrap();
    test.write_to_each(2, 1);
    let mut places = Vec::new();
    while places.len() < 2 {
        let message = take(&second, 1).remove(0);
        places.push((message.partition(), message.offset()));
        message.done();
    }
    places.sort_unstable();
    assert_eq!(places, [(0, 4), (1, 0)]);
}

#[test]
fn a_pattern_finds_a_topic_that_is_made_later() {
    let test = backend().topic(1);
    let later = format!("{}-later", test.name);
    let pattern = test
        .member()
        .subscribe_pattern(format!("{}-l.*", test.name));
    let consumer = pattern.set("metadata.max.age.ms", "200").build().unwrap();
    wait_until("the member has joined", || consumer.member().is_some());
    let later = test.named_topic(&later, 1);
    later.write_to_each(1, 1);
    assert_eq!(take(&consumer, 1)[0].topic(), later.name);
}

#[test]
fn a_stream_starts_where_its_owner_says_and_holds_the_handover_until_it_is_dropped() {
    let test = backend().topic(1);
    test.write_to_each(1, 5);
    let first = test.member().partition_streams(true).build().unwrap();
    let mut stream = first.next_partition_blocking().unwrap().unwrap();
    stream.seek(Position::Offset(4));
    let message = stream.recv_blocking().unwrap().unwrap();
    assert_eq!(message.offset(), 4);
    message.done();

    let second = test.member().build().unwrap();
    assert!(stream.recv_blocking().unwrap().is_none());
    std::thread::sleep(millis(300));
    assert!(stream.is_owned() && owned_partitions(&second).is_empty());
    drop(stream);
    first.close_blocking(PATIENCE).unwrap();
    test.write_to_each(1, 1);
    assert_eq!(offsets(&take(&second, 1)), [5]);
}

#[test]
fn a_second_holder_of_an_instance_id_fences_the_first_which_does_not_fight_back() {
    let test = backend().topic(1);
    let start = || test.member().instance_id("only").build().unwrap();
    let first = start();
    if !test.backend.is_at_least([2, 3]) {
        return assert_eq!(
            first.recv_blocking().unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    }
    await_start(&first);
    let generation = first.member().unwrap().generation();
    let second = start();
    let error = first.recv_blocking().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Fenced);
    assert_mentions(error, &["\"only\""]);
    test.write_to_each(1, 1);
    assert_eq!(offsets(&take(&second, 1)), [0]);
    assert_eq!(second.member().unwrap().generation(), generation);
}

#[test]
fn a_caller_who_holds_all_the_memory_is_told_so_and_can_go_on() {
    let test: Fixture = backend().topic(1);
    test.write_to_each(1, 5000);
    let small = test
        .member()
        .buffer_memory(16 << 10)
        .set("fetch.buffer.wait.ms", "200");
    let consumer = small.build().unwrap();
    let mut held = Vec::new();
    test.write_to_each(1, 1);
    let error = loop {
        match consumer.recv_blocking() {
            Ok(message) => held.push(message.unwrap()),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::WouldDeadlock);
    assert_mentions(error, &["fetch.buffer.memory"]);
    let next = held.len() as i64;
    drop(held);
    assert_eq!(offsets(&take(&consumer, 1)), [next]);
}
