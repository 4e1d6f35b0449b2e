//! A topic grows from 6 to 12 partitions under live producers and groups.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Waker};

use kurier::{Builder, Error, ErrorKind, KeyHash, OffsetReset, Record, ResizePolicy, Topic};
use kurier_tests::{
    Fixture, PATIENCE, assert_mentions, await_partitions, failure, millis, take, wait_until,
};

use crate::backend;

/// Its partition is 0 of 6, and 6 of 12.
fn order() -> Record<'static> {
    Record::new("PAID").key("order-1001")
}

fn partition(topic: &Topic, record: Record<'_>) -> Result<u32, Error> {
    Ok(topic.send_blocking(record)?.wait().unwrap().partition())
}

fn grown(settings: impl FnOnce(Builder) -> Builder) -> (Fixture, Topic) {
    let test = backend().topic(6);
    let (_, topic) = test.producer(|b| settings(b.set("metadata.max.age.ms", "100")));
    assert_eq!(partition(&topic, order()).unwrap(), 0);
    test.client.grow_topic(&test.name, 12).wait().unwrap();
    wait_until("the producer has seen it", || {
        topic.partition_count() == Some(12)
    });
    (test, topic)
}

#[test]
fn by_default_keys_follow_the_new_count() {
    let (_test, topic) = grown(|b| b);
    assert_eq!(
        (
            partition(&topic, order()).unwrap(),
            topic.key_partition_count()
        ),
        (6, Some(12))
    );
}

#[test]
fn a_held_count_keeps_keys_in_place_until_the_new_one_is_adopted() {
    let (_test, topic) = grown(|b| {
        b.on_resize(ResizePolicy::Hold)
            .set("partitioner.keyless", "round-robin")
    });
    assert_eq!(
        (
            partition(&topic, order()).unwrap(),
            topic.key_partition_count()
        ),
        (0, Some(6))
    );
    let keyless = (0..12).map(|_| partition(&topic, Record::new("x")).unwrap());
    assert_eq!(keyless.max(), Some(11));
    topic.adopt_partition_count_blocking(12).unwrap();
    assert_eq!(partition(&topic, order()).unwrap(), 6);
}

#[test]
fn keyed_records_alone_are_refused_until_the_new_count_is_adopted() {
    let (_test, topic) = grown(|b| b.set("partitioner.on.resize", "refuse"));
    let refusal = partition(&topic, order()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::PartitionCountChanged);
    assert_mentions(refusal, &["over 6 partitions", "adopt_partition_count(12)"]);
    assert_eq!(partition(&topic, order().partition(9)).unwrap(), 9);
    partition(&topic, Record::new("x")).unwrap();
    topic.adopt_partition_count_blocking(12).unwrap();
    assert_eq!(partition(&topic, order()).unwrap(), 6);
}

#[test]
fn adopting_learns_of_the_growth_and_stores_what_was_lingering_first() {
    let test = backend().topic(6);
    let (producer, topic) =
        test.informed_producer(|b| b.on_resize(ResizePolicy::Hold).linger(millis(50_000)));
    let before = topic.send_blocking(order()).unwrap();
    test.client.grow_topic(&test.name, 12).wait().unwrap();
    topic.adopt_partition_count_blocking(12).unwrap();
    assert_eq!(before.outcome().unwrap().unwrap().partition(), 0);
    let after = topic.send_blocking(order()).unwrap();
    producer.flush_blocking().unwrap();
    assert_eq!(after.wait().unwrap().partition(), 6);
}

#[test]
fn a_pinned_count_holds_from_the_start_and_cannot_exceed_the_topics() {
    let test = backend().topic(12);
    let brief = |b: Builder| b.set("topic.metadata.propagation.max.ms", "1000");
    let (_, topic) =
        test.producer(|b| b.set("partitioner.pinned.partitions", format!("{}:6", test.name)));
    assert_eq!(partition(&topic, order()).unwrap(), 0);

    let (_, topic) = test.producer(|b| brief(b.pin_partitions(&test.name, 13)));
    let refusal = topic.send_blocking(order()).map(failure);
    let refusal = refusal.map_or_else(|error| error, |failed| failed.cause().clone());
    assert_eq!(refusal.kind(), ErrorKind::PartitionCountChanged);
    assert_mentions(
        topic.adopt_partition_count_blocking(14).unwrap_err(),
        &["12 partitions", "grow"],
    );
    assert_eq!(topic.key_partition_count(), Some(13));
}

#[test]
fn consistent_hashes_place_keys_as_the_library_says() {
    let test = backend().topic(13);
    for hash in [KeyHash::Jump, KeyHash::Ketama] {
        let (_, topic) = test.producer(|b| b.set("partitioner.key.hash", hash.name()));
        let send = |n: u8| (n, topic.send_blocking(Record::new("x").key(&[n])).unwrap());
        for (n, receipt) in (0..100).map(send).collect::<Vec<_>>() {
            assert_eq!(
                Some(receipt.wait().unwrap().partition()),
                hash.partition(Some(&[n]), 13)
            );
        }
    }
}

/// How many records a group of three that is behind handled after a later record of their key, while
/// the topic grew under two writers that learned of it at different times.
fn overtaken_records(settings: &[(&str, &str)]) -> usize {
    const KEYS_PER_WRITER: u64 = 24;
    const ROUNDS: u64 = 40;
    let test = backend().topic(6);
    let members = [(); 3].map(|()| {
        let builder = test
            .member()
            .commit_interval(millis(200))
            .set("metadata.max.age.ms", "200");
        let builder = settings
            .iter()
            .fold(builder, |builder, (key, value)| builder.set(key, value));
        builder.build().unwrap()
    });
    members
        .iter()
        .for_each(|member| await_partitions(member, 2));
    wait_until("the group has stored its start", || {
        test.client.group_offsets(&test.name).wait().unwrap().len() == 6
    });

    let writers = [0, 1].map(|_| {
        test.producer(|b| {
            b.on_resize(ResizePolicy::Hold)
                .set("metadata.max.age.ms", "100")
        })
    });
    let write_round = |round: u64| {
        for key in 0..2 * KEYS_PER_WRITER {
            let (key_bytes, value) = (key.to_be_bytes(), round.to_be_bytes());
            writers[key as usize % 2]
                .1
                .send_blocking(Record::new(&value).key(&key_bytes))
                .unwrap();
        }
    };
    let switch = |writer: usize| {
        let topic = &writers[writer].1;
        wait_until("the writer has seen the growth", || {
            topic.partition_count() == Some(12)
        });
        topic.adopt_partition_count_blocking(12).unwrap();
    };
    let handled = Mutex::new(Vec::new());
    let is_hurried = AtomicBool::new(false);
    std::thread::scope(|scope| {
        (0..ROUNDS / 2).for_each(write_round);
        for member in &members {
            scope.spawn(|| {
                while let Some(message) = member.recv_blocking().unwrap() {
                    if !is_hurried.load(SeqCst) {
                        std::thread::sleep(millis(40));
                    }
                    let [key, round] = [message.key(), message.value()]
                        .map(|bytes| u64::from_be_bytes(bytes.unwrap().try_into().unwrap()));
                    handled.lock().unwrap().push((key, round));
                    message.done();
                }
            });
        }
        test.client.grow_topic(&test.name, 12).wait().unwrap();
        switch(0);
        (ROUNDS / 2..ROUNDS * 3 / 4).for_each(write_round);
        members
            .iter()
            .for_each(|member| await_partitions(member, 4));
        std::thread::sleep(millis(1500));
        // The second writer's last records by the old count come long after the group saw the growth.
        write_round(ROUNDS * 3 / 4);
        switch(1);
        (ROUNDS * 3 / 4 + 1..ROUNDS).for_each(write_round);
        is_hurried.store(true, SeqCst);
        let all = (2 * KEYS_PER_WRITER * ROUNDS) as usize;
        wait_until("all is handled", || handled.lock().unwrap().len() >= all);
        members
            .iter()
            .for_each(|member| drop(member.close_blocking(PATIENCE).unwrap()));
        assert_eq!(handled.lock().unwrap().len(), all);
    });
    let mut latest = HashMap::new();
    let handled = handled.into_inner().unwrap().into_iter();
    let is_overtaken = |&(key, round): &(u64, u64)| {
        let latest = latest.entry(key).or_insert(round);
        *latest = round.max(*latest);
        round < *latest
    };
    handled.filter(is_overtaken).count()
}

#[test]
fn a_group_that_is_behind_keeps_each_keys_order_while_the_topic_grows() {
    std::thread::scope(|scope| {
        scope.spawn(|| assert_ne!(overtaken_records(&[("group.growth.order.ms", "0")]), 0));
        if backend().is_at_least([4, 0]) {
            scope.spawn(|| assert_eq!(overtaken_records(&[("group.protocol", "consumer")]), 0));
        }
        assert_eq!(overtaken_records(&[]), 0);
    });
}

#[test]
fn a_group_that_was_away_during_the_growth_still_keeps_the_order() {
    let test = backend().topic(6);
    let first = test
        .member()
        .offset_reset(OffsetReset::Latest)
        .build()
        .unwrap();
    wait_until("the group has stored its start", || {
        test.client.group_offsets(&test.name).wait().unwrap().len() == 6
    });
    first.close_blocking(PATIENCE).unwrap();
    let (_, topic) = test.producer(|b| b.set("metadata.max.age.ms", "100"));
    assert_eq!(partition(&topic, order()).unwrap(), 0);
    test.client.grow_topic(&test.name, 12).wait().unwrap();
    wait_until("the producer has seen it", || {
        topic.partition_count() == Some(12)
    });
    assert_eq!(partition(&topic, order()).unwrap(), 6);

    // The second of these finds the wait in the new partition's stored offset.
    for is_finished in [false, true] {
        let member = test
            .member()
            .offset_reset(OffsetReset::Latest)
            .set("metadata.max.age.ms", "200")
            .build()
            .unwrap();
        let old = take(&member, 1).remove(0);
        await_partitions(&member, 12);
        std::thread::sleep(millis(1500));
        assert_eq!(old.partition(), 0);
        assert!(
            member
                .poll_recv(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
        if is_finished {
            old.done();
            assert_eq!(take(&member, 1)[0].partition(), 6);
        }
        drop(old);
        member.close_blocking(PATIENCE).unwrap();
    }
}
