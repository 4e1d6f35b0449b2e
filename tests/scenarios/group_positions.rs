//! A partition's position belongs to one ownership, and starts from what the group has stored.

use kurier::{Consumer, ErrorKind, GroupOffsets, OffsetReset, Position};
use kurier_tests::{Fixture, PATIENCE, await_partitions, millis, offsets, take, wait_until};

use crate::backend;

/// A topic to subscribe to in order to give the test's own up.
fn elsewhere(test: &Fixture) -> Fixture {
    test.named_topic(&format!("{}-elsewhere", test.name), 1)
}

/// Of 300 records, one member commits 100 and gives the partition up. Another commits the next 100
/// and leaves. Returns the first, with the topic that it reads meanwhile.
pub fn first_of_two_owners(test: &Fixture) -> (Consumer, Fixture) {
    let elsewhere = elsewhere(test);
    test.write_to_each(1, 300);
    let commit_100 = || {
        let consumer = test
            .member()
            .set("enable.auto.commit", "false")
            .build()
            .unwrap();
        for message in take(&consumer, 100) {
            message.done();
        }
        consumer.commit_blocking().unwrap();
        consumer
    };
    let first = commit_100();
    // This progress is never committed, and must not outlive the ownership.
    take(&first, 1)[0].done();
    first.subscribe([&elsewhere.name]).unwrap();
    commit_100().close_blocking(PATIENCE).unwrap();
    (first, elsewhere)
}

#[test]
fn a_partition_that_comes_back_starts_at_what_its_other_owner_stored() {
    let test = backend().topic(1);
    let (first, _elsewhere) = first_of_two_owners(&test);
    first.subscribe([&test.name]).unwrap();
    assert_eq!(offsets(&take(&first, 100)), Vec::from_iter(200..300));
}

#[test]
fn a_partition_whose_offset_is_in_an_open_transaction_waits_for_its_end_while_the_others_flow() {
    for commits in [true, false] {
        let test = backend().topic(2);
        test.write_to_each(2, 5);
        let (producer, _) = test.producer(|builder| builder.transactional_id(&test.name));
        let transaction = producer.transaction_blocking().unwrap();
        let sent = GroupOffsets::new(&test.name).offset(&test.name, 0, 3);
        transaction.send_offsets_blocking(sent).unwrap();
        let consumer = test.member().build().unwrap();
        // An older broker cannot be asked for stable offsets, and gives those from before.
        if !test.backend.is_at_least([2, 5]) {
            assert_eq!(take(&consumer, 10).len(), 10);
            continue;
        }
        let flowing = take(&consumer, 5);
        assert!(flowing.iter().all(|message| message.partition() == 1));
        std::thread::sleep(millis(200));
        assert_eq!(consumer.lag()[0].position(), None);
        let start = if commits {
            transaction.commit_blocking().unwrap();
            3
        } else {
            transaction.abort_blocking().unwrap();
            0
        };
        assert_eq!(offsets(&take(&consumer, 1)), [start]);
    }
}

#[test]
fn a_transaction_cannot_store_offsets_for_a_member_that_has_left() {
    let test = backend().topic(1);
    let consumer = test.member().build().unwrap();
    await_partitions(&consumer, 1);
    let member = consumer.member().unwrap();
    let (producer, _) = test.producer(|builder| builder.transactional_id(&test.name));
    let transaction = producer.transaction_blocking().unwrap();
    let send = || {
        let sent = GroupOffsets::new(&test.name).member(member.generation(), member.member_id());
        transaction.send_offsets_blocking(sent.offset(&test.name, 0, 1))
    };
    // An older broker cannot be told of the member, so the producer sends it nothing.
    assert_eq!(send().is_ok(), test.backend.is_at_least([2, 5]));
    consumer.close_blocking(PATIENCE).unwrap();
    send().unwrap_err();
}

#[test]
fn a_pause_before_the_first_record_or_just_after_a_seek_keeps_the_position_under_latest() {
    let test = backend().topic(1);
    test.write_to_each(1, 5);
    let consumer = test.member().assign([(&test.name, 0)]);
    let consumer = consumer.offset_reset(OffsetReset::Latest).build().unwrap();
    for (position, offset) in [(Position::Beginning, 0), (Position::Offset(3), 3)] {
        consumer.seek(&test.name, 0, position).unwrap();
        consumer.pause(&test.name, 0).unwrap();
        wait_until("the paused partition's end is known", || {
            consumer.lag()[0].end() == Some(5)
        });
        consumer.resume(&test.name, 0).unwrap();
        assert_eq!(offsets(&take(&consumer, 1)), [offset]);
    }
}

#[test]
fn a_pause_ends_with_the_ownership_and_resuming_a_partition_that_is_away_says_so() {
    let test = backend().topic(1);
    let elsewhere = elsewhere(&test);
    let consumer = test.member().build().unwrap();
    await_partitions(&consumer, 1);
    consumer.pause(&test.name, 0).unwrap();
    test.write_to_each(1, 1);
    consumer.subscribe([&elsewhere.name]).unwrap();
    wait_until("the partition is away", || {
        consumer
            .lag()
            .iter()
            .any(|each| each.topic() == elsewhere.name)
    });
    assert_eq!(
        consumer.resume(&test.name, 0).unwrap_err().kind(),
        ErrorKind::NotOwned
    );
    consumer.subscribe([&test.name]).unwrap();
    assert_eq!(offsets(&take(&consumer, 1)), [0]);
}
